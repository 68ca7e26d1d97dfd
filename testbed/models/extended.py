"""A network with a few more weights, which only a defense's own loss reads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from testbed.models.network import Network, Output, Stack, aligned


class Extended(Network):
    """They are one more tensor, just before the classifier."""

    def __init__(self, base: Network, extra: Sequence[float]) -> None:
        self._base, self._extra, self.stackable = base, torch.tensor(extra), base.stackable
        *encoder, weight, bias = base.layout.shapes
        self.layout = replace(base.layout, shapes=(*encoder, (len(extra),), weight, bias))

    def initial_weights(self, rng: np.random.Generator) -> Tensor:
        return _spliced(self._base.initial_weights(rng), self._extra, self.layout.layers[-3].start)

    def stack(self, weights: Tensor, training: bool) -> Stack:
        place = self.layout.layers[-3]
        base = self._base.stack(self.without_extras(weights), training)
        return _Stack(base, weights[:, place], place.start)

    def without_extras(self, weights: Tensor) -> Tensor:
        place = self.layout.layers[-3]
        return torch.cat([weights[..., : place.start], weights[..., place.stop :]], dim=-1)


class _Stack(Stack):
    def __init__(self, base: Stack, extra: Tensor, start: int) -> None:
        self._base, self._start, self._count = base, start, extra.shape[1]
        self._padded = nn.functional.pad(extra, (0, aligned(self._count) - self._count))
        self._extra = self._padded[:, : self._count]

    def readable(self, features: Tensor) -> Tensor:
        return self._base.readable(features)

    def set_step_count(self, step_count: int) -> None:
        self._base.set_step_count(step_count)

    def narrow(self, depth: int) -> list[Tensor]:
        return [*self._base.narrow(depth), self._padded[:depth]]

    def __call__(self, inputs: Tensor) -> Output:
        return self._base(inputs)

    def backward(
        self, logits: Tensor, features: Tensor | None, sums: Sequence[Tensor], keep: float
    ) -> None:
        self._base.backward(logits, features, sums[:-1], keep)
        sums[-1].mul_(keep)

    def layers(self, place: int) -> list[Tensor]:
        *encoder, weight, bias = self._base.layers(place)
        return [*encoder, self._extra[place], weight, bias]

    def parts(self, tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        pairs = zip(self._base.parts(tensors[:-1]), tensors[-1][:, : self._count], strict=True)
        return [[*layers[:-2], extra, *layers[-2:]] for layers, extra in pairs]

    def weights(self) -> Tensor:
        return _spliced(self._base.weights(), self._extra, self._start)


def _spliced(weights: Tensor, extra: Tensor, start: int) -> Tensor:
    return torch.cat([weights[..., :start], extra, weights[..., start:]], dim=-1)
