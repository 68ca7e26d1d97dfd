"""Numbers and names as the verdict, the tables and the page write them."""

from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any

from rich.filesize import decimal

from testbed.controls import NO_ATTACK

Cell = Mapping[Any, Any]
"""A row of the summary."""

_MOST_NAMES = 8


def with_margin(cell: Cell, measure: str) -> str:
    mean, margin = cell[measure], cell[f"{measure}_high"] - cell[measure]
    return "-" if isnan(mean) else f"{mean:z.3f}" + f" ± {margin:.3f}" * (margin >= 0)


def percent(share: float, digits: int = 1) -> str:
    return "-" if isnan(share) else f"{share:.{digits}%}"


def size(count: float) -> str:
    return "-" if isnan(count) else decimal(round(count))


def under(attack: str) -> str:
    return "with no attack" if attack == NO_ATTACK else f"under {attack}"


def joined(names: Sequence[str], last: str = "and") -> str:
    if names[_MOST_NAMES:]:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} others"]
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def setting_name(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items())
