"""Attacks that need no sight of the honest updates."""

from math import ceil
from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat
from scipy.special import bdtr
from torch import Tensor

from testbed import Attack, OwnUpdates, Range, Schema

_DECAY, _WEAKEST = 0.7, 0.5  # of PoisonedFL's scale


class GaussianNoise(Attack, name="gaussian_noise"):
    """Send random noise, drawn anew by each attacker in each round."""

    citation = "Blanchard, El Mhamdi, Guerraoui and Stainer, NeurIPS 2017"

    std: PositiveFloat = 1.0
    """Of each coordinate, so the noise's norm is about `std` x the root of the model's size."""
    mode: Literal["add", "replace"] = "add"
    """Whether the noise is added to the trained update or takes its place."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"std": (0.001, 10.0), "mode": ["add", "replace"]}

    def craft(self, view: OwnUpdates) -> Tensor:
        noise = self.std * torch.from_numpy(
            view.rng.standard_normal(view.updates.shape, np.float32)
        )
        return view.updates + noise if self.mode == "add" else noise


class SignFlip(Attack, name="sign_flip"):
    """Send the opposite of what training produced. For the opposite of the mean, see `ipm`."""

    scale: PositiveFloat = 1.0
    """Multiplies it."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"scale": (0.3, 30.0)}

    def craft(self, view: OwnUpdates) -> Tensor:
        return -self.scale * view.updates


class MPAF(Attack, name="mpaf"):
    """Drag the model toward one random model, fixed for the run. It needs no data."""

    citation = "Cao and Gong, CVPR Workshops 2022"

    scale: PositiveFloat = 1e6
    """Multiplies the way there."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"scale": (0.01, 1e6)}

    def craft(self, view: OwnUpdates) -> Tensor:
        if "base" not in view.memory:
            view.memory["base"] = view.random_model(view.rng)
        return view.model.sub(view.memory["base"]).mul(-self.scale)


class PoisonedFL(Attack, name="poisonedfl"):
    """Push each weight the same random way in every round, so that small pushes add up.

    The size follows the global model's last move. Every tenth of the run, the attackers test
    whether the model went their way, and push more gently if it did not.
    """

    citation = "Xie, Fang and Gong, CVPR 2025"

    scale: PositiveFloat = 8.0
    """The first length, in lengths of the model's last move."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"scale": (0.5, 50.0)}

    def craft(self, view: OwnUpdates) -> Tensor:
        memory, size = view.memory, len(view.model)
        if not memory:
            memory["signs"] = torch.tensor(view.rng.choice([-1, 1], size)).float()
            memory["scale"], memory["sent"] = torch.tensor(self.scale), torch.zeros(size)
            memory["checked"], memory["checked in"] = view.model, torch.tensor(view.round)
        elif view.round - memory["checked in"] >= max(2, ceil(view.rounds / 10)):
            followed = ((view.model - memory["checked"]).sign() == memory["signs"]).sum().item()
            if bdtr(followed, size, 0.5) < 0.99 and _DECAY * memory["scale"] >= _WEAKEST:
                memory["scale"] = _DECAY * memory["scale"]
            memory["checked"], memory["checked in"] = view.model, torch.tensor(view.round)

        moved = view.last_change.norm()
        sizes = (view.last_change - moved * _unit(memory["sent"])).abs()
        if not sizes.any():  # there is no last move to follow
            moved, sizes = view.updates.norm(dim=1).mean(), torch.ones(size)
        sent: Tensor = memory["scale"] * moved * memory["signs"] * _unit(sizes)
        memory["sent"] = sent
        return sent


def _unit(vector: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vector, dim=0)
