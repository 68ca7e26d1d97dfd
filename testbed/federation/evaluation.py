"""Run a trial's models over held-out rows."""

from math import nan
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Dataset, Rows
from testbed.plugins.attack import Goal
from testbed.randomness import generator
from testbed.scenario.limits import SCORED_CLIENTS
from testbed.scenario.runs import Trial, World

NOT_FINITE = -1  # in place of a predicted class


class Marks(NamedTuple):
    """How one round's models did. Workers find out, since that is most of a server's work."""

    confusions: NDArray[np.int64]
    """Counts of distinct test rows, by [model, true class, predicted class]."""
    flow_rates: NDArray[np.float64]
    """(models, 2): the detection rate and the false alarm rate, over flows."""
    finite: bool
    attack_success: float

    @classmethod
    def of(cls, world: World, models: bytes, goal: Goal | None) -> Self:
        data = world.data
        weights = torch.tensor(np.frombuffer(models, "<f4")).view(-1, world.layout.size)
        predicted = np.hstack([predict(world, weights, r) for r in (data.test, data.frequent)])
        finite = bool((predicted != NOT_FINITE).all())
        predicted[predicted == NOT_FINITE] = data.schema.benign  # such a row raises no alarm
        confusions = count_confusions(world, data.test, predicted[:, : len(data.test)])
        success = attack_success(world, weights, goal, confusions) if goal else nan
        return cls(confusions, compute_flow_rates(data, predicted), finite, success)

    def encode(self) -> bytes:
        by_model = np.hstack([self.confusions.reshape(len(self.confusions), -1), self.flow_rates])
        return np.append(by_model, [self.finite, self.attack_success]).astype("<f8").tobytes()

    @classmethod
    def decode(cls, payload: bytes, classes: int) -> Self:
        numbers = np.frombuffer(payload, "<f8")
        by_model = numbers[:-2].reshape(-1, classes**2 + 2)
        confusions = by_model[:, :-2].astype(np.int64).reshape(-1, classes, classes)
        return cls(confusions, by_model[:, -2:].copy(), bool(numbers[-2]), float(numbers[-1]))


def scored_clients(trial: Trial) -> list[int] | None:
    """Where there is no global model, the honest clients. A clean twin's include all of them."""
    if not trial.pipeline.personalised:
        return None
    drawn = generator(trial.world.seed, "scored").permutation(len(trial.world.shards))
    sample = set(drawn[:SCORED_CLIENTS].tolist())
    return sorted(sample - trial.attackers or sample)


def predict(world: World, models: Tensor, rows: Rows) -> NDArray[np.intp]:
    """Return each model's class for each row, or NOT_FINITE where a logit is not finite."""
    predicted = np.empty((len(models), len(rows)), np.intp)
    for index, weights in enumerate(models if len(rows) else ()):
        logits = world.network.infer(weights, rows.features).logits.T.numpy()
        predicted[index] = np.where(np.isfinite(logits).all(0), logits.argmax(0), NOT_FINITE)
    return predicted


def count_confusions(world: World, rows: Rows, predicted: NDArray[np.intp]) -> NDArray[np.int64]:
    """Return counts by [model, true class, predicted class], without the NOT_FINITE rows."""
    class_count = len(world.data.schema.classes)
    cells = ((rows.labels * class_count + each)[each != NOT_FINITE] for each in predicted)
    counts = [np.bincount(each, minlength=class_count**2) for each in cells]
    return np.reshape(counts, (-1, class_count, class_count))


def compute_flow_rates(data: Dataset, predicted: NDArray[np.intp]) -> NDArray[np.float64]:
    """`predicted` has each model's classes for `data.test`, and then for `data.frequent`."""
    is_benign = np.r_[data.test.labels, data.frequent.labels] == data.schema.benign
    flows = data.flow_weights * np.stack([~is_benign, is_benign])
    alarms = [(flows * (each != data.schema.benign)).sum(axis=1) for each in predicted]
    with np.errstate(invalid="ignore"):
        return np.asarray(np.array(alarms) / flows.sum(axis=1))


def attack_success(
    world: World, models: Tensor, goal: Goal, confusions: NDArray[np.int64]
) -> float:
    """`confusions` are the models' on the test rows, which serve unless the goal brings its own.

    On its own rows, a non-finite output is a failure: a diverged model has no backdoor.
    """
    if goal.rows is None:
        return goal.success(confusions.sum(axis=0))
    counts = count_confusions(world, goal.rows, predict(world, models, goal.rows)).sum(axis=0)
    row_count = len(models) * np.isin(goal.rows.labels, goal.victims).sum()
    return float(counts[goal.wanted].sum() / row_count) if row_count else nan
