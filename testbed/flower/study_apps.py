"""The testbed's own two apps, for `flwr run`. Each process reads the scenario and data itself.

Their run config has `scenario`, `data` (or ""), `out` and `deadline`.
"""

import time
from functools import cache
from hashlib import sha256
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from testbed import study
from testbed.engines.flower.client_app import Station, make_client_app
from testbed.engines.flower.grid import POLL_SECONDS, Carrier
from testbed.errors import EngineError
from testbed.federation.clients import Worker
from testbed.federation.faults import patience
from testbed.federation.messages import Envelope
from testbed.federation.trainer import use_one_thread
from testbed.journal.identity import ONCE, identities
from testbed.scenario.plan import plan_of
from testbed.scenario.runs import Trial
from testbed.scenario.source import Source

_LANES = 4


class GridEngine:
    """Uses as many SuperNodes as there are. Any of them can play any client."""

    lanes = _LANES

    def __init__(self, grid: Grid, check: str) -> None:
        self._grid, self._check = grid, check

    def start(self, cohorts: list[list[Trial]], deadline: float) -> None:
        self.lanes = min(_LANES, len(cohorts))
        self._carrier, self._patience = Carrier(self._grid, self.lanes, 1), patience(deadline)

    def send(self, lane: int, requests: list[Envelope]) -> None:
        self._carrier.send(lane, requests, self._check)

    def receive(self) -> tuple[int, list[Envelope]]:
        until = time.monotonic() + self._patience
        while not (done := self._carrier.poll()):
            if time.monotonic() > until:
                raise EngineError(f"no round ended in {self._patience:.0f} s. Run again to go on.")
            time.sleep(POLL_SECONDS)
        return done


def _station_for(context: Context) -> Station:
    config: Any = context.run_config
    return _station(config["scenario"], config["data"], config["deadline"])


@cache
def _station(scenario: str, data: str, deadline: float) -> Station:
    use_one_thread()
    trials = plan_of(Source.of(scenario, {"data.source": data} if data else {})).trials
    names = [name for name in identities(trials).values() if not name.startswith(ONCE)]
    return Station(Worker(trials, _LANES), sha256(repr(names).encode()).hexdigest(), deadline)


server_app, client_app = ServerApp(), make_client_app(_station_for)


@server_app.main()
def _main(grid: Grid, context: Context) -> None:
    config: Any = context.run_config
    engine = GridEngine(grid, _station_for(context).check)
    options = {"data": config["data"] or None, "out": config["out"], "deadline": config["deadline"]}
    results = study.run(config["scenario"], engine=engine, verbose=True, **options)
    if results.unmet or (results.runs["status"] == "failed").any():
        raise EngineError("a run failed, or a requirement is not met.")
