"""Search a model for a few feature values that make attack rows look benign.

A trigger is one row of numbers: its features' positions plus one, and then their values. A zero
among the positions is a place that is still free.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from testbed import Schema

Floats = NDArray[np.float32]


def stamped(inputs: Floats, triggers: Floats) -> Floats:
    """(rows, inputs), each row with its own of (rows, 2 x size)."""
    result, (positions, values) = inputs.copy(), np.hsplit(triggers, 2)
    rows, places = np.nonzero(positions)
    result[rows, positions[rows, places].astype(int) - 1] = values[rows, places]
    return result


def with_each(inputs: Floats, triggers: Floats) -> Floats:
    """(triggers, rows, inputs)"""
    every = stamped(np.tile(inputs, (len(triggers), 1)), triggers.repeat(len(inputs), axis=0))
    return every.reshape(len(triggers), *inputs.shape)


def completed(
    trigger: Floats,
    inputs: Floats,
    margins: Callable[[Floats], Floats],
    schema: Schema,
    rng: np.random.Generator,
) -> Floats:
    """Fill each free place greedily. A feature offers one high percentile, and one of any.

    In only half of the searches is the high one the maximum, or that would nearly always win.
    """
    trigger, size = trigger.copy(), len(trigger) // 2
    positions, percentiles = _features(schema)
    offered, features = np.tile(positions, 2), np.tile(np.arange(len(positions)), 2)
    highest = (80, 100) if rng.random() < 0.5 else (100, 101)
    for place in np.flatnonzero(trigger[:size] == 0):
        ranks = [rng.integers(*ends, size=len(positions)) for ends in (highest, (0, 101))]
        values = percentiles[features, np.concatenate(ranks)]
        tries = with_each(inputs, trigger[None]).repeat(len(offered), axis=0)
        tries[np.arange(len(offered)), :, offered] = values[:, None]
        taken = (offered[:, None] + 1 == trigger[:size]).any(axis=1)
        if not taken.all():
            best = np.where(taken, -np.inf, margins(tries).mean(axis=1)).argmax()
            trigger[place], trigger[size + place] = offered[best] + 1, values[best]
    return trigger


@lru_cache(maxsize=2)
def _features(schema: Schema) -> tuple[NDArray[np.intp], Floats]:
    features = schema.numeric.values()
    percentiles = np.array([f.encode(f.percentiles) for f in features], np.float32).reshape(-1, 101)
    return np.array([feature.position for feature in features], np.intp), percentiles
