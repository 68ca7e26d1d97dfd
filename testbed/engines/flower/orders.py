"""Everything that the simulation process is told before the first envelope."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Orders:
    trials: bytes
    """Pickled. Only the actors read them, so the process in between needs no torch."""
    arrays: list[Any]
    """Their rows, apart, so that the actors on a machine share one copy."""
    packages: list[str]
    """The installed plugin packages that they use."""
    check: str
    deadline: float
    lanes: int
    nodes: int
    workers: int
    ray_address: str | None
