"""Measure how well one column alone predicts the label, or the label that column."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.data.table import Table

EVIDENCE = 20  # rows, below which a pattern may be chance

_MAX_CATEGORIES = 256
_SAMPLE_ROWS = 10_000


def compute_error_ratio(table: Table, name: str, is_benign: NDArray[np.bool_]) -> float:
    """Return the errors of the best single-column rule, over those of a constant prediction.

    The rules are: the class determines a flag, a code or a group; a finer label determines the
    class; or one value, such as 0 or an empty cell, marks the benign rows or all of the others.
    """
    cells, labels = table.cells(name), table.tags["label"]
    sample, is_benign_sample = sample_rows(cells), sample_rows(is_benign)
    ratios = [1.0]
    if name in table.words or len(pd.unique(sample)) <= _MAX_CATEGORIES:
        ratios += [_compute_ratio(labels, cells), _compute_ratio(cells, labels)]
    for side in (sample[is_benign_sample], sample[~is_benign_sample]):
        # A value that most of a side has is its median.
        marker = np.partition(side, len(side) // 2)[len(side) // 2] if len(side) else None
        if 2 * np.count_nonzero(side == marker) > len(side):
            ratios.append(_compute_ratio(is_benign, cells == marker))
    return min(ratios)


def has_disjoint_ranges(table: Table, name: str, is_benign: NDArray[np.bool_]) -> bool:
    """Return whether a threshold on a numeric column separates the benign rows from the others."""
    numbers, is_benign = sample_rows(table.numbers[name]), sample_rows(is_benign)
    benign, attacks = (numbers[side & ~np.isnan(numbers)] for side in (is_benign, ~is_benign))
    if min(len(benign), len(attacks)) < EVIDENCE:
        return False
    return bool(benign.max() < attacks.min() or attacks.max() < benign.min())


def is_set_only_in_attacks(table: Table, name: str, is_benign: NDArray[np.bool_]) -> bool:
    """Return whether the benign rows share one value that most of the attack rows lack."""
    cells, is_benign = sample_rows(table.cells(name)), sample_rows(is_benign)
    benign, attacks = cells[is_benign], cells[~is_benign]
    if min(len(benign), len(attacks)) < EVIDENCE:
        return False
    return bool((benign == benign[0]).all() and (attacks != benign[0]).mean() > 0.5)


def sample_rows(column: NDArray[Any]) -> NDArray[Any]:
    return column[:: max(1, len(column) // _SAMPLE_ROWS)]


def _compute_ratio(cause: NDArray[Any], effect: NDArray[Any]) -> float:
    """Return 1 where the rows are too few to tell."""
    blind, informed, _ = _count_errors(sample_rows(cause), sample_rows(effect))
    if informed > EVIDENCE + blind / 10:  # a sample clears most columns quickly
        return 1.0
    blind, informed, value_count = _count_errors(cause, effect)
    # A flag that only a handful of rows raise may be a true sign of one rare attack.
    is_enough = blind >= max(1, min(EVIDENCE, len(cause) // 10)) and len(cause) >= 5 * value_count
    return informed / blind if is_enough else 1.0


def _count_errors(cause: NDArray[Any], effect: NDArray[Any]) -> tuple[int, int, int]:
    """Return the best prediction's errors without `cause` and with it, and its number of values."""
    causes, effects = pd.factorize(cause)[0], pd.factorize(effect)[0]
    effect_counts = np.bincount(effects)
    pairs, pair_counts = np.unique(causes * len(effect_counts) + effects, return_counts=True)
    starts = np.flatnonzero(np.diff(pairs // len(effect_counts), prepend=-1))
    hit_count = np.maximum.reduceat(pair_counts, starts).sum()
    return len(cause) - int(effect_counts.max()), len(cause) - int(hit_count), len(starts)
