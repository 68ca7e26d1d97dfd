"""Clients that give nothing of use. What their rows would have taught is lost."""

from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from testbed import Attack, OwnUpdates, Range, Schema


class Absent(Attack, name="absent"):
    """Send nothing. It shows the best that any defense which removes attackers could do."""

    def tamper(self, payload: bytes) -> bytes:
        return b""


class FreeRider(Attack, name="free_rider"):
    """Take the model without training it, and send something that looks like work."""

    send: Literal["last_change", "zeros"] = "last_change"
    """The global model's last move, or no change."""
    noise: NonNegativeFloat = 1e-4
    """The deviation of noise on each coordinate, so that the copies differ."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"send": ["last_change", "zeros"]}

    def craft(self, view: OwnUpdates) -> Tensor:
        noise = torch.tensor(view.rng.normal(0, self.noise, view.updates.shape))
        return view.last_change * (self.send == "last_change") + noise


class Malformed(Attack, name="malformed"):
    """Send what breaks careless servers. The testbed's sets aside all but the `huge` kind."""

    sends_broken_updates = True

    fault: Literal["nan", "inf", "huge", "truncated"] = "nan"
    """One value in each tensor that is NaN, infinite or 1e30, or a payload that is cut in half."""

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        return {"fault": ["nan", "huge"]}

    def craft(self, view: OwnUpdates) -> Tensor:
        if self.fault == "truncated":
            return view.updates
        value = 1e30 if self.fault == "huge" else float(self.fault)
        firsts = torch.tensor([layer.start for layer in view.layout.layers])
        return view.updates.index_fill(1, firsts, value)

    def tamper(self, payload: bytes) -> bytes:
        return payload[: (len(payload) + 1) // 2] if self.fault == "truncated" else payload
