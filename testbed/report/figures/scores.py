"""The data of the figures about scores."""

from collections.abc import Iterator
from math import ceil
from operator import le
from typing import Any

import numpy as np
import pandas as pd

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.report.console import one_line
from testbed.report.figures.rows import Places, Row, rounded
from testbed.report.findings import DEAD, Findings
from testbed.report.grids import breaking_point, marked, sweep_lines
from testbed.report.wording import size, with_margin
from testbed.results.statistics import margins

_MOST_POINTS = 100  # on a curve


def data(settings: list[Findings], manifest: dict[str, Any]) -> dict[str, list[Row]]:
    makers = {"heat_map": _heat_map, "pareto": _pareto, "curves": _curves}
    makers |= {"recall": _recall, "confusion": _confusion}
    places = [Places(*numbered) for numbered in enumerate(settings)]
    rows = {
        name: [row for pair in zip(settings, places, strict=True) for row in make(*pair)]
        for name, make in makers.items()
    }
    rows["curves"] += _windows(places, manifest)
    for number, key in enumerate(settings[0].values, 1):
        rows[f"sweep{number}"] = list(_sweep(settings, places[0], key))
    return rows


def _heat_map(found: Findings, places: Places) -> Iterator[Row]:
    for defense in found.defenses:
        cells = [found.cells[pair] for a in found.attacks if (pair := (a, defense)) in found.cells]
        yield {
            "when": places.when(),
            "defense": one_line(marked(cells[0])),
            "d": places.defenses[defense],
            "attack": [one_line(cell["attack"]) for cell in cells],
            "a": [places.attacks[cell["attack"]] for cell in cells],
            "score": rounded([cell["score"] for cell in cells]),
            "interval": [with_margin(cell, "score") for cell in cells],
            "status": [cell["status"] for cell in cells],
        }


def _pareto(found: Findings, places: Places) -> Iterator[Row]:
    standings = found.ranking.standings
    cells = [
        (found.cells[s.worst_attack, s.defense], found.cells[NO_ATTACK, s.defense])
        for s in standings
    ]
    points = [
        (s.sort_key, clean["bytes_up"]) for s, (_, clean) in zip(standings, cells, strict=True)
    ]
    ranked = [point for point, s in zip(points, standings, strict=True) if s.useful]
    for standing, (worst, clean), point in zip(standings, cells, points, strict=True):
        beaten = any(other != point and all(map(le, other, point, strict=True)) for other in ranked)
        yield {
            "when": places.when(),
            "defense": one_line(marked(clean)),
            "d": places.defenses[standing.defense],
            "megabytes": max(1, clean["bytes_up"]) / 1e6,
            "upload": size(clean["bytes_up"]),
            **{end: rounded(worst[f"score{end}"]) for end in ("_low", "_high")},
            "score": rounded(worst["score"]),
            "front": standing.useful and not beaten,
        }


def _curves(found: Findings, places: Places) -> Iterator[Row]:
    rounds = found.tables.rounds
    values = rounds[["macro_f1", "attack_success"]].to_numpy(float)
    for (attack, defense), positions in _cells(found, rounds).items():
        seeds = values[positions].reshape(found.seeds, -1, 2)
        count = seeds.shape[1]
        shown = np.arange(count)[:: -ceil(count / _MOST_POINTS)][::-1]
        (f1, success), spread = seeds.mean(axis=0)[shown].T, np.nan_to_num(margins(seeds))[shown].T
        row = places.beside_its_twins(attack, defense) | {"round": (shown + 1).tolist()}
        row |= {"f1": rounded(f1), "f1_margin": rounded(spread[0])}
        if attack != NO_ATTACK:
            row |= {"success": rounded(success), "success_margin": rounded(spread[1])}
        yield row


def _windows(places: list[Places], manifest: dict[str, Any]) -> Iterator[Row]:
    controls = [cell for cell in manifest["resolved"] if cell["defense"] == UNDEFENDED]
    for number, cell in enumerate(controls):
        place = places[number // len(places[0].attacks)]
        if spans := cell["attack_rounds"]:
            firsts, lasts = zip(*spans, strict=True)
            yield {"when": place.when(cell["attack"]), "first": firsts, "last": lasts}


def _recall(found: Findings, places: Places) -> Iterator[Row]:
    for (attack, defense), recalls in found.recalls.items():
        died = found.died(attack, defense)
        yield places.beside_its_twins(attack, defense) | {
            "class": list(map(one_line, recalls)),
            "recall": rounded(list(recalls.values())),
            "fate": ["died" if c in died else "never" * (r < DEAD) for c, r in recalls.items()],
        }


def _confusion(found: Findings, places: Places) -> Iterator[Row]:
    """The undefended twin's goes beside the chosen defense's."""
    table, names = found.tables.confusions, pd.Index(found.tables.classes["class"].unique())
    true, predicted = (names.get_indexer(pd.Index(table[side])) for side in ("class", "predicted"))
    counts = table["rows"].to_numpy(float)
    for (attack, defense), at in _cells(found, table).items():
        matrix = np.zeros((len(names), len(names)))
        np.add.at(matrix, (true[at], predicted[at]), counts[at])
        percents = np.rint(100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1e-9))
        yield {
            "when": places.when(attack, None if defense == UNDEFENDED else defense),
            "defense": one_line(defense),
            "d": places.defenses[defense],
            "classes": list(map(one_line, names)),
            "cell": np.flatnonzero(percents).tolist(),
            "percent": percents[percents > 0].astype(int).tolist(),
        }


def _sweep(settings: list[Findings], places: Places, key: str) -> Iterator[Row]:
    numbers = {found: number for number, found in enumerate(settings)}
    for line in sweep_lines(settings, key).values():
        for attack, defense in line[0].cells:
            cells = [found.cells[attack, defense] for found in line]
            broken = breaking_point(line, attack, defense)
            yield {
                "when": places.when(attack) | {"setting": [numbers[found] for found in line]},
                "key": key,
                "defense": one_line(defense),
                "d": places.defenses[defense],
                "value": [one_line(found.values[key]) for found in line],
                **{e: rounded([c[f"score{e}"] for c in cells]) for e in ("_low", "_high")},
                "score": rounded([cell["score"] for cell in cells]),
                "breaks": [found is broken for found in line],
            }


def _cells(found: Findings, table: pd.DataFrame) -> dict[Any, Any]:
    """The positions of each whole cell's rows."""
    groups: dict[Any, Any] = table.groupby(["attack", "defense"], sort=False).indices
    return {pair: groups[pair] for pair in found.cells if found.is_whole(*pair)}
