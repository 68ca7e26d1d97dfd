"""Bring equal rows together by sorting on their feature hashes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

DUPLICATE = "duplicate"

Positions = NDArray[np.intp]


def sort_rows(hashes: NDArray[np.uint64], keys: Sequence[NDArray[Any]]) -> Positions:
    """Return the row indices ordered by hash, then by each of `keys`, then by index."""
    order = np.argsort(hashes)
    # Sorting by several keys is slow, so only the rows that share a hash go through it.
    ordered = hashes[order]
    repeats = ordered[1:] == ordered[:-1]
    shared = np.r_[False, repeats] | np.r_[repeats, False]
    rows = order[shared]
    order[shared] = rows[np.lexsort([rows, *(key[rows] for key in [*reversed(keys), hashes])])]
    return order


def find_group_starts(rows: Positions, keys: Sequence[NDArray[Any]]) -> Positions:
    """Return the indices into the sorted `rows` at which any of `keys` changes."""
    differs = np.zeros(len(rows), bool)
    differs[:1] = True
    for key in keys:
        if not differs.all():
            ordered = key[rows]
            differs[1:] |= ordered[1:] != ordered[:-1]
    return np.flatnonzero(differs)


def expand_groups(values: NDArray[Any], starts: Positions, row_count: int) -> NDArray[Any]:
    """Repeat each group's value for each of its rows."""
    return values.repeat(np.diff(starts, append=row_count))


def is_among(hashes: NDArray[np.uint64], ordered: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Return whether each of `hashes` occurs in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(len(hashes), bool)
    return np.equal(ordered.take(np.searchsorted(ordered, hashes), mode="clip"), hashes)
