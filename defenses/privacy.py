from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor

from testbed import Adjuster, Aggregator, Client, Updates

from .geometry import clipped, norms


class PrivacyNoise(Adjuster, name="privacy_noise"):
    """Each client adds noise to its update, before any codec or error feedback.

    This shows what noise costs. No privacy budget is computed, and side reports get no noise.
    """

    std: PositiveFloat = 0.001
    """Of each coordinate."""
    distribution: Literal["gaussian", "laplace"] = "gaussian"
    """`gaussian` or `laplace`."""
    bound: PositiveFloat | None = None
    """First clip the update to this L2 norm, as any guarantee of privacy requires."""

    def adjust(self, update: Tensor, client: Client) -> Tensor:
        if self.bound:
            (update,) = clipped(update[None], self.bound)
        if self.distribution == "gaussian":
            return with_noise(update, self.std, client.rng)
        return update + torch.from_numpy(client.rng.laplace(0, self.std / 2**0.5, len(update)))


class WeakDP(Aggregator, name="weak_dp"):
    """Clip, average, and add a little noise once. It gives no meaningful privacy."""

    citation = "Sun, Kairouz, Suresh and McMahan, 2019"
    invariants = ("order",)

    std: NonNegativeFloat = 0.002
    """Of each coordinate."""
    bound: PositiveFloat | None = None
    """The L2 norm to clip to. By default the round's median."""

    def aggregate(self, updates: Updates) -> Tensor:
        bound = self.bound or norms(updates.matrix).quantile(0.5)
        return with_noise(clipped(updates.matrix, bound).mean(dim=0), self.std, updates.rng)


def with_noise(update: Tensor, std: float, rng: np.random.Generator) -> Tensor:
    return update + torch.from_numpy(std * rng.standard_normal(len(update))).to(update.dtype)
