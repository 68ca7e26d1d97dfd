"""Small rounds of updates to try a rule on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.typing import NDArray

from testbed.checks.contract import ContractBroken
from testbed.plugins.defense import Defense, Robust

Matrix = NDArray[np.float64]

_MOST_CLIENTS = 200
_MOST_ATTACKERS = 3
_SPARE_CLIENTS = 4
_HUGE = float(np.float32(1e30))
_SMALL_NUMBERS = st.integers(-10, 10)


@dataclass(frozen=True)
class Round:
    updates: Matrix
    f: int
    hostile: tuple[int, ...] = ()
    """The rows that attackers chose."""

    @property
    def honest(self) -> Matrix:
        return np.delete(self.updates, self.hostile, axis=0)

    def with_updates(self, updates: Matrix) -> Self:
        return replace(self, updates=updates)

    def __str__(self) -> str:
        hostile = (
            f", where rows {list(self.hostile)} are hostile and claim a million examples"
            if self.hostile
            else ""
        )
        return f"Smallest case: updates {shown(self.updates)} and f={self.f}{hostile}."


def shown(values: Matrix) -> str:
    return np.array2string(
        values,
        separator=", ",
        threshold=100,
        max_line_width=10**6,
        formatter={"all": "{:.6g}".format},
    ).replace("\n", "")


def sizes(rule: Defense) -> list[tuple[int, int]]:
    """Pairs of clients and f that the rule accepts, from its precondition upward."""
    fixed = rule.f if isinstance(rule, Robust) else None
    pairs = []
    for f in range(_MOST_ATTACKERS + 1) if fixed is None else [fixed]:
        assumed = f if isinstance(rule, Robust) else 0
        fitting = [n for n in range(f + 1, _MOST_CLIENTS) if not rule.objection(n, assumed)]
        pairs += [(n, f) for n in fitting[: _SPARE_CLIENTS + 1 + f]]
    if not pairs:
        raise ContractBroken(f"No round of under {_MOST_CLIENTS} clients meets its precondition.")
    return pairs


@st.composite
def generic_rounds(draw: st.DrawFn, sizes: list[tuple[int, int]]) -> Round:
    """Rounds with no accidental ties, which a rule may break as it likes."""
    n, f = draw(st.sampled_from(sizes))
    whole = draw(arrays(float, (n, draw(st.integers(1, 4))), elements=_SMALL_NUMBERS))
    jitter = np.random.default_rng(draw(st.integers(0, 99))).uniform(0, 0.5, whole.shape)
    return Round(whole + jitter, f)


@st.composite
def attacked_rounds(draw: st.DrawFn, sizes: list[tuple[int, int]]) -> Round:
    """Rounds with zeros and ties, in which f clients send anything that float32 can hold."""
    n, f = draw(st.sampled_from(sizes))
    columns = draw(st.integers(1, 4))
    updates = draw(arrays(float, (n, columns), elements=_SMALL_NUMBERS)).copy()
    hostile = draw(st.lists(st.integers(0, n - 1), min_size=f, max_size=f, unique=True))
    anything = st.integers(-100, 100) | st.floats(-_HUGE, _HUGE, width=32)
    updates[hostile] = draw(arrays(float, (f, columns), elements=anything))
    return Round(updates, f, tuple(sorted(hostile)))
