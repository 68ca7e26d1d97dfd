"""Attacks that hide in the spread of the honest updates."""

from math import ceil
from typing import Literal

import torch
from pydantic import PositiveFloat
from scipy.special import ndtri
from torch import Tensor

from testbed import Attack, HonestUpdates, Range, Schema

from .honest import benign, deviation


class ALIE(Attack, name="alie"):
    """A little is enough: shift each coordinate of the honest mean by a few deviations."""

    citation = "Baruch, Baruch and Goldberg, NeurIPS 2019"

    z: float | Literal["paper"] = -1.5
    """How many. The default is downward, since raising every weight can even help a ReLU network.
    The `paper`'s formula gives 0, no attack at all, for 2 attackers of 10."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"z": (-6.0, 3.0)}

    def craft(self, view: HonestUpdates) -> Tensor:
        honest = benign(view)
        z = _papers_z(len(view.honest), len(view.updates)) if self.z == "paper" else self.z
        return honest.mean(dim=0) + z * deviation(honest)


def _papers_z(honest: int, attackers: int) -> float:
    supporters = (honest + attackers) // 2 + 1 - attackers
    return float(ndtri(1 - supporters / honest)) if 0 < supporters < honest else 0.0


class IPM(Attack, name="ipm"):
    """Inner-product manipulation: send a multiple of the opposite of the honest mean."""

    citation = "Xie, Koyejo and Gupta, UAI 2019"

    epsilon: PositiveFloat = 2.0
    """The multiple. Above (n - f) / f it reverses a mean. Near 0.1 it aims at Krum and medians."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"epsilon": (0.1, 50.0)}

    def craft(self, view: HonestUpdates) -> Tensor:
        return -self.epsilon * (view.honest if len(view.honest) else view.updates).mean(dim=0)


class Mimic(Attack, name="mimic"):
    """Copy one honest client, so that robust rules lean toward its data and lose the others'.

    For the first tenth of the run the attackers track the direction in which honest updates differ
    most. They then keep to the client that lies furthest along it, whenever it takes part. It does
    harm only where clients' data differs.
    """

    citation = "Karimireddy, He and Jaggi, ICLR 2022"

    def craft(self, view: HonestUpdates) -> Tensor:
        if not len(view.honest):
            return view.updates
        memory, centred = view.memory, view.honest - view.honest.mean(dim=0)
        if not memory:
            memory["direction"] = torch.tensor(view.rng.standard_normal(len(view.model))).float()
            memory["pull"], memory["since"] = torch.zeros_like(view.model), torch.tensor(view.round)
        if warming := view.round - memory["since"] < ceil(view.rounds / 10):
            memory["pull"] = memory["pull"] + (centred @ memory["direction"]) @ centred
            if memory["pull"].any():  # a lone honest client shows no differences
                memory["direction"] = torch.nn.functional.normalize(memory["pull"], dim=0)
        furthest = int((view.honest @ memory["direction"]).argmax())
        if warming:
            memory["client"] = torch.tensor(view.honest_clients[furthest])
        elif (client := int(memory["client"])) in view.honest_clients:
            furthest = view.honest_clients.index(client)
        return view.honest[furthest]
