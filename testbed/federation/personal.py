"""Between what the server holds and a whole model. They differ only under a `Personaliser`."""

from torch import Tensor

from testbed.plugins.pipeline import Memories, checked
from testbed.scenario.runs import Trial

OWN_WEIGHTS = "own weights"  # in the personaliser's memory on each client


def shared_part(trial: Trial, untrained: Tensor) -> Tensor:
    if not (stage := trial.pipeline.personaliser):
        return untrained
    shared = stage.initial(untrained.clone(), trial.world.layout)
    return checked(shared, untrained.new_empty(trial.layout.size), stage)


def whole_model(trial: Trial, shared: Tensor, memories: Memories) -> Tensor:
    """`memories` are those of the client whose model it is."""
    if not (stage := trial.pipeline.personaliser):
        return shared
    own = memories[stage.name].get(OWN_WEIGHTS, trial.world.initial_weights)
    return checked(stage.personalise(own.clone(), shared.clone(), trial.world.layout), own, stage)
