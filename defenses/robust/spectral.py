from math import floor

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from testbed import Aggregator, Robust, Updates

from ..averages import LINEAR
from ..geometry import centred, gram


class CAF(Robust, Aggregator, name="caf"):
    """Weigh updates down by how far they lie along the top principal direction, again and again.

    It returns the weighted mean at which the variance along that direction was least.
    """

    citation = "Allouah, Guerraoui and Stephan, ICML 2025"
    invariants = LINEAR

    def aggregate(self, updates: Updates) -> Tensor:
        products, weights = gram(updates.matrix), torch.ones(len(updates), dtype=torch.float64)
        best, least = weights, torch.inf
        while weights.sum() > len(updates) - 2 * updates.f:
            left = weights > 0
            variance, scores = _along_top(products[left][:, left], weights[left] / weights.sum())
            if variance < least:
                best, least = weights, variance
            if not scores.any():
                break
            weights = weights.masked_scatter(left, weights[left] * (1 - scores / scores.max()))
        return updates.weighted_mean(best)

    def kappa(self, clients: int, f: int) -> float:
        return 6 * f * (1 + f / (clients - 2 * f)) ** 2 / (clients - f)


class DnC(Robust, Aggregator, name="dnc"):
    """Divide and conquer: drop the updates that lie furthest along the top principal direction.

    If the rounds of dropping leave nobody, the model stays put.
    """

    citation = "Shejwalkar and Houmansadr, NDSS 2021"
    invariants = ("order", "translation", "scale", "negation")

    coordinates: PositiveInt = 10_000
    """How many to sample for finding the direction."""
    iters: PositiveInt = 1
    """How many samples to draw. An update must survive them all."""
    drop: PositiveFloat = 1.0
    """Each drops this times f updates."""

    def fewest_clients(self, f: int) -> int:
        return max(2 * f, floor(self.drop * f)) + 1

    def aggregate(self, updates: Updates) -> Tensor:
        n, d = updates.matrix.shape
        kept = torch.ones(n, dtype=torch.float64)
        for _ in range(self.iters):
            sample = updates.rng.choice(d, min(d, self.coordinates), replace=False)
            products = gram(updates.matrix[:, torch.from_numpy(sample)])
            _, scores = _along_top(products, torch.full_like(kept, 1 / n))
            kept[scores.argsort(stable=True)[n - floor(self.drop * updates.f) :]] = 0
        return updates.weighted_mean(kept)


def _along_top(products: Tensor, shares: Tensor) -> tuple[float, Tensor]:
    """The weighted covariance's top eigenvalue, and a multiple of the squared projections."""
    about_mean, roots = centred(products, shares), shares.sqrt()
    eigenvalues, vectors = torch.linalg.eigh(roots[:, None] * about_mean * roots)
    projections = about_mean @ (roots * vectors[:, -1])
    return float(eigenvalues[-1]), (projections / projections.abs().max()).nan_to_num() ** 2
