from collections.abc import Sequence
from typing import Self

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from testbed import (
    Client,
    Context,
    Defense,
    Deployer,
    Feedback,
    Layout,
    Objective,
    Penalty,
    Personaliser,
)

from ..classwise import class_counts, mean_features, pull_toward
from ..compression.sparsify import DropZeros
from ..fedcep.class_aware import ClassAware
from ..fedcep.reports import Centroids
from ..robust.mixing import NNM
from .drift import FedProx, Moon
from .refusals import refuse

_NEVER = -1e30  # the logit of a class that has no prototype


class FedProto(Personaliser, Objective, Deployer, name="fedproto"):
    """No weights travel, only each class's mean features. Clients predict the nearest of those.

    There is no global model. The server holds the prototypes as a classifier's rows, and an update
    is how a client would move them. So attacks, codecs, filters and rules all act on prototypes.
    `class_aware` aggregates each over its class's holders, by default equally. Attacks that
    steer training by the global model's last move, such as `neurotoxin`, have none to go by.
    """

    citation = "Tan et al., AAAI 2022"

    weight: NonNegativeFloat = 1.0
    """Of the features' mean squared error against their prototypes, beside the cross-entropy."""

    def brings(self) -> Sequence[Defense]:
        return [ClassAware(), DropZeros()]

    def within(self, chain: Sequence[Defense]) -> Self:
        refuse(self, chain, FedProx | Moon, "there is no global model to stay close to")
        refuse(self, chain, Centroids, "its prototypes are already centroids")
        refuse(self, chain, NNM, "mixing in clients that lack a class would shrink its prototype")
        refuse(self, chain, Feedback, "each update already holds what earlier ones left unsent")
        return self

    def shared_layout(self, layout: Layout) -> Layout:
        return Layout(layout.shapes[-2:])

    def initial(self, untrained: Tensor, layout: Layout) -> Tensor:
        return torch.zeros(self.shared_layout(layout).size)

    def personalise(self, own: Tensor, shared: Tensor, layout: Layout) -> Tensor:
        return own

    def penalty(self, client: Client) -> Penalty | None:
        return pull_toward(client.layout.split(client.shared)[0], self.weight, client)

    def share(self, trained: Tensor, client: Client, layout: Layout) -> Tensor:
        rows, held = layout.classifier_of(client.shared), class_counts(client) > 0
        rows[held, :-1] = mean_features(trained, client)[held]
        return layout.with_classifier(client.shared, rows)

    def deploy(self, weights: Tensor, shared: Tensor, context: Context) -> Tensor:
        """The nearest p to x has the largest 2p.x - p.p, which is a linear classifier."""
        prototypes, _ = context.layout.split(shared)
        bias = torch.where(prototypes.any(dim=1), -prototypes.square().sum(dim=1), _NEVER)
        return context.layout.with_classifier(weights, torch.column_stack([2 * prototypes, bias]))
