"""A name for each trial, which changes whenever its result could."""

import json
import secrets
from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.metadata import version

from testbed.journal.sources import Sources, Unknowable
from testbed.registry import Component, specs
from testbed.scenario.runs import Trial, World

ONCE = "once-"
_LIBRARIES = ["numpy", "scikit-learn", "scipy", "torch"]


def identities(trials: Iterable[Trial]) -> dict[int, str]:
    """By trial id. A trial whose code cannot be known gets a name that will never come again."""
    sources, named = Sources(), {}
    libraries, of_world = list(map(version, _LIBRARIES)), cache(_of_world)
    for trial in trials:
        parts: list[Component] = [trial.world.model, *trial.attacks, *trial.pipeline.chain]
        for part in parts:  # which grows
            parts.extend(inner for each in part.nested().values() for inner in each)
        try:
            code = [sources.of_core(), *(sources.of_class(type(part)) for part in parts)]
            about: list[object] = [
                libraries,
                code,
                list(map(sources.hash_parameter_files, parts)),
                of_world(trial.world),
                specs(parts),
                sorted(trial.attackers),
                trial.prepared_on_own_rows,
                trial.world.keeps_every_model and not trial.attacks,
            ]
            named[trial.id] = sha256(json.dumps(about).encode()).hexdigest()
        except Unknowable, TypeError:  # the latter for parameters that are not plain values
            named[trial.id] = f"{ONCE}{secrets.token_hex(16)}"
    return named


def _of_world(world: World) -> str:
    settings = (world.participants, world.training, world.seed, world.dropout)
    digest = sha256(repr((settings, world.data.schema)).encode())
    for shard in world.shards:
        digest.update(sha256(shard.tobytes()).digest())
    return world.data.fingerprint + digest.hexdigest()
