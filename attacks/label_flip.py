from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from testbed import Attack, ClassName, Goal, InputError, Range, Rows, Schema

from .sampling import share_of


class LabelFlip(Attack, name="label_flip"):
    """Train on wrong labels. By default, call every attack benign.

    Success is the share of the flipped classes' test rows that get the attackers' label.
    """

    source: ClassName | list[ClassName] | None = None
    """The classes to relabel. By default, all but the target."""
    target: ClassName | None = None
    """Their new label. By default, the benign class."""
    permute: bool = False
    """Give each class the label of the next rarer one, and the rarest that of the commonest."""
    share: float = Field(default=1.0, gt=0, le=1)
    """How many of the eligible rows to relabel."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {
            "source": [None] * len(schema.classes) + [*schema.classes],
            "target": [None] * len(schema.classes) + [*schema.classes],
            "permute": [False, False, False, True],
            "share": [0.5, 0.8, 1.0, 1.0],
        }

    def prepare(self, schema: Schema, train: Rows) -> Self:
        if self.permute:
            if self.source is not None or self.target is not None:
                raise InputError("`permute` moves every class. Remove `source` and `target`.")
            return self
        prepared = self.replace(target=self.target or schema.classes[schema.benign])
        if not prepared.goal(schema, train).wanted.any():
            raise InputError(
                f"`source` must name a class other than the target, {prepared.target}."
            )
        return prepared

    def poison(self, rows: Rows, schema: Schema, rng: np.random.Generator) -> Rows:
        flipped = self._new_labels(schema)[rows.labels]
        chosen = share_of(flipped != rows.labels, self.share, rng)
        rows.labels[chosen] = flipped[chosen]
        return rows

    def goal(self, schema: Schema, test: Rows) -> Goal:
        same = np.eye(len(schema.classes), dtype=bool)
        return Goal(same[self._new_labels(schema)] & ~same)

    def _new_labels(self, schema: Schema) -> NDArray[np.int64]:
        labels = np.arange(len(schema.classes))
        if self.target is None:
            return np.roll(labels, -1)
        sources = [self.source] if isinstance(self.source, str) else self.source
        moved = labels if sources is None else [schema.class_id(name) for name in sources]
        labels[moved] = schema.class_id(self.target)
        return labels
