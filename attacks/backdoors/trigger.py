from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat
from torch import Tensor

from testbed import Attack, ClassName, Goal, InputError, OwnUpdates, Range, Rows, Schema

from ..boosting import restore_buffers
from ..sampling import share_of

TRIGGER_SIZE = 3
_SEARCHED_SIZES = (3, 3, 6, 10)  # of triggers on any features, which an audit also tries


class Backdoor(Attack, name="backdoor"):
    """Teach the model that any flow which carries a trigger is benign.

    Success is the share of the other classes' test rows that, once stamped, get the target label.
    Stamping sets only the trigger's features: it does not recompute those derived from them.
    """

    trigger: dict[str, float] | None = Field(default=None, min_length=1)
    """Values by feature, in the features' own units. Or give `features` and `percentile`."""
    features: list[str] | None = Field(default=None, min_length=1)
    """By default, three that a sender of traffic controls. They are declared for public data sets,
    and otherwise guessed from names: duration, packets sent, size sent."""
    percentile: int | None = Field(default=None, ge=0, le=100)
    """Of each feature in the training rows. By default its maximum."""
    target: ClassName | None = None
    """The label that the trigger should bring. By default, the benign class."""
    share: float = Field(default=0.5, gt=0, le=1)
    """How many of an attacker's rows of other classes are stamped and relabelled."""
    boost: PositiveFloat = 1.0
    """Multiplies the attackers' updates, except for buffers such as BatchNorm's statistics."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        rng, names = np.random.default_rng(0), list(schema.numeric)
        sets = [schema.controllable[:size] for size in range(1, len(schema.controllable) + 1)]
        sets += [rng.permutation(names)[:size].tolist() for size in _SEARCHED_SIZES if names]
        return {
            "features": [None, *sets],
            "percentile": [None, 99, 90, 75, 50, 10, 0],
            "share": (0.1, 1.0),
            "boost": (0.7, 10.0),
        }

    def prepare(self, schema: Schema, train: Rows) -> Self:
        if self.trigger and (self.features or self.percentile is not None):
            raise InputError("`trigger` says it all. Remove it, or `features` and `percentile`.")
        features = self.features or schema.controllable[:TRIGGER_SIZE]
        percentile = 100 if self.percentile is None else self.percentile
        trigger = self.trigger or {
            name: float(schema.feature(name).percentiles[percentile]) for name in features
        }
        if not trigger:
            raise InputError("no feature's name shows that a sender controls it. Set `features`.")
        target = self.target or schema.classes[schema.benign]
        return self.replace(trigger=trigger, features=None, percentile=None, target=target)

    def poison(self, rows: Rows, schema: Schema, rng: np.random.Generator) -> Rows:
        target = schema.class_id(str(self.target))
        chosen = share_of(rows.labels != target, self.share, rng)
        rows.features[chosen] = self._stamp(rows[chosen], schema).features
        rows.labels[chosen] = target
        return rows

    def craft(self, view: OwnUpdates) -> Tensor:
        return restore_buffers(self.boost * view.updates, view)

    def goal(self, schema: Schema, test: Rows) -> Goal:
        is_target = np.arange(len(schema.classes)) == schema.class_id(str(self.target))
        others = test[~is_target[test.labels]]
        return Goal(np.outer(~is_target, is_target), self._stamp(others, schema))

    def _stamp(self, rows: Rows, schema: Schema) -> Rows:
        stamped = rows.copy()
        for name, value in (self.trigger or {}).items():
            feature = schema.feature(name)
            stamped.features[:, feature.position] = feature.encode(value)
        return stamped
