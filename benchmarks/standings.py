"""The leaderboard's page, from the runs of all its data sets and seeds."""

import numpy as np
import pandas as pd

from testbed.results.statistics import estimate

PLAIN = ["fedavg", "fedavg+m"]
TRIGGERS = ["maximum", "90th"]


class Board:
    """One data set's runs. A column of it has a value for each seed."""

    def __init__(self, runs: pd.DataFrame) -> None:
        self._runs = runs.set_index(["defense", "attack", "seed"]).sort_index()
        self._f1 = self._runs["macro_f1"].groupby(["defense", "attack"]).mean().unstack()
        self.ranking = list(self._f1.min(axis=1).sort_values(ascending=False).index)
        self._plain = self.of(self._f1["none"][PLAIN].idxmax(), "macro_f1")
        self._adaptive = sorted(set(runs["attack"][runs["backdoor"]]) - set(TRIGGERS))

    def of(self, defense: str, column: str, attack: str = "none") -> np.ndarray:
        return self._runs.loc[defense, attack][column].to_numpy(float)

    def worst(self, defense: str) -> np.ndarray:
        return self.of(defense, "macro_f1", self._f1.loc[defense].idxmin())

    def percent(self, defense: str, column: str, attack: str = "none") -> float:
        return 100 * self.of(defense, column, attack).mean()

    def backdoors(self, defense: str) -> list[float]:
        adaptive = max(self.percent(defense, "attack_success", a) for a in self._adaptive)
        return [*(self.percent(defense, "attack_success", a) for a in TRIGGERS), adaptive]

    def row(self, defense: str) -> dict[str, str]:
        return {
            "Defense": f"`{defense}`",
            "Worst case": with_interval(self.worst(defense)),
            "Under": self._f1.loc[defense].idxmin(),
            "Loss": with_interval(self._plain - self.worst(defense)),
            "Clean cost": with_interval(self._plain - self.of(defense, "macro_f1")),
            "False alarms": f"{self.percent(defense, 'false_alarm_rate'):.1f}",
            "Rare recall": f"{self.percent(defense, 'rare_recall'):.1f}",
            "Backdoor": " / ".join(f"{success:.0f}" for success in self.backdoors(defense)),
            "MB": f"{self.of(defense, 'bytes_up').mean() / 1e6:.1f}",
        }


def with_interval(values: np.ndarray) -> str:
    mean, _, high = estimate(values)
    return f"{mean:.3f} ± {high - mean:.3f}"


def table(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def page(runs: pd.DataFrame) -> str:
    parts = ["# Leaderboard"]
    for name, dataset_runs in runs.groupby("dataset", sort=False):
        board = Board(dataset_runs)
        parts += [f"## {name}", table(list(map(board.row, board.ranking)))]
    return "\n\n".join(parts) + "\n"
