"""A data set as the rest of the testbed sees it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BeforeValidator

from testbed.data.names import find
from testbed.errors import InputError, unknown
from testbed.read_only import freeze_array, freeze_fields

CLIP = 10.0
NO_BENIGN = -1
FEW_TEST_ROWS = 10
RARE = 0.5  # of the average class's training rows

# Labels are often numbers, which YAML does not read as text.
ClassName = Annotated[
    str,
    BeforeValidator(
        lambda name: str(name) if type(name) is int else name, json_schema_input_type=str | int
    ),
]


@dataclass(frozen=True, eq=False)
class Rows:
    features: NDArray[np.float32]
    """(rows, inputs), scaled and encoded for the model."""
    labels: NDArray[np.int64]
    """(rows,): positions in `Schema.classes`."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.features[rows], self.labels[rows])

    def copy(self) -> Self:
        return type(self)(self.features.copy(), self.labels.copy())

    def __add__(self, more: "Rows") -> Self:
        features = np.concatenate([self.features, more.features])
        return type(self)(features, np.concatenate([self.labels, more.labels]))


def signed_log(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """sign(x) log(1 + |x|). NumPy vectorises `log` but not `log1p`, so restore the lost digits."""
    size = np.abs(values).clip(max=np.finfo(np.float32).max)
    shifted = size + 1
    logs: NDArray[np.float32] = np.log(shifted) + (size - (shifted - 1)) / shifted
    return np.copysign(logs, values)


@dataclass(frozen=True)
class NumericFeature:
    """A numeric column: where it is among the inputs, and how its own units map to the model's."""

    position: int
    logarithmic: bool
    center: float
    spread: float
    percentiles: list[float]
    """The training rows' 0th to 100th, in the feature's own units."""

    def __post_init__(self) -> None:
        freeze_fields(self)

    def encode(self, values: ArrayLike) -> NDArray[np.float32]:
        with np.errstate(over="ignore"):
            raw = np.asarray(values, np.float32)
            scaled = ((signed_log(raw) if self.logarithmic else raw) - self.center) / self.spread
        return np.clip(scaled, -CLIP, CLIP)


@dataclass(frozen=True, eq=False)
class Schema:
    """What every participant knows about the data."""

    classes: list[str]
    """The commonest first."""
    benign: int
    train_counts: list[int]
    test_counts: list[int]
    features: list[str]
    """The columns that the model sees."""
    inputs: list[str]
    """The same after encoding, where a text column has one input for each common value."""
    numeric: dict[str, NumericFeature]
    controllable: list[str]
    """Numeric features that a sender of traffic can set, the likeliest first."""
    list_lengths: dict[str, int] = field(default_factory=dict)
    """By column of fixed-length lists. Its elements are the features `column[0]` and so on."""
    decimal: str | None = None
    """The source's decimal mark, if it showed one."""

    def __post_init__(self) -> None:
        freeze_fields(self)

    @cached_property
    def bounds(self) -> NDArray[np.float32]:
        """(2, inputs): each input's least and greatest value in the training rows."""
        bounds = np.tile(np.array([[0], [1]], np.float32), len(self.inputs))
        for feature in self.numeric.values():
            bounds[:, feature.position] = feature.encode(feature.percentiles[::100])
        return freeze_array(bounds)

    @cached_property
    def rare(self) -> NDArray[np.bool_]:
        """Which classes are."""
        counts = np.array(self.train_counts)
        return freeze_array(np.asarray((counts > 0) & (counts < RARE * counts.mean())))

    def class_id(self, name: str) -> int:
        if (found := find(name, self.classes)) is None:
            raise InputError(unknown("class", name, self.classes))
        return self.classes.index(found)

    def feature(self, name: str) -> NumericFeature:
        if (found := find(name, list(self.numeric))) is None:
            raise InputError(unknown("numeric feature", name, self.numeric))
        return self.numeric[found]


@dataclass
class Ledger:
    """Everything that loading dropped or repaired."""

    rows_read: int = 0
    dropped_rows: dict[str, int] = field(default_factory=dict)
    """Reason: count."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Column: reason."""
    repaired: dict[str, dict[str, int]] = field(default_factory=dict)
    """Column: how many cells were missing, infinite or not a number."""
    relabelled: dict[str, str] = field(default_factory=dict)
    """Label as written: class."""
    flow_counts: dict[str, int] = field(default_factory=dict)
    """Class: its rows before duplicates were merged."""
    notes: list[str] = field(default_factory=list)
    """Sentences about the data that a reader of its results needs."""

    def drop_column(self, name: str, reason: str) -> None:
        self.dropped[name] = reason
        self.repaired.pop(name, None)

    def drop_rows(self, reason: str, count: int | np.integer[Any]) -> None:
        if count:
            self.dropped_rows[reason] = self.dropped_rows.get(reason, 0) + int(count)


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    synthetic: bool
    citation: str | None
    label: str
    schema: Schema
    train: Rows
    test: Rows
    """The rows that runs are scored on: validation rows, if `data.validation` is set."""
    frequent: Rows
    """Training rows that many flows repeat. They count in the detection and false alarm rates."""
    flow_weights: NDArray[np.float64]
    """How many flows each row of `test`, and then of `frequent`, represents in those rates."""
    sites: NDArray[np.int64]
    """Which site each training row came from: its file, or its value of the partition's column."""
    ledger: Ledger
    fingerprint: str

    def __post_init__(self) -> None:
        for rows in (self.train, self.test, self.frequent):
            freeze_array(rows.features)
            freeze_array(rows.labels)

    @property
    def obstacle(self) -> str | None:
        """Why no detector can be trained and scored on this data, if none can."""
        schema = self.schema
        if len(schema.classes) < 2:
            return f"every row is {schema.classes[0]}, and a detector needs two classes."
        if schema.benign == NO_BENIGN:
            return "there are no benign rows. Add their files, or set data.benign."
        if not schema.inputs:
            return "no feature is left. `testbed data` shows why; data.keep brings one back."
        if not len(self.test):
            return "there are too few distinct rows to hold any out for scoring."
        return None

    def overview(self) -> dict[str, Any]:
        """As `testbed data --json` prints it and the manifest stores it."""
        schema, ledger = self.schema, self.ledger
        train = dict(zip(schema.classes, schema.train_counts, strict=True))
        test = dict(zip(schema.classes, schema.test_counts, strict=True))
        return {
            "dataset": self.name,
            "synthetic": self.synthetic,
            "citation": self.citation,
            "fingerprint": self.fingerprint,
            "rows_read": ledger.rows_read,
            "rows": len(self.train) + len(self.test),
            "label": self.label,
            "benign": None if schema.benign == NO_BENIGN else schema.classes[schema.benign],
            "classes": {name: train[name] + test[name] for name in schema.classes},
            "flows": ledger.flow_counts,
            "train_rows": train,
            "test_rows": test,
            "frequent_rows": len(self.frequent),
            "unscored": [name for name, rows in test.items() if not rows],
            "features": schema.features,
            "inputs": schema.inputs,
            "controllable": schema.controllable,
            "dropped": ledger.dropped,
            "dropped_rows": ledger.dropped_rows,
            "repaired": ledger.repaired,
            "relabelled": ledger.relabelled,
            "notes": ledger.notes,
            "obstacle": self.obstacle,
        }
