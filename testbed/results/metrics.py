"""Scores from confusion matrices of shape (..., true class, predicted class)."""

import numpy as np
from numpy.typing import NDArray

from testbed.data.dataset import Schema

Scores = dict[str, NDArray[np.float64]]


def class_scores(confusion: NDArray[np.int64]) -> Scores:
    """A class with no test rows scores NaN. One that is never predicted has precision 0."""
    hits = np.diagonal(confusion, axis1=-2, axis2=-1)
    support, predicted = confusion.sum(axis=-1), confusion.sum(axis=-2)
    scores = {
        "precision": hits / np.maximum(predicted, 1),
        "recall": hits / np.maximum(support, 1),
        "f1": 2 * hits / np.maximum(support + predicted, 1),
    }
    return {name: np.where(support > 0, score, np.nan) for name, score in scores.items()}


def rare_recall(confusion: NDArray[np.int64], schema: Schema) -> NDArray[np.float64]:
    """The mean recall of the rare attack classes that have test rows, or NaN with none."""
    rare = schema.rare & (np.array(schema.test_counts) > 0)
    rare[schema.benign] = False
    with np.errstate(invalid="ignore"):
        return np.asarray(class_scores(confusion)["recall"][..., rare].sum(axis=-1) / rare.sum())


def overall_scores(confusion: NDArray[np.int64], benign: int) -> Scores:
    """An alarm is a prediction of any attack class, the right one or not."""
    support = confusion.sum(axis=-1)
    alarms = support - confusion[..., benign]
    attack = np.arange(confusion.shape[-1]) != benign
    attacks, caught = support[..., attack].sum(axis=-1), alarms[..., attack].sum(axis=-1)
    false_alarms = alarms[..., benign]
    with np.errstate(invalid="ignore"):
        return {
            "macro_f1": np.nanmean(class_scores(confusion)["f1"], axis=-1),
            "accuracy": np.trace(confusion, axis1=-2, axis2=-1) / support.sum(axis=-1),
            "binary_f1": 2 * caught / (attacks + caught + false_alarms),
            "binary_accuracy": 1 - (attacks - caught + false_alarms) / support.sum(axis=-1),
        }
