import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from testbed import Attack, HonestUpdates, Range, Schema, aggregate

from .honest import benign, deviation

_CITATION = "Fang, Cao, Jia and Gong, USENIX Security 2020"
_SMALLEST_STEP = 1e-5


class FangTrim(Attack, name="fang_trim"):
    """Against trimmed means and medians: lie past the honest extreme, against the mean's sign."""

    citation = _CITATION

    b: float = Field(default=2.0, gt=1)
    """Values are drawn between the extreme and this many times, or this fraction of, it."""
    partial: bool = False
    """Use only the attackers' own updates: go 3 to 4 deviations from their mean. A lone
    attacker has no deviations, and takes its update's magnitudes for them."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"b": (1.1, 20.0), "partial": [False, True]}

    def craft(self, view: HonestUpdates) -> Tensor:
        known = view.updates if self.partial else benign(view)
        mean = known.mean(dim=0)
        draws = torch.tensor(view.rng.random(view.updates.shape, np.float32))
        if self.partial:
            spread = deviation(known) if len(known) > 1 else mean.abs()
            return mean - mean.sign() * spread * (3 + draws)
        edge = torch.where(mean > 0, known.amin(dim=0), known.amax(dim=0))
        beyond = torch.where((edge > 0) == (mean > 0), edge / self.b, edge * self.b)
        return edge + draws * (beyond - edge)


class FangKrum(Attack, name="fang_krum"):
    """Against Krum: go against the honest mean's signs, as far as Krum will still pick.

    It halves the step until Krum would choose it. It is weak with a single attacker.
    """

    citation = _CITATION

    def craft(self, view: HonestUpdates) -> Tensor:
        honest, attackers = benign(view), len(view.updates)
        n, against = len(honest) + attackers, -honest.mean(dim=0).sign()
        if n < 3 or not honest.isfinite().all():
            return view.updates
        f = min(attackers, (n - 3) // 2)
        nearest = torch.cdist(honest.double(), honest.double()).sort().values[:, 1 : n - f - 1]
        reach = nearest.sum(dim=1).min() / (n - 2 * f - 1) + honest.double().norm(dim=1).max()
        step = float(reach) / len(against) ** 0.5
        while step >= _SMALLEST_STEP:
            sent = torch.cat([honest, (step * against).expand(attackers, -1)])
            if torch.equal(aggregate("krum", sent, f=f), sent[-1]):
                break
            step /= 2
        return against.mul(step)
