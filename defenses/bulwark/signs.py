from pydantic import Field

from testbed import Filter, Updates

from ..clipping import cap_weights


class SignBalance(Filter, name="sign_balance"):
    """Turn away updates whose share of positive values is far from the median one.

    A small push on every weight, all one way, hardly turns an update, yet adds up over the rounds.
    The statistic is `signguard`'s. An attacker who balances its signs passes.
    """

    tolerance: float = Field(default=0.15, gt=0, le=1)
    """How far. Zeros are not counted."""

    def filter(self, updates: Updates) -> Updates:
        signs = updates.matrix.sign()
        shares = signs.sum(dim=1) / signs.abs().sum(dim=1).clamp(min=1) / 2  # beyond a half
        return cap_weights(updates).select((shares - shares.median()).abs() <= self.tolerance)
