"""Hold out rows for scoring and merge duplicates, so that no features appear on both sides."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from testbed.data.dataset import Ledger
from testbed.data.duplicates import (
    DUPLICATE,
    Positions,
    expand_groups,
    find_group_starts,
    is_among,
    sort_rows,
)
from testbed.data.options import DataOptions
from testbed.data.table import Table
from testbed.errors import InputError
from testbed.randomness import generator

_FREQUENT_FRACTION = 0.001  # of its class's flows, from which a repeated row is always rated

Mask = NDArray[np.bool_]


class Split(NamedTuple):
    train: Positions
    test: Positions
    frequent: Positions
    """Rows outside of `test` that count in the detection and false alarm rates."""
    flow_weights: NDArray[np.float64]
    """How many flows each row of `test`, and then of `frequent`, represents."""


def split(table: Table, options: DataOptions, by_site: bool, ledger: Ledger) -> Split:
    """Each part is in order of hash. If `by_site`, each site keeps its copy of a training row."""
    if options.split == "time":
        ledger.drop_rows("no time", table.keep(~np.isnan(table.tags["time"])))
    if not len(table):
        raise InputError("no row has a time to be ordered by.", ("time",))
    hashes, tags = table.hashes(), table.tags
    distinct_keys, flow_counts = [hashes, tags["label"]], tags["flow_count"]

    def hold_out(rows: Positions, purpose: str) -> tuple[Mask, NDArray[Any]]:
        """Return which of `rows` are scored, and the factor on each one's flows in the rates."""
        if purpose == "test" and (options.test or tags["tested"].any()):
            return tags["tested"][rows], tags["tested"][rows]
        if options.split == "time":
            return (latest := _latest(tags["time"][rows], options.test_share)), latest
        starts = find_group_starts(rows, distinct_keys)
        labels, rng = tags["label"][rows[starts]], generator(options.split_seed, purpose)
        held = _stratified(hashes[rows[starts]], labels, options.test_share, rng)
        scales = _compute_flow_scales(labels, np.add.reduceat(flow_counts[rows], starts), held)
        return expand_groups(held, starts, len(rows)), expand_groups(scales, starts, len(rows))

    def split_rows(rows: Positions, purpose: str) -> Split:
        held, scales = hold_out(rows, purpose)
        train, test, is_frequent = rows[~held], rows[held], ~held & (scales > 0)
        train = train[exclude_overlap(is_among(hashes[train], hashes[test]), ledger)]
        weights = flow_counts[rows] * scales.astype(float)
        return Split(train, test, rows[is_frequent], np.r_[weights[held], weights[is_frequent]])

    train, test, frequent, weights = split_rows(
        sort_rows(hashes, [tags["label"], tags["site"]]), "test"
    )
    if options.validation:
        ledger.drop_rows("test rows, unused under data.validation", len(test))
        train, test, frequent, weights = split_rows(train, "validation")

    train_starts = find_group_starts(train, [*distinct_keys, *([tags["site"]] if by_site else [])])
    test_starts, frequent_starts = (find_group_starts(r, distinct_keys) for r in (test, frequent))
    ledger.drop_rows(DUPLICATE, len(train) + len(test) - len(train_starts) - len(test_starts))
    weights = np.add.reduceat(weights, np.r_[test_starts, len(test) + frequent_starts])
    return Split(train[train_starts], test[test_starts], frequent[frequent_starts], weights)


def exclude_overlap(equals_test_row: Mask, ledger: Ledger) -> Mask:
    """Return the training rows to keep, and count the others as dropped."""
    ledger.drop_rows("a training row with a scored row's features", equals_test_row.sum())
    if equals_test_row.all():
        raise InputError("no training rows are left that differ from the test rows.")
    return ~equals_test_row


def _latest(times: NDArray[np.float64], share: float) -> Mask:
    """Rows with the same time stay on one side."""
    latest: Mask = times > np.quantile(times, 1 - share, method="lower")
    return latest if latest.any() else (times == times.max()) & (times > times.min())


def _stratified(
    hashes: NDArray[np.uint64], labels: NDArray[np.int64], share: float, rng: np.random.Generator
) -> Mask:
    """Mark about `share` of each class, keeping rows with equal (sorted) hashes on one side.

    Classes choose in turn, the rarest first, since rows that span classes matter most to them.
    A class with two rows or more gets at least one on each side, if its twins allow.
    """
    group = np.cumsum(np.r_[False, hashes[1:] != hashes[:-1]])
    held = np.zeros(group[-1] + 1, bool)
    decided = np.zeros_like(held)
    for label in np.argsort(np.bincount(labels), kind="stable"):
        own = group[labels == label]
        wanted = min(max(round(share * len(own)), 1), len(own) - 1) - held[own].sum()
        held[rng.permutation(own[~decided[own]])[: max(wanted, 0)]] = True
        decided[own] = True
    return held.take(group)


def _compute_flow_scales(
    labels: NDArray[np.int64], flow_counts: NDArray[np.int64], held: Mask
) -> NDArray[np.float64]:
    """Return the factor on each distinct row's flows that makes a random split stand for them all.

    One row can hold most of a class's flows, so it counts on whichever side it fell: such a flow
    also recurs after deployment. The other held rows are scaled up to the class's remaining flows.
    """
    if (flow_counts == 1).all():
        return held.astype(float)
    class_flows = np.bincount(labels, flow_counts)
    is_frequent = (flow_counts > 1) & (flow_counts >= _FREQUENT_FRACTION * class_flows[labels])
    remaining = np.bincount(labels, flow_counts * ~is_frequent)
    sampled = np.bincount(labels, flow_counts * (held & ~is_frequent))
    return np.where(is_frequent, 1.0, held * (remaining / np.maximum(sampled, 1))[labels])
