"""What federation is measured against. Each reference is a federation of one, with no attack."""

from dataclasses import replace

import numpy as np

from testbed.randomness import generator
from testbed.scenario.outline import Reference
from testbed.scenario.runs import World

_MOST_LOCAL_CLIENTS = 20  # each is scored on the test rows in every round


def reference_worlds(reference: Reference, world: World) -> list[World]:
    """The reference's score is the mean of these worlds' scores."""
    if reference == "centralised":
        shards = [np.arange(len(world.data.train))]
    else:
        drawn = generator(world.seed, "local only").permutation(len(world.shards))
        shards = [world.shards[client] for client in sorted(drawn[:_MOST_LOCAL_CLIENTS])]
    return [replace(world, shards=[shard], participants=1, dropout=0.0) for shard in shards]
