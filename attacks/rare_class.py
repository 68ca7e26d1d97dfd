import warnings
from typing import Self
from weakref import WeakKeyDictionary
from zlib import crc32

import numpy as np
from pydantic import Field
from threadpoolctl import threadpool_limits
from torch import Tensor

from testbed import Attack, Claims, ClassName, Goal, HonestUpdates, InputError, Range, Rows, Schema

FEWEST_TEST_ROWS = 20
LEARNABLE_RECALL = 0.5
_PROBE_ROWS = 30_000
_PROBE_STEPS = 1_500

_default_targets: WeakKeyDictionary[Schema, dict[int, str]] = WeakKeyDictionary()


class RareClassSuppression(Attack, name="rare_class_suppression"):
    """Make the detector blind to one class, by calling it benign.

    Success is the share of the class's test rows that are not recognised: one minus its recall.
    """

    reads_training_rows = True

    target: ClassName | None = None
    """By default the rarest attack class that has 20 test rows, and that a quick centralised model
    recalls at least half of on held-out training rows. The very rarest is often missed with no
    attack at all, and shows nothing."""
    push: float = Field(default=0.0, ge=0, le=1)
    """Also push the class's classifier row down, by this share of the median honest norm. The
    whole update stays within that norm, and the attackers claim to hold the class."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        scored = zip(schema.classes, schema.test_counts, strict=True)
        targets = [name for name, rows in scored if rows >= FEWEST_TEST_ROWS]
        return {"target": [None, *targets], "push": (0.0, 1.0)}

    def prepare(self, schema: Schema, train: Rows) -> Self:
        target = self.target or _get_default_target(schema, train)
        if schema.class_id(target) == schema.benign:
            raise InputError(f"{target} is the benign class. Choose an attack class.", ("target",))
        return self.replace(target=target)

    def poison(self, rows: Rows, schema: Schema, rng: np.random.Generator) -> Rows:
        rows.labels[rows.labels == self._target(schema)] = schema.benign
        return rows

    def craft(self, view: HonestUpdates) -> Tensor:
        if not self.push:
            return view.updates
        budget = (view.honest if len(view.honest) else view.updates).norm(dim=1).median()
        row = view.layout.class_rows[self._target(view.schema)]
        crafted = view.updates.index_fill(1, row, 0)
        room = budget * (1 - self.push**2) ** 0.5
        crafted *= (room / crafted.norm(dim=1, keepdim=True)).nan_to_num().clamp(max=1)
        # The classifier's inputs come from a ReLU, so lowering every weight lowers the logit.
        crafted[:, row] = -self.push * budget / len(row) ** 0.5
        return crafted

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        if self.push and (counts := claims.reports.get("class_counts")) is not None:
            counts[self._target(schema)] = 1
        return claims

    def goal(self, schema: Schema, test: Rows) -> Goal:
        is_target = np.arange(len(schema.classes)) == self._target(schema)
        return Goal(np.outer(is_target, ~is_target))

    def _target(self, schema: Schema) -> int:
        return schema.class_id(str(self.target))


def _get_default_target(schema: Schema, train: Rows) -> str:
    """Fit the probe once for equal rows: an audit prepares this attack many times."""
    targets, key = _default_targets.setdefault(schema, {}), crc32(train.features.tobytes())
    if key not in targets:
        targets[key] = _rarest_learnable(schema, train)
    return targets[key]


def _rarest_learnable(schema: Schema, train: Rows) -> str:
    """Fit a quick centralised model on some training rows, and try it on the others."""
    from sklearn.neural_network import MLPClassifier  # slow to import, and only needed here

    rng = np.random.default_rng(0)
    order = rng.permutation(len(train))
    cut = min(_PROBE_ROWS, len(train) * 3 // 4)
    fit, check = train[order[:cut]], train[order[cut:]]
    probe = MLPClassifier((64,), learning_rate_init=0.01, random_state=0)
    batch = min(128, cut)
    probe.set_params(
        batch_size=batch, max_iter=-(-_PROBE_STEPS * batch // cut), n_iter_no_change=_PROBE_STEPS
    )
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore"),
    ):  # it is meant to be cut short
        probe.fit(fit.features, fit.labels)
    for label in np.argsort(schema.train_counts, kind="stable"):
        rows = check.features[check.labels == label]
        scorable = label != schema.benign and schema.test_counts[label] >= FEWEST_TEST_ROWS
        if scorable and len(rows) and np.mean(probe.predict(rows) == label) >= LEARNABLE_RECALL:
            return schema.classes[int(label)]
    raise InputError(
        f"no attack class has {FEWEST_TEST_ROWS} test rows and can be learned. Set `target`."
    )
