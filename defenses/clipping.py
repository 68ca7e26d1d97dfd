from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor

from testbed import Filter, Robust, Updates

from .geometry import clipped, norms

ABOUT_ZERO = ("order", "scale", "negation", "rotation")

_MOVING_FACTOR = 1.5
_MOVING_MOMENTUM = 0.9


def cap_weights(updates: Updates) -> Updates:
    """Cap the claimed example counts at their median, which a minority cannot raise."""
    return updates.replace(weights=updates.weights.minimum(updates.weights.quantile(0.5)))


class NormClip(Filter, name="norm_clip"):
    """Scale long updates down to a bound, and cap claimed example counts at their median.

    Without the cap, a clipped attacker could regain any influence by claiming more rows. The
    server does the clipping, since an attacker would skip it on a client.
    """

    citation = "Sun, Kairouz, Suresh and McMahan, 2019"
    invariants = ABOUT_ZERO

    bound: PositiveFloat | Literal["median", "moving_average"] = "median"
    """An L2 norm; or each round's `median`, which a minority cannot drag upward; or
    `moving_average`, which it can: 1.5 times the earlier rounds' mean norm, at momentum 0.9,
    starting from the first round's own."""

    def filter(self, updates: Updates) -> Updates:
        return cap_weights(updates).replace(matrix=clipped(updates.matrix, self._bound(updates)))

    def _bound(self, updates: Updates) -> Tensor | float:
        if isinstance(self.bound, float | int):
            return self.bound
        lengths = norms(updates.matrix)
        if self.bound == "median":
            return lengths.quantile(0.5)
        past: Tensor = updates.memory.get("norm", lengths.mean())
        updates.memory["norm"] = lengths.mean().lerp(past, _MOVING_MOMENTUM)
        return _MOVING_FACTOR * past


class ARC(Robust, Filter, name="arc"):
    """Adaptive robust clipping: scale the 2f(n - f)/n longest updates down to the next longest."""

    citation = "Allouah et al., ICLR 2025"
    invariants = ABOUT_ZERO

    def filter(self, updates: Updates) -> Updates:
        n, f = len(updates), updates.f
        bound = norms(updates.matrix).sort(descending=True).values[2 * f * (n - f) // n]
        return cap_weights(updates).replace(matrix=clipped(updates.matrix, bound))
