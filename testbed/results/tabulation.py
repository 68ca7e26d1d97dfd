"""From a plan and its outcomes to tables."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from testbed.controls import NO_ATTACK
from testbed.federation.outcome import Outcome
from testbed.federation.trainer import single_threaded
from testbed.results import details
from testbed.results.conduct import AFTERMATH, SELECTION
from testbed.results.manifest import describe
from testbed.results.scoring import SCORES, TOTALS, Columns, by_class, by_round, ids, overall
from testbed.results.store import COUNTS
from testbed.results.summary import summarise
from testbed.results.tables import Tables
from testbed.scenario.runs import Plan, Run, Trial

_COLUMNS = {
    "runs": [
        *("status", "score", *SCORES, "score_clean", "macro_f1_clean", "attack_success_clean"),
        *("attacker_share", *TOTALS, "rounds_to_target", "attacked_rounds", *SELECTION, *AFTERMATH),
        *("attackers", "backdoor", "personalised", "model_hash", "model_file", "error"),
        "updated_rounds",
    ],
    "classes": ["class", "support", "precision", "recall", "f1"],
    "rounds": ["round", *SCORES, *TOTALS, "attacking", "heard", "turned_away"],
    "confusions": ["class", "predicted", "rows"],
    "partition": ["client", "class", "rows"],
    "divergences": ["client", *details.DIVERGENCES],
    "projection": ["origin", "class", "x", "y"],
}


@single_threaded()
def tabulate(plan: Plan, outcome_of: Callable[[Trial], Outcome], command: str | None) -> Tables:
    def twin_key(run: Run) -> tuple[str, int, str]:
        return run.defense, run.trial.world.seed, repr(run.swept)

    clean = {twin_key(r): r.trial for r in plan.runs if r.attack == NO_ATTACK}
    parts: defaultdict[str, list[tuple[Run, Columns]]] = defaultdict(list)
    for number, run in enumerate(plan.runs, 1):
        row, found = _setting(run), details.of_partition(run)
        trained = [] if run.objection else list(map(outcome_of, run.trials))
        if run.objection:
            row |= {"status": "inapplicable", "error": run.objection}
        elif errors := [outcome.error for outcome in trained if outcome.error]:
            row |= {"status": "failed", "error": errors[0]}
        else:
            found |= {"rounds": by_round(run, trained), "classes": by_class(run, trained)}
            found |= details.of_training(run, trained)
            twin = outcome_of(clean[twin_key(run)]) if run.trial.attacks else None
            row |= overall(run, trained, found["rounds"], twin)
            row["model_file"] = details.model_file(number, run)
        found["runs"] = {name: [row.get(name, np.nan)] for name in _COLUMNS["runs"]}
        for name, columns in found.items():
            parts[name].append((run, columns))

    swept = list(plan.scenario.sweep)
    tables = {name: _table(parts[name], swept, columns) for name, columns in _COLUMNS.items()}
    tables["partition"] = tables["partition"].drop(columns=["attack", "defense"])
    tables["summary"] = summarise(tables["runs"], swept)
    return Tables(**tables, manifest=describe(plan, command))


def _setting(run: Run) -> Columns:
    return {
        "attacker_share": run.trial.attacker_share,
        "attackers": ids(run.trial.attackers),
        "backdoor": False,
        "personalised": run.trial.pipeline.personalised,
    }


def _table(parts: list[tuple[Run, Columns]], swept: list[str], columns: list[str]) -> pd.DataFrame:
    """Stack each run's rows, between the columns that say which run they belong to."""
    labels = pd.DataFrame(
        [
            [run.attack, run.defense, run.trial.world.seed]
            + [_cell(value) for value in run.swept.values()]
            + [run.trial.world.data.name]
            for run, _ in parts
        ],
        columns=["attack", "defense", "seed", *swept, "dataset"],
    )
    table = labels.loc[labels.index.repeat([len(part[columns[0]]) for _, part in parts])]
    values = {name: [value for _, part in parts for value in part[name]] for name in columns}
    ordered = [*labels.columns[:-1], *columns, "dataset"]
    counts = {name: "Int64" for name in columns if name in COUNTS}
    return table.reset_index(drop=True).assign(**values)[ordered].astype(counts)


def _cell(value: Any) -> Any:
    return value if isinstance(value, str | int | float) else json.dumps(value, default=str)
