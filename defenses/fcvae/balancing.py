"""What FCVAE and its controls share: exchange statistics, then top up each class."""

from abc import abstractmethod

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor

from testbed import Augmenter, Client, Context, Exchange, Layout, Rows, Schema

from .statistics import Statistics


class Balancer(Exchange, Augmenter):
    summary_name = "class_statistics"

    margin: NonNegativeInt = 50
    """A client makes max(0, the largest count of a class - its own + `margin`) rows of it."""
    regenerate: PositiveInt | None = None
    """Draw new rows every so many rounds, from the same statistics. By default, never."""

    @abstractmethod
    def dimensions(self, schema: Schema) -> int: ...

    @abstractmethod
    def describe(self, client: Client) -> Statistics: ...

    @abstractmethod
    def draw(
        self, labels: Tensor, pooled: Statistics, client: Client, rng: np.random.Generator
    ) -> Rows:
        """Make a row for each of the labels, which are sorted, or for some of them."""

    def summary_shape(self, schema: Schema, layout: Layout) -> tuple[int, ...]:
        return len(schema.classes), 1 + 2 * self.dimensions(schema)

    def summarise(self, client: Client) -> Tensor:
        client.memory["seed"] = torch.tensor(client.rng.integers(2**63))
        return self.describe(client).table()

    def merge(self, summaries: Tensor, context: Context) -> Tensor:
        pooled = Statistics.from_table(summaries).pooled()
        # No client holds more of a class than there is. A liar could otherwise exhaust memory.
        counts = pooled.counts.minimum(torch.tensor(context.schema.train_counts)[:, None])
        return pooled._replace(counts=counts).table().float().nan_to_num()

    def augment(self, client: Client) -> Rows:
        assert client.merged is not None
        pooled = Statistics.from_table(client.merged)
        largest = pooled.counts.flatten().long()
        own = torch.tensor(client.rows.labels).bincount(minlength=len(largest))
        wanted = (largest - own + self.margin).clamp(min=0) * (largest > 0)
        generation = (client.round - 1) // self.regenerate if self.regenerate else 0
        rng = np.random.default_rng([int(client.memory["seed"]), generation])
        return self.draw(torch.repeat_interleave(wanted), pooled, client, rng)


class MomentSharer(Balancer):
    """A balancer that shares means and variances, of inputs scaled to [0, 1] or of latent codes."""

    noise: NonNegativeFloat = 0.0
    """The deviation of Gaussian noise that each client adds to its means and variances. Inputs
    are scaled to [0, 1] for these. Without noise, a class with one row reveals that row."""

    def moments(self, values: Tensor, client: Client) -> Statistics:
        labels, classes = torch.tensor(client.rows.labels), len(client.schema.classes)
        counts, means, variances = Statistics.of(values, labels, classes)
        jitter = self.noise * normal(client.rng, 2, *means.shape) * (counts > 0)
        return Statistics(counts, means + jitter[0], (variances + jitter[1]).clamp(min=0))


def normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.tensor(rng.standard_normal(shape, np.float32))


def to_unit(rows: Rows, schema: Schema) -> Tensor:
    low, high = torch.tensor(schema.bounds)
    return torch.tensor(rows.features).sub(low).div(high - low).nan_to_num().clamp(0, 1)


def from_unit(values: Tensor, labels: Tensor, schema: Schema) -> Rows:
    low, high = torch.tensor(schema.bounds)
    return Rows((low + values.nan_to_num().clamp(0, 1) * (high - low)).numpy(), labels.numpy())


def with_moments(standard: Tensor, labels: Tensor, pooled: Statistics) -> Tensor:
    """Move values of mean 0 and variance 1 to their classes' pooled means and variances."""
    return standard * pooled.variances.sqrt()[labels] + pooled.means[labels]
