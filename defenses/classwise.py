"""What several stages compute about a client's rows, class by class."""

import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from testbed import Batch, Client, Penalty


def class_counts(client: Client) -> Tensor:
    return torch.tensor(client.rows.labels).bincount(minlength=len(client.schema.classes))


def mean_features(weights: Tensor, client: Client) -> Tensor:
    """(classes, width). A class that the client lacks has zeros."""
    features = client.infer(weights, client.rows.features).features
    members = torch.eye(len(client.schema.classes))[:, torch.tensor(client.rows.labels)]
    return members @ features / members.sum(dim=1, keepdim=True).clamp(min=1)


def pull_toward(centroids: Tensor, weight: float, client: Client) -> Penalty | None:
    """The mean squared error of features against their class's centroid, if that is not zero."""
    if not centroids.any():
        return None
    unknown = ~centroids.any(dim=1, keepdim=True)
    all_known = not unknown[torch.tensor(client.rows.labels)].any()

    def distance(batch: Batch) -> Tensor:
        aims = centroids[batch.labels]
        if not all_known:
            aims = torch.where(unknown[batch.labels], batch.features.detach(), aims)
        return weight * mse_loss(batch.features, aims)

    return distance
