"""One run's numbers, from the outcomes of its trials."""

from collections.abc import Callable, Iterable
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from testbed.federation.evaluation import attack_success
from testbed.federation.outcome import Outcome, Traffic
from testbed.plugins.attack import Goal, goal_of, stops_early
from testbed.results.conduct import aftermath, first_true, selection
from testbed.results.metrics import class_scores, overall_scores, rare_recall
from testbed.scenario.runs import Run, World

SCORES = ["macro_f1", "accuracy", "binary_f1", "binary_accuracy"]
SCORES += ["detection_rate", "false_alarm_rate", "rare_recall", "attack_success"]
TOTALS = ["bytes_up", "bytes_down", "link_seconds", "set_aside", "held"]

Columns = dict[str, Any]


def by_round(run: Run, outcomes: list[Outcome]) -> Columns:
    """A reference sends nothing, so it has no bytes."""
    records, link, schema = outcomes[0].rounds, run.scenario.link, run.trial.world.data.schema
    scores = overall_scores(matrices := confusions(outcomes), schema.benign)
    scores["rare_recall"] = rare_recall(matrices, schema)
    rates = np.concatenate([np.stack([r.flow_rates for r in o.rounds], axis=1) for o in outcomes])
    scores |= {"detection_rate": rates[..., 0], "false_alarm_rate": rates[..., 1]}

    def sent(measure: Callable[[Traffic], float]) -> NDArray[Any]:
        return np.array([np.nan if run.is_reference else measure(r.traffic) for r in records])

    return {
        "round": np.arange(len(records)) + 1,
        **{name: score.mean(axis=0) for name, score in scores.items()},
        "attack_success": np.array([record.attack_success for record in records]),
        "bytes_up": sent(lambda traffic: traffic.bytes_up),
        "bytes_down": sent(lambda traffic: traffic.bytes_down),
        "link_seconds": sent(
            lambda traffic: (
                link.seconds(traffic.longest_up, traffic.longest_down) if link else np.nan
            )
        ),
        "attacking": np.array([record.attacked for record in records]),
        "heard": [ids(record.heard) for record in records],
        "turned_away": [ids(record.turned_away or []) for record in records],
        "set_aside": np.sum([[r.traffic.set_aside for r in o.rounds] for o in outcomes], axis=0),
        "held": np.sum([[r.held for r in outcome.rounds] for outcome in outcomes], axis=0),
    }


def overall(run: Run, outcomes: list[Outcome], history: Columns, clean: Outcome | None) -> Columns:
    world, attacks = run.trial.world, run.trial.attacks
    scored = slice(-world.training.scored_rounds, None)
    diverged = any(each.diverged_in_last(world.training.scored_rounds) for each in outcomes)
    hashes = "".join(str(outcome.model_hash) for outcome in outcomes)
    row = {
        "status": "diverged" if diverged else "ok",
        "model_hash": sha256(hashes.encode()).hexdigest() if outcomes[1:] else hashes,
        "updated_rounds": sum(record.updated for record in outcomes[0].rounds),
        "rounds_to_target": _rounds_to_target(run, history),
        **{name: history[name][scored].mean() for name in SCORES},
        **{name: history[name].sum() for name in TOTALS},
        **selection(run.trial, outcomes[0]),
    }
    if not attacks:
        return row | {"score": row["macro_f1"]}
    goal = goal_of(attacks, world.data.schema, world.data.test)
    row["backdoor"], row["attacked_rounds"] = goal.rows is not None, history["attacking"].sum()
    row["score"] = _score(row["macro_f1"], row["attack_success"], goal)
    if clean and not clean.error:
        clean = clean.among(outcomes[0].scored)  # or leaving out the attackers would count as harm
        scores = overall_scores(confusions([clean]), world.data.schema.benign)
        clean_f1 = scores["macro_f1"].mean(axis=0)
        row["macro_f1_clean"] = clean_f1[scored].mean()
        row["attack_success_clean"] = _success_on(clean, world, goal, -scored.start).mean()
        row["score_clean"] = _score(row["macro_f1_clean"], row["attack_success_clean"], goal)
        if stops_early(attacks, world.training.rounds) and row["attacked_rounds"]:
            since = int(np.flatnonzero(history["attacking"])[-1])
            success = history["attack_success"][since:]
            lost_f1 = (clean_f1 - history["macro_f1"])[since:]
            row |= aftermath(lost_f1, success - _success_on(clean, world, goal, len(success)))
    return row


def _score(macro_f1: float, success: float, goal: Goal) -> float:
    """Macro-F1 cannot see a backdoor, whose mistakes are on rows of its own."""
    return macro_f1 if goal.rows is None or np.isnan(success) else macro_f1 * (1 - success)


def _success_on(clean: Outcome, world: World, goal: Goal, rounds: int) -> NDArray[np.float64]:
    """An attack's measure on the clean twin, in its last rounds."""
    pairs = zip(clean.last_models[-rounds:], clean.rounds[-rounds:], strict=True)
    return np.array([attack_success(world, torch.tensor(m), goal, r.confusions) for m, r in pairs])


def by_class(run: Run, outcomes: list[Outcome]) -> Columns:
    world = run.trial.world
    scores = class_scores(confusions(outcomes)[:, -world.training.scored_rounds :])
    return {
        "class": world.data.schema.classes,
        "support": world.data.schema.test_counts,
        **{name: score.mean(axis=(0, 1)) for name, score in scores.items()},
    }


def ids(clients: Iterable[int]) -> str:
    return " ".join(map(str, sorted(clients)))


def confusions(outcomes: list[Outcome]) -> NDArray[np.int64]:
    """(models, rounds, true class, predicted class)"""
    return np.concatenate([np.stack([r.confusions for r in o.rounds], axis=1) for o in outcomes])


def _rounds_to_target(run: Run, history: Columns) -> float:
    if not run.scenario.target:
        return np.nan
    ((score, wanted),) = run.scenario.target.model_dump(exclude_none=True).items()
    return first_true(history[score] >= wanted) + 1
