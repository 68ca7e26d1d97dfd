"""One setting's results, as the verdict, the tables and the figures look them up."""

from functools import cached_property
from math import inf
from statistics import fmean
from typing import Any

import pandas as pd

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.report.paths import make_path_shortener
from testbed.report.wording import Cell, setting_name
from testbed.results.ranking import rank
from testbed.results.tables import Tables

DEAD = 0.05  # the recall under which a class is as good as never recognised
_NO_BETTER_THAN_CHANCE = 0.1  # the detection rate minus the false alarm rate
_NEAR_TIE = 0.02  # between two sweep points' mean worst cases

Pair = tuple[str, str]
"""An attack and a defense."""


class Findings:
    def __init__(self, values: dict[str, Any], tables: Tables, settings: int) -> None:
        self.values, self.name, self.tables = values, setting_name(values), tables
        self.ranking = rank(tables, settings)
        rows = tables.summary.to_dict("records")
        self.cells: dict[Pair, Cell] = {(row["attack"], row["defense"]): row for row in rows}
        scenario = tables.manifest["scenario"]
        self.attacks, self.seeds = list(scenario["attacks"]), len(scenario["seeds"])
        ranked = [standing.defense for standing in self.ranking.standings]
        self.defenses = list(dict.fromkeys([*ranked, *(defense for _, defense in self.cells)]))
        """The best first, then those left out of the ranking, and the references."""
        self.dataset = rows[0]["dataset"]
        self.backdoors = list(dict.fromkeys(row["attack"] for row in rows if row["backdoor"]))
        self.measure = "score" if self.backdoors else "macro-F1"

    @cached_property
    def recalls(self) -> dict[Pair, dict[str, float]]:
        """By class, over the seeds. Classes with no test rows are left out."""
        found: dict[Pair, dict[str, float]] = {}
        means = self.tables.classes.groupby(["attack", "defense", "class"], sort=False)["recall"]
        for attack, defense, name, recall in means.mean().dropna().reset_index().to_numpy():
            if self.is_whole(attack, defense):
                found.setdefault((attack, defense), {})[name] = recall
        return found

    def is_whole(self, attack: str, defense: str) -> bool:
        """Whether every seed finished. Those that happened to are a biased sample."""
        return pd.notna(self.cells.get((attack, defense), {}).get("score"))

    def died(self, attack: str, defense: str) -> list[str]:
        """Classes that this cell misses, though clean FedAvg or its own clean twin does not."""
        twins = [self.recalls.get((NO_ATTACK, label), {}) for label in (UNDEFENDED, defense)]
        return [
            name
            for name, recall in self.recalls.get((attack, defense), {}).items()
            if recall < DEAD <= max(twin.get(name, 0) for twin in twins)
        ]


def is_working_detector(cell: Cell) -> bool:
    return not cell["detection_rate"] - cell["false_alarm_rate"] < _NO_BETTER_THAN_CHANCE


def findings_of(tables: Tables) -> list[Findings]:
    shorten = make_path_shortener(tables.manifest)
    return [Findings(shorten(v), point, len(tables.settings)) for v, point in tables.settings]


def find_worst_point(settings: list[Findings]) -> int:
    """Return the index of the sweep point whose ranked defenses have the lowest worst cases."""

    def compute_severity(found: Findings) -> tuple[float, float]:
        """One attack can dominate every point's worst case, so near ties go by all the scores."""
        worst = [found.cells[s.worst_attack, s.defense]["score"] for s in found.ranking.standings]
        scores = [cell["score"] for pair, cell in found.cells.items() if found.is_whole(*pair)]
        return (fmean(worst), fmean(scores)) if worst else (inf, inf)

    severities = list(map(compute_severity, settings))
    limit = min(severities)[0] + _NEAR_TIE
    candidates = [index for index, (worst, _) in enumerate(severities) if worst <= limit]
    return min(candidates, key=lambda index: severities[index][1])
