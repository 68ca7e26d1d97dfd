"""A promise, and the search for the smallest case that breaks it."""

from collections.abc import Callable
from dataclasses import dataclass

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis.strategies import SearchStrategy

from testbed.errors import explained
from testbed.federation.trainer import single_threaded
from testbed.operating_system import validate_operating_system
from testbed.registry import Component


class ContractBroken(AssertionError):
    """Says what went wrong, and on which input."""


@dataclass(frozen=True)
class Contract:
    plugin: Component
    promise: str
    _check: Callable[[], None]

    def check(self) -> None:
        """Raises `ContractBroken`. The cases are the same every time."""
        __tracebackhide__ = True
        validate_operating_system()
        with single_threaded():
            self._check()

    def __str__(self) -> str:
        return f"{self.plugin.name}: {self.promise}"


def search[Case](cases: SearchStrategy[Case], test: Callable[[Case], None], examples: int) -> None:
    """`test` raises on a case that breaks the contract. The message ends with `str(case)`."""
    failures = []

    @settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,
        phases=[Phase.generate, Phase.shrink],
        suppress_health_check=list(HealthCheck),
    )
    @given(cases)
    def attempt(case: Case) -> None:
        try:
            test(case)
        except Exception as error:
            cause = error if isinstance(error, ContractBroken) else explained(error)
            failures.append(f"{cause}\n{case}")
            raise ContractBroken from None

    try:
        attempt()
    except Exception:  # Hypothesis ends on the smallest case, or finds that the plugin is erratic
        if not failures:
            raise
        raise ContractBroken(failures[-1]) from None
