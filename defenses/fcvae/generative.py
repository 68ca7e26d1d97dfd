from typing import Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from testbed import Client, Rows, Schema

from . import vae
from .balancing import MomentSharer, from_unit, normal, to_unit, with_moments
from .quality import confident, like_own_rows
from .statistics import Statistics


class FCVAE(MomentSharer, name="fcvae"):
    """Clients top up each class with rows from a VAE of their own, aligned to pooled statistics.

    Before training, each client trains a conditional VAE and reports each held class's count,
    means and variances. The server pools them, and believes no count above the class's true total,
    so that a liar cannot exhaust memory. A client's example count includes its generated rows. The
    write-up gives no latent size or training length, and only names the quality filters, so those
    are ours.
    """

    citation = "Kazmi, Hassan, Qamar, Nisar and Al-Betar, IEEE Access 13, 2025"

    space: Literal["feature", "latent"] = "feature"
    """What the statistics are of: the write-up says both. `feature` decodes, then moves each input
    to the pooled mean and deviation. `latent` draws from the pooled Gaussian, then decodes."""
    absent_classes: bool = True
    """Whether a client also generates the classes of which it has no rows."""
    latent: PositiveInt = 16
    """The size of the VAE's code."""
    epochs: PositiveInt = 30
    """For how long the VAE trains."""
    frechet: PositiveFloat | None = None
    """Drop a class's generated rows if their Fréchet distance from the client's own is above this.
    Classes with under two real rows are kept."""
    confidence: float | None = Field(default=None, gt=0, lt=1)
    """From round 2, drop rows whose label the global model gives a lower probability than this."""

    def dimensions(self, schema: Schema) -> int:
        return self.latent if self.space == "latent" else len(schema.inputs)

    def describe(self, client: Client) -> Statistics:
        rows = to_unit(client.rows, client.schema)
        classes = _one_hot(torch.tensor(client.rows.labels), client.schema)
        decoder, codes = client.once(
            f"VAE of {self.latent} codes after {self.epochs} epochs",
            lambda rng: vae.train(rows, classes, self.latent, self.epochs, rng),
        )
        client.memory.update({f"decoder {depth}": layer for depth, layer in enumerate(decoder)})
        return self.moments(codes if self.space == "latent" else rows, client)

    def draw(
        self, labels: Tensor, pooled: Statistics, client: Client, rng: np.random.Generator
    ) -> Rows:
        if not self.absent_classes:
            labels = labels[torch.isin(labels, torch.tensor(client.rows.labels))]
        decoder = [client.memory[key] for key in sorted(client.memory) if key.startswith("decoder")]
        codes, classes = normal(rng, len(labels), self.latent), _one_hot(labels, client.schema)
        if self.space == "latent":
            values = vae.decode(decoder, with_moments(codes, labels, pooled), classes)
        else:
            standard = _standardised(vae.decode(decoder, codes, classes), labels)
            values = with_moments(standard, labels, pooled)
        rows = from_unit(values, labels, client.schema)
        if self.frechet:
            rows = rows[like_own_rows(rows, client, self.frechet)]
        if self.confidence and client.round > 1 and len(rows):
            rows = rows[confident(rows, client, self.confidence)]
        return rows


def _one_hot(labels: Tensor, schema: Schema) -> Tensor:
    return torch.eye(len(schema.classes))[labels]


def _standardised(values: Tensor, labels: Tensor) -> Tensor:
    """Give each input mean 0 and variance 1 within each class. `labels` are sorted."""
    for block in values.split(labels.bincount(minlength=1).tolist()):
        block -= block.mean(dim=0)
        block /= block.square().mean(dim=0).sqrt().clamp(min=1e-12)
    return values
