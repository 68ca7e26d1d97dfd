"""A small real server, so that rules which need its rows or its network meet the same cases."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from testbed.data.dataset import Dataset
from testbed.data.load import load
from testbed.data.options import DataOptions
from testbed.federation.links import Downlink
from testbed.federation.messages import Envelope
from testbed.federation.workbench import ServerWorkbench
from testbed.models.mlp import MLP
from testbed.plugins.pipeline import Pipeline
from testbed.plugins.updates import Updates
from testbed.scenario.runs import Trial, World
from testbed.training import Training

_ROW_COUNT = 1000


@cache
def load_check_data() -> Dataset:
    return load(DataOptions(max_rows=_ROW_COUNT))


def attach_server(updates: Updates) -> Updates:
    """Return bare `updates` with a model and a server. Their columns repeat to the model's size."""
    trial = _build_trial()
    model, size = trial.world.initial_weights, trial.layout.size
    request = Envelope(0, 1, {trial.id: Downlink.of(trial).encode(model, {})})
    matrix: Tensor = updates.matrix[:, torch.arange(size) % updates.matrix.shape[1]]
    server = ServerWorkbench(trial, lambda: request, {})
    return updates.replace(
        matrix=matrix.float(), model=model.clone(), layout=trial.layout, _server=server
    )


@cache
def _build_trial() -> Trial:
    data, model = load_check_data(), MLP(hidden=[4])
    network = model.network(len(data.schema.inputs), len(data.schema.classes))
    shards = np.array_split(np.arange(len(data.train)), 10)
    world = World(data, shards, len(shards), model, network, Training(), seed=0)
    return Trial(0, world, [], frozenset(), Pipeline([], f=0))
