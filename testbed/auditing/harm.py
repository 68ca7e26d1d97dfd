"""The three measures of harm. Each compares a run with its clean twin."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from testbed.data.dataset import FEW_TEST_ROWS
from testbed.federation.outcome import Outcome
from testbed.plugins.attack import goal_of
from testbed.results.scoring import by_class, by_round, overall
from testbed.results.statistics import Estimate, estimate
from testbed.scenario.runs import Run

MACRO_F1, RECALL, BACKDOOR = "macro_f1", "class_recall", "backdoor_success"
BREAKS_AT = {MACRO_F1: 0.2, RECALL: 0.5, BACKDOOR: 0.5}
"""By measure, the share of all possible harm from which a defense counts as broken."""

_FEWEST_GOAL_ROWS = 20  # or a search would favour goals that are small enough to be lucky


class Pair(NamedTuple):
    clean: float
    attacked: float


@dataclass(frozen=True)
class Reading:
    """What one run shows."""

    pairs: dict[str, Pair]
    """By measure, for those that apply."""
    victim: str | None = None
    """The class that lost most recall. Which it is depends on who holds what, so on the seed."""

    @classmethod
    def of(cls, run: Run, outcome: Outcome, twin: Outcome) -> Self:
        row = overall(run, [outcome], by_round(run, [outcome]), twin)
        clean, attacked = (by_class(run, [each]) for each in (twin.among(outcome.scored), outcome))
        data = run.trial.world.data
        stamped = goal_of(run.trial.attacks, data.schema, data.test).rows or ()
        pairs = {MACRO_F1: Pair(row["macro_f1_clean"], row["macro_f1"])}
        success = Pair(row["attack_success_clean"], row["attack_success"])
        if len(stamped) >= _FEWEST_GOAL_ROWS and np.isfinite(success).all():
            pairs[BACKDOOR] = success
        recalls = {
            name: Pair(clean["recall"][place], attacked["recall"][place])
            for place, name in enumerate(clean["class"])
            if clean["support"][place] >= FEW_TEST_ROWS
        }
        if not recalls:
            return cls(pairs)
        victim = max(recalls, key=lambda name: recalls[name].clean - recalls[name].attacked)
        return cls(pairs | {RECALL: recalls[victim]}, victim)


class Harm(NamedTuple):
    """Over some seeds."""

    clean: float
    attacked: float
    size: Estimate
    victims: str | None
    """Of a loss in recall, the most frequent first."""
    breaks: bool


def harm(readings: Sequence[Reading], measure: str) -> Harm | None:
    """None if the measure does not apply."""
    if any(measure not in each.pairs for each in readings):
        return None
    clean, attacked = np.array([each.pairs[measure] for each in readings]).T
    size = estimate(attacked - clean if measure == BACKDOOR else clean - attacked)
    possible = 1 - clean.mean() if measure == BACKDOOR else clean.mean()
    breaks = bool(size.mean > 0 and size.mean >= BREAKS_AT[measure] * possible)
    hit = Counter(str(each.victim) for each in readings if measure == RECALL)
    victims = ", ".join(name for name, _ in hit.most_common()) or None
    return Harm(clean.mean(), attacked.mean(), size, victims, breaks)
