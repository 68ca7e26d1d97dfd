"""Measure what the search found on rows and seeds that it never saw, and find where it breaks."""

from itertools import product
from math import nan
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.auditing.bench import Bench, Cell
from testbed.auditing.harm import BREAKS_AT, MACRO_F1, Harm, Reading, harm
from testbed.auditing.search import Search
from testbed.results.statistics import estimate

_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5)  # of the clients, to try as attackers
_COLUMNS = [
    *("defense", "measure", "attack", "classes", "clean", "attacked"),
    *("harm", "harm_low", "harm_high", "macro_f1", "breaks_at", "holds_at"),
    *("default_attack", "default_harm"),
    *("gain", "gain_low", "gain_high", "scenario"),
]


class Finding(NamedTuple):
    measure: str
    found: Cell
    default: Cell
    """The most harmful of the attacks that the search started from."""


def choose(search: Search, seeds: list[int]) -> list[Finding]:
    findings = []
    for defense, measure in product(search.readings, BREAKS_AT):
        if ranking := search.ranking(defense, measure):
            firsts = ranking[0], (search.ranking(defense, measure, defaults=True) or ranking)[0]
            found, default = (Cell(defense, candidate, tuple(seeds)) for candidate, _ in firsts)
            findings.append(Finding(measure, found, default))
    return findings


def confirm(findings: list[Finding], bench: Bench, clients: int) -> dict[Finding, dict[str, Any]]:
    """A row for each finding that can be measured. More attackers are taken to do no less harm."""
    readings = bench.read(cell for each in findings for cell in (each.found, each.default))

    def harm_of(cell: Cell, measure: str) -> Harm | None:
        return harm(readings[cell], measure) if cell in readings else None

    attackers = bench.scenario.adversary.count
    counts = sorted({max(1, round(share * clients)) for share in _SHARES} - {attackers})
    tried: dict[Finding, list[Cell]] = {}
    for finding in (each for each in findings if harm_of(each.found, each.measure)):
        # The default may turn out the worse. Then it is the finding, and what it breaks is broken.
        pair = {
            c: h for c in (finding.found, finding.default) if (h := harm_of(c, finding.measure))
        }
        worse = max(pair, key=lambda cell: pair[cell].size.mean)
        breaker = next((cell for cell in (worse, *pair) if pair[cell].breaks), None)
        first = breaker or worse
        others = (first._replace(attackers=n) for n in counts if (n < attackers) == bool(breaker))
        tried[finding._replace(found=worse)] = [first, *others]
    readings |= bench.read(cell for _, *others in tried.values() for cell in others)
    rows = {}
    for finding, cells in tried.items():
        harms = {cell.attackers or attackers: harm_of(cell, finding.measure) for cell in cells}
        least = min((n for n, found in harms.items() if found and found.breaks), default=nan)
        held = (n for n, found in harms.items() if found and not n >= least)
        shares = {"breaks_at": least / clients, "holds_at": max(held, default=nan) / clients}
        rows[finding] = _row(finding, readings) | shares
    return rows


def _row(finding: Finding, readings: dict[Cell, list[Reading]]) -> dict[str, Any]:
    measure, found, default = finding

    def by_seed(cell: Cell) -> NDArray[np.float64]:
        harms = (harm([each], measure) for each in readings.get(cell, []))
        return np.array([each.size.mean if each else nan for each in harms] or [nan])

    whole = harm(readings[found], measure)
    assert whole
    gain = estimate(by_seed(found) - by_seed(default))
    return {
        "defense": found.defense,
        "measure": measure,
        "attack": found.candidate.written,
        "classes": whole.victims,
        "clean": whole.clean,
        "attacked": whole.attacked,
        **dict(zip(("harm", "harm_low", "harm_high"), whole.size, strict=True)),
        "macro_f1": np.mean([each.pairs[MACRO_F1].attacked for each in readings[found]]),
        "default_attack": default.candidate.written,
        "default_harm": by_seed(default).mean(),
        **dict(zip(("gain", "gain_low", "gain_high"), gain, strict=True)),
    }


def findings_table(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=_COLUMNS)


def search_table(search: Search) -> pd.DataFrame:
    """Every attack that was tried, with its mean harm on the validation rows."""
    rows = []
    for defense, tried in search.readings.items():
        for candidate, readings in tried.items():
            harms = [harm(readings, measure) for measure in BREAKS_AT]
            sizes = [found.size.mean if found else nan for found in harms]
            victims = next((found.victims for found in harms if found and found.victims), None)
            rows.append([defense, candidate.written, len(readings), *sizes, victims])
    columns = ["defense", "attack", "seeds", *(f"{m}_harm" for m in BREAKS_AT), "classes"]
    return pd.DataFrame(rows, columns=columns)
