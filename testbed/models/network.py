"""What the trainer and the evaluator need of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed.models.layout import Layout

ALIGNMENT = 16  # float32 values in a cache line
_CHUNK = 1008  # rows whose activations stay in the cache


class Output(NamedTuple):
    features: Tensor
    """What the classifier reads: the last hidden layer."""
    logits: Tensor


class Stack(ABC):
    """Working copies of some models, each with weights of its own."""

    def readable(self, features: Tensor) -> Tensor:
        """A table of rows in the form that the stack takes them."""
        return features

    def set_step_count(self, step_count: int) -> None:  # noqa: B027
        """Say how many steps the weights have had. Only a stack of one module may use it."""

    @abstractmethod
    def narrow(self, depth: int) -> list[Tensor]:
        """Go on with the first `depth` models. Returns the tensors to train, in place."""

    @abstractmethod
    def __call__(self, inputs: Tensor) -> Output:
        """Map (stack, rows, inputs) to two of (stack, units, rows), each model on its own rows."""

    @abstractmethod
    def backward(
        self, logits: Tensor, features: Tensor | None, sums: Sequence[Tensor], keep: float
    ) -> None:
        """From a loss's gradients at the last call's output, find those of `narrow`'s tensors.

        Each of `sums` becomes `keep` times itself plus one of them, which is momentum at no cost.
        """

    @abstractmethod
    def layers(self, place: int) -> list[Tensor]:
        """One model's own tensors, in the layout's order. Writing to them changes it."""

    @abstractmethod
    def parts(self, tensors: Sequence[Tensor]) -> list[Sequence[Tensor]]:
        """Each model's share of tensors shaped like `narrow`'s, in the layout's order."""

    @abstractmethod
    def weights(self) -> Tensor:
        """(stack, d): the models as they are now."""


class Network(ABC):
    """A model's architecture, sized for one data set. It holds no weights."""

    layout: Layout
    stackable: bool
    """Whether models can share a stack, and batches be padded."""

    @abstractmethod
    def initial_weights(self, rng: np.random.Generator) -> Tensor: ...

    @abstractmethod
    def stack(self, weights: Tensor, training: bool) -> Stack: ...

    def without_extras(self, weights: Tensor) -> Tensor:
        """The weights that the model's own module has."""
        return weights

    @torch.no_grad()
    def infer(self, weights: Tensor, inputs: NDArray[np.float32]) -> Output:
        """One model's features and logits, each (rows, units)."""
        with seeded(0):
            stack = self.stack(weights.unsqueeze(0), training=False)
            chunks = (inputs[start : start + _CHUNK] for start in range(0, len(inputs), _CHUNK))
            # A copy is aligned the same wherever the rows live, and so is rounded the same.
            parts = [stack(stack.readable(torch.tensor(chunk)).unsqueeze(0)) for chunk in chunks]
        features, logits = (torch.cat(part, dim=2)[0] for part in zip(*parts, strict=True))
        return Output(features[: self.layout.classifier[1]].T, logits.T)


@contextmanager
def seeded(seed: int, device: str = "cpu") -> Iterator[None]:
    """Modules draw from torch's global generators. Set them, and put them back afterwards."""
    with torch.random.fork_rng(devices=[] if device == "cpu" else [device]):
        torch.default_generator.manual_seed(seed)
        if device != "cpu":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def aligned(size: int) -> int:
    """The next size that fills whole cache lines."""
    return size + -size % ALIGNMENT
