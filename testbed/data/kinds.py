"""Tell the numeric columns from the text columns."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from testbed.data.cells import NO_WORD
from testbed.data.dataset import Ledger
from testbed.data.table import Table
from testbed.errors import InputError

COMMON_VALUES = 15  # of a text column, each of which gets an input
NUMBER_WITH_MORE = re.compile(r"[$€£<>~]? ?[-+]?\d[\d.,' ]*(e[-+]?\d+)? ?[^\d\s]{0,12}", re.I)

_STRAY_SHARE = 0.05  # of its cells that a numeric column may have as words
_FEW = 3


def settle_kinds(
    table: Table,
    vocabulary: dict[int, str],
    declared_text: Callable[[str], bool],
    is_suspect: Callable[[str], bool],
    ledger: Ledger,
) -> None:
    """Afterwards, the columns in `table.words` are the text columns."""
    text = {name for name in table.words if declared_text(name) or _is_text(table, name)}
    for name in table.words:
        if not declared_text(name) and (name in text or is_suspect(name)):
            tolerated = COMMON_VALUES if name in text else _FEW
            _refuse_units(name, table.distinct_words(name, vocabulary), tolerated)

    numeric = [name for name in table.numbers if name not in text]
    has_number = np.zeros(len(table), bool)
    for name in numeric:
        if not has_number.all():
            has_number |= ~np.isnan(table.numbers[name])
    if 2 * has_number.sum() > len(table):  # the others are rows of units, or the like
        ledger.drop_rows("holds no numbers", table.keep(has_number))
    for name in numeric:
        _count_repairs(table, name, ledger)


def _is_text(table: Table, name: str) -> bool:
    """Stray words do not make it so, nor does one word such as `-` standing in for many numbers."""
    words, numbers = table.words[name], table.numbers[name]
    words, numbers = words[words != NO_WORD], numbers[~np.isnan(numbers)]
    if len(words) <= max(1, _STRAY_SHARE * (len(words) + len(numbers))) and len(numbers):
        return False
    return len(pd.unique(words)) > _FEW or len(pd.unique(numbers)) <= COMMON_VALUES


def _refuse_units(name: str, words: list[str], tolerated: int) -> None:
    """Cells such as `1.2 M` are often the largest, so they must not be filled in as strays."""
    numberlike = list(filter(NUMBER_WITH_MORE.fullmatch, words))
    if len(numberlike) > max(tolerated, len(words) / 2):
        raise InputError(
            f"column {name!r} has numbers that cannot be read, such as {numberlike[0]!r}. "
            "Remove their units, check data.decimal, or list the column in data.drop."
        )


def _count_repairs(table: Table, name: str, ledger: Ledger) -> None:
    numbers = table.numbers[name]
    strays = np.count_nonzero(table.words.pop(name, NO_WORD))
    if not np.isfinite(numbers).all():
        counts = {
            "missing": np.isnan(numbers).sum() - strays,
            "infinite": np.isinf(numbers).sum(),
            "not a number": strays,
        }
        faults = {fault: int(count) for fault, count in counts.items() if count}
        ledger.repaired[name] = ledger.repaired.get(name, {}) | faults
