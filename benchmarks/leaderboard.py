"""Run leaderboard.yaml on some data sets, and write leaderboard.md into the output directory.

    python benchmarks/leaderboard.py DATA... [--out FOLDER]

Each data set and seed is a study of its own on the local engine, one a core. Run it again to go on.
"""

from pathlib import Path

import pandas as pd
import typer
from standings import page
from timing import one_a_core

import testbed
from testbed.scenario.source import parse_yaml

HERE = Path(__file__).resolve().parent
BOARD = HERE / "leaderboard.yaml"


def study(source: str, seed: int, out: Path) -> pd.DataFrame:
    runs = testbed.run(
        BOARD, data=source, overrides={"seeds": [seed]}, engine="local", out=out
    ).runs
    if len(errors := runs["error"].dropna()):
        raise RuntimeError(f"{out}: {errors.iloc[0]}")
    return runs


def main(data: list[str], out: Path = Path("results/leaderboard")) -> None:
    scenario = parse_yaml(BOARD.read_text())
    with one_a_core() as pool:
        studies = [
            pool.submit(study, source, seed, out / f"{number}-{seed}")
            for seed in scenario["seeds"]
            for number, source in enumerate(data, 1)
        ]
        runs = pd.concat(each.result() for each in studies)
    (out / "leaderboard.md").write_text(page(runs), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
