import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cosine_similarity, pad

from testbed import (
    Broadcaster,
    Client,
    Context,
    Deployer,
    Layout,
    Reporter,
    Schema,
    ServerStep,
    Updates,
)

_BATCH = 32  # the authors' rows a step, in retraining


class CReFF(Broadcaster, Reporter, ServerStep, Deployer, name="creff"):
    """The server retrains the classifier on synthetic features, as many for each class.

    Clients send each class's mean gradient for the retrained classifier. The server moves the
    features until theirs point the same way. The retrained classifier predicts, and clients go on
    from the aggregated one. No codec or rule applies to the gradients: the server averages those
    of the clients that the filters kept.
    """

    citation = "Shang, Lu, Huang and Wang, IJCAI 2022"

    features: PositiveInt = 100
    """Synthetic ones for each class."""
    matching_steps: PositiveInt = 100
    """Of SGD on the features, in each round."""
    matching_lr: PositiveFloat = 0.1
    """Their learning rate."""
    epochs: PositiveInt = 300
    """Of retraining a fresh classifier, in each round."""
    lr: PositiveFloat = 0.01
    """For batches of 32. An epoch is taken as one step, as long as its batches' together."""

    def broadcast_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return layout.class_rows.shape

    def broadcast(self, context: Context) -> Tensor:
        if "head" not in context.memory:
            context.memory["head"] = _fresh_head(context.layout, context.rng)
        head: Tensor = context.memory["head"]
        return head

    def report_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return len(schema.classes), layout.class_rows.numel()

    def report(self, trained: Tensor, client: Client) -> Tensor:
        features = client.infer(client.model, client.rows.features).features
        gradients = torch.zeros(self.report_shape(client.schema, client.layout))
        for label in np.unique(client.rows.labels):
            members = features[torch.from_numpy(client.rows.labels == label)]
            own = head_gradients(client.broadcast, members[None], torch.tensor([label]))
            gradients[label] = own.flatten()
        return gradients

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        memory, (classes, width) = updates.memory, updates.layout.classifier
        if "features" not in memory:
            noise = updates.rng.standard_normal((classes, self.features, width), np.float32)
            memory["features"] = torch.tensor(noise)
        sent = updates.reports[self.name]
        holders = sent.any(dim=2).sum(dim=0)
        if len(labels := holders.nonzero().flatten()):
            real = (sent.sum(dim=0)[labels] / holders[labels, None]).view(-1, classes, width + 1)
            matched = self._matched(memory["features"][labels], labels, real, memory["head"])
            memory["features"] = memory["features"].index_copy(0, labels, matched)
        memory["head"] = self._retrained(
            memory["features"], _fresh_head(updates.layout, updates.rng)
        )
        return change

    def deploy(self, weights: Tensor, shared: Tensor, context: Context) -> Tensor:
        return context.layout.with_classifier(weights, context.memory["head"])

    @torch.enable_grad()
    def _matched(self, features: Tensor, labels: Tensor, real: Tensor, head: Tensor) -> Tensor:
        for _ in range(self.matching_steps):
            made = head_gradients(head, features.requires_grad_(), labels)
            rows = cosine_similarity(made[..., :-1], real[..., :-1], dim=2).sum()
            biases = cosine_similarity(made[..., -1], real[..., -1], dim=1).sum()
            (ascent,) = torch.autograd.grad(rows + biases, features)
            features = features.detach().add(ascent, alpha=self.matching_lr)
        return features

    def _retrained(self, features: Tensor, head: Tensor) -> Tensor:
        inputs = pad(features.flatten(0, 1), (0, 1), value=1)
        wanted = torch.eye(len(head)).repeat_interleave(self.features, dim=1) @ inputs
        for _ in range(self.epochs):
            total = (head @ inputs.T).softmax(dim=0) @ inputs - wanted
            head = head.sub(total, alpha=self.lr / _BATCH)
        return head


def head_gradients(head: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy's gradient, for each label's (rows, width) features."""
    inputs = pad(features, (0, 1), value=1)
    errors = (head @ inputs.mT).softmax(dim=1) - torch.eye(len(head))[labels, :, None]
    return errors @ inputs / features.shape[1]


def _fresh_head(layout: Layout, rng: np.random.Generator) -> Tensor:
    _, width = layout.classifier
    return torch.tensor(rng.uniform(-1, 1, layout.class_rows.shape) / width**0.5).float()
