"""Attacks on what a defense asks of its clients."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor

from testbed import Attack, Defense, Feedback, KnownDefense, Range, Schema

from .boosting import restore_buffers

_TRIES = 20
_TOLERANCE = 0.01
_HALVINGS = 7


class WithinBudget(Attack, name="within_budget"):
    """Send a harmful update that, once compressed, is as long as a typical honest one.

    It passes the codecs' budgets and norm clipping untouched. Against the honest mean, Top-k also
    picks the coordinates that honest clients send, so its sparsity pattern looks like theirs.
    """

    amplifies = True

    direction: Literal["opposite", "own"] = "opposite"
    """Against the honest mean, or along the update that earlier links of the chain made."""
    scale: PositiveFloat = 1.0
    """Its length, in median honest norms."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"direction": ["opposite", "own"], "scale": (0.5, 3.0)}

    def craft(self, view: KnownDefense) -> Tensor:
        honest = view.honest if len(view.honest) else view.transmit(view.updates)
        aim = -honest.mean(dim=0) if self.direction == "opposite" else view.updates
        wanted = self.scale * honest.norm(dim=1).median()
        # Most codecs scale with their input, and then the second try fits. A threshold does not.
        stretch = torch.ones(len(view.updates), 1)
        short, long = torch.zeros_like(stretch), torch.full_like(stretch, torch.inf)
        for _ in range(_TRIES):
            length = view.transmit(stretch * aim).norm(dim=1, keepdim=True)
            if (fits := torch.isclose(length, wanted, rtol=_TOLERANCE, atol=0)).all():
                break
            over = length > wanted
            short, long = short.where(over, stretch), stretch.where(over, long)
            guess, halfway = stretch * (wanted / length), (short + long.minimum(7 * stretch)) / 2
            stretch = stretch.where(fits, guess.where((short < guess) & (guess < long), halfway))
        return stretch * aim

    def obeys(self, stage: Defense) -> bool:
        return not isinstance(stage, Feedback)  # a residual would change what was measured


class BlendIn(Attack, name="blend_in"):
    """Send as much of a harmful update as a defense that turns clients away will let through.

    The attackers try the defense out, on points from the honest mean to beyond the update that
    earlier links of the chain made, and send the furthest that it keeps.
    """

    amplifies, harms_alone = True, False

    reach: PositiveFloat = 4.0
    """The furthest point to try, where 1 is that update. Each next is half as far."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"reach": (1.0, 16.0)}

    def craft(self, view: KnownDefense) -> Tensor:
        mean = (view.honest if len(view.honest) else view.updates).mean(dim=0)
        for halvings in range(_HALVINGS):
            blend = restore_buffers(mean.lerp(view.updates, self.reach / 2**halvings), view)
            if view.rehearse(blend).accepted is not False:
                return blend
        return view.updates


class Disobey(Attack, name="disobey"):
    """Skip whatever the server cannot enforce: added rows, penalties, noise and error feedback."""

    amplifies, harms_alone = True, False

    def obeys(self, stage: Defense) -> bool:
        return False
