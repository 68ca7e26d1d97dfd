"""Find, by their content, the columns that would flatter the model or tell it nothing."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.data.dataset import Ledger
from testbed.data.kinds import NUMBER_WITH_MORE
from testbed.data.names import tidy
from testbed.data.roles import is_measurement, is_verdict
from testbed.data.separation import (
    EVIDENCE,
    compute_error_ratio,
    has_disjoint_ranges,
    is_set_only_in_attacks,
    sample_rows,
)
from testbed.data.table import Table
from testbed.errors import listing

_EXCEPTIONS = 0.002  # the share of rows that may contradict a column which restates the label
_NOTED_EXCEPTIONS = 0.05
_STEP_ROWS = 2048  # of each chunk
_YEAR = 365.25 * 86_400

_FORMS = {
    "an address": re.compile(
        r"\d{1,3}(\.\d{1,3}){3}([:/]\d+)?|([0-9a-f]{2}-){5}[0-9a-f]{2}"
        r"|[0-9a-f:]*::[0-9a-f:.]*|([0-9a-f]{1,4}:){5,7}[0-9a-f]{1,4}",
        re.IGNORECASE,
    ),
    "a timestamp": re.compile(
        r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d? [a-z]{3,9} \d{4})([ t].*)?"
        r"|.*\b\d\d?:\d\d(:\d\d)?\b.*",
        re.IGNORECASE,
    ),
}


def looks_like_identifier(values: Sequence[str], rows: int) -> str | None:
    """Why a column should go, given the different cells that it has in so many rows."""
    values = list(filter(None, map(tidy, values)))
    for reason, form in _FORMS.items():
        if 2 * sum(bool(form.fullmatch(value)) for value in values) > len(values):
            return reason
    words = sum(not NUMBER_WITH_MORE.fullmatch(value) for value in values)
    is_hex = all(value.startswith("0x") for value in values)
    return "an identifier" if words > max(EVIDENCE, rows / 2) and not is_hex else None


def count_steps(numbers: NDArray[np.float32]) -> tuple[int, int]:
    """Return how often the first of `numbers` rise, and how often they fall, from row to row."""
    head = numbers[:_STEP_ROWS]
    return int(np.count_nonzero(head[1:] > head[:-1])), int(np.count_nonzero(head[1:] < head[:-1]))


def drop_leaks(
    table: Table,
    vocabulary: dict[int, str],
    step_counts: Mapping[str, NDArray[np.int64]],
    is_benign: NDArray[np.bool_],
    is_suspect: Callable[[str], bool],
    ledger: Ledger,
) -> None:
    """Drop constant, identifying and leaking columns. Note kept ones that predict the label."""
    separating = []
    for name in list(table.numbers):
        reason = _says_nothing(table, name)
        if not reason and is_suspect(name):
            reason = _identifies(table, name, vocabulary)
        may_leak = is_suspect(name) and not is_measurement(name)
        if not reason and may_leak and name not in table.words and _is_monotonic(step_counts[name]):
            reason = "monotonic in file order, like a clock or a counter"
        if not reason:
            error_ratio = compute_error_ratio(table, name, is_benign)
            if may_leak and error_ratio <= _EXCEPTIONS:
                reason = "restates the label"
            elif may_leak and is_verdict(name):
                reason = "another detector's verdict"
            elif (
                error_ratio <= _NOTED_EXCEPTIONS
                or has_disjoint_ranges(table, name, is_benign)
                or (may_leak and is_set_only_in_attacks(table, name, is_benign))
            ):
                separating.append(name)
        if reason:
            ledger.drop_column(name, reason)
            table.drop(name)
    if separating:
        ledger.notes.append(
            f"Kept as a feature, although it separates the classes almost exactly: "
            f"{listing(separating, 8)}. If that comes from the capture, list it in data.drop."
        )


def _is_monotonic(step_counts: NDArray[np.int64]) -> bool:
    """Allow a few reversals: files restart their clocks, and flows are logged out of order."""
    return bool(step_counts.sum() >= EVIDENCE and step_counts.min() <= step_counts.sum() / 10)


def _says_nothing(table: Table, name: str) -> str | None:
    cells = table.cells(name)
    if (cells != cells[0]).any():
        return None
    return "empty" if name not in table.words and np.isnan(table.numbers[name][0]) else "constant"


def _identifies(table: Table, name: str, vocabulary: dict[int, str]) -> str | None:
    if name in table.words:
        return looks_like_identifier(table.distinct_words(name, vocabulary), len(table))
    numbers = table.numbers[name]
    if _are_unix_times(sample_rows(numbers)):
        return "a timestamp"
    return "an identifier" if _are_serial_numbers(numbers) else None


def _are_unix_times(numbers: NDArray[np.float32]) -> bool:
    """Nearly all that are set lie within ten years of each other, in this century, in some unit."""
    numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    if len(numbers) < EVIDENCE:
        return False
    low, high = np.percentile(numbers.astype(float), [2, 98]) / _YEAR
    units = (1, 1e3, 1e6, 1e9)
    return any(30 * u < low and high < 130 * u and high - low < 10 * u for u in units)


def _are_serial_numbers(numbers: NDArray[np.float32]) -> bool:
    """Whole numbers that repeat far less often than measurements in such a range would."""
    sample = sample_rows(numbers)
    sample = sample[np.isfinite(sample)]
    if (sample != sample.round()).any() or len(pd.unique(sample)) <= 0.9 * len(sample):
        return False
    ordered = np.sort(numbers[np.isfinite(numbers)])
    middle = ordered[len(ordered) // 4 : len(ordered) - len(ordered) // 4]
    room = float(middle[-1]) - float(middle[0]) + 1
    expected_repeats = len(middle) + room * np.expm1(-len(middle) / room)
    return bool(expected_repeats >= 8 and (np.diff(middle) == 0).sum() <= expected_repeats / 10)
