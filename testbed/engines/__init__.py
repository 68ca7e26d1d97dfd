"""Who carries the envelopes to the clients and back. Every engine gives the same results."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Protocol

from testbed.errors import InputError, unknown
from testbed.federation.messages import Envelope

if TYPE_CHECKING:
    from testbed.scenario.runs import Trial


class Engine(Protocol):
    lanes: int
    """How many cohorts' rounds it can carry at once."""

    def start(self, cohorts: "list[list[Trial]]", deadline: float) -> None: ...

    def send(self, lane: int, requests: list[Envelope]) -> None: ...

    def receive(self) -> tuple[int, list[Envelope]]:
        """Wait until some lane has all of its replies."""


def check_engine(name: str, workers: int | None, ray_address: str | None) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, not {workers}.")
    if name not in ("flower", "local"):
        raise InputError(unknown("engine", name, ["flower", "local"]))
    if ray_address is not None and (workers or name == "local"):
        raise InputError("a Ray cluster takes the flower engine, and gives it a worker a core.")


def open_engine(
    name: str, workers: int | None = None, ray_address: str | None = None
) -> AbstractContextManager[Engine]:
    check_engine(name, workers, ray_address)
    if name == "flower":
        from testbed.engines.flower.launcher import launch

        return launch(workers, ray_address)
    from testbed.engines.local import LocalEngine

    return nullcontext(LocalEngine())
