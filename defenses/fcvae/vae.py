"""The conditional variational autoencoder that each client trains on its own rows."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, linear

from .balancing import normal

_HIDDEN = [128, 64]
_KL_WEIGHT = 0.5
_BATCH = 128
_LEARNING_RATE = 0.001

Layers = list[Tensor]
"""A weight, its bias, the next weight, and so on."""


class Trained(NamedTuple):
    decoder: Layers
    codes: Tensor
    """(rows, latent): one draw from each training row's posterior."""


@torch.enable_grad()
def train(
    rows: Tensor, classes: Tensor, latent: int, epochs: int, rng: np.random.Generator
) -> Trained:
    """`rows` lie in [0, 1], and `classes` are their one-hot labels."""
    inputs, conditions = rows.shape[1], classes.shape[1]
    encoder = _layers([inputs + conditions, *_HIDDEN, 2 * latent], rng)
    decoder = _layers([latent + conditions, *reversed(_HIDDEN), inputs], rng)

    def encode(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_variance = _through(encoder, x, y).chunk(2, dim=1)
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum() / 2
        return mean + (log_variance / 2).exp() * normal(rng, *mean.shape), divergence

    optimiser = torch.optim.Adam(encoder + decoder, _LEARNING_RATE, fused=True)
    for _ in range(epochs):
        for batch in torch.tensor(rng.permutation(len(rows))).split(_BATCH):
            x, y = rows[batch], classes[batch]
            codes, divergence = encode(x, y)
            error = binary_cross_entropy_with_logits(
                _through(decoder, codes, y), x, reduction="sum"
            )
            optimiser.zero_grad()
            ((error + _KL_WEIGHT * divergence) / len(batch)).backward()
            optimiser.step()
    with torch.no_grad():
        return Trained([layer.detach() for layer in decoder], encode(rows, classes)[0])


def decode(decoder: Layers, codes: Tensor, classes: Tensor) -> Tensor:
    return _through(decoder, codes, classes).sigmoid()


def _layers(widths: list[int], rng: np.random.Generator) -> Layers:
    return [
        torch.tensor(rng.uniform(-1, 1, shape) / into**0.5, dtype=torch.float32, requires_grad=True)
        for into, out in pairwise(widths)
        for shape in ((out, into), (out,))
    ]


def _through(layers: Layers, values: Tensor, classes: Tensor) -> Tensor:
    signal = torch.cat([values, classes], dim=1)
    for depth, (weight, bias) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
        signal = linear(signal.relu() if depth else signal, weight, bias)
    return signal
