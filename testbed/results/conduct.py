"""Whom a defense turned away, and what was left of an attack once it stopped."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.federation.outcome import Outcome
from testbed.results.statistics import NEGLIGIBLE
from testbed.scenario.runs import Trial, World

SELECTION = ["attackers_caught", "honest_turned_away", "rare_holders_turned_away"]
AFTERMATH = ["rounds_after_attack", "rounds_to_recover", "lifespan"]


def selection(trial: Trial, outcome: Outcome) -> dict[str, float]:
    """Shares of the updates that reached a rule which selects or weighs clients."""
    fates: dict[str, list[bool]] = {name: [] for name in SELECTION}
    holders = _rare_holders(trial.world)
    for round, record in enumerate(outcome.rounds, 1):
        for client in record.heard if record.turned_away is not None else ():
            if client not in trial.attackers:
                names = SELECTION[1:] if client in holders else SELECTION[1:2]
            else:
                names = SELECTION[:1] if trial.attacks_in(round) else []
            for name in names:
                fates[name].append(client in (record.turned_away or ()))
    return {name: float(np.mean(fate)) if fate else np.nan for name, fate in fates.items()}


def aftermath(lost_f1: NDArray[Any], gained_success: NDArray[Any]) -> dict[str, float]:
    """Both are against the clean twin, round by round, from the last round under attack."""
    took_hold = gained_success[0] > NEGLIGIBLE
    return {
        "rounds_after_attack": len(lost_f1) - 1,
        "rounds_to_recover": first_true(lost_f1 <= NEGLIGIBLE),
        "lifespan": first_true(gained_success <= gained_success[0] / 2) if took_hold else 0,
    }


def first_true(conditions: NDArray[np.bool_]) -> float:
    return float(conditions.argmax()) if conditions.any() else np.nan


def _rare_holders(world: World) -> set[int]:
    """For each rare class, the client that holds the most of it."""
    return set(world.holdings.argmax(axis=0)[world.data.schema.rare].tolist())
