"""Attacks that leave the honest mean along one direction, as far as some limit allows."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from testbed import Attack, HonestUpdates, KnownDefense, Range, Schema

from .honest import Direction, away, benign

_POWERS = range(-6, 11)  # of 2: the distances to try, in units of the honest spread
_BISECTIONS = 6


class _Deviating(Attack):
    citation = "Shejwalkar and Houmansadr, NDSS 2021"

    direction: Direction = "std"
    """Along the honest deviations (`std`), or against the mean (`unit`) or its signs (`sign`).
    `std` is the paper's default. On the synthetic flows it does no measurable harm and `unit` does,
    so try all three."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"direction": ["std", "unit", "sign"]}


class MinMax(_Deviating, name="min_max"):
    """Go as far as keeps every honest update no further off than any two are from each other."""

    def craft(self, view: HonestUpdates) -> Tensor:
        honest = benign(view).double()
        mean, unit = honest.mean(dim=0), away(honest, self.direction)
        to_mean = mean - honest
        along, diameter = to_mean @ unit, torch.cdist(to_mean, to_mean).max()
        room = (along**2 + diameter**2 - to_mean.square().sum(dim=1)).clamp(min=0)
        return mean + (room.sqrt() - along).min() * unit


class MinSum(_Deviating, name="min_sum"):
    """Go as far as keeps the sum of squared distances to honest updates like an honest one's."""

    bound: Literal["max", "min"] = "max"
    """Whose sum: the paper takes the largest, and its authors' code the smallest."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return super().ranges(schema) | {"bound": ["max", "min"]}

    def craft(self, view: HonestUpdates) -> Tensor:
        honest = benign(view).double()
        mean = honest.mean(dim=0)
        distances = (honest - mean).square().sum(dim=1).sqrt()
        reach = distances.max() if self.bound == "max" else distances.min()
        return mean + reach * away(honest, self.direction)


class Tailored(_Deviating, name="tailored"):
    """Try the defense out each round, and go as far as works best against it.

    That is the nearest point at which the aggregate is within 1% of its furthest from the honest
    mean. If the defense selects or weighs clients, only points at which it keeps the attackers
    count. The search spans 1/64 to 1,024 times the honest spread.
    """

    direction: Direction = "unit"
    """Against the honest mean (`unit`) or its signs (`sign`), or along the deviations (`std`),
    which is the paper's default."""

    def craft(self, view: KnownDefense) -> Tensor:
        honest = benign(view)
        mean = honest.mean(dim=0)
        spread = (honest - mean).square().sum(dim=1).mean().sqrt()
        step = spread * away(honest, self.direction)
        tried = {2.0**power: view.rehearse(mean + 2.0**power * step) for power in _POWERS}
        if accepted := [far for far, result in tried.items() if result.accepted]:
            edge = _furthest(max(accepted), lambda far: view.rehearse(mean + far * step).accepted)
            tried = {far: tried[far] for far in accepted} | {
                edge: view.rehearse(mean + edge * step)
            }
        harm = {far: (result.change - mean).double().norm() for far, result in tried.items()}
        best = next((far for far in harm if harm[far] >= 0.99 * max(harm.values())), 1.0)
        return mean + best * step


def _furthest(works: float, is_accepted: Callable[[float], bool | None]) -> float:
    """Bisect between a distance that works and its double."""
    for halvings in range(1, _BISECTIONS + 1):
        if is_accepted(further := works * 2 ** (1 / 2**halvings)):
            works = further
    return works
