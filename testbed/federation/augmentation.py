"""How the rows that a defense adds compare with the real ones. No party to a run could know."""

from functools import lru_cache
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from testbed.data.dataset import Dataset, Rows

_BINS = 10
_SAMPLE = 2000  # rows, for a histogram or the principal axes
_POINTS_A_CLASS = 4  # from each client


def describe(data: Dataset, own: Rows, added: Rows) -> bytes:
    """Divergences from the training rows without and with `added`, and a few of those in 2-D."""
    counts = np.array(data.schema.train_counts)
    labels, more_labels = (np.bincount(r.labels, minlength=len(counts)) for r in (own, added))
    inputs, more_inputs = (_histograms(data, rows) for rows in (own, added))
    overall = _overall_histograms(data)
    divergences = [
        [_divergence(counts, labels), _divergence(counts, labels + more_labels)],
        [_divergence(overall, inputs), _divergence(overall, inputs + more_inputs)],
    ]
    points = projected(data, added, _POINTS_A_CLASS)
    return safetensors.numpy.save({"divergences": np.array(divergences), "points": points})


def projected(data: Dataset, rows: Rows, each: int) -> NDArray[np.float64]:
    """(points, 3): some rows of each class, as label and two principal components."""
    members = (np.flatnonzero(rows.labels == label) for label in range(len(data.schema.classes)))
    chosen = rows[np.concatenate([_spread(positions, each) for positions in members])]
    centre, axes = _principal_axes(data)
    return np.column_stack([chosen.labels, (chosen.features - centre) @ axes])


def _spread(positions: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    return np.random.default_rng(0).permutation(positions)[:count]


def _sample(rows: Rows) -> NDArray[np.float32]:
    return rows.features[_spread(np.arange(len(rows)), _SAMPLE)]


@lru_cache(maxsize=2)
def _principal_axes(data: Dataset) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    sample = _sample(data.train).astype(float)
    _, axes = np.linalg.eigh(np.atleast_2d(np.cov(sample.T, bias=True)))
    return sample.mean(axis=0), np.pad(axes, [(0, 0), (1, 0)])[:, :-3:-1]


@lru_cache(maxsize=2)
def _overall_histograms(data: Dataset) -> NDArray[np.float64]:
    return _histograms(data, data.train)


def _histograms(data: Dataset, rows: Rows) -> NDArray[np.float64]:
    """(inputs, bins): about how many of the rows fall in each equal part of an input's range."""
    (low, high), sample = data.schema.bounds, _sample(rows)
    bins = np.nan_to_num((sample - low) / np.maximum(high - low, 1e-12) * _BINS).clip(0, _BINS - 1)
    places = bins.astype(int) + _BINS * np.arange(len(low))
    counts = np.bincount(places.ravel(), minlength=_BINS * len(low)).reshape(-1, _BINS)
    return counts * len(rows) / max(1, len(sample))


def _divergence(overall: NDArray[Any], local: NDArray[Any]) -> float:
    """KL(overall || local) in nats, averaged over any rows. Each count is raised by a half."""
    p, q = ((c + 0.5) / (c + 0.5).sum(axis=-1, keepdims=True) for c in (overall, local))
    return float((p * np.log(p / q)).sum(axis=-1).mean())
