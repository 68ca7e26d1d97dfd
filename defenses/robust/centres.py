from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from testbed import Aggregator, InputError, Updates

from ..averages import LINEAR
from ..clipping import ABOUT_ZERO
from ..columns import per_column
from ..geometry import centred, clipped, distances_of, distances_to, gram, norms, widened

_SMOOTHING = 1e-9  # of the distance within which half of the updates lie
_CONVERGED = 1e-11  # likewise
_FEW_STEPS = 5


class GeometricMedian(Aggregator, name="geometric_median"):
    """The point with the least sum of distances to the updates, by smoothed Weiszfeld steps.

    By default it runs until it converges. A few steps from the mean are not robust.
    """

    citation = "Pillutla, Kakade and Harchaoui, IEEE Transactions on Signal Processing 2022"
    invariants = LINEAR

    iters: PositiveInt = 5000
    """The most steps to take."""
    nu: PositiveFloat | None = None
    """Distances count as at least this. By default a billionth of the updates' spread."""
    init: Literal["majority", "mean", "zero"] = "majority"
    """Where to start. `majority` is the mean of the most tightly packed half."""

    def aggregate(self, updates: Updates) -> Tensor:
        if self.nu and self.init != "majority" and self.iters <= _FEW_STEPS:
            with np.errstate(all="ignore"):
                if np.isfinite((quick := self._cut_short(updates.matrix, self.nu)).numpy()).all():
                    return quick
        # Every iterate is a mean of the updates, so the steps need only their inner products.
        matrix, half = updates.matrix, len(updates) // 2 + 1
        distances = distances_of(about_any := gram(matrix)).sort(dim=1, stable=True)
        majority = distances.indices[distances.values[:, :half].sum(dim=1).argmin(), :half]
        centre = torch.eye(len(matrix), dtype=torch.float64)[majority[0]]
        products = centred(about_any, centre).numpy()
        if not (spread := max(0, products.diagonal()[majority].max()) ** 0.5) and not self.nu:
            return matrix[majority[0]].clone()

        def distances_from(shares: np.ndarray) -> np.ndarray:
            inner = products @ shares
            squares = products.diagonal() - 2 * inner + shares @ inner
            return np.asarray(squares.clip(min=0) ** 0.5)

        start = (
            np.ones(len(matrix)) if self.init == "mean" else np.isin(range(len(matrix)), majority)
        )
        shares = start / start.sum()
        apart = norms(matrix).numpy() if self.init == "zero" else distances_from(shares)
        for _ in range(self.iters):
            pulls = 1 / np.maximum(apart, self.nu or _SMOOTHING * spread)
            previous, shares = shares, pulls / pulls.sum()
            if (shares - previous) @ products @ (shares - previous) <= (_CONVERGED * spread) ** 2:
                break
            apart = distances_from(shares)
        return per_column(lambda block: shares @ widened(block), matrix)

    def _cut_short(self, matrix: Tensor, nu: float) -> Tensor:
        """A few passes over the updates cost less than their inner products, but can overflow."""
        centre = matrix.mean(dim=0) if self.init == "mean" else torch.zeros_like(matrix[0])
        for _ in range(self.iters):
            pulls = 1 / np.maximum(distances_to(matrix, centre), nu)
            centre = matrix.new_tensor(pulls / pulls.sum()) @ matrix
        return centre

    def kappa(self, clients: int, f: int) -> float:
        return 4 * (1 + f / (clients - 2 * f)) ** 2


class CenteredClipping(Aggregator, name="centered_clipping"):
    """Move from the last round's aggregate toward each update, by at most a radius.

    It is meant for use with `client_momentum`.
    """

    citation = "Karimireddy, He and Jaggi, ICML 2021"
    invariants = ABOUT_ZERO

    tau: PositiveFloat | None = None
    """The radius. By default the median distance, since a fixed one seldom suits the data."""
    iters: PositiveInt = 1
    """How many such moves to make."""
    start: list[float] | None = None
    """Where to begin in the first round. By default at zero."""

    def aggregate(self, updates: Updates) -> Tensor:
        matrix = updates.matrix.double()
        first = matrix.new_tensor(self.start) if self.start else torch.zeros_like(matrix[0])
        if first.shape != matrix[0].shape:
            raise InputError(f"`start` must have {matrix.shape[1]} values, like an update.")
        centre: Tensor = updates.memory.get("centre", first)
        for _ in range(self.iters):
            away = matrix - centre
            centre = centre + clipped(away, self.tau or norms(away).quantile(0.5)).mean(dim=0)
        updates.memory["centre"] = centre
        return centre
