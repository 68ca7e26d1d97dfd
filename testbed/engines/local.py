"""The whole federation in this process and thread, for debuggers and notebooks."""

from typing import TYPE_CHECKING

from testbed.federation.messages import Envelope

if TYPE_CHECKING:
    from testbed.scenario.runs import Trial


class LocalEngine:
    lanes = 1

    def start(self, cohorts: list[list[Trial]], deadline: float) -> None:
        from testbed.federation.clients import Worker

        self._worker = Worker([trial for cohort in cohorts for trial in cohort], worlds=self.lanes)

    def send(self, lane: int, requests: list[Envelope]) -> None:
        self._requests = requests

    def receive(self) -> tuple[int, list[Envelope]]:
        return 0, self._worker.serve(self._requests)
