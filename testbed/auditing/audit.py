"""One audit, from a scenario to its findings and their files."""

import re
from dataclasses import dataclass
from io import StringIO
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from testbed.auditing.bench import Bench, Train
from testbed.auditing.findings import choose, confirm, findings_table, search_table
from testbed.auditing.search import SEEDS, Search
from testbed.auditing.space import Space
from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.data.sources import is_name
from testbed.errors import InputError
from testbed.files import UNFINISHED, expanded
from testbed.results.store import write_table
from testbed.scenario.plan import Planner
from testbed.scenario.schema import Scenario

_FIRST_SEARCH_SEED = 1000


@dataclass(frozen=True)
class Audit:
    findings: pd.DataFrame
    """A row for each defense and measure, from the scenario's own rows and seeds."""
    search: pd.DataFrame
    """Every attack that was tried, on validation rows and other seeds."""
    scenarios: dict[str, dict[str, Any]]
    """By the name in a finding's `scenario` column, what reproduces it."""
    left_out: dict[str, str]
    """Why a defense or an attack took no part."""
    failures: dict[str, str]
    """The error of each attack on a defense that failed. A worse case may be among them."""

    def save(self, folder: Path) -> Path:
        """Into a subfolder, which is returned. An earlier audit that differs keeps its own."""
        with TemporaryDirectory(dir=folder, prefix=".", suffix=UNFINISHED) as staging:
            (draft := Path(staging, "audit")).mkdir()
            write_table(self.findings, draft / "findings.csv")
            write_table(self.search, draft / "search.csv")
            for name, scenario in self.scenarios.items():
                YAML().dump(scenario, text := StringIO())
                (draft / name).write_text(text.getvalue(), encoding="utf-8")
            for place in (folder / f"audit-{number}" for number in count(1)):
                if not place.exists():
                    draft.replace(place)
                    break
                if _contents(place) == _contents(draft):
                    break
        return place


class Auditor:
    """Making one finds all that is wrong with the scenario, before any training."""

    def __init__(
        self, scenario: Scenario, frame: pd.DataFrame | None, train: Train, budget: int
    ) -> None:
        if scenario.sweep:
            raise InputError("an audit takes one setting. Use --set for each.", ("sweep",))
        if not scenario.adversary.count:
            raise InputError("an audit needs an attacker.", ("adversary", "clients"))
        self.scenario = scenario = scenario.replace(references=[], require=[])
        planner = Planner(frame)
        runs = list(planner.runs({}, scenario))
        self.world, self.left_out = runs[0].trial.world, dict[str, str]()
        self.left_out |= {run.defense: run.objection for run in runs if run.objection}
        self.defenses = [label for label in scenario.defenses if label not in self.left_out]
        self.seeds = list(
            islice((n for n in count(_FIRST_SEARCH_SEED) if n not in scenario.seeds), SEEDS)
        )
        held_out = scenario.replace(data=scenario.data.replace(validation=True), seeds=self.seeds)
        schema = next(planner.runs({}, held_out)).trial.world.data.schema
        self._benches = Bench(held_out, planner, train), Bench(scenario, planner, train)
        self.space = Space(scenario, schema)
        self.search = Search(self._benches[0], self.space, self.defenses, self.seeds, budget)

    def run(self) -> Audit:
        self.search.run()
        bench, chosen = self._benches[1], []
        for finding in choose(self.search, self.scenario.seeds):
            if objection := bench.objection(finding.found) or bench.objection(finding.default):
                bench.failures[finding.found] = objection
            else:
                chosen.append(finding)
        rows, scenarios = confirm(chosen, bench, len(self.world.shards)), {}
        for number, (finding, row) in enumerate(rows.items(), 1):
            label = re.sub(r"[^\w+]+", "_", finding.found.defense, flags=re.ASCII)[:60]
            row["scenario"] = name = f"{number}-{label}-{finding.measure}.yaml"
            attacks = {"attacks": {"found": finding.found.candidate.spec}}
            scenarios[name] = _written(bench.scenario_of(finding.found)) | attacks
        failures = {
            f"{cell.candidate.written} against {cell.defense}": error
            for each in self._benches
            for cell, error in each.failures.items()
        }
        left_out = self.left_out | self.space.left_out
        measured = {(each.measure, each.default) for each in rows}
        for measure, cell, default in chosen:
            if (measure, default) not in measured and cell not in bench.failures:
                left_out[f"{cell.defense}'s {measure}"] = "too few scored rows to measure it on."
        findings = findings_table(list(rows.values()))
        return Audit(findings, search_table(self.search), scenarios, left_out, failures)


def _written(scenario: Scenario) -> dict[str, Any]:
    """With paths that hold wherever the file is put."""
    spec = scenario.model_dump(exclude_defaults=True)
    spec["seeds"] = scenario.seeds
    spec["defenses"].pop(UNDEFENDED, None)
    spec["attacks"].pop(NO_ATTACK)
    for key in {"source", "test"} & spec.get("data", {}).keys():
        spec["data"][key] = _absolute(spec["data"][key])
    return spec | ({"plugins": list(map(_absolute, scenario.plugins))} if scenario.plugins else {})


def _absolute(source: str) -> str:
    path = expanded(source)
    return source if is_name(source) and not path.exists() else str(path.absolute())


def _contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*") if path.is_file()}
