"""The data of the figures about clients."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from testbed.report.console import one_line
from testbed.report.figures.rows import Places, Row, rounded
from testbed.report.findings import Findings

MOST_CLIENTS = 40


def data(settings: list[Findings]) -> dict[str, list[Row]]:
    makers = {"kept": _kept, "partition": _partition}
    makers |= {"projection": _projection, "divergence": _divergence}
    return {
        name: [row for at, found in enumerate(settings) for row in make(found, Places(at, found))]
        for name, make in makers.items()
    }


def _kept(found: Findings, places: Places) -> Iterator[Row]:
    """A character for each client and round: absent, kept or turned away."""
    runs, rounds = found.tables.runs, found.tables.rounds
    judging = runs[runs[["attackers_caught", "honest_turned_away"]].notna().any(axis=1)]
    groups: dict[Any, Any] = rounds.groupby(["attack", "defense", "seed"], sort=False).indices
    verdicts = rounds[["heard", "turned_away"]].to_numpy()
    population = found.tables.partition["client"].max() + 1
    for attack, defense, seed, ids in judging[
        ["attack", "defense", "seed", "attackers"]
    ].to_numpy():
        fates = np.full((population, len(positions := groups[attack, defense, seed])), "-")
        for round, (heard, turned_away) in enumerate(verdicts[positions]):
            fates[_ids(heard), round], fates[_ids(turned_away), round] = "k", "t"
        attackers = _ids(ids)
        honest = [client for client in range(population) if client not in attackers]
        shown = [*attackers[: max(MOST_CLIENTS // 2, MOST_CLIENTS - len(honest))], *honest]
        shown = shown[:MOST_CLIENTS]
        yield {
            "when": places.when(attack, defense, seed),
            "client": [f"attacker {c}" if c in attackers else str(c) for c in shown],
            "fates": ["".join(fates[client]) for client in shown],
        }


def _partition(found: Findings, places: Places) -> Iterator[Row]:
    table = found.tables.partition
    for seed, place in places.seeds.items():
        held = table[(table["seed"] == seed) & (table["client"] < MOST_CLIENTS)]
        yield {
            "when": places.when() | {"seed": [place]},
            "client": held["client"].tolist(),
            "class": list(map(one_line, held["class"])),
            "rows": held["rows"].tolist(),
        }


def _projection(found: Findings, places: Places) -> Iterator[Row]:
    for _, points in found.tables.projection.groupby(["attack", "defense"], sort=False):
        yield {
            "when": places.when(points["attack"].iloc[0], points["defense"].iloc[0]),
            "origin": points["origin"].tolist(),
            "class": list(map(one_line, points["class"])),
            **{axis: rounded(points[axis], 2) for axis in "xy"},
        }


def _divergence(found: Findings, places: Places) -> Iterator[Row]:
    for _, each in found.tables.divergences.groupby(["attack", "defense", "seed"], sort=False):
        first, shown = each.iloc[0], each[:MOST_CLIENTS]
        for of in ("labels", "inputs"):
            yield {
                "when": places.when(first["attack"], first["defense"], first["seed"]),
                "of": f"Of the {of}",
                "client": shown["client"].tolist(),
                **{time: rounded(shown[f"{of}_{time}"]) for time in ("before", "after")},
            }


def _ids(text: str) -> list[int]:
    return list(map(int, text.split()))
