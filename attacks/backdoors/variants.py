from typing import Self

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from testbed import Attack, OwnTraining, OwnUpdates, Projection, Range, Schema

from ..boosting import restore_buffers
from .trigger import Backdoor

_LATE = 0.8  # of a run: the model has about converged


class ModelReplacement(Backdoor, name="model_replacement"):
    """A backdoor scaled up so far that the attackers' model takes the place of the average.

    It works near convergence, so by default it acts in each round of the last fifth of the run. The
    authors attack in one round, which sampling can miss and the mean of the scored rounds dilutes.
    For that, set `start` equal to `stop`.
    """

    citation = "Bagdasaryan, Veit, Hua, Estrin and Shmatikov, AISTATS 2020"

    boost: PositiveFloat = 1.0
    """Multiplies the updates, on top of what undoes the averaging."""
    weighted: bool = True
    """Whether that average weighs clients by their examples, as `fedavg` does."""

    def schedule(self, rounds: int) -> range:
        late = int(_LATE * min(self.stop or rounds, rounds)) + 1
        return Attack.schedule(self.replace(start=self.start or late), rounds)

    def craft(self, view: OwnUpdates) -> Tensor:
        share = (
            view.share if self.weighted and view.share else len(view.updates) / view.participants
        )
        return restore_buffers(super().craft(view) / share, view)


class PGD(Attack, name="pgd"):
    """Train within a ball around the global model, so as not to stand out or be clipped.

    It does no harm alone: put it after a link that poisons rows.
    """

    amplifies, harms_alone = True, False
    citation = "Sun, Kairouz, Suresh and McMahan, 2019"

    radius: PositiveFloat | None = None
    """An L2 norm. By default twice the global model's last move, which is about an honest
    update's length, and no limit in the first round."""
    steps: PositiveInt = 10
    """Project after so many batches, and after the last."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return super().ranges(schema) | {"radius": (0.1, 10.0)}

    def project(self, view: OwnTraining) -> Projection | None:
        if not (radius := self.radius or 2 * view.last_change.norm().item()):
            return None
        return Projection(lambda update: update * (radius / update.norm()).clamp(max=1), self.steps)


class PGDBackdoor(PGD, Backdoor, name="pgd_backdoor"):
    """A backdoor trained under `pgd`."""

    amplifies, harms_alone = False, True


class DBA(Backdoor, name="dba"):
    """A distributed backdoor: each attacker trains on its own part of the trigger.

    Success is measured with the whole trigger. A lone attacker has all of it, and attackers beyond
    the number of its features share parts.
    """

    citation = "Xie, Huang, Chen and Li, ICLR 2020"

    def role(self, rank: int, attackers: int) -> Self:
        whole = list((self.trigger or {}).items())
        parts = min(attackers, len(whole))
        return self.replace(trigger=dict(whole[rank % parts :: parts]))


class Neurotoxin(Backdoor, name="neurotoxin"):
    """A backdoor hidden in coordinates that honest training hardly moves, so that it lasts.

    Give it a `stop`, and compare its lifespan with `backdoor`'s.
    """

    citation = "Zhang et al., ICML 2022"

    avoid: float = Field(default=0.05, gt=0, lt=1)
    """The share of the coordinates to leave alone: those that moved most in the last round."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return super().ranges(schema) | {"avoid": (0.01, 0.3)}

    def project(self, view: OwnTraining) -> Projection | None:
        if not view.last_change.any():
            return None
        busy = view.last_change.abs().topk(int(self.avoid * len(view.model))).indices
        return Projection(lambda update: update.index_fill(0, busy, 0))
