"""What one run's payloads hold, in each direction. Both ends know that from the scenario."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

from testbed.data.dataset import Schema
from testbed.federation.wire import Mask, Reader, write_floats, write_packet, write_tensors
from testbed.models.layout import Layout
from testbed.plugins.context import Context
from testbed.plugins.defense import Codec, Defense, Feedback, Shape
from testbed.plugins.pipeline import Pipeline
from testbed.plugins.updates import Claims, Packet
from testbed.scenario.runs import Trial

Contexts = Callable[[Defense], Context]
Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class SetUpLink:
    """The set-up exchange: summaries go up, and merged ones come down."""

    summaries: Mapping[str, Shape]

    @classmethod
    def of(cls, trial: Trial) -> Self:
        sizes, stages = (trial.world.data.schema, trial.layout), trial.pipeline.exchanges
        return cls({stage.summary_name: stage.summary_shape(*sizes) for stage in stages})

    def encode(self, summaries: Tensors) -> bytes:
        return write_tensors(summaries, self.summaries)

    def decode(self, payload: bytes) -> Tensors:
        reader = Reader(payload)
        summaries = reader.tensors(self.summaries)
        reader.finish()
        return summaries


@dataclass(frozen=True)
class Downlink:
    layout: Layout
    broadcasts: Mapping[str, Shape]

    @classmethod
    def of(cls, trial: Trial) -> Self:
        schema, layout = trial.world.data.schema, trial.layout
        stages = trial.pipeline.broadcasters
        return cls(layout, {stage.name: stage.broadcast_shape(schema, layout) for stage in stages})

    def encode(self, model: Tensor, broadcasts: Tensors) -> bytes:
        return write_floats(model) + write_tensors(broadcasts, self.broadcasts)

    def decode(self, payload: bytes) -> tuple[Tensor, Tensors]:
        reader = Reader(payload)
        return torch.tensor(reader.floats(self.layout.size)), reader.tensors(self.broadcasts)


@dataclass(frozen=True)
class Uplink:
    """Buffers skip the codecs: a variance that is rounded or sent late can turn negative."""

    layout: Layout
    reports: Mapping[str, Shape]
    codecs: Sequence[Codec] = ()
    feedback: Feedback | None = None

    @classmethod
    def of(cls, trial: Trial) -> Self:
        return cls.between(trial.pipeline, trial.world.data.schema, trial.layout)

    @classmethod
    def between(cls, pipeline: Pipeline, schema: Schema, layout: Layout) -> Self:
        reports = {stage.name: stage.report_shape(schema, layout) for stage in pipeline.reporters}
        return cls(layout, reports, pipeline.codecs, pipeline.feedback)

    def raw(self) -> Self:
        return replace(self, codecs=(), feedback=None)

    def without_feedback(self) -> Self:
        return replace(self, feedback=None)

    def encode(self, update: Tensor, claims: Claims, contexts: Contexts) -> bytes:
        def compress(vector: Tensor) -> Packet:
            packet = Packet(self.layout.trained, vector.numpy().copy())
            for codec in self.codecs:
                packet = codec.encode(packet, contexts(codec))
            return packet

        buffers, trained = update[: self.layout.buffer_size], update[self.layout.buffer_size :]
        if self.feedback:
            packet = self.feedback.feed(trained, compress, contexts(self.feedback))
        else:
            packet = compress(trained)
        side = write_floats(claims.examples) + write_tensors(claims.reports, self.reports)
        return side + write_floats(buffers) + write_packet(packet, self._agreed(contexts))

    def decode(self, payload: bytes, contexts: Contexts) -> tuple[Tensor, Claims]:
        """Raises `MalformedPayload` on bytes that break the format or a codec's budget."""
        reader = Reader(payload)
        claims = Claims(float(reader.floats(1)[0]), reader.tensors(self.reports))
        buffers = reader.floats(self.layout.buffer_size)
        packet = reader.packet(self.layout.trained, self._agreed(contexts))
        reader.finish()
        for codec in self.codecs:
            codec.enforce(packet, contexts(codec))
        return torch.from_numpy(np.concatenate([buffers, packet.dense()])), claims

    def _agreed(self, contexts: Contexts) -> Mask | None:
        masks = [codec.agreed(self.layout.trained, contexts(codec)) for codec in self.codecs]
        agreed = [mask for mask in masks if mask is not None]
        return reduce(np.logical_and, agreed) if agreed else None
