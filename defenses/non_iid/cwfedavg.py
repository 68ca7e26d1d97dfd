from collections.abc import Sequence
from typing import Self

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from testbed import (
    Aggregator,
    Client,
    Context,
    Defense,
    Dispatcher,
    Layout,
    Objective,
    Penalty,
    ServerStep,
    Updates,
    Wrapper,
)

from ..classwise import class_counts
from ..identities import FollowsClients
from .refusals import refuse


class CwFedAvg(FollowsClients, Dispatcher, Objective, Aggregator, name="cwfedavg"):
    """The server averages one model for each class, and sends each client its own mixture of them.

    A client's class shares weigh both. The server estimates them from the norms of the client's
    classifier rows, which the client trains to match. A newcomer gets equal shares. There is no
    global model: attacks and filters that want one are shown the round's weighted mean.
    """

    citation = "Lee and Choi, ICCV 2025"

    weight: NonNegativeFloat = 5.0
    """Of the distance between the true and the estimated shares, beside the cross-entropy."""

    def within(self, chain: Sequence[Defense]) -> Self:
        refuse(self, chain, Aggregator, "its weights are all that tells the classes' models apart")
        refuse(self, chain, Wrapper | ServerStep, "it has no global model for that to act on")
        return self

    def dispatch(self, model: Tensor, client: int, context: Context) -> Tensor:
        return _mixture(model, f"shares {client}", context.layout, context.memory)

    def penalty(self, client: Client) -> Penalty:
        shares = class_counts(client) / len(client.rows)
        return lambda batch: self.weight * (_estimated(batch.layers[-2]) - shares).norm()

    def aggregate(self, updates: Updates) -> Tensor:
        layout, memory, keys = updates.layout, updates.memory, self.memory_keys(updates, "shares")
        sent = torch.stack([_mixture(updates.model, key, layout, memory) for key in keys])
        trained = sent.double() + updates.matrix
        shares = _estimated(layout.split(trained)[-2])
        claims = (shares * updates.weights[:, None]).T
        memory["models"] = (claims / claims.sum(dim=1, keepdim=True) @ trained).float()
        memory.update(zip(keys, shares.float(), strict=True))
        return updates.weights / updates.weights.sum() @ trained - updates.model


def _estimated(rows: Tensor) -> Tensor:
    """Class shares, from classifier rows of shape (..., classes, width)."""
    norms: Tensor = rows.norm(dim=-1).clamp(min=1e-12)
    return norms / norms.sum(dim=-1, keepdim=True)


def _mixture(first: Tensor, key: str, layout: Layout, memory: dict[str, Tensor]) -> Tensor:
    if "models" not in memory:
        return first
    classes, _ = layout.classifier
    return memory.get(key, torch.full((classes,), 1 / classes)) @ memory["models"]
