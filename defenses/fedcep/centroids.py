from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

from testbed import (
    Broadcaster,
    Client,
    Context,
    Defense,
    Layout,
    Objective,
    Penalty,
    Schema,
    ServerStep,
    Updates,
)

from ..classwise import pull_toward
from .reports import CITATION, Centroids, ClassCounts


class _Tracker(ServerStep):
    citation = CITATION

    momentum: float = Field(default=0.9, ge=0, lt=1)
    """Smooths each class's centroid over the rounds."""

    def brings(self) -> Sequence[Defense]:
        return [ClassCounts(), Centroids()]

    def track(self, updates: Updates) -> Tensor:
        """The centroids, after this round's count-weighted reports. An unseen class has zeros."""
        counts = _counts(updates)[:, :, None]
        totals = counts.sum(dim=0)
        fresh = ((counts * updates.reports[Centroids.name]).sum(dim=0) / totals).float()
        past = updates.memory.get("centroids", torch.zeros_like(fresh))
        smoothed = torch.where(
            past.any(dim=1, keepdim=True), fresh.lerp(past, self.momentum), fresh
        )
        centroids = updates.memory["centroids"] = torch.where(totals > 0, smoothed, past)
        return centroids


class CentroidGuidance(_Tracker, name="centroid_guidance"):
    """FedCEP's CGI: early on, turn a rare class's classifier row toward the class's centroid.

    The row becomes (1 - b) row + b x the mean row norm x the unit centroid. The server weighs the
    clients' centroids by their claimed counts.
    """

    strength: float = Field(default=0.5, gt=0, le=1)
    """b in the first round. It falls linearly to zero."""
    until: float = Field(default=0.5, gt=0, le=1)
    """The share of the run after which it is zero."""
    rare: float = Field(default=0.03, gt=0, le=1)
    """A class is rare below this share of all the rows reported so far."""
    holders: NonNegativeInt = 2
    """It is guided in rounds where at most so many clients hold it."""

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        centroids, counts = self.track(updates), _counts(updates)
        seen = updates.memory["rows"] = updates.memory.get("rows", 0) + counts.sum(dim=0)
        guided = (seen < self.rare * seen.sum()) & ((counts > 0).sum(dim=0) <= self.holders)
        guided &= centroids.any(dim=1)
        pull = self.strength * max(0, 1 - (updates.round - 1) / (self.until * updates.rounds))

        weights = updates.layout.class_rows[:, :-1]
        rows = (updates.model + change)[weights]
        aims = rows.norm(dim=1).mean() * normalize(centroids, dim=1)
        return change.index_add(
            0, weights[guided].flatten(), pull * (aims - rows)[guided].flatten()
        )


class CentroidDistillation(_Tracker, Broadcaster, Objective, name="centroid_distillation"):
    """FedCEP's MKD: clients also minimise each row's distance to its class's centroid."""

    weight: PositiveFloat = 0.1
    """Of the mean squared error, beside the cross-entropy."""
    start: PositiveInt = 6
    """The first round after the warm-up. The centroids are broadcast from then on."""

    def step(self, change: Tensor, updates: Updates) -> Tensor:
        self.track(updates)
        return change

    def broadcast_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return layout.classifier

    def broadcast(self, context: Context) -> Tensor:
        none = torch.zeros(context.layout.classifier)
        return context.memory.get("centroids", none) if context.round >= self.start else none

    def penalty(self, client: Client) -> Penalty | None:
        return pull_toward(client.broadcast, self.weight, client)


def _counts(updates: Updates) -> Tensor:
    return updates.reports[ClassCounts.name].double().clamp(min=0)
