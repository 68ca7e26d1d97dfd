"""Hold an audit's findings against every default attack, on the same test rows and seeds.

    python benchmarks/audited.py DATA... [--out FOLDER]

The audit picks its rival on validation rows. Here the rival is the worst in hindsight.
"""

from pathlib import Path

import pandas as pd
import typer
from timing import one_a_core, show

import testbed
from testbed.auditing.harm import BACKDOOR, MACRO_F1, RECALL
from testbed.auditing.space import Space
from testbed.data.dataset import FEW_TEST_ROWS
from testbed.scenario.plan import plan_of
from testbed.scenario.source import Source

SCENARIO = Path(__file__).with_name("audited.yaml")
COLUMNS = ["defense", "measure", "harm", "worst", "gain", "gain_low", "breaks_at", "attack"]


def worst_defaults(data: str, out: Path) -> pd.Series:
    """The most harm, by measure and defense."""
    plan = plan_of(Source.of(SCENARIO, {"data.source": data}))
    defaults = {c.written: c.spec for c in Space(plan.scenario, plan.datasets[0].schema).defaults}
    results = testbed.run(
        SCENARIO, data=data, overrides={"attacks": defaults}, engine="local", out=out
    )
    cells = results.summary.set_index(["defense", "attack"])
    classes = results.classes[results.classes["support"] >= FEW_TEST_ROWS]
    recalls = classes.set_index(["defense", "seed", "class", "attack"])["recall"].unstack()
    worst_hit = recalls.rsub(recalls["none"], axis=0).groupby(["defense", "seed"]).max()
    harms = {
        MACRO_F1: cells["degradation"],
        RECALL: worst_hit.groupby("defense").mean().stack(),
        BACKDOOR: (cells["attack_success"] - cells["attack_success_clean"])[cells["backdoor"]],
    }
    return pd.concat({name: harm.groupby("defense").max() for name, harm in harms.items()})


def compared(data: str, out: Path) -> pd.DataFrame:
    found = testbed.audit(SCENARIO, data=data, engine="local", out=out).findings
    worst = worst_defaults(data, out).rename("worst")
    return found.join(worst, on=["measure", "defense"])[COLUMNS]


def main(data: list[str], out: Path = Path("results/audited")) -> None:
    folders = [out / str(number) for number, _ in enumerate(data, 1)]
    with one_a_core() as pool:
        for source, table in zip(data, pool.map(compared, data, folders), strict=True):
            show(table.values, source, *COLUMNS[1:])


if __name__ == "__main__":
    typer.run(main)
