"""What an attack may do, what it may know, and how its success is judged."""

from annotationlib import Format, annotations_to_string
from dataclasses import dataclass
from functools import cache
from inspect import signature
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveInt, model_validator
from torch import Tensor

from testbed.data.dataset import Rows, Schema
from testbed.errors import InputError, listing
from testbed.plugins.defense import Defense
from testbed.plugins.updates import Claims
from testbed.plugins.views import HonestUpdates, KnownDefense, OwnTraining, OwnUpdates, Projection
from testbed.registry import Component

_KNOWS = {
    OwnUpdates: "the attackers' own rows and updates, and the global model",
    HonestUpdates: "the honest clients' updates too",
    KnownDefense: "the honest clients' updates, and the defense",
}
_POWERS = {
    "poison": "poisons rows",
    "poison_anew": "poisons rows anew in each round",
    "project": "changes training",
    "craft": "crafts updates",
    "forge": "forges reports",
    "tamper": "tampers with payloads",
    "obeys": "skips client-side stages",
}
_ACTS = [*_POWERS, "goal"]

Range = tuple[float, float] | list[Any]
"""The ends of an interval, or the values to choose among."""


@dataclass(frozen=True)
class Goal:
    """The mistakes that an attack is after. The testbed counts how often they are made."""

    wanted: NDArray[np.bool_]
    """(classes, classes): whether the attacker wants [true class, predicted class]."""
    rows: Rows | None = None
    """What to judge on, if not the test rows as they are."""

    def __post_init__(self) -> None:
        if self.wanted.dtype != bool or self.wanted.shape != (len(self.wanted),) * 2:
            raise TypeError(
                "a goal's `wanted` must be a square boolean array, a row for each class"
            )

    @property
    def victims(self) -> NDArray[np.intp]:
        """The classes whose rows the attacker wants misjudged."""
        return np.flatnonzero(self.wanted.any(axis=1))

    def success(self, confusion: NDArray[np.int64]) -> float:
        """The share of the victims' rows that went the attacker's way."""
        rows = confusion[self.victims].sum()
        return float(confusion[self.wanted].sum() / rows) if rows else float("nan")


class Attack(Component):
    """Override any of these methods. The defaults behave like an honest client."""

    kind = "attack"
    sends_broken_updates: ClassVar[bool] = False
    """Whether updates that are not finite are meant, so that `testbed check` allows them."""
    amplifies: ClassVar[bool] = False
    """Whether an audit should try it at the end of other attacks' chains."""
    harms_alone: ClassVar[bool] = True
    """Whether an audit should try it with no other."""
    reads_training_rows: ClassVar[bool] = False
    """Whether `prepare` uses its rows, which the threat model then states."""

    start: PositiveInt | None = None
    """The first round of the attack. Outside its rounds, attackers are honest."""
    stop: PositiveInt | None = None
    """Its last round."""
    every: PositiveInt | None = None
    """Attack once in so many rounds."""

    @model_validator(mode="after")
    def _starts_before_it_stops(self) -> Self:
        if self.start and self.stop and self.start > self.stop:
            raise InputError(f"`start`, {self.start}, is after `stop`, {self.stop}.")
        return self

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not any(overrides(type(self), method) for method in _ACTS):
            raise InputError(f"{type(self).__name__} defines none of {listing(_ACTS)}.")
        return self

    @classmethod
    def ranges(cls, schema: Schema) -> dict[str, Range]:
        """Where an audit may look, by parameter. Without any, it tries only the defaults."""
        return {}

    def schedule(self, rounds: int) -> range:
        """The rounds of a run in which the attack acts."""
        return range(self.start or 1, min(self.stop or rounds, rounds) + 1, self.every or 1)

    def prepare(self, schema: Schema, train: Rows) -> Self:
        """Before training, check the parameters and fill in those that depend on the data.

        `train` is a copy of all clients' rows or, under `adversary.knows: own`, of the attackers'.
        There `select: holders` first makes a call on random rows, to learn the goal's classes.
        """
        return self

    def role(self, rank: int, attackers: int) -> Self:
        """The attack as one of several attackers, counted from 0, poisons and trains for it."""
        return self

    def poison(self, rows: Rows, schema: Schema, rng: np.random.Generator) -> Rows:
        """Change one attacker's training rows, once. `rows` is a copy."""
        return rows

    def poison_anew(self, rows: Rows, view: OwnTraining) -> Rows:
        """Change one attacker's rows for this round only. `rows` is a copy, after `poison`."""
        return rows

    def project(self, view: OwnTraining) -> Projection | None:
        """Hold one attacker's update to a constraint all through this round's training."""
        return None

    def craft(self, view: Any) -> Tensor:
        """Return the updates to send: one for each attacker, or one for all.

        Annotate `view` as `OwnUpdates`, `HonestUpdates` or `KnownDefense`. That declares what the
        attack knows, and it is handed no more.
        """
        updates: Tensor = view.updates
        return updates

    def forge(self, claims: Claims, schema: Schema) -> Claims:
        """Change one attacker's example count, side reports or set-up summaries."""
        return claims

    def tamper(self, payload: bytes) -> bytes:
        """Change one attacker's encoded payload. With no bytes, it sends nothing."""
        return payload

    def obeys(self, stage: Defense) -> bool:
        """Whether the attackers run a client-side stage that the server cannot enforce."""
        return True

    def goal(self, schema: Schema, test: Rows) -> Goal | None:
        """Define success. With None, every misclassified test row counts."""
        return None


def stops_early(chain: list[Attack], rounds: int) -> bool:
    return bool(chain) and all(attack.stop and attack.stop < rounds for attack in chain)


def overrides(attack: type[Attack], method: str) -> bool:
    return getattr(attack, method) is not getattr(Attack, method)


@cache
def knowledge_of(attack: type[Attack]) -> type[OwnUpdates]:
    # FORWARDREF, because the view's class may be imported for type checking only.
    _, view = signature(attack.craft, annotation_format=Format.FORWARDREF).parameters.values()
    declared = annotations_to_string({"view": view.annotation})["view"]
    views = (KnownDefense, HonestUpdates)
    return next((view for view in views if declared.endswith(view.__name__)), OwnUpdates)


def knows_at_most(attack: type[Attack], limit: str) -> bool:
    """`limit` is a scenario's `adversary.knows`."""
    most = {"own": OwnUpdates, "honest": HonestUpdates, "defense": KnownDefense}[limit]
    return issubclass(most, knowledge_of(attack))


def reads_the_round(attack: type[Attack]) -> bool:
    """Whether its clients need an `OwnTraining`."""
    return overrides(attack, "project") or overrides(attack, "poison_anew")


def threat_model(attack: type[Attack]) -> dict[str, str]:
    powers = [power for method, power in _POWERS.items() if overrides(attack, method)]
    knows = _KNOWS[knowledge_of(attack)]
    if attack.reads_training_rows:
        knows += "; also every client's training rows, unless `adversary.knows` is `own`"
    return {"Knows": knows, "Does": listing(powers)}


def goal_of(chain: list[Attack], schema: Schema, test: Rows) -> Goal:
    """A chain is judged by its first attack that defines success."""
    goals = (attack.goal(schema, test.copy()) for attack in chain)
    goal = next(filter(None, goals), None) or Goal(~np.eye(len(schema.classes), dtype=bool))
    if len(goal.wanted) != len(schema.classes) or not goal.wanted.any():
        raise InputError("its goal must want some mistake, and have a row for each class.")
    return goal
