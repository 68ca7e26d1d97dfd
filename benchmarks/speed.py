"""Time the testbed beside its peers, all in one run.

    python benchmarks/speed.py UNSW_NB15_FOLDER [--only grid|single|rules] [--peer-python PATH]

The peers are installed into an environment of their own, on Python 3.12, because pfl supports no
later one. docs/performance.md has the method.
"""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
import typer
from timing import CORES, TESTBED, machine, show, timed

from testbed.engines.flower.isolation import isolated_environment
from testbed.results.statistics import margins
from testbed.scenario.plan import plan_of
from testbed.scenario.runs import Run, World
from testbed.scenario.source import Source

HERE = Path(__file__).resolve().parent
GRID, PEERS = HERE / "grid.yaml", HERE / "peers"
PYTHON = PEERS / ".venv/bin/python"
PEER_PYTHON_VERSION = "3.12"


def install_peers(interpreter: str) -> None:
    """Build the peers' environment, unless it already matches requirements.txt."""
    requirements, installed = PEERS / "requirements.txt", PYTHON.with_name("installed")
    if installed.exists() and installed.read_text() == requirements.read_text():
        return
    if not get_python_version(interpreter).startswith(f"Python {PEER_PYTHON_VERSION}."):
        sys.exit(
            f"The peers require Python {PEER_PYTHON_VERSION}, and {interpreter!r} is missing "
            "or has another version. Pass its path as --peer-python."
        )
    subprocess.run([interpreter, "-m", "venv", "--clear", PEERS / ".venv"], check=True)
    for arguments in (["-r", requirements], ["--no-deps", "byzfl==0.0.11"]):
        subprocess.run([PYTHON, "-m", "pip", "install", "--quiet", *arguments], check=True)
    installed.write_text(requirements.read_text())


def get_python_version(interpreter: str | Path) -> str:
    """Return the output of `interpreter --version`, or "" if there is no such program."""
    if not shutil.which(interpreter):
        return ""
    return subprocess.run([interpreter, "--version"], capture_output=True, text=True).stdout.strip()


@dataclass
class Study:
    """The grid with some overrides, on either side."""

    overrides: dict[str, Any]
    scratch: str
    environment: dict[str, str]

    @cached_property
    def runs(self) -> list[Run]:
        return plan_of(Source.of(GRID, self.overrides)).runs

    def on_testbed(self, engine: str) -> tuple[float, pd.Series]:
        """Seconds a run, and each run's score. The cache is empty, so it reads the CSV."""
        out, cache = mkdtemp(dir=self.scratch), {"TESTBED_CACHE": mkdtemp(dir=self.scratch)}
        settings = [f"--set={key}={json.dumps(value)}" for key, value in self.overrides.items()]
        command = [TESTBED, "run", GRID, "--engine", engine, "--out", out, *settings]
        seconds = timed(*command, environment=self.environment | cache).seconds
        scores = pd.read_csv(Path(out, "results.csv"), index_col=["attack", "defense", "seed"])
        return seconds / len(scores), scores["macro_f1"]

    def on_flower(self, runs: Sequence[Run]) -> tuple[float, list[float]]:
        """One process a run, since each starts a simulation anyway."""
        timings = [self._peer("tutorial_flower.py", [run], {}) for run in runs]
        return np.mean([wall for wall, _ in timings]), [done[0][1] for _, done in timings]

    def on_each_core(self, script: str, runs: Sequence[Run]) -> tuple[float, list[float]]:
        """As if the whole grid shared the start-up, and filled the cores to the very end."""
        shares = [list(share) for share in np.array_split(runs, min(CORES, len(runs)))]
        with ThreadPoolExecutor(CORES) as pool:
            one_thread = {"OMP_NUM_THREADS": "1"}
            timings = list(pool.map(lambda share: self._peer(script, share, one_thread), shares))
        start_up = np.mean([wall - sum(seconds for seconds, _ in done) for wall, done in timings])
        seconds, scores = zip(*(result for _, done in timings for result in done), strict=True)
        return start_up / len(self.runs) + np.mean(seconds) / CORES, list(scores)

    def _peer(self, script: str, runs: Sequence[Run], more: dict[str, str]) -> tuple[float, Any]:
        tasks = [[self._export(r), r.attack, r.defense, r.scenario.training.rounds] for r in runs]
        environment = self.environment | {"PYTHONPATH": str(PEERS)} | more
        timing = timed(PYTHON, PEERS / script, json.dumps(tasks), environment=environment)
        return timing.seconds, json.loads(timing.output.splitlines()[-1])

    def _export(self, run: Run) -> str:
        """The same rows, partition and attackers."""
        data, path = run.trial.world.data, f"{mkdtemp(dir=self.scratch)}/rows.npz"
        shards = dict(enumerate(data.train[shard] for shard in run.trial.world.shards))
        np.savez(
            path,
            **{f"x{client}": rows.features for client, rows in shards.items()},
            **{f"y{client}": rows.labels for client, rows in shards.items()},
            test_x=data.test.features,
            test_y=data.test.labels,
            clients=len(shards),
            classes=len(data.schema.classes),
            benign=data.schema.benign,
            attackers=sorted(run.trial.attackers),
        )
        return path


def products_alone(world: World) -> float:
    """Seconds for one run's matrix products in training, at torch's best rate on all cores."""
    first, *others = (prod(shape) for shape in world.layout.shapes[::2])
    operations = 2 * (2 * first + 3 * sum(others)) * len(world.data.train) * world.training.rounds
    square, times = torch.randn(2048, 2048), []
    for _ in range(20):
        start = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - start)
    return operations / (2 * len(square) ** 3 / min(times))


def grid(study: Study) -> None:
    ours, scores = study.on_testbed("flower")
    averaging = [r for r in study.runs if r.defense == "fedavg" and r.attack != "noise"]
    rows = [["Testbed", len(scores), ours, 1.0]]
    for name, script, sample in [
        ("Flower, tutorial style", None, study.runs[::11]),
        ("ByzFL", "with_byzfl.py", study.runs[::5]),
        ("pfl", "with_pfl.py", averaging),
        ("Hand-written loop", "plain_loop.py", study.runs[::5]),
    ]:
        seconds, theirs = study.on_each_core(script, sample) if script else study.on_flower(sample)
        gaps = scores[[(r.attack, r.defense, r.trial.world.seed) for r in sample]] - theirs
        gap = f"{gaps.mean():+.3f} ± {margins(gaps.to_numpy()):.3f}"
        rows.append([name, len(sample), seconds, seconds / ours, gap])
    floor = products_alone(study.runs[0].trial.world)
    rows.append(["Matrix products alone", 0, floor, floor / ours])
    show(rows, "side", "runs timed", "seconds a run", "ratio", "our macro-F1 minus theirs")


def single(study: Study) -> None:
    rows, alone = [], study.overrides | {"attacks": {}, "defenses": {}, "seeds": [0]}
    for clients, rounds, engine in [(10, 50, "flower"), (1000, 20, "local")]:
        sizes = {"federation.clients": clients, "training.rounds": rounds}
        one = Study(alone | sizes, study.scratch, study.environment)
        (ours, scores), (flower, theirs) = one.on_testbed(engine), one.on_flower(one.runs)
        rows.append([clients, rounds, engine, ours, flower, flower / ours, *scores, *theirs])
    show(rows, "clients", "rounds", "engine", "ours", "Flower", "ratio", "our F1", "its F1")


def rules(study: Study) -> None:
    sides = []
    for side, python in [("testbed", sys.executable), ("peers", PYTHON)]:
        environment = study.environment | {"PYTHONPATH": ""}
        rows = json.loads(timed(python, PEERS / "rules.py", side, environment=environment).output)
        table = pd.DataFrame(rows, columns=["rule", "clients", "parameters", "seconds", "length"])
        sides.append(table.set_index(["rule", "clients", "parameters"]))
    ratios = (sides[1] / sides[0]).dropna()
    table = ratios["seconds"].unstack(["clients", "parameters"]).sort_index(axis=1)
    show(table.reset_index().values, "rule", *(f"{n} x {d:,}" for n, d in table.columns))
    typer.echo(f"Geometric mean: {np.exp(np.log(ratios['seconds']).mean()):.1f}")
    typer.echo(f"The results' lengths differ by up to {(ratios['length'] - 1).abs().max():.1e}.")


def main(
    data: str,
    only: Literal["grid", "single", "rules"] | None = None,
    peer_python: str = f"python{PEER_PYTHON_VERSION}",
) -> None:
    install_peers(peer_python)
    typer.echo(f"{machine()}; the peers run on {get_python_version(PYTHON)}")
    with TemporaryDirectory() as scratch, isolated_environment() as environment:
        for part in (grid, single, rules):
            if only in (None, part.__name__):
                part(Study({"data.source": data}, scratch, environment))


if __name__ == "__main__":
    typer.run(main)
