from collections.abc import Sequence
from math import floor
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator
from torch import Tensor

from testbed import (
    Broadcaster,
    Codec,
    Context,
    Defense,
    Filter,
    InputError,
    Layout,
    MalformedPayload,
    Packet,
    Schema,
    Updates,
)

from ..geometry import norms
from .feedback import ErrorFeedback, Unbiasable


class TopK(Codec, name="top_k"):
    """Send only the largest coordinates. The server fills the rest with zeros."""

    citation = ErrorFeedback.citation

    ratio: float = Field(default=0.1, gt=0, le=1)
    """The share to keep: rounded down, but at least one value."""
    scope: Literal["layer", "global"] = "layer"
    """Whether that is a share of each weight or bias tensor, or of the whole update."""

    def share(self, context: Context) -> float:
        return self.ratio

    def encode(self, packet: Packet, context: Context) -> Packet:
        magnitudes = _magnitudes(packet)
        groups = packet.by_layer(magnitudes) if self.scope == "layer" else [magnitudes]
        chosen = map(_largest, groups, self._budgets(packet.layout, context), strict=True)
        return packet.keep(np.concatenate(list(chosen)))

    def enforce(self, packet: Packet, context: Context) -> None:
        sent = packet.counts if self.scope == "layer" else [len(packet.values)]
        if np.greater(sent, self._budgets(packet.layout, context)).any():
            raise MalformedPayload(f"more than {self.share(context)} of the values")

    def _budgets(self, layout: Layout, context: Context) -> list[int]:
        sizes = layout.sizes if self.scope == "layer" else [layout.size]
        return [_budget(self.share(context), size) for size in sizes]


class _FallingTopK(TopK):
    lowest: float = Field(gt=0, le=1)
    """The smallest share."""

    @model_validator(mode="after")
    def _falls(self) -> Self:
        if self.lowest > self.ratio:
            raise InputError(f"`lowest`, {self.lowest}, must not be above `ratio`, {self.ratio}.")
        return self


class DecayingTopK(_FallingTopK, name="decaying_top_k"):
    """Top-k whose share falls from `ratio` in the first round to `lowest` in the last.

    That it falls in a straight line is our choice.
    """

    ratio: float = Field(default=0.2, gt=0, le=1)
    lowest: float = Field(default=0.05, gt=0, le=1)

    def share(self, context: Context) -> float:
        progress = (context.round - 1) / max(1, context.rounds - 1)
        return self.ratio + (self.lowest - self.ratio) * progress


class AdaptiveTopK(_FallingTopK, Broadcaster, Filter, name="adaptive_top_k"):
    """Top-k whose share the server lowers while updates look anomalous.

    The rule is ours: halve the share after a round with an anomaly, down to `lowest`, and raise it
    by a quarter after any other, up to `ratio`. It looks at the updates before any other filter.
    """

    lowest: float = Field(default=0.01, gt=0, le=1)
    anomaly: float = Field(default=3.0, gt=1)
    """An update is anomalous if it is so many times as long as the round's median."""

    def within(self, chain: Sequence[Defense]) -> Self:
        if (first := next(stage for stage in chain if isinstance(stage, Filter))) is not self:
            raise InputError(f"{first.name} would hide anomalies from {self.name}. Put it later.")
        return self

    def broadcast_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return ()

    def broadcast(self, context: Context) -> Tensor:
        return torch.as_tensor(context.memory.get("share", self.ratio))

    def share(self, context: Context) -> float:
        return float(str(context.broadcast.numpy()))  # the shortest decimal: 0.01, not 0.00999

    def filter(self, updates: Updates) -> Updates:
        lengths = norms(updates.matrix)
        change = 0.5 if lengths.max() > self.anomaly * lengths.quantile(0.5) else 1.25
        share = torch.as_tensor(updates.memory.get("share", self.ratio) * change)
        updates.memory["share"] = share.clamp(self.lowest, self.ratio)
        return updates


class HardThreshold(Codec, name="hard_threshold"):
    """Send the coordinates that reach a fixed size. There is no budget for the server to hold."""

    threshold: PositiveFloat = 0.01
    """The least magnitude that is sent."""

    def encode(self, packet: Packet, context: Context) -> Packet:
        return packet.keep(_magnitudes(packet) >= self.threshold)


class RandK(Unbiasable, name="rand_k"):
    """Send a random share of the coordinates, scaled up by d / k in the unbiased form.

    Both ends draw them from the seed, the round and the client's id, so no indices travel and an
    attacker cannot choose them.
    """

    citation = ErrorFeedback.citation

    ratio: float = Field(default=0.1, gt=0, le=1)
    """The share to keep."""

    def within(self, chain: Sequence[Defense]) -> Self:
        if next(stage for stage in chain if isinstance(stage, Codec)) is not self:
            raise InputError("rand_k draws from the whole update. Put it before the other codecs.")
        return super().within(chain)

    def agreed(self, layout: Layout, context: Context) -> NDArray[np.bool_]:
        drawn = context.rng.choice(layout.size, _budget(self.ratio, layout.size), replace=False)
        return np.bincount(drawn, minlength=layout.size).astype(bool)

    def encode(self, packet: Packet, context: Context) -> Packet:
        sample = packet.keep(self.agreed(packet.layout, context))
        scale = len(packet.values) / len(sample.values) if self.unbiased else 1.0
        if not np.isfinite(packet.values).all():
            scale = np.nan  # a broken update must not pass for a sound one
        with np.errstate(over="ignore"):
            return sample.replace(values=sample.values * np.float32(scale))


class DropZeros(Codec, name="drop_zeros"):
    """Leave out the values that are exactly zero. Nothing is lost."""

    def encode(self, packet: Packet, context: Context) -> Packet:
        return packet.keep(packet.values != 0)


def _budget(share: float, size: int) -> int:
    return max(1, floor(round(share * size, 9)))


def _magnitudes(packet: Packet) -> NDArray[np.float32]:
    magnitudes = np.abs(packet.real_values())
    magnitudes[np.isnan(magnitudes)] = np.inf  # so that it is sent, and set aside
    return magnitudes


def _largest(magnitudes: NDArray[np.float32], k: int) -> NDArray[np.bool_]:
    """Mark the `k` largest. Ties go to the lowest index."""
    if k >= len(magnitudes):
        return np.ones(len(magnitudes), bool)
    threshold = np.partition(magnitudes, -k)[-k]
    chosen: NDArray[np.bool_] = magnitudes > threshold
    chosen[np.flatnonzero(magnitudes == threshold)[: k - np.count_nonzero(chosen)]] = True
    return chosen
