from abc import abstractmethod
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat, model_validator

from testbed import Codec, Context, Defense, InputError, MalformedPayload, Packet

from .feedback import Unbiasable, has_feedback
from .sparsify import HardThreshold, TopK

Floats = NDArray[np.float32]


class _Quantiser(Codec):
    @property
    @abstractmethod
    def top(self) -> int:
        """The largest level."""

    def within(self, chain: Sequence[Defense]) -> Self:
        if len(names := [stage.name for stage in chain if isinstance(stage, _Quantiser)]) > 1:
            raise InputError(f"{' and '.join(names)} would undo each other. Keep one.")
        for later in chain[chain.index(self) :]:
            if isinstance(later, TopK | HardThreshold):
                raise InputError(f"{later.name} cannot tell rounded values apart. Put it first.")
        return super().within(chain)

    def enforce(self, packet: Packet, context: Context) -> None:
        if packet.scales is None or np.abs(packet.values).max(initial=0) > self.top:
            raise MalformedPayload(f"levels beyond {self.top}")

    def _rounded(self, packet: Packet, scales: Floats, rng: np.random.Generator | None) -> Packet:
        """To the nearest level or, given `rng`, up or down with the odds that leave no bias."""
        with np.errstate(all="ignore"):
            exact = packet.real_values() / np.repeat(scales, packet.counts)
            if rng is None:
                levels = np.rint(exact)
            else:
                levels = np.floor(exact)
                levels += rng.random(len(exact), np.float32) < exact - levels
        levels[np.isnan(levels)] = 0  # a broken layer shows in its scale
        levels = levels.clip(-self.top, self.top)
        return packet.replace(values=levels.astype(np.int16), scales=scales)


class Quantize(_Quantiser, name="quantize"):
    """Round each layer to evenly spaced levels, symmetric about zero.

    One bit has no level for zero, and the choices there are ours. With nearest rounding its two
    levels are the layer's mean magnitude, which errs least, and a zero takes a random sign.
    """

    bits: int = Field(default=8, ge=1, le=16)
    """From 1 to 16."""
    rounding: Literal["nearest", "stochastic"] = "nearest"
    """`nearest`, or `stochastic`, which is unbiased."""
    limit: PositiveFloat | None = None
    """The outermost level, fixed."""
    quantile: float = Field(default=1.0, gt=0, le=1)
    """Or which quantile of the layer's non-zero magnitudes that level is."""

    @model_validator(mode="after")
    def _one_limit(self) -> Self:
        if self.limit and self.quantile < 1:
            raise InputError("`limit` and `quantile` both set the outermost level. Keep one.")
        return self

    @property
    def top(self) -> int:
        return max(1, (1 << self.bits - 1) - 1)

    def within(self, chain: Sequence[Defense]) -> Self:
        if self.bits == 1 and self.rounding == "stochastic" and has_feedback(chain):
            raise InputError("one stochastic bit diverges under error feedback. Round to nearest.")
        return super().within(chain)

    def encode(self, packet: Packet, context: Context) -> Packet:
        values, stochastic = packet.real_values(), self.rounding == "stochastic"
        scales = self._scales([self._outermost(layer) for layer in packet.by_layer(np.abs(values))])
        if self.bits > 1:
            return self._rounded(packet, scales, context.rng if stochastic else None)
        draws = context.rng.random(len(values), np.float32) * 2 - 1
        if stochastic:
            positive = values > draws * np.repeat(scales, packet.counts)
        else:
            positive = np.where(values == 0, draws >= 0, values > 0)
        return packet.replace(values=positive.astype(np.int16) * 2 - 1, scales=scales)

    def enforce(self, packet: Packet, context: Context) -> None:
        super().enforce(packet, context)
        if self.bits == 1 and not packet.values.all():
            raise MalformedPayload("one bit has no level for zero")
        assert packet.scales is not None
        if self.limit and np.any(abs(packet.scales) > self._scales([self.limit])):
            raise MalformedPayload(f"values beyond the limit, {self.limit}")

    def _scales(self, outermost: list[float]) -> Floats:
        with np.errstate(over="ignore"):
            return np.array(outermost, np.float32) / np.float32(self.top)

    def _outermost(self, magnitudes: Floats) -> float:
        if not np.isfinite(largest := magnitudes.max(initial=0)):
            return np.nan
        if self.limit or not largest:
            return self.limit or 0.0
        if self.quantile < 1:
            return float(np.quantile(magnitudes[magnitudes > 0], self.quantile))
        if self.bits == 1 and self.rounding == "nearest":
            return float(magnitudes.mean(dtype=np.float64))
        return float(largest)


class QSGD(_Quantiser, Unbiasable, name="qsgd"):
    """Round at random to multiples of the whole update's norm over `levels`. Most become zero.

    The biased form divides by one plus the bound on the relative variance, which makes it fit for
    error feedback.
    """

    citation = "Alistarh, Grubic, Li, Tomioka and Vojnovic, NeurIPS 2017"

    levels: int = Field(default=64, ge=1, lt=2**15)
    """On each side of zero."""

    @property
    def top(self) -> int:
        return self.levels

    def encode(self, packet: Packet, context: Context) -> Packet:
        values = packet.real_values()
        step = np.linalg.norm(values.astype(np.float64)) / self.levels
        with np.errstate(over="ignore"):
            scales = np.full(len(packet.layout.shapes), step).astype(np.float32)
        rounded, spread = self._rounded(packet, scales, context.rng), len(values) / self.levels**2
        if self.unbiased:
            return rounded
        return rounded.replace(scales=scales / np.float32(1 + min(spread, spread**0.5)))
