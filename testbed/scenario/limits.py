"""How large a study may be. Each limit is far above real use, and is checked before any work."""

from collections.abc import Callable, Iterable
from typing import Any

from testbed.errors import InputError

FILE_BYTES = 256_000
NESTING = 32
VALUES = 100_000  # with every YAML alias written out
LIST = 1_000  # seeds, or values of one swept key
SETTINGS = 10_000
RUNS = 100_000
CLIENTS = 100_000
SCORED_CLIENTS = 100  # each of whose own models meets the test rows in every round


def refuse_if_vast(root: Any, children: Callable[[Any], Iterable[Any]]) -> None:
    """A few aliases can stand for billions of values, or for a loop."""
    waiting, seen = [(root, 0)], 1
    while waiting:
        node, depth = waiting.pop()
        if depth > NESTING:
            raise InputError(f"it is nested over {NESTING} deep, or contains itself.")
        for child in children(node):
            waiting.append((child, depth + 1))
            if (seen := seen + 1) > VALUES:
                raise InputError(f"it has over {VALUES:,} values, counting those of each alias.")
