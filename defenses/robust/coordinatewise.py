from functools import partial

import numpy as np
from pydantic import NonNegativeInt
from torch import Tensor

from testbed import Aggregator, Robust, Updates

from ..columns import Block, per_column, ranked

_COORDINATEWISE = ("order", "translation", "scale", "negation")


class Median(Aggregator, name="median"):
    """Each coordinate's median; of an even number, the mean of the middle two.

    After Top-k it is zero nearly everywhere.
    """

    citation = "Yin, Chen, Ramchandran and Bartlett, ICML 2018"
    invariants = (*_COORDINATEWISE, "honest_range")

    def aggregate(self, updates: Updates) -> Tensor:
        return median(updates.matrix)

    def kappa(self, clients: int, f: int) -> float:
        return 4 * (1 + f / (clients - 2 * f)) ** 2


class SenderMedian(Aggregator, name="sender_median"):
    """Each coordinate's median over the clients that sent a value other than zero for it.

    It still moves after Top-k, but a lone sender decides a coordinate. Put `norm_clip` before it.
    """

    invariants = ("order", "scale", "negation")

    def aggregate(self, updates: Updates) -> Tensor:
        def medians(block: Block) -> Block:
            senders = np.count_nonzero(block, axis=0)
            ordered = ranked(np.where(block == 0, np.inf, block), 0, len(block))
            middle = np.take_along_axis(ordered, np.stack([(senders - 1) // 2, senders // 2]), 0)
            return np.asarray(np.where(senders > 0, middle.mean(axis=0, dtype=np.float64), 0))

        return per_column(medians, updates.matrix)


class TrimmedMean(Robust, Aggregator, name="trimmed_mean"):
    """Each coordinate's mean without its `f` smallest and `f` largest values."""

    citation = Median.citation
    invariants = Median.invariants

    def aggregate(self, updates: Updates) -> Tensor:
        return _trimmed_mean(updates.matrix, updates.f)

    def kappa(self, clients: int, f: int) -> float:
        r = f / (clients - 2 * f)
        return 6 * r * (1 + r)


class MeaMed(Robust, Aggregator, name="meamed"):
    """Each coordinate's mean over the n - f values nearest to its median."""

    citation = "Xie, Koyejo and Gupta, 2018"
    invariants = _COORDINATEWISE

    def aggregate(self, updates: Updates) -> Tensor:
        return around_median(updates.matrix, len(updates) - updates.f)


class RLR(Robust, Aggregator, name="rlr"):
    """Robust learning rate: the mean, reversed in each coordinate where too few signs agree.

    It is made for backdoors, and bounds no update's size. Sparse updates miss the threshold nearly
    everywhere, which reverses learning. The authors weigh the mean by example counts. This does
    not, because an attacker can claim any count.
    """

    citation = "Ozdayi, Kantarcioglu and Gel, AAAI 2021"
    invariants = ("order", "scale", "negation")

    threshold: NonNegativeInt | None = None
    """The least magnitude of the sum of the signs. By default 2f + 1, or n - f if that is less."""

    def fewest_clients(self, f: int) -> int:
        return max(2 * f + 1, self.threshold or 0)

    def aggregate(self, updates: Updates) -> Tensor:
        usual = min(2 * updates.f + 1, len(updates) - updates.f)
        threshold = usual if self.threshold is None else self.threshold
        agreed = updates.matrix.sign().sum(dim=0).abs() >= threshold
        agreed[: updates.layout.buffer_size] = True
        return updates.matrix.mean(dim=0) * (2 * agreed - 1)


def median(matrix: Tensor) -> Tensor:
    return _trimmed_mean(matrix, (len(matrix) - 1) // 2)


def around_median(matrix: Tensor, count: int) -> Tensor:
    """Each coordinate's mean over its `count` values nearest the median. Ties go to the first."""

    def mean(block: Block) -> Block:
        middle = _middle(block, (len(block) - 1) // 2).astype(block.dtype)
        with np.errstate(over="ignore"):
            apart = np.abs(block - middle)
        near = apart <= (farthest := ranked(apart, count - 1, count))
        crowded = np.flatnonzero((surplus := near.sum(axis=0, dtype=np.int32) - count) > 0)
        tied = apart[:, crowded] == farthest[:, crowded]
        near[:, crowded] &= ~(tied & (tied[::-1].cumsum(axis=0)[::-1] <= surplus[crowded]))
        return np.asarray((block * near).sum(axis=0, dtype=np.float64) / count)

    return per_column(mean, matrix)


def _trimmed_mean(matrix: Tensor, trim: int) -> Tensor:
    return per_column(partial(_middle, trim=trim), matrix)


def _middle(block: Block, trim: int) -> Block:
    return np.asarray(ranked(block, trim, len(block) - trim).mean(axis=0, dtype=np.float64))
