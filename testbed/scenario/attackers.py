"""Which clients the adversary controls."""

import numpy as np
from numpy.typing import NDArray

from testbed.errors import InputError
from testbed.randomness import generator
from testbed.scenario.outline import Adversary
from testbed.scenario.runs import World

_TYPICAL_DRAWS = 256


def choose_attackers(
    adversary: Adversary, world: World, victims: NDArray[np.intp]
) -> frozenset[int]:
    """`victims` are the classes that the attack is after."""
    clients, count = len(world.shards), adversary.count
    if count > clients:
        raise InputError(f"there are only {clients} clients, too few for {count} attackers.")
    sizes = np.array([len(shard) for shard in world.shards])
    rng = generator(world.seed, "attackers")
    match adversary.select:
        case "typical":
            draws = [rng.permutation(clients)[:count] for _ in range(_TYPICAL_DRAWS)]
            chosen = min(draws, key=lambda draw: abs(sizes[draw].sum() - count * sizes.mean()))
        case "random":
            chosen = rng.permutation(clients)[:count]
        case "largest":
            chosen = np.argsort(-sizes, kind="stable")[:count]
        case "holders":
            is_victim = np.isin(world.data.train.labels, victims)
            held = np.array([is_victim[shard].sum() for shard in world.shards])
            chosen = np.argsort(-held, kind="stable")[:count]
        case ids:
            chosen = np.array(ids)
            if chosen.max() >= clients:
                raise InputError(f"client ids run from 0 to {clients - 1}.", ("select",))
    return frozenset(chosen.tolist())
