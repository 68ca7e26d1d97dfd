"""One model's local training, as the trainer is asked for it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from testbed.data.dataset import Rows
from testbed.models.network import aligned
from testbed.plugins.context import Penalty
from testbed.plugins.views import Projection
from testbed.training import Training

PADDING = -1  # fills up a short batch, and adds nothing to the loss


@dataclass(frozen=True)
class Job:
    weights: Tensor
    rows: Rows
    batches: NDArray[np.int32]
    """(steps, width): positions in `rows`, or PADDING."""
    penalties: Sequence[Penalty] = ()
    seed: int = 0
    """For dropout and the like."""
    projections: Sequence[Projection] = ()
    offsets: Tensor | None = None
    """(classes,): added to the logits under the cross-entropy."""
    loss: Penalty | None = None
    """Takes the cross-entropy's place."""
    prior_step_count: int = 0
    """The steps behind `weights`, for BatchNorm layers that keep a cumulative average."""

    @cached_property
    def sizes(self) -> list[int]:
        """Each batch's, without its padding."""
        sizes: list[int] = (self.batches != PADDING).sum(axis=1).tolist()
        return sizes

    @property
    def terms(self) -> Sequence[Penalty]:
        return [self.loss, *self.penalties] if self.loss else self.penalties


def draw_batches(rows: int, training: Training, rng: np.random.Generator) -> NDArray[np.int32]:
    """Shuffle the rows anew for each epoch. An epoch's last batch may be short."""
    size = min(training.batch_size, rows)
    epochs = np.full((training.epochs, size * ceil(rows / size)), PADDING, np.int32)
    for epoch in epochs:
        epoch[:rows] = rng.permutation(rows)
    batches = np.full((epochs.size // size, aligned(size)), PADDING, np.int32)
    batches[:, :size] = epochs.reshape(-1, size)
    return batches
