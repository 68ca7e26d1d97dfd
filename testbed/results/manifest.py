"""What someone needs in order to trust a set of results, or to make it again."""

import platform
from importlib.metadata import version
from itertools import groupby
from typing import Any

from testbed.data.dataset import Dataset
from testbed.data.encoder import find_private_inputs
from testbed.plugins.attack import threat_model
from testbed.registry import specs
from testbed.results.store import FORMAT, FORMAT_VERSION
from testbed.scenario.runs import Plan, Trial

_PACKAGES = ["fl-testbed", "flwr", "numpy", "pandas", "ray", "scikit-learn", "scipy", "torch"]


def describe(plan: Plan, command: str | None) -> dict[str, Any]:
    cells = {(run.attack, run.defense, repr(run.swept)): run for run in plan.runs}
    return {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "name": plan.name,
        "command": command,
        "scenario": plan.scenario.model_dump(),
        "resolved": [
            {
                "attack": run.attack,
                "defense": run.defense,
                "swept": run.swept,
                "attack_chain": specs(run.trial.attacks),
                "attack_rounds": _spans(run.trial),
                "defense_chain": specs(run.trial.pipeline.chain),
                "model": run.trial.world.model.to_spec(),
                "training": run.trial.world.training.model_dump(),
                "lr": run.trial.world.training.learning_rate,
                "clients": len(run.trial.world.shards),
                "per_round": run.trial.world.participants,
                "parameters": run.trial.world.layout.size,
                "data": run.trial.world.data.fingerprint,
            }
            for run in cells.values()
        ],
        "threat_models": {
            attack.name: threat_model(type(attack))
            for run in cells.values()
            for attack in run.trial.attacks
        },
        "data": list(map(_describe_data, plan.datasets)),
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
        "platform": platform.platform(),
    }


def _describe_data(data: Dataset) -> dict[str, Any]:
    """Return the overview, with each private category replaced by its input's index."""
    private = find_private_inputs(data.schema)
    inputs = [
        f"{private[name]}=#{index}" if name in private else name
        for index, name in enumerate(data.schema.inputs)
    ]
    return data.overview() | {"inputs": inputs}


def _spans(trial: Trial) -> list[list[int]]:
    """The first and last round of each stretch in which the attack is scheduled."""
    rounds = range(1, trial.world.training.rounds + 1)
    stretches = groupby(rounds, key=lambda round: bool(trial.attacks_in(round)))
    return [[span[0], span[-1]] for span in (list(span) for active, span in stretches if active)]
