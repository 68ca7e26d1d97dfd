"""Where each layer lies in a flat vector of weights."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod

import torch
from torch import Tensor

from testbed.errors import InputError, NeedsARun
from testbed.read_only import ReadOnlyList


@dataclass(frozen=True)
class Layout:
    """The shapes of a model's tensors. The classifier's weight and bias come last."""

    shapes: tuple[tuple[int, ...], ...]
    buffers: int = 0
    """How many of the first tensors no gradient trains, such as BatchNorm's running statistics."""
    norms: tuple[int, ...] = ()
    """Which of the tensors belong to BatchNorm layers."""

    @cached_property
    def sizes(self) -> list[int]:
        return ReadOnlyList(prod(shape) for shape in self.shapes)

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    @cached_property
    def layers(self) -> list[slice]:
        """One slice of the vector for each tensor."""
        return ReadOnlyList(slice(*ends) for ends in pairwise(accumulate(self.sizes, initial=0)))

    @cached_property
    def buffer_size(self) -> int:
        return sum(self.sizes[: self.buffers])

    @cached_property
    def trained(self) -> "Layout":
        """The layout of what follows the buffers."""
        return Layout(self.shapes[self.buffers :])

    @property
    def encoder(self) -> slice:
        """Everything below the classifier."""
        return slice(0, self.size - self.classifier[0] * (self.classifier[1] + 1))

    @property
    def classifier(self) -> tuple[int, ...]:
        """(classes, width): the shape of the classifier's weight."""
        if len(self.shapes) < 2:
            raise NeedsARun("a model's classifier")
        if len(self.shapes[-2]) != 2 or self.shapes[-2][:1] != self.shapes[-1]:
            raise InputError("this chain needs a model that ends in an nn.Linear with a bias.")
        return self.shapes[-2]

    @property
    def class_rows(self) -> Tensor:
        """(classes, width + 1): the positions of each class's row of weights and its bias."""
        (classes, width), positions = self.classifier, torch.arange(self.encoder.stop, self.size)
        return torch.column_stack([positions[:-classes].view(classes, width), positions[-classes:]])

    def classifier_of(self, weights: Tensor) -> Tensor:
        """(classes, width + 1): each class's row of weights, and its bias."""
        return weights[self.class_rows - self.size]

    def with_classifier(self, weights: Tensor, rows: Tensor) -> Tensor:
        """A copy of `weights` with other such rows."""
        return weights.index_put((self.class_rows - self.size,), rows.to(weights.dtype))

    def split(self, vectors: Tensor) -> list[Tensor]:
        """View (..., size) as one (..., *shape) tensor for each of the model's."""
        parts = vectors.split(self.sizes, dim=-1)
        return [
            part.view(part.shape[:-1] + shape)
            for part, shape in zip(parts, self.shapes, strict=True)
        ]
