"""Train every client's encoder against one fixed classifier, whose classes lie far apart."""

from collections.abc import Sequence
from functools import cache
from typing import ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor
from torch.nn.functional import cross_entropy, linear, normalize, pad

from testbed import Batch, Client, Context, Deployer, Loss, Penalty

from ..classwise import class_counts

_REALIGNED_NORM = 1.7
_SPREADING_NORM = 0.1
_SPREADING_STEPS = 10_000
_SPREADING_RATE = 1e-4


class FedETF(Loss, name="fedetf"):
    """The last layer projects to a unit vector, which a frozen simplex classifies.

    Clients train on those cosines times a learned temperature, plus the log of their class counts.
    The paper turns the simplex at random. Ours lies along the axes, which scored the same. So the
    largest output is the nearest corner, with no counts, and each row is still a class's.
    """

    citation = "Li, Shang, He, Lin and Wu, ICCV 2023"
    extra_weights: ClassVar[Sequence[float]] = (1.0,)

    def loss(self, client: Client) -> Penalty:
        head, prior = simplex(len(client.schema.classes)), class_counts(client).log()

        def balanced(batch: Batch) -> Tensor:
            cosines = linear(normalize(batch.logits), head)
            return cross_entropy(batch.layers[-3] * cosines + prior, batch.labels)

        return balanced


class FedLoGe(Loss, Deployer, name="fedloge"):
    """The encoder trains through a frozen sparse head, and the classifier on detached features.

    This is the paper's global model. Its private heads affect nothing else, and are left out. The
    frozen head is the same for all seeds.
    """

    citation = "Xiao et al., ICLR 2024"

    head: Literal["realigned", "frozen"] = "realigned"
    """What predicts: the classifier with its rows `realigned` to a norm of 1.7, as in the paper; or
    the `frozen` head, as in the authors' training log."""
    sparsity: float = Field(default=0.6, ge=0, lt=1)
    """The share of the frozen head's entries that are zero."""
    norm: PositiveFloat = 10.0
    """Of the frozen head's rows. At the authors' 0.1 an MLP's features grow until the classifier
    cannot be trained on them."""

    def loss(self, client: Client) -> Penalty:
        head = self._frozen(client)

        def both(batch: Batch) -> Tensor:
            frozen = linear(batch.features, head)
            auxiliary = linear(batch.features.detach(), *batch.layers[-2:])
            return cross_entropy(frozen, batch.labels) + cross_entropy(auxiliary, batch.labels)

        return both

    def deploy(self, weights: Tensor, shared: Tensor, context: Context) -> Tensor:
        rows = context.layout.classifier_of(weights)
        if self.head == "frozen":
            rows = pad(self._frozen(context), (0, 1))
        else:
            rows[:, :-1] = _REALIGNED_NORM * normalize(rows[:, :-1])
        return context.layout.with_classifier(weights, rows)

    def _frozen(self, context: Context) -> Tensor:
        classes, width = context.layout.classifier
        return self.norm * sparse_head(classes, width, self.sparsity)


def simplex(classes: int) -> Tensor:
    """Unit rows at equal, widest angles."""
    return normalize(torch.eye(classes) - 1 / classes)


@cache
@torch.enable_grad()
def sparse_head(classes: int, width: int, sparsity: float) -> Tensor:
    """Unit rows: a simplex with random entries held at zero, and then spread apart again."""
    rng = np.random.default_rng(0)
    left, _, right = np.linalg.svd(rng.normal(size=(classes, width)), full_matrices=False)
    ranks = rng.permuted(np.tile(np.arange(width), (classes, 1)), axis=1)
    kept = torch.tensor(ranks >= int(sparsity * width))
    head = (simplex(classes) @ torch.tensor(left @ right).float() * kept).requires_grad_()
    optimiser = torch.optim.Adam([head], lr=_SPREADING_RATE)
    for _ in range(_SPREADING_STEPS):
        rows = head * kept
        units = normalize(rows)
        nearest = (units @ units.T - 2 * torch.eye(classes)).amax(dim=1)
        angles = nearest.clamp(-0.9999, 0.9999).acos()
        optimiser.zero_grad()
        ((rows.norm(dim=1) - _SPREADING_NORM).square().sum() - angles.mean()).backward()
        optimiser.step()
    return normalize(head.detach())
