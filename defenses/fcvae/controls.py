"""Simpler ways to the same number of rows, which show how much of FCVAE's gain is the VAE's."""

import numpy as np
import torch
from torch import Tensor

from testbed import Client, Rows, Schema

from .balancing import Balancer, MomentSharer, from_unit, normal, to_unit, with_moments
from .statistics import Statistics


class PooledGaussian(MomentSharer, name="pooled_gaussian"):
    """FCVAE with no VAE: draw each input from a Gaussian with its pooled mean and variance."""

    def dimensions(self, schema: Schema) -> int:
        return len(schema.inputs)

    def describe(self, client: Client) -> Statistics:
        return self.moments(to_unit(client.rows, client.schema), client)

    def draw(
        self, labels: Tensor, pooled: Statistics, client: Client, rng: np.random.Generator
    ) -> Rows:
        standard = normal(rng, len(labels), len(client.schema.inputs))
        return from_unit(with_moments(standard, labels, pooled), labels, client.schema)


class Oversample(Balancer, name="oversample"):
    """Repeat a client's own rows. Only counts travel, and a class that it lacks stays absent."""

    def dimensions(self, schema: Schema) -> int:
        return 0

    def describe(self, client: Client) -> Statistics:
        labels = torch.tensor(client.rows.labels)
        return Statistics.of(torch.empty(len(labels), 0), labels, len(client.schema.classes))

    def draw(
        self, labels: Tensor, pooled: Statistics, client: Client, rng: np.random.Generator
    ) -> Rows:
        own, wanted = client.rows.labels, np.bincount(labels, minlength=len(pooled.counts))
        picks = [
            rng.choice(np.flatnonzero(own == label), wanted[label]) for label in np.unique(own)
        ]
        return client.rows[np.concatenate(picks)]
