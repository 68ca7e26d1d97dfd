"""What attackers make of the honest updates."""

from typing import Literal

import torch
from torch import Tensor

from testbed import HonestUpdates

Direction = Literal["std", "unit", "sign"]


def benign(view: HonestUpdates) -> Tensor:
    """With under two honest updates in the round, the attackers' own stand in."""
    return view.honest if len(view.honest) > 1 else torch.cat([view.honest, view.updates])


def deviation(updates: Tensor) -> Tensor:
    return updates.std(dim=0, correction=min(1, len(updates) - 1))


def away(updates: Tensor, direction: Direction) -> Tensor:
    """A unit vector along which to leave the mean, or zeros if there is none.

    The authors subtract the deviation from the mean gradient, which adds it to the update.
    """
    mean = updates.mean(dim=0)
    vector = {"std": deviation(updates), "unit": -mean, "sign": -mean.sign()}[direction]
    return torch.nn.functional.normalize(vector, dim=0, eps=1e-30)
