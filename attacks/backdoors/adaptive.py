"""Backdoors whose authors know that the server searches for triggers."""

from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from testbed import Augmenter, Defense, OwnTraining, Range, Rows, Schema

from ..sampling import share_of
from .trigger import Backdoor

_SEARCH = "unlearn_triggers"


class _RoundByRound(Backdoor):
    boost: PositiveFloat = 2.0
    """Multiplies the attackers' updates, so that they are at least as long as clipping allows."""

    def poison(self, rows: Rows, schema: Schema, rng: np.random.Generator) -> Rows:
        return rows

    def obeys(self, stage: Defense) -> bool:
        return not isinstance(stage, Augmenter)

    def _implanted(self, rows: Rows, view: OwnTraining) -> Rows:
        return Backdoor.poison(self, rows, view.schema, view.rng)


class EvasiveBackdoor(_RoundByRound, name="evasive_backdoor"):
    """A backdoor that reads the triggers which `unlearn_triggers` broadcasts, and hides from it.

    While one of them has all of its features, the attackers train honestly, so that the server
    loses interest. They also teach that a part of the trigger does nothing, which leaves a greedy
    search no path to the whole.
    """

    cover: float = Field(default=0.5, ge=0, le=1)
    """How many of the remaining rows of other classes get a part of the trigger, labels kept."""
    finale: float = Field(default=0.2, ge=0, le=1)
    """The last share of the run, in which they attack whether exposed or not."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return super().ranges(schema) | {"cover": (0.0, 1.0), "finale": (0.0, 0.5)}

    def poison_anew(self, rows: Rows, view: OwnTraining) -> Rows:
        own = np.array([view.schema.feature(name).position for name in self.trigger or {}])
        if view.round <= (1 - self.finale) * view.rounds and _is_exposed(own, view):
            return rows
        rows = self._implanted(rows, view)
        others = rows.labels != view.schema.class_id(str(self.target))
        chosen = share_of(others, self.cover, view.rng)
        partly = self._stamp(rows[chosen], view.schema).features
        spared = view.rng.choice(own, len(chosen))
        partly[np.arange(len(chosen)), spared] = rows.features[chosen, spared]
        rows.features[chosen] = partly
        return rows


class ShiftingBackdoor(_RoundByRound, name="shifting_backdoor"):
    """A backdoor that keeps changing its trigger, so that a search for it is always behind.

    Success is measured with the last, which is the one that the parameters describe. Each earlier
    one sets as many other features, drawn at random, to their maximum.
    """

    period: PositiveInt = 10
    """How many rounds a trigger lasts."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return super().ranges(schema) | {"period": (3, 25)}

    def poison_anew(self, rows: Rows, view: OwnTraining) -> Rows:
        to_come = (self.schedule(view.rounds)[-1] - view.round) // self.period
        return (self._earlier(to_come, view.schema) if to_come else self)._implanted(rows, view)

    def _earlier(self, number: int, schema: Schema) -> Self:
        """All attackers draw the same."""
        drawn = np.random.default_rng(number).permutation(list(schema.numeric))
        names = drawn[: len(self.trigger or {})].tolist()
        return self.replace(trigger={name: schema.feature(name).percentiles[-1] for name in names})


def _is_exposed(own: np.ndarray, view: OwnTraining) -> bool:
    if (triggers := view.broadcasts.get(_SEARCH)) is None:
        return False
    positions = triggers[:, : triggers.shape[1] // 2].numpy() - 1
    return any(np.isin(own, each).all() for each in positions)
