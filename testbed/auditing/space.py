"""The attacks that an audit may try, and how it varies one."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from math import exp, log
from typing import Any, Self

import numpy as np

from testbed.data.dataset import Schema
from testbed.errors import InputError, at
from testbed.plugins.attack import Attack, Range, knows_at_most
from testbed.registry import specs
from testbed.scenario.schema import Scenario

_REDRAW = 0.6  # the chance for each parameter
_REFIT = 0.4  # the chance that an amplifier is added or removed


@dataclass(frozen=True)
class Candidate:
    written: str
    """As a scenario would have it, in one line."""
    chain: tuple[Attack, ...] = field(compare=False)

    @classmethod
    def of(cls, *chain: Attack) -> Self:
        links = [_shortened(link) for link in chain]
        return cls(json.dumps(links, ensure_ascii=False), chain)

    @property
    def spec(self) -> list[Any]:
        spec: list[Any] = json.loads(self.written)
        return spec


class Space:
    def __init__(self, scenario: Scenario, schema: Schema) -> None:
        allowed = [kind for kind in Attack.all() if knows_at_most(kind, scenario.adversary.knows)]
        self._schema, self._amplifiers = schema, list[Attack]()
        own = (Candidate.of(*chain) for chain in scenario.attacks.values() if chain)
        self.defaults = list(dict.fromkeys(own))
        """The scenario's own attacks, and every other at its defaults."""
        self.left_out: dict[str, str] = {}
        """Why an attack takes no part, by what it is written as."""
        for kind in sorted(allowed, key=lambda kind: kind.name):
            with at(kind.name):
                self._ranges(kind)
            try:
                attack = kind.of({})
            except InputError as error:
                self.left_out[kind.name] = f"{error} List it under `attacks`."
                continue
            if kind.amplifies:
                self._amplifiers.append(attack)
            if kind.harms_alone and Candidate.of(attack) not in self.defaults:
                self.defaults.append(Candidate.of(attack))

    def varied(self, candidate: Candidate, rng: np.random.Generator) -> Candidate:
        """With some parameters drawn anew, and perhaps an amplifier more or less."""
        first, *others = candidate.chain
        if self._amplifiers and rng.random() < _REFIT:
            chosen = self._amplifiers[rng.integers(len(self._amplifiers))]
            rest = [link for link in others if link.name != chosen.name]
            others = rest if rest != others or first.name == chosen.name else [*rest, chosen]
        return Candidate.of(*(self._redrawn(link, rng) for link in (first, *others)))

    def _redrawn(self, attack: Attack, rng: np.random.Generator) -> Attack:
        ranges = self._ranges(type(attack))
        drawn = {
            name: _draw(among, rng) for name, among in ranges.items() if rng.random() < _REDRAW
        }
        with suppress(InputError):  # values that do not go together
            return attack.of(dict(attack) | drawn)
        return attack

    def _ranges(self, kind: type[Attack]) -> dict[str, Range]:
        for name, among in (ranges := kind.ranges(self._schema)).items():
            ends = isinstance(among, tuple) and len(among) == 2
            ends = ends and all(type(end) in (int, float) for end in among) and among[0] <= among[1]
            if name not in kind.model_fields or not (ends or (isinstance(among, list) and among)):
                raise InputError(
                    f"`ranges` must give a parameter (low, high) or a list, not {name}: {among!r}."
                )
        return ranges


def _draw(among: Range, rng: np.random.Generator) -> Any:
    if isinstance(among, list):
        return among[rng.integers(len(among))]
    low, high = among
    wide = low > 0 and high >= 10 * low
    value = exp(rng.uniform(log(low), log(high))) if wide else rng.uniform(low, high)
    if isinstance(low, int) and isinstance(high, int):
        return round(value)
    return float(np.clip(float(f"{value:.2g}"), low, high))


def _shortened(attack: Attack) -> Any:
    """Without the parameters that are at their defaults."""
    changed = attack.model_dump(exclude_defaults=True)
    (whole,) = specs([attack])
    parameters = {name: whole[attack.name][name] for name in changed}
    return {attack.name: parameters} if parameters else attack.name
