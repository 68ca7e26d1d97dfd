from collections import defaultdict

import numpy as np
import torch

import testbed
from testbed.data.load import load
from testbed.data.options import DataOptions
from testbed.plugins.pipeline import Pipeline
from testbed.scenario.plan import make_plan

QUICK = {"training": {"rounds": 3}, "seeds": [0], "data": {"max_rows": 1500}}


def run(source=None, allow_failures=False, **scenario):
    """A failed run has no `model_hash` and no scores, which many comparisons would accept."""
    results = testbed.run(QUICK | scenario, data=source, engine="local")
    failed = results.runs[results.runs.status == "failed"]
    assert allow_failures or failed.empty, failed.error.iloc[0]
    return results


def plan(**scenario):
    return make_plan("test", testbed.Scenario.of(QUICK | scenario))


def loaded(source, site_column=None, by_site=False, **options):
    if hasattr(source, "columns"):
        return load(
            DataOptions.of({"source": "DataFrame", **options}), source, site_column, by_site
        )
    return load(DataOptions.of({"source": str(source), **options}), None, site_column, by_site)


def row(table, attack="none", defense="fedavg"):
    (found,) = table[(table.attack == attack) & (table.defense == defense)].itertuples()
    return found


def pipeline(*chain, f=0):
    return Pipeline([testbed.Defense.from_spec(spec) for spec in chain], f)


def defended(chain, updates, memories=None):
    memories = defaultdict(dict) if memories is None else memories
    return pipeline(*chain, f=updates.f).aggregate(updates, 0, memories)


def updates_of(matrix, weights=None, layout=None, reports=None, f=0, **others):
    matrix = torch.as_tensor(matrix)
    return testbed.Updates(
        matrix=matrix,
        weights=torch.tensor([1] * len(matrix) if weights is None else weights).double(),
        clients=torch.arange(len(matrix)),
        reports=reports or {},
        model=others.pop("model", torch.zeros_like(matrix[0])),
        layout=layout or testbed.Layout(((matrix.shape[1],),)),
        rng=np.random.default_rng(0),
        f=f,
        **others,
    )


def view_of(own, honest=None, **others):
    """What an attack sees, in the first round of ten unless told otherwise."""
    zeros, honest = torch.zeros_like(own[0]), own[:0] if honest is None else honest
    known = {
        "model": zeros,
        "last_change": zeros,
        "round": 1,
        "rounds": 10,
        "layout": testbed.Layout(((len(zeros),),)),
        "schema": None,
        "rng": np.random.default_rng(0),
        "participants": len(own) + len(honest),
        "share": len(own) / (len(own) + len(honest)),
        "memory": {},
        "random_model": lambda rng: torch.tensor(rng.normal(size=len(zeros))).float(),
        "honest_clients": list(range(len(honest))),
    }
    return testbed.HonestUpdates(updates=own, honest=honest, **known | others)
