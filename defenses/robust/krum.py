import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import PositiveInt
from torch import Tensor

from testbed import Aggregator, Robust, Updates

from ..averages import LINEAR
from ..geometry import squared_distances
from .coordinatewise import around_median


class Krum(Robust, Aggregator, name="krum"):
    """The update whose n - f - 2 nearest others are closest, in squared distance."""

    citation = "Blanchard, El Mhamdi, Guerraoui and Stainer, NeurIPS 2017"
    invariants = LINEAR

    def fewest_clients(self, f: int) -> int:
        return 2 * f + 3

    def aggregate(self, updates: Updates) -> Tensor:
        return updates.select(
            _ranking(squared_distances(updates.matrix).numpy(), updates.f)[:1]
        ).matrix[0]

    def kappa(self, clients: int, f: int) -> float:
        return 6 * (clients - f) / (clients - 2 * f - 1)


class MultiKrum(Robust, Aggregator, name="multi_krum"):
    """The unweighted mean of the updates that Krum ranks best, scored once."""

    citation = Krum.citation
    invariants = LINEAR

    m: PositiveInt | None = None
    """How many. By default n - f."""

    def fewest_clients(self, f: int) -> int:
        return max(2 * f + 3, self.m or 0)

    def aggregate(self, updates: Updates) -> Tensor:
        ranking = _ranking(squared_distances(updates.matrix).numpy(), updates.f)
        return updates.select(ranking[: self.m or len(updates) - updates.f]).matrix.mean(dim=0)


class Bulyan(Robust, Aggregator, name="bulyan"):
    """Pick n - 2f updates by repeated Krum, then average n - 4f values around each median.

    The last picks are often tied, so the result can depend on the clients' order.
    """

    citation = "El Mhamdi, Guerraoui and Rouault, ICML 2018"
    invariants = ("translation", "scale", "negation")

    def fewest_clients(self, f: int) -> int:
        return 4 * f + 3

    def aggregate(self, updates: Updates) -> Tensor:
        n, f = len(updates), updates.f
        distances, left = squared_distances(updates.matrix).numpy(), list(range(n))
        picked = [left.pop(_ranking(distances[left][:, left], f)[0]) for _ in range(n - 2 * f)]
        return around_median(updates.select(torch.tensor(sorted(picked))).matrix, n - 4 * f)


def _ranking(distances: NDArray[np.float64], f: int) -> Tensor:
    """Positions from the best score to the worst. Ties go to the lowest."""
    to_nearest = np.sort(distances, axis=1)[:, 1 : 1 + max(1, len(distances) - f - 2)]
    return torch.from_numpy(to_nearest.sum(axis=1).argsort(kind="stable"))
