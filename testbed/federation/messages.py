"""What an engine carries between the server and the clients."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

SET_UP = 0  # the round before the first, held only if some stage has an exchange
EXAMINER = -1  # no client: it is sent the last round's models, and replies with their marks


@dataclass(frozen=True)
class Envelope:
    """One client's traffic in one round, in either direction, for many trials at once.

    Each field is by trial id. Only payloads would cross a real network in this round. Any worker
    may play any client, so what a real client would keep to itself travels beside them.
    """

    client: int
    round: int
    payloads: dict[int, bytes] = field(default_factory=dict)
    memories: dict[int, bytes] = field(default_factory=dict)
    """What the client's stages remember. A reply holds it only if it has changed."""
    merged: dict[int, bytes] = field(default_factory=dict)
    """What the client was sent in the set-up exchange."""
    last_changes: dict[int, bytes] = field(default_factory=dict)
    """How the global model last moved, which the adversary tells the attackers that need it."""
    augmentations: dict[int, bytes] = field(default_factory=dict)
    """For the report: how the rows that a defense added compare with the real ones."""
    errors: dict[int, str] = field(default_factory=dict)
    """The traceback, where a plugin raised on the client."""

    def only(self, number: int) -> Self:
        """The part for one trial."""
        parts: Any = {
            name: {number: of[number]} if number in of else {} for name, of in self._parts()
        }
        return replace(self, **parts)

    def include(self, other: Self) -> None:
        for name, contents in other._parts():
            getattr(self, name).update(contents)

    def _parts(self) -> list[tuple[str, Any]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, dict)]
