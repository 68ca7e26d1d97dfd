"""Turn columns into the model's inputs. Everything here is fitted on the training rows alone."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.data.cells import get_word_code
from testbed.data.dataset import Ledger, NumericFeature, signed_log
from testbed.data.duplicates import Positions
from testbed.data.kinds import COMMON_VALUES
from testbed.data.split import Split, exclude_overlap
from testbed.data.table import Table, hash_rows
from testbed.data.threads import threaded

_FITTING_ROWS = 2**18  # enough for a mean, a spread and percentiles
_CACHED_VALUES = 2**16  # worked on at a time, so that they stay in the cache

# pandas reads the text `None` as a missing value, so the two are one category.
NONE_CODE, MISSING_CODE = np.uint32(get_word_code("none")), np.float32("nan").view(np.uint32)

Inputs = dict[str, NDArray[np.float32] | NDArray[np.bool_]]


@dataclass(frozen=True)
class Encoded:
    features: list[str]
    numeric: dict[str, NumericFeature]
    inputs: list[str]
    train: Positions
    """Without the rows that the encoding made equal to a test row."""
    matrix: NDArray[np.float32]
    """The training rows, then the test rows."""
    frequent: NDArray[np.float32]


def encode(
    table: Table,
    split: Split,
    vocabulary: dict[int, str],
    scaling: str,
    ledger: Ledger,
) -> Encoded:
    """The table is emptied on the way."""
    train, test = split.train, split.test
    # Columns are read in file order, which is much faster, and whole rows are put in place last.
    rows = np.concatenate([np.sort(train), np.sort(test)])
    places, is_kept = np.empty(len(table), np.intp), np.zeros(len(table), bool)
    sample = train[:_FITTING_ROWS]  # a fair one, since `train` is in order of hash

    def encode_column(name: str) -> tuple[NumericFeature | None, Inputs]:
        if name in table.words:
            return None, _one_hot(name, table.cells(name).take(rows), len(train), vocabulary)
        numbers = table.numbers[name].take(rows)
        feature = _fit(numbers[: len(train)], table.numbers[name].take(sample), scaling)
        if feature is None:
            return None, {}
        for block in _blocks(len(numbers), _CACHED_VALUES):
            numbers[block] = feature.encode(impute_values(numbers[block], feature.percentiles))
        return feature, {name: numbers}

    names, features, numeric = list(table.numbers), [], {}
    inputs: Inputs = {}
    for name, (feature, encoded) in zip(names, threaded(encode_column, names), strict=True):
        table.drop(name)
        if feature:
            numeric[name] = replace(feature, position=len(inputs))
        if encoded:
            features.append(name)
            inputs |= encoded
        else:
            ledger.drop_column(name, "constant in the training rows")

    # Rare categories, clipping and imputation all map different rows to the same inputs.
    is_kept[rows[: len(train)]] = exclude_overlap(
        _find_overlap(inputs, len(train), len(rows)), ledger
    )
    kept, dropped = train[is_kept[train]], train[~is_kept[train]]
    places[np.concatenate([kept, test, dropped])] = np.arange(len(rows))
    matrix = _matrix(inputs, places[rows])
    frequent = matrix[places[split.frequent]]
    return Encoded(features, numeric, list(inputs), kept, matrix[: len(kept) + len(test)], frequent)


def _find_overlap(inputs: Inputs, train_count: int, row_count: int) -> NDArray[np.bool_]:
    """Return which training rows equal a test row once encoded. The test rows come last."""
    if not inputs:
        return np.zeros(train_count, bool)
    columns = [c if c.dtype == bool else c.view(np.uint32) for c in inputs.values()]
    hashes = pd.Series(hash_rows(lambda rows: (column[rows] for column in columns), row_count))
    return hashes[:train_count].isin(hashes[train_count:]).to_numpy()


def _matrix(inputs: Inputs, places: Positions) -> NDArray[np.float32]:
    matrix = np.empty((len(places), len(inputs)), np.float32)

    def fill(block: slice) -> None:
        matrix[places[block]] = np.stack([column[block] for column in inputs.values()]).T

    # An odd length keeps the transposed columns from competing for the same cache lines.
    list(threaded(fill, _blocks(len(places) if inputs else 0, 4001)))
    return matrix


def _blocks(length: int, size: int) -> list[slice]:
    return [slice(start, start + size) for start in range(0, length, size)]


def _one_hot(
    name: str, cells: NDArray[np.uint32], training_rows: int, vocabulary: dict[int, str]
) -> Inputs:
    """A value outside the commonest sets none of the inputs."""
    cells[cells == NONE_CODE] = MISSING_CODE
    values, counts = np.unique(cells[:training_rows], return_counts=True)
    common = values[np.argsort(-counts, kind="stable")[: COMMON_VALUES if len(values) > 1 else 0]]
    return {get_input_name(name, value, vocabulary): cells == value for value in common}


def get_input_name(name: str, cell: np.uint32, vocabulary: dict[int, str]) -> str:
    return f"{name}={vocabulary.get(int(cell)) or cell.view(np.float32)}"


def _fit(
    training: NDArray[np.float32], sample: NDArray[np.float32], scaling: str
) -> NumericFeature | None:
    """The extremes come from all the training rows, and the rest from a sample of them."""
    finite = _finite(training)
    if not len(finite) or (low := finite.min()) == (high := finite.max()):
        return None
    ordered = np.sort(_finite(sample) if np.isfinite(sample).any() else finite)
    between = ordered[np.arange(1, 100) * (len(ordered) - 1) // 100]
    # `str` gives the shortest decimal that means the same float32: 0.1, not 0.10000000149.
    percentiles = [float(str(value)) for value in (low, *between, high)]
    if scaling == "minmax":
        return NumericFeature(0, False, float(low), float(high) - float(low), percentiles)
    logs = signed_log(impute_values(sample, percentiles))
    center, spread = logs.mean(dtype=np.float64), logs.std(dtype=np.float64)
    return NumericFeature(0, True, float(center), float(spread) or 1.0, percentiles)


def _finite(numbers: NDArray[np.float32]) -> NDArray[np.float32]:
    usable = np.isfinite(numbers)
    return numbers if usable.all() else numbers[usable]


def impute_values(numbers: NDArray[np.float32], percentiles: list[float]) -> NDArray[np.float32]:
    """A gap becomes the training median, and an infinity the training extreme on its side."""
    if np.isfinite(numbers).all():
        return numbers
    low, median, high = percentiles[:: len(percentiles) // 2]
    return np.nan_to_num(numbers, nan=median, posinf=high, neginf=low)
