"""Which generated rows are good enough to train on."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from testbed import Client, Rows

from .balancing import to_unit


def like_own_rows(generated: Rows, client: Client, bound: float) -> NDArray[np.bool_]:
    """A class with under two rows on either side cannot be judged, and is kept."""
    kept = np.ones(len(generated), bool)
    for label in np.unique(client.rows.labels):
        members = generated.labels == label
        made, real = generated[members], client.rows[client.rows.labels == label]
        if len(made) > 1 and len(real) > 1:
            distance = frechet_distance(to_unit(made, client.schema), to_unit(real, client.schema))
            kept[members] = distance <= bound
    return kept


def confident(generated: Rows, client: Client, least: float) -> NDArray[np.bool_]:
    chances = client.infer(client.model, generated.features).logits.softmax(dim=1).numpy()
    return np.asarray(chances[np.arange(len(generated)), generated.labels] >= least)


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two samples. It is the root of what image work calls FID."""
    one, other = (torch.atleast_2d(sample.double().T.cov()) for sample in (first, second))
    shared = torch.linalg.eigvals(one @ other).real.clamp(min=0).sqrt().sum()
    shift = (first.mean(dim=0) - second.mean(dim=0)).square().sum()
    return float((shift + one.trace() + other.trace() - 2 * shared).clamp(min=0).sqrt())
