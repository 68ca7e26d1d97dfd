"""One row for each attack and defense, comparing runs seed by seed with their controls."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.results.conduct import SELECTION
from testbed.results.statistics import estimate

_WITH_INTERVALS = [
    "score",
    "score_clean",
    "macro_f1",
    "accuracy",
    "binary_f1",
    "binary_accuracy",
    "detection_rate",
    "false_alarm_rate",
    "rare_recall",
    "attack_success",
    "attack_success_clean",
    "bytes_up",
    "bytes_down",
    "link_seconds",
    "rounds_to_target",
    "rounds_to_recover",
    "lifespan",
    *SELECTION,
]
_EVENTS = {
    "reached_target": "rounds_to_target",
    "outlasted_attack": "rounds_after_attack",
    "recovered": "rounds_to_recover",
    "forgot": "lifespan",
}
_WORST_FIRST = ["failed", "inapplicable", "diverged", "ok"]


def summarise(runs: pd.DataFrame, swept: list[str]) -> pd.DataFrame:
    points = runs.groupby(swept, sort=False, dropna=False) if swept else [((), runs)]
    return pd.DataFrame([row for _, point in points for row in _cells(point, swept)])


def _cells(runs: pd.DataFrame, swept: list[str]) -> Iterator[dict[str, Any]]:
    cells = dict(
        list(runs.sort_values("seed", kind="stable").groupby(["attack", "defense"], sort=False))
    )
    f1 = {key: cell["macro_f1"].to_numpy(float) for key, cell in cells.items()}
    for (attack, defense), cell in cells.items():
        row = {
            **{key: cell[key].iloc[0] for key in ["attack", "defense", *swept]},
            "status": min(cell["status"], key=_WORST_FIRST.index),
            "seeds": len(cell),
            "diverged": int((cell["status"] == "diverged").sum()),
            **{count: int(cell[rounds].notna().sum()) for count, rounds in _EVENTS.items()},
        }
        none = np.full(len(cell), np.nan)
        attacked, defended = attack != NO_ATTACK, defense != UNDEFENDED
        here, clean = f1[attack, defense], f1[NO_ATTACK, defense]
        differences = {
            "degradation": cell["macro_f1_clean"].to_numpy(float) - here,
            "defense_cost": f1[NO_ATTACK, UNDEFENDED] - clean if defended else none,
            "defense_gain": here - f1[attack, UNDEFENDED] if attacked and defended else none,
            "total_loss": f1[NO_ATTACK, UNDEFENDED] - here if attacked or defended else none,
        }
        measures = {name: cell[name].to_numpy(float, na_value=np.nan) for name in _WITH_INTERVALS}
        if row["status"] != "failed":  # a seed with nothing to measure biases nothing
            stopped = cell["rounds_after_attack"].notna().to_numpy()
            applies = {name: ~np.isnan(measures[name]) for name in SELECTION}
            for name, seeds in (
                applies | {"rounds_to_recover": stopped, "lifespan": stopped}
            ).items():
                measures[name] = measures[name][seeds] if seeds.any() else none
        for name, values in (differences | measures).items():
            found = estimate(values)
            row |= {name: found.mean, f"{name}_low": found.low, f"{name}_high": found.high}
            if name in differences:
                row[f"{name}_verdict"] = found.verdict
        yield row | {
            "attacker_share": cell["attacker_share"].mean(),
            "backdoor": cell["backdoor"].any(),
            "personalised": cell["personalised"].iloc[0],
            "dataset": cell["dataset"].iloc[0],
        }
