"""What attackers know. An attack declares one of these, and is handed no more."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor

from testbed.data.dataset import Schema
from testbed.models.layout import Layout
from testbed.plugins.context import Memory


@dataclass(frozen=True)
class OwnTraining:
    """What any client knows as a round begins."""

    model: Tensor
    """(d,): the global weights."""
    last_change: Tensor
    """(d,): how the previous round moved them. Zero in the first."""
    round: int
    """Counted from 1."""
    rounds: int
    layout: Layout
    schema: Schema
    rng: np.random.Generator
    broadcasts: dict[str, Tensor] = field(default_factory=dict, kw_only=True)
    """By stage, what the server sent to every client with the model."""


@dataclass(frozen=True)
class OwnUpdates(OwnTraining):
    """What the attackers know if they see only their own clients."""

    updates: Tensor
    """(attackers in this round, d): what their training produced."""
    participants: int
    """How many clients send an update in this round, attackers included."""
    share: float
    """The attackers' share of the examples that those claim."""
    memory: Memory
    """Whatever this attack left here in earlier rounds."""
    random_model: Callable[[np.random.Generator], Tensor]
    """Draws untrained weights."""


@dataclass(frozen=True)
class HonestUpdates(OwnUpdates):
    """What the attackers know if they also see everyone else's traffic."""

    honest: Tensor
    """(honest clients in this round, d), as the server decodes them. It may have no rows."""
    honest_clients: list[int]
    """Their ids."""


class Rehearsal(NamedTuple):
    change: Tensor
    """(d,): how the model would move."""
    accepted: bool | None
    """Whether the defense would keep every attacker, or else nobody but attackers. None unless it
    selects or weighs clients."""


@dataclass(frozen=True)
class KnownDefense(HonestUpdates):
    """What the attackers know if they can also try the defense out."""

    transmit: Callable[[Tensor], Tensor]
    """What the server would decode if the attackers put these updates through the codecs."""
    rehearse: Callable[[Tensor], Rehearsal]
    """What the server would do if they sent these updates. Its random choices stay secret."""


class Projection(NamedTuple):
    apply: Callable[[Tensor], Tensor]
    """Maps the update so far to the one that training goes on from."""
    every: int = 1
    """It is applied after so many steps, and after the last."""
