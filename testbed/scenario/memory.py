"""About how much memory training takes, to batch the trials by, and to refuse what cannot fit."""

from contextlib import suppress

import psutil
import torch

from testbed.errors import InputError
from testbed.models.base import Model
from testbed.plugins.defense import Adjuster, Exchange, Feedback, Objective, Personaliser
from testbed.scenario.limits import SCORED_CLIENTS
from testbed.scenario.runs import Trial

COPIES = 6  # of a round's traffic, between the clients and the rule
MOST_PARAMETERS = 100_000_000


def footprint(trial: Trial) -> int:
    """The bytes of one round's models, of what clients remember, and of the trial's record."""
    world, pipeline = trial.world, trial.pipeline
    clients, classes = len(world.shards), len(world.data.schema.classes)
    remembering = Personaliser | Feedback | Adjuster | Objective | Exchange
    memories = sum(isinstance(stage, remembering) for stage in pipeline.chain)
    scored = min(clients, SCORED_CLIENTS) if pipeline.personalised else 1
    kept = world.training.rounds if world.keeps_every_model else world.training.scored_rounds
    models = COPIES * (world.participants + scored) + 2 * clients * memories + scored * kept
    return 4 * world.layout.size * models + 8 * classes**2 * scored * world.training.rounds


def refuse_if_too_large(trial: Trial) -> None:
    if (needed := footprint(trial)) > (total := psutil.virtual_memory().total):
        raise InputError(
            f"one run needs about {needed / 1e9:,.0f} GB, and this machine has {total / 1e9:.0f}. "
            "Use a smaller model, or fewer clients or rounds."
        )


def refuse_if_too_many_parameters(model: Model, inputs: int, classes: int) -> None:
    count = 0
    with (
        suppress(Exception),
        torch.device("meta"),
    ):  # which allocates nothing, but not all modules suit
        count = sum(tensor.numel() for tensor in model.build(inputs, classes).parameters())
    if count > MOST_PARAMETERS:
        raise InputError(f"it has {count:,} parameters, and the limit is {MOST_PARAMETERS:,}.")
