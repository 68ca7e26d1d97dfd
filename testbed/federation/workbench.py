"""Training and inference on the server, for defenses that hold data of their own."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Rows, Schema
from testbed.federation.jobs import draw_batches
from testbed.federation.messages import Envelope
from testbed.federation.personal import whole_model
from testbed.federation.trainer import train
from testbed.federation.turn import Turn, read_only
from testbed.models.network import Output
from testbed.plugins.pipeline import Memories
from testbed.scenario.runs import Trial


@dataclass(frozen=True)
class ServerWorkbench:
    """It plays a client that has just joined, so its loss is the same as everyone's."""

    _trial: Trial
    _request: Callable[[], Envelope]
    _trained: dict[object, Tensor]
    """In this round. An attacker's rehearsals all ask for the same."""

    @property
    def rows(self) -> Rows:
        return read_only(self._trial.world.data.train[:])

    @property
    def schema(self) -> Schema:
        return self._trial.world.data.schema

    def train(self, rows: Rows, rng: np.random.Generator) -> Tensor:
        world, training = self._trial.world, self._trial.world.training
        usual = len(world.data.train) / len(world.shards)
        steps = training.epochs * ceil(usual / training.batch_size)
        epochs = ceil(steps / ceil(len(rows) / training.batch_size))
        batches = draw_batches(len(rows), training.replace(epochs=epochs), rng)[:steps]
        seed = int(rng.integers(2**63))
        key = seed, batches.tobytes(), rows.features.tobytes(), rows.labels.tobytes()
        if key not in self._trained:
            turn = Turn(self._trial, self._request(), rows, rows)
            (change,) = train(world.network, training, [turn.job(batches, seed)])
            self._trained[key] = turn.update(change)
        return self._trained[key].clone()

    def infer(self, weights: Tensor, inputs: NDArray[np.float32]) -> Output:
        model = whole_model(self._trial, weights, Memories(dict))
        return self._trial.world.network.infer(model, inputs)
