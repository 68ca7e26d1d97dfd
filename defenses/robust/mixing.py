from collections.abc import Sequence
from math import ceil
from typing import Self

import torch
from pydantic import PositiveInt

from testbed import Defense, Filter, InputError, Reporter, Robust, Updates

from ..averages import LINEAR
from ..clipping import cap_weights
from ..geometry import squared_distances
from ..identities import FollowsClients


class NNM(Robust, Filter, name="nnm"):
    """Nearest-neighbour mixing: each update becomes the mean of its n - f nearest, itself included.

    It narrows the honest spread for the robust rule that follows.
    """

    citation = "Allouah, Farhadkhani, Guerraoui, Gupta, Pinot and Stephan, AISTATS 2023"
    invariants = LINEAR

    def filter(self, updates: Updates) -> Updates:
        distances = squared_distances(updates.matrix).fill_diagonal_(-1)
        nearest = distances.argsort(dim=1, stable=True)[:, : len(updates) - updates.f]
        mixed = updates.merged(nearest.unbind())
        return mixed.replace(weights=cap_weights(updates).weights, reports=updates.reports)


class Bucketing(Filter, name="bucketing"):
    """Shuffle the updates each round, and average them in small groups.

    The rule that follows sees fewer updates with the same `f`, and must be able to take that.
    """

    citation = "Karimireddy, He and Jaggi, ICLR 2022"
    invariants = ("translation", "scale", "negation", "rotation")

    size: PositiveInt = 2
    """Of a group. The last may be smaller."""

    def within(self, chain: Sequence[Defense]) -> Self:
        for position, stage in enumerate(chain):
            earlier = isinstance(stage, Filter) and position < chain.index(self)
            if isinstance(stage, Reporter | FollowsClients) and not earlier:
                raise InputError(f"{stage.name} needs each client apart, and bucketing mixes them.")
        return self

    def passes(self, clients: int) -> int:
        return ceil(clients / self.size)

    def filter(self, updates: Updates) -> Updates:
        groups = torch.tensor(updates.rng.permutation(len(updates))).split(self.size)
        return cap_weights(updates).merged(groups)
