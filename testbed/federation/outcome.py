"""What training leaves behind."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass
class Traffic:
    """A round's payloads. The first round's include those of the set-up exchange."""

    bytes_up: int = 0
    bytes_down: int = 0
    longest_up: int = 0
    longest_down: int = 0
    """The bytes that the round waits for, each way, if every client has a link of its own."""
    set_aside: int = 0
    """Payloads that were malformed or not finite."""

    def count(self, uploads: Collection[bytes], usable: int, download: int, sent_to: int) -> None:
        self.bytes_up += sum(map(len, uploads))
        self.bytes_down += download * sent_to
        self.longest_up += max(map(len, uploads), default=0)
        self.longest_down += download
        self.set_aside += sum(map(bool, uploads)) - usable


@dataclass(frozen=True)
class RoundRecord:
    confusions: NDArray[np.int64]
    """(models, true class, predicted class)"""
    flow_rates: NDArray[np.float64]
    """(models, 2): the detection rate and the false alarm rate, over flows."""
    attack_success: float
    traffic: Traffic
    held: bool
    """Whether too few updates were left to aggregate."""
    updated: bool
    """Whether the server's model changed."""
    diverged: bool
    """Whether the model's output, or every honest client's update, was not finite."""
    attacked: bool
    """Whether an attacker took part, in a round of its schedule."""
    heard: list[int]
    """The clients whose updates reached the defense."""
    turned_away: list[int] | None
    """Those of them that it refused, if it selects or weighs clients."""


@dataclass
class Outcome:
    rounds: list[RoundRecord] = field(default_factory=list)
    scored: list[int] | None = None
    """The clients whose models are scored, if there is no global one."""
    model_hash: str | None = None
    last_models: list[NDArray[np.float32]] = field(default_factory=list)
    """The final ones. A clean trial keeps earlier ones too, to measure any attack's goal on."""
    augmentations: dict[int, bytes] = field(default_factory=dict)
    """By honest client."""
    error: str | None = None

    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `asdict`."""
        rounds = [RoundRecord(**r | {"traffic": Traffic(**r["traffic"])}) for r in fields["rounds"]]
        return replace(cls(**fields), rounds=rounds)

    def diverged_in_last(self, rounds: int) -> bool:
        return any(record.diverged for record in self.rounds[-rounds:])

    def among(self, clients: list[int] | None) -> Self:
        """As if only some of the scored clients had been."""
        if self.scored is None or clients is None:
            return self
        chosen = np.isin(self.scored, clients)
        return replace(
            self,
            rounds=[
                replace(r, confusions=r.confusions[chosen], flow_rates=r.flow_rates[chosen])
                for r in self.rounds
            ],
            scored=clients,
            last_models=[models[chosen] for models in self.last_models],
        )
