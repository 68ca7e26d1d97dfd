"""Reasons to doubt the verdict. Each is given only where it applies."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import pandas as pd

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.data.dataset import FEW_TEST_ROWS
from testbed.report.findings import Findings
from testbed.report.wording import joined, percent
from testbed.results.statistics import NEGLIGIBLE, estimate
from testbed.results.tables import Tables

_EVADES_ANYWAY = 0.2  # a backdoor's success on the clean twin


def notes(tables: Tables, settings: list[Findings]) -> list[str]:
    found = []
    for words, names in [
        ("{} did not clearly hurt fedavg{}, so withstanding that shows little.", _harmless),
        ("A backdoor works even with no attack{1}: {0}. That part is not poisoning.", _evading),
        ("Training had not levelled off for {}{}. More rounds may change the result.", _rising),
    ]:
        found += _where_it_applies(words, names, settings)
    return list(dict.fromkeys([*found, *_of_runs(tables.runs), *_of_data(tables)]))


def _where_it_applies(
    words: str, names: Callable[[Findings], list[str]], settings: list[Findings]
) -> list[str]:
    applying = defaultdict(list)
    for found in settings:
        for name in names(found):
            applying[name].append(found.name)
    alike = defaultdict(list)
    for name, where in applying.items():
        some = f" with {where[0]}" if len(where) == 1 else f" in {len(where)} of the settings"
        alike["" if len(where) == len(settings) else some].append(name)
    return [words.format(joined(named), where) for where, named in alike.items()]


def _is_clear(gains: pd.Series[float]) -> bool:
    """Whether they are large enough, and either measurable or there in every seed."""
    found = estimate(gains)
    return found.mean > NEGLIGIBLE and (found.low > 0 or bool((gains > 0).all()))


def _harmless(found: Findings) -> list[str]:
    runs, harmless = found.tables.runs, []
    for attack, seeds in runs[runs["defense"] == UNDEFENDED].groupby("attack", sort=False):
        harms = [
            seeds["macro_f1_clean"] - seeds["macro_f1"],
            seeds["attack_success"] - seeds["attack_success_clean"],
        ]
        if harms[0].notna().all() and not any(map(_is_clear, harms)):
            harmless.append(str(attack))
    return harmless


def _evading(found: Findings) -> list[str]:
    clean = {a: found.cells[a, UNDEFENDED]["attack_success_clean"] for a in found.backdoors}
    return [f"{a} on {percent(p, 0)} of its rows" for a, p in clean.items() if p > _EVADES_ANYWAY]


def _rising(found: Findings) -> list[str]:
    rounds, rising = found.tables.rounds, []
    for defense, clean in rounds[rounds["attack"] == NO_ATTACK].groupby("defense", sort=False):
        scores = clean["macro_f1"].to_numpy(float).reshape(-1, clean["round"].max())
        fifth = max(1, scores.shape[1] // 5)
        middle = scores[:, -3 * fifth : -2 * fifth].sum(axis=1) / fifth  # zero before round 1
        if _is_clear(pd.Series(scores[:, -fifth:].mean(axis=1) - middle)):
            rising.append(str(defense))
    return ["any defense"] if len(rising) == len(found.defenses) > 2 else rising


def _of_runs(runs: pd.DataFrame) -> Iterator[str]:
    for status, consequence in [
        ("diverged", "They are marked !, and count as they scored."),
        ("failed", "results.csv has the errors."),
    ]:
        if len(these := runs[runs["status"] == status]):
            defenses = joined(these["defense"].unique().tolist())
            yield f"{len(these)} of {len(runs)} runs {status}, with {defenses}. {consequence}"
    if set_aside := runs["set_aside"].sum():
        yield f"{set_aside:,} unusable payloads were set aside: see results.csv."
    if idle := (runs["attacked_rounds"] == 0).sum():
        yield f"In {idle} attacked runs no attacker took part. They count as they scored."
    if held := runs["held"].sum():
        defenses = joined(runs.loc[runs["held"].fillna(0) > 0, "defense"].unique().tolist())
        yield f"With {defenses}, the model stayed put in {held:,} rounds, for too few updates."


def _of_data(tables: Tables) -> Iterator[str]:
    datasets = tables.manifest["data"]
    for data in datasets:
        yield from (f"{data['dataset']}: " * bool(datasets[1:]) + note for note in data["notes"])
    counts = [count for data in datasets for count in data["test_rows"].items()]
    if small := [f"{name} ({rows})" for name, rows in counts if rows < FEW_TEST_ROWS]:
        yield f"Too few test rows to judge: {joined([*dict.fromkeys(small)])}."
    if any(data["synthetic"] for data in datasets):
        which = "The data" if all(data["synthetic"] for data in datasets) else "Some of the data"
        yield f"{which} is SYNTHETIC: those numbers say nothing about a real network."
