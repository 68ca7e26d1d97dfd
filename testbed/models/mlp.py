"""The default model, which is written out by hand so that it stacks."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from testbed.models.base import Regularised
from testbed.models.layout import Layout
from testbed.models.network import Network, Output, Stack, aligned

_relu_backward = torch.ops.aten.threshold_backward.grad_input


class MLP(Regularised, name="mlp"):
    """Fully connected ReLU layers.

    It is the only model that trains stacked, and only without BatchNorm and dropout. The others
    are several times slower.
    """

    hidden: list[PositiveInt] = Field(default=[128, 64], min_length=1, max_length=100)
    """The layers' widths."""

    def build(self, inputs: int, classes: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for into, out in pairwise([inputs, *self.hidden]):
            norm = nn.BatchNorm1d(out) if self.batch_norm else nn.Identity()
            layers += [nn.Linear(into, out), norm, nn.ReLU(), nn.Dropout(self.dropout)]
        return nn.Sequential(*layers, nn.Linear(self.hidden[-1], classes))

    def network(self, inputs: int, classes: int) -> Network:
        if self.batch_norm or self.dropout:
            return super().network(inputs, classes)
        return _StackableMLP(inputs, self.hidden, classes)


class _StackableMLP(Network):
    """Laid out and initialised like `nn.Linear`."""

    stackable = True

    def __init__(self, inputs: int, hidden: list[int], classes: int) -> None:
        self.layout = _layout([inputs, *hidden, classes])
        # A ReLU unit whose weights are all zero passes nothing on, and gets no gradient.
        self._widths = [inputs + 1, *map(aligned, hidden), classes]

    def initial_weights(self, rng: np.random.Generator) -> Tensor:
        layers = [
            rng.uniform(-1, 1, out * (into + 1)) / into**0.5
            for out, into in self.layout.shapes[::2]
        ]
        return torch.from_numpy(np.concatenate(layers)).float()

    def stack(self, weights: Tensor, training: bool) -> Stack:
        return _MLPStack(self.layout.split(weights), self._widths)


class _MLPStack(Stack):
    """Every tensor fills whole cache lines for each model. Rows run along the last axis, where a
    narrow classifier and its softmax vectorise well. The first bias weighs an input of ones."""

    def __init__(self, layers: list[Tensor], widths: list[int]) -> None:
        depth, zeros = len(layers[0]), layers[0].new_zeros
        self._shapes, self._widths = [layer.shape[1:] for layer in layers], widths
        self._tensors = [zeros(depth, out, into) for into, out in pairwise(widths)]
        self._tensors += [zeros(depth, aligned(out), 1) for out in widths[2:]]
        self._unpadded = list(map(Tensor.copy_, self._without_padding(self._tensors), layers))
        self.narrow(depth)

    def readable(self, features: Tensor) -> Tensor:
        return nn.functional.pad(features, (0, 1), value=1)

    def narrow(self, depth: int) -> list[Tensor]:
        active = [tensor[:depth] for tensor in self._tensors]
        self._matrices, biases = active[: len(self._widths) - 1], active[len(self._widths) - 1 :]
        self._transposed = [matrix.mT for matrix in self._matrices]
        self._biases = [*biases[:-1], biases[-1][:, : self._widths[-1]]]
        return active

    def __call__(self, inputs: Tensor) -> Output:
        self._signals = [inputs.mT]
        signal = torch.bmm(self._matrices[0], self._signals[0])
        for bias, matrix in zip(self._biases, self._matrices[1:], strict=True):
            self._signals.append(signal.relu_())
            signal = torch.baddbmm(bias, matrix, signal)
        return Output(self._signals[-1], signal)

    def backward(
        self, logits: Tensor, features: Tensor | None, sums: Sequence[Tensor], keep: float
    ) -> None:
        gradient, last = logits, len(self._signals) - 1
        for layer in range(last, 0, -1):
            signal, bias = self._signals[layer], sums[last + layer]
            bias = bias[:, : self._widths[-1]] if layer == last else bias
            torch.add(gradient.sum(dim=2, keepdim=True), bias, alpha=keep, out=bias)
            sums[layer].baddbmm_(gradient, signal.mT, beta=keep)
            gradient = torch.bmm(self._transposed[layer], gradient)
            if layer == last and features is not None:
                gradient += features
            _relu_backward(gradient, signal, 0, grad_input=gradient)
        sums[0].baddbmm_(gradient, self._signals[0].mT, beta=keep)

    def layers(self, place: int) -> list[Tensor]:
        return [layer[place] for layer in self._unpadded]

    def parts(self, tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        return list(zip(*(part.unbind() for part in self._without_padding(tensors)), strict=True))

    def weights(self) -> Tensor:
        return torch.cat([layer.flatten(1) for layer in self._unpadded], dim=1)

    def _without_padding(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        count = len(self._widths) - 1
        biases = [tensors[0][..., -1:], *tensors[count:]]
        return [
            part
            for matrix, bias, (out, into) in zip(tensors, biases, self._shapes[::2], strict=False)
            for part in (matrix[:, :out, :into], bias[:, :out, 0])
        ]


def _layout(widths: Sequence[int]) -> Layout:
    return Layout(tuple(shape for into, out in pairwise(widths) for shape in ((out, into), (out,))))
