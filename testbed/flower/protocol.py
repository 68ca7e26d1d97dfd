"""What the strategy and the mod must agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord
from torch import Tensor

from testbed.data.dataset import Schema
from testbed.engines.flower.records import as_array
from testbed.errors import InputError
from testbed.federation.links import Uplink
from testbed.models.layout import Layout
from testbed.plugins import defense as points
from testbed.plugins.context import Context
from testbed.plugins.defense import Defense, Shape
from testbed.plugins.pipeline import Memories, Pipeline
from testbed.registry import specs

RECORD = "testbed"  # in a request, in a reply, and in a client's state

Chain = Sequence[Any] | str | dict[str, Any] | Defense

_IN_TRAINING = (
    *(points.Adapter, points.Exchange, points.Dispatcher, points.Personaliser, points.Augmenter),
    *(points.Calibrator, points.Loss, points.Objective, points.Deployer),
)


def pipeline_of(chain: Chain, f: int) -> Pipeline:
    listed = chain if isinstance(chain, list | tuple) else [chain]
    pipeline = Pipeline(list(map(Defense.from_spec, listed)), f)
    for stage in pipeline.chain:
        if isinstance(stage, _IN_TRAINING):
            raise InputError(
                f"{stage.name} changes the model or its training, which your app does itself. "
                "Only server stages, codecs and stages that adjust an update can be deployed."
            )
    return pipeline


def client_side(pipeline: Pipeline) -> str:
    feedback = [pipeline.feedback] if pipeline.feedback else []
    return repr(specs([*pipeline.adjusters, *feedback, *pipeline.codecs, *pipeline.reporters]))


@dataclass(frozen=True)
class Terms:
    """One client's round. Both ends build it, so both draw the same numbers for its codecs."""

    pipeline: Pipeline
    layout: Layout
    round: int
    rounds: int
    seed: int
    client: int | None
    memories: Memories
    broadcasts: dict[str, Tensor]

    @cached_property
    def schema(self) -> Schema:
        """Only the number of classes is known, from the classifier."""
        classes = self.layout.classifier[0] if self.pipeline.reporters else 0
        return Schema(list(map(str, range(classes))), 0, [], [], [], [], {}, [])

    @property
    def uplink(self) -> Uplink:
        return Uplink.between(self.pipeline, self.schema, self.layout)

    @property
    def broadcast_shapes(self) -> dict[str, Shape]:
        stages = self.pipeline.broadcasters
        return {stage.name: stage.broadcast_shape(self.schema, self.layout) for stage in stages}

    def context(self, stage: Defense) -> Context:
        return Context(
            round=self.round,
            rounds=self.rounds,
            schema=self.schema,
            layout=self.layout,
            memory=self.memories[stage.name],
            broadcast=self.broadcasts.get(stage.name, torch.empty(0)),
            _seed=self.seed,
            _stage=stage.name,
            _client=self.client,
            _method="",
        )


def flat(arrays: ArrayRecord, names: list[str]) -> Tensor:
    return torch.from_numpy(np.concatenate([arrays[n].numpy().ravel() for n in names], dtype="f4"))


def wrapped(content: bytes) -> ArrayRecord:
    return ArrayRecord({RECORD: as_array(content)})
