from abc import abstractmethod
from itertools import combinations
from math import comb

import torch
from torch import Tensor

from testbed import Aggregator, Robust, Updates

from ..averages import LINEAR
from ..geometry import centred, squared_distances

_MOST_PAIRS = 10**8  # over all subsets, in a round
_PAIRS_AT_A_TIME = 2**20


class _BestSubset(Robust, Aggregator):
    @abstractmethod
    def spread(self, distances: Tensor) -> Tensor:
        """Score (subsets, size, size) squared distances. The lowest wins."""

    def objection(self, clients: int, f: int) -> str | None:
        if objection := super().objection(clients, f):
            return objection
        if f and comb(clients, f) > (most := _MOST_PAIRS // (clients - f) ** 2):
            return f"would compare over {most:,} subsets of {clients} clients, which is its limit"
        return None

    def aggregate(self, updates: Updates) -> Tensor:
        distances, size = squared_distances(updates.matrix), len(updates) - updates.f
        subsets = torch.tensor(list(combinations(range(len(updates)), size)))
        scores = [
            self.spread(distances[some[:, :, None], some[:, None, :]])
            for some in subsets.split(max(1, _PAIRS_AT_A_TIME // size**2))
        ]
        return updates.select(subsets[torch.cat(scores).argmin()]).matrix.mean(dim=0)


class MDA(_BestSubset, name="mda"):
    """The mean of the n - f updates with the smallest diameter.

    It tries every subset, up to 10^8 pairs in all. Subsets often tie, and then the first wins.
    """

    citation = "El Mhamdi, Guerraoui and Rouault, ICML 2018"
    invariants = ("translation", "scale", "negation", "rotation")

    def spread(self, distances: Tensor) -> Tensor:
        return distances.amax(dim=(1, 2))

    def kappa(self, clients: int, f: int) -> float:
        return 8 * f**2 / (clients - f)  # its bound in diameters, and diameter² <= 2(n - f)V


class SMEA(_BestSubset, name="smea"):
    """The mean of the n - f updates whose covariance has the smallest top eigenvalue.

    It tries every subset, up to 10^8 pairs in all, and the eigenvalues are exact.
    """

    citation = "Allouah, Guerraoui, Gupta, Pinot and Stephan, ICML 2023"
    invariants = LINEAR

    def spread(self, distances: Tensor) -> Tensor:
        equal = torch.full_like(distances[:, 0], 1 / distances.shape[1])
        eigenvalues: Tensor = torch.linalg.eigvalsh(centred(-distances / 2, equal))
        return eigenvalues[:, -1]

    def kappa(self, clients: int, f: int) -> float:
        return 4 * f * (1 + f / (clients - 2 * f)) ** 2 / (clients - f)
