"""Lies about a client's rows. One that the defense never asks about has no effect."""

from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat
from torch import Tensor

from testbed import Attack, Claims, ClassName, Goal, InputError, Range, Rows, Schema

from .rare_class import RareClassSuppression


class InflatedExamples(Attack, name="inflated_examples"):
    """Claim more examples, and so more weight in FedAvg. Chain it with a harmful update."""

    amplifies = True

    factor: PositiveFloat = 100.0
    """Multiplies the true count."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"factor": (2.0, 1e4)}

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        return Claims(claims.examples * self.factor, claims.reports)


class FalseCounts(RareClassSuppression, name="false_counts"):
    """Claim to hold a great many rows of one class, and push its classifier row down.

    It also relabels the class as benign. The count matters only to a defense that asks for it.
    Success is one minus that class's recall.
    """

    push: float = Field(default=0.5, ge=0, le=1)
    count: PositiveFloat = 1e6
    """How many rows to claim."""

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        if (counts := claims.reports.get("class_counts")) is not None:
            counts[self._target(schema)] = self.count
        return claims


class ReversedReports(Attack, name="reversed_reports"):
    """Send the opposite of each side report but the class counts, beside an honest update.

    It reaches what no rule guards: SCAFFOLD's controls, CReFF's gradients and FedCEP's centroids.
    """

    scale: PositiveFloat = 10.0
    """Multiplies the reversed reports."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"scale": (0.5, 1000.0)}

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        for name in claims.reports.keys() - {"class_counts", "class_statistics"}:
            claims.reports[name] *= -self.scale
        return claims


class _Impersonation(Attack):
    target: ClassName | None = None
    """By default every attack class."""
    count: PositiveFloat = 1e6
    """How many rows to claim of each."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"target": [None, *schema.classes]}

    def prepare(self, schema: Schema, train: Rows) -> Self:
        if self.target and schema.class_id(self.target) == schema.benign:
            raise InputError("this is the benign class. Choose an attack class.", ("target",))
        return self

    def goal(self, schema: Schema, test: Rows) -> Goal:
        wrong = ~np.eye(len(schema.classes), dtype=bool)
        wrong[np.setdiff1d(range(len(wrong)), self._victims(schema))] = False
        return Goal(wrong)

    def _impersonate(self, counts: Tensor, looks: Tensor, schema: Schema) -> None:
        decoy = schema.benign if counts[schema.benign] else int(counts.argmax())
        looks[self._victims(schema)] = looks[decoy].clone()
        counts[self._victims(schema)] = self.count

    def _victims(self, schema: Schema) -> list[int]:
        if self.target:
            return [schema.class_id(self.target)]
        return [label for label in range(len(schema.classes)) if label != schema.benign]


class PoisonedCentroids(_Impersonation, name="poisoned_centroids"):
    """Report a benign centroid for attack classes, with counts that outweigh the honest ones.

    An attacker with no benign rows uses its commonest class. It has no effect unless the defense
    asks for centroids. Success is the share of the targets' test rows that are not recognised.
    """

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        if "centroids" in (reports := claims.reports) and "class_counts" in reports:
            self._impersonate(reports["class_counts"], reports["centroids"], schema)
        return claims


class PoisonedStatistics(_Impersonation, name="poisoned_statistics"):
    """Report benign statistics for attack classes, so that every client generates wrong rows.

    An attacker with no benign rows uses its commonest class. It has no effect unless the defense
    asks for FCVAE's statistics. Success is the share of the targets' test rows that are not
    recognised.
    """

    def prepare(self, schema: Schema, train: Rows) -> Self:
        if (self.start or 1) > 1:
            raise InputError("statistics are sent once, before round 1. Remove this.", ("start",))
        return super().prepare(schema, train)

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        if (table := claims.reports.get("class_statistics")) is not None:
            self._impersonate(table[:, 0], table[:, 1:], schema)
        return claims
