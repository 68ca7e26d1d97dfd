"""What a defense's stage is handed, on the server and on a client."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from math import ceil
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Rows, Schema
from testbed.models.layout import Layout
from testbed.models.network import Network, Output
from testbed.randomness import generator
from testbed.training import Training

Memory = dict[str, Any]
"""Tensors by name. The engine keeps one for each run, stage and party."""


_made: WeakKeyDictionary[Schema, dict[object, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Context:
    round: int
    """Counted from 1. The set-up exchange is round 0."""
    rounds: int
    schema: Schema
    layout: Layout
    """Of an update. It is the model's too, unless the chain has a `Personaliser`."""
    memory: Memory
    """Whatever this stage left here in earlier rounds."""
    broadcast: Tensor
    """What the server sent with this round's model. Empty unless this stage is a `Broadcaster`."""
    _seed: int
    _stage: str
    _client: int | None
    _method: str

    @cached_property
    def rng(self) -> np.random.Generator:
        """A client's codec and the server that decodes for it get the same numbers."""
        client = [] if self._client is None else [self._client]
        return generator(self._seed, f"stage {self._stage}{self._method}", self.round, *client)


@dataclass(frozen=True)
class Client(Context):
    rows: Rows
    """Read-only. After augmentation, they include the added rows."""
    model: Tensor
    """The weights that this round's training starts from. Empty in the set-up exchange."""
    shared: Tensor
    """(d,): what the server sent. It is the same, unless the chain has a `Personaliser`."""
    training: Training
    merged: Tensor | None
    """The server's answer in the set-up exchange, if this stage is an `Exchange`."""
    _client: int
    _network: Network

    @property
    def steps(self) -> int:
        """How many batches the client trains on in this round."""
        return self.training.epochs * ceil(len(self.rows) / self.training.batch_size)

    def infer(self, weights: Tensor, inputs: NDArray[np.float32]) -> Output:
        """A model's `features` and `logits` for some rows."""
        return self._network.infer(weights, inputs)

    def once[Made](self, name: str, make: Callable[[np.random.Generator], Made]) -> Made:
        """Share costly work between the runs of a seed in which this client has the same rows.

        `name` must tell apart the stage's parameters that the result depends on.
        """
        rows = sha256(self.rows.features.tobytes() + self.rows.labels.tobytes()).digest()
        key = (self._stage, name, self._network, self._seed, self._client, rows)
        made = _made.setdefault(self.schema, {})
        if key not in made:
            made[key] = make(generator(self._seed, name, self._client))
        result: Made = made[key]
        return result


@dataclass(frozen=True)
class Batch:
    """One model's training step, as a loss or a penalty sees it."""

    features: Tensor
    """(rows, width): what the classifier reads."""
    logits: Tensor
    """(rows, classes)"""
    labels: Tensor
    """(rows,)"""
    positions: Tensor
    """(rows,): where the batch's rows are in `client.rows`."""
    _layers: Callable[[], list[Tensor]]

    @cached_property
    def layers(self) -> list[Tensor]:
        """The model's trained tensors as they are now, the classifier's weight and bias last."""
        return self._layers()

    @cached_property
    def weights(self) -> Tensor:
        """The same as one vector. It lacks the buffers, which come first in `client.model`."""
        return torch.cat([layer.flatten() for layer in self.layers])


Penalty = Callable[[Batch], Tensor]
