"""Choose which rows to poison."""

from math import ceil

import numpy as np
from numpy.typing import NDArray


def share_of(
    eligible: NDArray[np.bool_], share: float, rng: np.random.Generator
) -> NDArray[np.intp]:
    """A random `share` of the eligible rows' positions, rounded up."""
    rows = np.flatnonzero(eligible)
    return rng.permutation(rows)[: ceil(round(share * len(rows), 9))]
