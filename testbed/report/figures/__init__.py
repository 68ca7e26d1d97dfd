"""The figures. Each is a Vega-Lite chart in charts.yaml, which the page and the files both draw.

A row of data says `when` it is shown: for which settings, attacks, defenses and seeds, by position.
"""

from copy import deepcopy
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from ruamel.yaml import YAML

from testbed.controls import UNDEFENDED
from testbed.errors import InputError, unknown
from testbed.report.console import one_line
from testbed.report.figures import clients, scores
from testbed.report.figures.rows import Row, defenses_of
from testbed.report.findings import Findings, find_worst_point
from testbed.report.renderer import render_charts
from testbed.report.wording import setting_name

Choice = dict[str, int]


class Figure(NamedTuple):
    name: str
    chart: str
    data: str


def charts() -> dict[str, Any]:
    defined = deepcopy(_definitions())
    return {
        name: chart | {"config": defined["config"]} for name, chart in defined["charts"].items()
    }


def contents(
    settings: list[Findings], manifest: dict[str, Any]
) -> tuple[list[Figure], dict[str, list[Row]]]:
    """The figures that these results have something for, and their rows by name."""
    data = scores.data(settings, manifest) | clients.data(settings)
    figures = [Figure(name, name, name) for name in data if name in _definitions()["charts"]]
    figures.append(Figure("success", "success", "curves"))
    figures += [Figure(name, "sweep", name) for name in data if name.startswith("sweep")]
    return [figure for figure in figures if data[figure.data]], data


def choose(
    settings: list[Findings],
    setting: int | None = None,
    attack: str | None = None,
    defense: str | None = None,
) -> Choice:
    """By default the worst sweep point, its best defense, and the attack that hurts FedAvg most."""
    setting = find_worst_point(settings) if setting is None else setting
    found, defenses = settings[setting], defenses_of(settings[setting])
    for kind, label, labels in [("attack", attack, found.attacks), ("defense", defense, defenses)]:
        if label is not None and label not in labels:
            raise InputError(unknown(f"{kind} label", label, labels))
    hurting = [a for a in found.attacks[1:] if found.is_whole(a, UNDEFENDED)]
    worst = min(hurting, key=lambda a: found.cells[a, UNDEFENDED]["score"], default=None)
    best = next((label for label in found.defenses if label != UNDEFENDED), UNDEFENDED)
    return {
        "setting": setting,
        "attack": found.attacks.index(attack or worst or found.attacks[0]),
        "defense": defenses.index(defense or best),
        "seed": 0,
    }


def drawn(
    settings: list[Findings], manifest: dict[str, Any], choice: Choice, format: str
) -> dict[str, bytes | None]:
    """Files by name: None for those that only another choice has."""
    (figures, data), specs = contents(settings, manifest), charts()
    made: dict[str, bytes | None] = dict.fromkeys(f"{figure.name}.{format}" for figure in figures)
    parameters = [
        {"name": name, "value": value} for name, value in (choice | {"clickable": False}).items()
    ]
    drawable = {}
    for figure in figures:
        rows = [r for r in data[figure.data] if all(choice[k] in v for k, v in r["when"].items())]
        if any(specs[figure.chart]["usermeta"]["needs"] in row for row in rows):
            spec = specs[figure.chart] | {"data": {"name": "rows", "values": rows}}
            spec |= {"params": parameters, "title": _title(figure, rows, settings, choice)}
            drawable[f"{figure.name}.{format}"] = spec
    return made | dict(zip(drawable, render_charts(list(drawable.values()), format), strict=True))


def _title(figure: Figure, rows: list[Row], settings: list[Findings], choice: Choice) -> list[str]:
    """Away from the page, a figure must say for itself what it shows."""
    found = settings[choice["setting"]]
    chosen = {
        "attack": found.attacks[choice["attack"]],
        "defense": defenses_of(found)[choice["defense"]],
        "seed": found.tables.manifest["scenario"]["seeds"][choice["seed"]],
    }
    shown = [
        f"{key} {label}" for key, label in chosen.items() if any(key in r["when"] for r in rows)
    ]
    axis = rows[0].get("key") if figure.chart == "sweep" else None
    fixed = setting_name({key: value for key, value in found.values.items() if key != axis})
    fixed = fixed and f"With {fixed}" + f" (one of {len(settings)} settings)" * (axis is None)
    lines = [", ".join([f"{found.dataset} data", *shown]), fixed]
    if any("first" in row for row in rows):
        lines.append("The bar marks the attack's rounds.")
    return [one_line(line) for line in lines if line]


@cache
def _definitions() -> dict[str, Any]:
    loaded: dict[str, Any] = YAML(typ="safe").load((files(__name__) / "charts.yaml").read_bytes())
    return loaded
