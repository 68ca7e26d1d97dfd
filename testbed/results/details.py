"""What lies behind a run's scores: its mistakes, its clients' rows, and its last models."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import safetensors.numpy
import torch

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.federation.augmentation import projected
from testbed.federation.outcome import Outcome
from testbed.results.detector import serialised
from testbed.results.scoring import Columns, confusions
from testbed.scenario.runs import Plan, Run, Trial

DIVERGENCES = ["labels_before", "labels_after", "inputs_before", "inputs_after"]

_REAL_POINTS_A_CLASS = 30


def of_partition(run: Run) -> dict[str, Columns]:
    """All runs of a seed share it, so the clean, undefended one stands for them."""
    if (run.attack, run.defense) != (NO_ATTACK, UNDEFENDED):
        return {}
    held, names = run.trial.world.holdings, np.array(run.trial.world.data.schema.classes, object)
    clients, labels = held.nonzero()
    return {"partition": {"client": clients, "class": names[labels], "rows": held[clients, labels]}}


def of_training(run: Run, outcomes: list[Outcome]) -> dict[str, Columns]:
    world = run.trial.world
    names = np.array(world.data.schema.classes, object)
    mean = confusions(outcomes)[:, -world.training.scored_rounds :].mean(axis=(0, 1))
    true, predicted = mean.nonzero()
    mistakes = {"class": names[true], "predicted": names[predicted], "rows": mean[true, predicted]}
    if not (sent := dict(sorted(outcomes[0].augmentations.items()))):
        return {"confusions": mistakes}
    described = list(map(safetensors.numpy.load, sent.values()))
    divergences = np.array([client["divergences"].ravel() for client in described]).T
    tables = {
        "confusions": mistakes,
        "divergences": {"client": list(sent), **dict(zip(DIVERGENCES, divergences, strict=True))},
    }
    if world.seed == run.scenario.seeds[0]:
        real = projected(world.data, world.data.train, _REAL_POINTS_A_CLASS)
        labels, x, y = np.concatenate([real, *(client["points"] for client in described)]).T
        origins = np.where(np.arange(len(x)) < len(real), "real", "generated").tolist()
        tables["projection"] = {
            "origin": origins,
            "class": names[labels.astype(int)],
            "x": x,
            "y": y,
        }
    return tables


def model_file(number: int, run: Run) -> str:
    """A pattern, if the run has several models. `number` keeps apart labels that look alike."""
    attack, defense = (re.sub(r"\W+", "_", s, flags=re.A)[:40] for s in (run.attack, run.defense))
    several = "-*" if run.trial.pipeline.personalised or run.trials[1:] else ""
    return f"models/{number}-{attack}-{defense}-seed{run.trial.world.seed}{several}.safetensors"


def model_files(plan: Plan, outcome_of: Callable[[Trial], Outcome]) -> Iterator[tuple[str, bytes]]:
    for number, run in enumerate(plan.runs, 1):
        trained = [] if run.objection else list(map(outcome_of, run.trials))
        if not trained or any(outcome.error for outcome in trained):
            continue
        models = np.concatenate([outcome.last_models[-1] for outcome in trained])
        for owner, weights in zip(trained[0].scored or range(len(models)), models, strict=True):
            name = model_file(number, run).replace("*", str(owner))
            yield name, serialised(run.trial.world, torch.tensor(weights))
