"""What ten times the rows, rounds, clients or runs cost, and how soon the quick commands answer.

    python benchmarks/scaling.py

The flows are random, since only their number matters. Each ratio is of whole processes, less the
time of a study with next to nothing in it.
"""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np
import pandas as pd
from timing import TESTBED, machine, show, timed

ROWS, COLUMNS, CLASSES = 20_000, 40, 8
BASE = {"data.max_rows": ROWS, "training.rounds": 10, "federation.clients": 100, "seeds": [0]}
BASE |= {"attacks": {"a": "alie"}, "defenses": {"d": ["top_k", "median"]}}
LEAST = {"data.max_rows": 1000, "training.rounds": 1, "federation.clients": 10}
TENFOLD = {
    "rows": {"data.max_rows": 10 * ROWS},
    "rounds": {"training.rounds": 100},
    "clients": {"federation.clients": 1000},
    "runs": {"seeds": list(range(10))},
}
QUICK = {
    "--help": ["--help"],
    "list": ["list"],
    "an unknown key": ["run", "label_flip", "--set", "training.round=1"],
    "an unknown attack": ["run", "label_flip", "--set", "attacks.a=sign_flop"],
    "a missing file": ["run", "label_flip", "--data", "missing.csv"],
    "a parameter out of range": ["run", "label_flip", "--set", "defenses.d={krum: {f: -1}}"],
}


def write_flows(path: Path) -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASSES, size=10 * ROWS)
    values = rng.normal(size=(CLASSES, COLUMNS))[labels] + rng.normal(0, 3, (len(labels), COLUMNS))
    names = np.array(["benign", *(f"attack {number}" for number in range(1, CLASSES))])
    pd.DataFrame(values).add_prefix("feature ").assign(label=names[labels]).to_parquet(path)


def seconds(scratch: Path, engine: str, changes: dict[str, Any]) -> float:
    settings = [f"--set={key}={json.dumps(value)}" for key, value in (BASE | changes).items()]
    places = ["--data", scratch / "flows.parquet", "--out", mkdtemp(dir=scratch)]
    return timed(TESTBED, "run", scratch / "s.yaml", "--engine", engine, *places, *settings).seconds


def main() -> None:
    with TemporaryDirectory() as folder:
        os.environ["TESTBED_CACHE"], scratch, rows = folder, Path(folder), []
        write_flows(scratch / "flows.parquet")
        (scratch / "s.yaml").touch()
        seconds(scratch, "local", LEAST)  # which fills the caches
        for engine in ("local", "flower"):
            start_up, base = seconds(scratch, engine, LEAST), seconds(scratch, engine, {})
            tenfold = (seconds(scratch, engine, changes) for changes in TENFOLD.values())
            ratios = [(taken - start_up) / (base - start_up) for taken in tenfold]
            rows.append([engine, start_up, base, *ratios])
        show(rows, machine(), "start-up", "seconds", *TENFOLD)
        quick = {
            name: timed(TESTBED, *words, status=2 * ("run" in words))
            for name, words in QUICK.items()
        }
        show([(name, timing.seconds) for name, timing in quick.items()], "command", "seconds")


if __name__ == "__main__":
    main()
