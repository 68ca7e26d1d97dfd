from collections.abc import Sequence
from types import UnionType

from testbed import Defense, InputError


def refuse(stage: Defense, chain: Sequence[Defense], kind: type | UnionType, why: str) -> None:
    """Refuse a chain in which another stage is of this `kind`."""
    for other in chain:
        if isinstance(other, kind) and other.name != stage.name:
            raise InputError(f"{stage.name} cannot be chained with {other.name}: {why}.")
