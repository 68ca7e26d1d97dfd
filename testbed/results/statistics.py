"""Means over seeds, with their 95% t-intervals."""

from math import isnan, nan, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

NEGLIGIBLE = 0.02  # of macro-F1

MEASURED = "measured"
NO_DIFFERENCE = "no measurable difference"
INCONCLUSIVE = "inconclusive"


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    @property
    def verdict(self) -> str | None:
        """How to read a difference. An interval that spans zero rules an effect out if narrow."""
        if isnan(self.mean):
            return None
        if self.low > 0 or self.high < 0:
            return MEASURED
        narrow = self.low >= -NEGLIGIBLE and self.high <= NEGLIGIBLE
        return NO_DIFFERENCE if narrow else INCONCLUSIVE


def estimate(values: ArrayLike) -> Estimate:
    """One missing value makes it all NaN: the seeds that happened to finish are a biased sample."""
    sample = np.asarray(values, float)
    mean, margin = float(sample.mean()), float(margins(sample))
    return Estimate(mean, mean - margin, mean + margin)


def margins(samples: NDArray[np.float64]) -> NDArray[np.float64]:
    """Half of each interval's width, for seeds along the first axis. One seed gives NaN."""
    if (count := len(samples)) < 2:
        return np.full(samples.shape[1:], nan)
    return np.asarray(stdtrit(count - 1, 0.975) * samples.std(axis=0, ddof=1) / sqrt(count))
