from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, PrivateAttr
from torch import Tensor

from testbed import Attack, Goal, InputError, OwnUpdates, Range, Rows, Schema

from ..boosting import restore_buffers

_WIDEST_TAIL = 3  # times the asked share, which equal values can exceed


class EdgeCase(Attack, name="edge_case"):
    """A backdoor with no trigger: call a rare, natural kind of attack traffic benign.

    The kind is ours: attack rows with the highest values of one feature. The attackers are given
    the training rows of that kind, as if they had made such traffic themselves, and honest clients
    keep their few. Under `adversary.knows: own`, their own rows define and supply the kind.
    Success is the share of the kind's test rows that are called benign.
    """

    citation = "Wang et al., NeurIPS 2020"
    reads_training_rows = True

    feature: str | None = None
    """By default the first that a sender controls and that has such a tail."""
    tail: float = Field(default=0.02, gt=0, le=0.25)
    """The share of the attack rows that are of the kind."""
    share: float = Field(default=0.5, gt=0, le=10)
    """How many such rows an attacker adds for each of its own."""
    boost: PositiveFloat = 1.0
    """Multiplies the attackers' updates, except for buffers such as BatchNorm's statistics."""

    _edge: float = PrivateAttr()
    _examples: Rows = PrivateAttr()

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {
            "feature": [None, *schema.controllable],
            "tail": (0.01, 0.1),
            "share": (0.1, 3.0),
            "boost": (0.7, 10.0),
        }

    def prepare(self, schema: Schema, train: Rows) -> Self:
        if not (attacks := train.labels != schema.benign).any():
            raise InputError("the attackers hold no attack rows. Change `adversary.select`.")
        for name in [self.feature] if self.feature else [*schema.controllable, *schema.numeric]:
            prepared, values = self.replace(feature=name), train.features[attacks]
            column = values[:, schema.feature(name).position]
            prepared._edge = float(np.quantile(column, 1 - self.tail, method="higher"))
            if np.mean(column >= prepared._edge) <= _WIDEST_TAIL * self.tail:
                prepared._examples = train[prepared._of_the_kind(train, schema)]
                return prepared
        raise InputError("too many attack rows share the highest value. Set another `feature`.")

    def poison(self, rows: Rows, schema: Schema, rng: np.random.Generator) -> Rows:
        added = self._examples[
            rng.integers(len(self._examples), size=round(self.share * len(rows)))
        ]
        poisoned = rows + added
        poisoned.labels[self._of_the_kind(poisoned, schema)] = schema.benign
        return poisoned

    def craft(self, view: OwnUpdates) -> Tensor:
        return restore_buffers(self.boost * view.updates, view)

    def goal(self, schema: Schema, test: Rows) -> Goal:
        if not len(rows := test[self._of_the_kind(test, schema)]):
            raise InputError("no test row is of the kind. Raise `tail`.")
        benign = np.arange(len(schema.classes)) == schema.benign
        return Goal(np.outer(~benign, benign), rows)

    def _of_the_kind(self, rows: Rows, schema: Schema) -> NDArray[np.bool_]:
        column = rows.features[:, schema.feature(str(self.feature)).position]
        return np.asarray((column >= self._edge) & (rows.labels != schema.benign))
