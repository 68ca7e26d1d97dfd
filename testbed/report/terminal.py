"""After training: the tables of what each attack and defense did, and then the verdict."""

from collections.abc import Callable, Iterator
from functools import partial
from math import isnan
from typing import Any

import pandas as pd
from rich import box
from rich.console import Console
from rich.filesize import pick_unit_and_suffix
from rich.table import Table
from rich.text import Text

from testbed.controls import NO_ATTACK
from testbed.report.console import show_points, text
from testbed.report.findings import find_worst_point
from testbed.report.grids import COUNTING_NOTE
from testbed.report.results import Results
from testbed.report.verdict import verdict
from testbed.results.statistics import INCONCLUSIVE, MEASURED, NEGLIGIBLE, NO_DIFFERENCE

Row = dict[Any, Any]
Columns = dict[str, Callable[[Row], Text | str]]
_SELECTION = {
    "Attackers caught": "attackers_caught",
    "Honest turned away": "honest_turned_away",
    "Rare-class holders": "rare_holders_turned_away",
}
_FULL_VERDICTS, _HEADLINES = 3, 8
_MARKS = {MEASURED: " ", NO_DIFFERENCE: "~", INCONCLUSIVE: "?"}


def show_results(console: Console, results: Results) -> None:
    swept = list(results.manifest["scenario"]["sweep"])
    for _, cells in results.summary.groupby([*swept, "attack"], sort=False, dropna=False):
        console.print()
        console.print(text(_title(cells, swept), "bold"))
        console.print(_table(cells, _scores(cells)))
        if _has_costs(results):
            console.print()
            console.print(_table(cells, _costs(results)))
        for rows, columns in _conduct(cells):
            console.print()
            console.print(_table(rows, columns))
    console.print()
    console.print(text(_legend(results), "dim"))
    for failure in _failures(results.runs):
        console.print(text(failure, "yellow"), soft_wrap=True)
    show_verdict(console, results)


def show_verdict(console: Console, results: Results) -> None:
    """Of a long sweep, only the headlines fit on a screen."""
    settings = results.findings
    brief = len(settings) > _FULL_VERDICTS
    console.print()
    for found in settings[:_HEADLINES]:
        headline, *rest = verdict(found)
        label = text(f"With {found.name}: " if found.name else "", "dim")
        console.print(Text.assemble(label, text(headline, "" if brief else "bold")))
        if not brief:
            show_points(console, rest)
            console.print()
    if brief:
        worst = settings[find_worst_point(settings)]
        headline, *rest = verdict(worst)
        console.print(text(f"\nThe lowest scores are with {worst.name}: {headline}", "bold"))
        show_points(console, rest)
        console.print(f"The report has the whole verdict for all {len(settings)} settings.\n")
    for note in results.notes:
        console.print(text(f"Note: {note}", "yellow"))
    for fault in results.unmet:
        console.print(text(f"Requirement not met: {fault}", "bold red"))
    if results.manifest["scenario"]["require"] and not results.unmet:
        console.print("Every requirement is met.")


def _title(cells: pd.DataFrame, swept: list[str]) -> str:
    (first, *_) = cells.to_dict("records")
    title = "No attack"
    if first["attack"] != NO_ATTACK:
        title = f"Attack {first['attack']}, with {first['attacker_share']:.0%} of the rows"
    return (
        ", ".join([title, *(f"{key}={first[key]}" for key in swept)])
        + f" ({first['dataset']} data)"
    )


def _scores(cells: pd.DataFrame) -> Columns:
    columns: Columns = {"Macro-F1": lambda row: _mean(row, "macro_f1")}
    if (cells["attack"] == NO_ATTACK).all():
        columns["Defense cost"] = lambda row: _difference(row, "defense_cost", good=-1)
        columns["Detected"] = lambda row: f"{row['detection_rate']:.1%}"
        columns["False alarms"] = lambda row: f"{row['false_alarm_rate']:.1%}"
    else:
        columns["Degradation"] = lambda row: _difference(row, "degradation", good=-1)
        columns["Gain"] = lambda row: _difference(row, "defense_gain", good=1)
        columns["Success"] = _success
    return columns | {"Upload": lambda row: _bytes(row, "bytes_up")}


def _conduct(cells: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, Columns]]:
    """Tables that apply only to rules that turn clients away, and to attacks that stop."""
    shown = {heading: name for heading, name in _SELECTION.items() if cells[name].notna().any()}
    if shown:
        judging = cells[cells[list(shown.values())].notna().any(axis=1)]
        yield judging, {heading: partial(_share, name) for heading, name in shown.items()}
    if cells["outlasted_attack"].any():
        recovery = partial(
            _rounds_until, "rounds_to_recover", "recovered", "outlasted_attack", "recover"
        )
        lifespan = partial(_rounds_until, "lifespan", "forgot", "outlasted_attack", "forget")
        yield cells, {"Rounds to recover": recovery, "Lifespan": lifespan}


def _has_costs(results: Results) -> bool:
    return _is_set("target", results) or _is_set("link", results)


def _is_set(key: str, results: Results) -> bool:
    scenario = results.manifest["scenario"]
    return bool(scenario[key]) or any(swept.startswith(key) for swept in scenario["sweep"])


def _costs(results: Results) -> Columns:
    columns: Columns = {"Binary F1": lambda row: _mean(row, "binary_f1")}
    if _is_set("target", results):
        columns["Rounds to target"] = _rounds_to_target
    columns["Download"] = lambda row: _bytes(row, "bytes_down")
    if _is_set("link", results):
        columns["On the link"] = _link_seconds
    return columns


def _table(cells: pd.DataFrame, columns: Columns) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0)
    table.add_column("Defense", overflow="fold")
    for heading in columns:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in cells.to_dict("records"):
        if row["status"] in ("failed", "inapplicable"):
            table.add_row(text(row["defense"]), text(row["status"], "yellow"))
        else:
            label = row["defense"] + "*" * row["personalised"] + "!" * (row["status"] == "diverged")
            table.add_row(text(label), *(cell(row) for cell in columns.values()))
    return table


def _mean(row: Row, name: str, sign: str = "") -> str:
    margin = row[f"{name}_high"] - row[name]
    interval = "" if isnan(margin) else f" ±{f'{margin:.3f}'.removeprefix('0')}"
    return f"{row[name]:{sign}z.3f}{interval}"


def _difference(row: Row, name: str, good: int) -> Text:
    if isnan(row[name]):
        return Text()
    verdict = row[f"{name}_verdict"]
    style = "" if verdict != MEASURED else "blue" if row[name] * good > 0 else "red"
    return Text(_mean(row, name, sign="+") + _MARKS[verdict], style)


def _success(row: Row) -> str:
    attacked, clean = (
        "-" if isnan(row[name]) else f"{row[name]:.0%}"
        for name in ("attack_success", "attack_success_clean")
    )
    return f"{attacked} ({clean})"


def _rounds_to_target(row: Row) -> str:
    if row.get("target") == "null":  # a swept value
        return "-"
    return _rounds_until("rounds_to_target", "reached_target", "seeds", "reach it", row)


def _rounds_until(name: str, count: str, among: str, verb: str, row: Row) -> str:
    if row[count] < row[among]:
        return f"{row[count]} of {row[among]} {verb}"
    return _amount(row[name], row[f"{name}_high"]) if row[among] else "-"


def _share(name: str, row: Row) -> str:
    margin = row[f"{name}_high"] - row[name]
    return "-" if isnan(row[name]) else f"{row[name]:.0%}" + f" ±{100 * margin:.0f}" * (margin >= 0)


def _link_seconds(row: Row) -> str:
    seconds = row["link_seconds"]
    return "-" if isnan(seconds) else f"{_amount(seconds, row['link_seconds_high'])} s"


def _bytes(row: Row, name: str) -> str:
    if isnan(row[name]):
        return "-"
    unit, suffix = pick_unit_and_suffix(int(row[name]), ["B", "kB", "MB", "GB", "TB"], 1000)
    return f"{_amount(row[name] / unit, row[f'{name}_high'] / unit)} {suffix}"


def _amount(size: float, high: float) -> str:
    margin = high - size
    digits = 2 if size < 10 else 1 if size < 100 else 0
    interval = f"±{margin:.{digits}f}".replace("±0.", "±.") if margin >= 0.5 / 10**digits else ""
    return f"{size:.{digits}f}{interval}"


def _legend(results: Results) -> str:
    seeds = len(results.manifest["scenario"]["seeds"])
    lines = [
        f"Means of {seeds} seeds ± 95% intervals; differences are in macro-F1, paired by seed."
        if seeds > 1
        else "One seed gives no intervals, so no difference here can be told from chance.",
        "Defense cost: lost to the defense with no attack, against fedavg.",
    ]
    if (results.summary["attack"] != NO_ATTACK).any():
        lines += [
            "Degradation: lost to the attack, under that defense. Gain: over fedavg.",
            "Success: by the attack's own measure (in brackets: the same with no attack).",
        ]
    if results.manifest["format_version"] > 1:
        lines.append(COUNTING_NOTE)
    if results.summary["personalised"].any():
        lines.append("* No global model: the mean score of the honest clients' own models.")
    if results.summary["honest_turned_away"].notna().any():
        lines.append(
            "Rare-class holders: turned away, of the honest clients richest in a rare class."
        )
    if results.summary["outlasted_attack"].any():
        lines.append("Lifespan: rounds after the attack until half of its gain in success is gone.")
    if _has_costs(results):
        lines.append("Binary F1: attack against benign. On the link: a run's time spent sending.")
    lines.append(f"Upload: in one run.  ~ {NO_DIFFERENCE} (within {NEGLIGIBLE})  ? {INCONCLUSIVE}")
    return "\n".join(lines)


def _failures(runs: pd.DataFrame) -> Iterator[str]:
    for error, failed in runs[runs["status"] == "failed"].groupby("error", sort=False):
        first = failed.iloc[0]
        where = f"attack {first['attack']}, defense {first['defense']}, seed {first['seed']}"
        yield f"{len(failed)} of {len(runs)} runs failed, the first at {where}:\n{error}"
