"""Lengths and distances of updates, in float64: squares of float32 values overflow and cancel."""

import numpy as np
import torch
from torch import Tensor

from .columns import Block, by_columns

_FARTHEST = 1e100  # so that a float64 outlier's square is still finite
_LEAST = 1e-30  # of the squares that float32 still holds
_CACHED = 2**18  # values
_HUDDLED = 1e-3  # a squared distance, as a share of the squared length


def norms(matrix: Tensor) -> Tensor:
    def squares(block: Block) -> Block:
        wide = block.astype(np.float64, copy=False)
        return np.asarray(np.einsum("ij,ij->i", wide, wide))

    return torch.from_numpy(np.sqrt(sum(by_columns(squares, matrix))))


def distances_to(matrix: Tensor, point: Tensor) -> Block:
    """In the matrix's own precision, unless a square leaves its range."""
    width, squares = max(1, _CACHED // len(matrix)), np.zeros(len(matrix))
    with np.errstate(over="ignore"):
        for start in range(0, len(point), width):
            away = matrix.numpy()[:, start : start + width] - point.numpy()[start : start + width]
            squares += np.vecdot(away, away)
    if squares.min() > _LEAST and squares.max() < np.inf:
        return np.sqrt(squares)
    return norms(matrix.double() - point).numpy()


def clipped(matrix: Tensor, bound: Tensor | float) -> Tensor:
    lengths = norms(matrix)
    return matrix * torch.where(lengths > bound, bound / lengths, 1).to(matrix.dtype)[:, None]


def directions(matrix: Tensor) -> Tensor:
    """Each row at length 1. A row of zeros stays as it is."""
    return (matrix.double() / norms(matrix)[:, None]).nan_to_num()


def cosines(matrix: Tensor) -> Tensor:
    units = directions(matrix)
    return (units @ units.T).clamp(-1, 1)


def widened(block: Block, centre: int | None = None) -> Block:
    """In float64, and if a row is named, as offsets from it."""
    wide = block.astype(np.float64)
    if block.dtype == np.float64:
        wide.clip(-_FARTHEST, _FARTHEST, out=wide)
    if centre is not None:
        wide -= wide[centre].copy()
    return wide


def gram(matrix: Tensor) -> Tensor:
    """(n, n): inner products about a point that is near enough to the majority for their
    distances not to cancel. That is zero, unless they huddle far from it."""
    products = _products(matrix, None)
    radii = np.sort(_distances(products), axis=1)[:, len(matrix) // 2]
    if radii[centre := int(radii.argmin())] < _HUDDLED * products[centre, centre]:
        products = _products(matrix, centre)
    return torch.from_numpy(products)


def squared_distances(matrix: Tensor) -> Tensor:
    return distances_of(gram(matrix))


def distances_of(products: Tensor) -> Tensor:
    """Squared."""
    return torch.from_numpy(_distances(products.numpy()))


def _distances(products: Block) -> Block:
    squares = products.diagonal()
    return np.asarray(np.maximum(squares[:, None] + squares - (products + products.T), 0))


def _products(matrix: Tensor, centre: int | None) -> Block:
    def of_block(block: Block) -> Block:
        wide = widened(block, centre)
        return np.asarray(wide.dot(wide.T))  # unlike `@`, this always lets other threads run

    return np.asarray(sum(by_columns(of_block, matrix)))


def centred(products: Tensor, shares: Tensor) -> Tensor:
    """Inner products (..., n, n) as they would be about the mean that `shares` (..., n) give."""
    to_mean = products @ shares[..., None]
    return products - to_mean - to_mean.mT + shares[..., None, :] @ to_mean
