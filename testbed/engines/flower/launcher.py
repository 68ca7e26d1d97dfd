"""The Flower engine: keep a simulation process alive, and give it each round's envelopes.

Servers and their state live in the parent. So if the simulation breaks, a new one is simply sent
the envelopes that were under way.
"""

import os
import socket
import sys
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from testbed.engines.flower.orders import Orders
from testbed.engines.flower.process import Process
from testbed.errors import EngineError, InputError, WorkerLost
from testbed.federation.faults import patience
from testbed.federation.messages import SET_UP, Envelope

if TYPE_CHECKING:
    from testbed.scenario.runs import Trial

_ATTEMPTS_TO_START = 4
_START_SECONDS, _JOIN_SECONDS, _CONNECT_SECONDS = 180, 15, 3
_CLUSTER_SEATS = 32  # the most nodes in a lane, where the number of workers is unknown
_LOSSES_BY_CHANCE = 2  # of one round, after which its plugins are suspected


@contextmanager
def launch(workers: int | None, ray_address: str | None) -> Iterator[FlowerEngine]:
    """The process starts at once, to import while the caller loads data. Ray starts later."""
    if ray_address is not None:
        _refuse_if_dead(ray_address)
    with closing(FlowerEngine(workers or _cores(), ray_address)) as engine:
        yield engine


class FlowerEngine:
    def __init__(self, workers: int, ray_address: str | None) -> None:
        self.lanes = 16 if ray_address else max(6, workers // 2)
        self._workers, self._ray_address = workers, ray_address
        self._process = Process(joins_cluster=bool(ray_address))
        self._under_way: dict[int, list[Envelope]] = {}
        self._done: deque[tuple[int, list[Envelope]]] = deque()
        self._losses = Counter[int]()

    def start(self, cohorts: list[list[Trial]], deadline: float) -> None:
        from testbed.engines.flower.packing import pack

        self.lanes = min(self.lanes, len(cohorts))
        trials = [trial for cohort in cohorts for trial in cohort]
        seats = max(trial.world.participants for trial in trials) + 1  # with the examiner's
        seats = min(seats, _CLUSTER_SEATS if self._ray_address else 2 * self._workers)
        self._orders = Orders(
            *pack(trials, shared_disk=not self._ray_address),
            deadline,
            self.lanes,
            self.lanes * seats,
            self._workers,
            self._ray_address,
        )
        self._patience = patience(deadline)
        self._connect()

    def send(self, lane: int, requests: list[Envelope]) -> None:
        self._under_way[lane], self._losses[lane] = requests, 0
        self._process.tell((lane, requests))

    def receive(self) -> tuple[int, list[Envelope]]:
        while not self._done:
            try:
                lane, replies = self._process.hear(self._patience)
                del self._under_way[lane]
                return lane, replies
            except WorkerLost:
                self._recover()
        return self._done.popleft()

    def close(self) -> None:
        self._process.close()

    def _connect(self, attempts: int = _ATTEMPTS_TO_START) -> None:
        """It ends with empty envelopes' round trip, so later losses are not the set-up's."""
        joined = False
        try:
            self._process.tell(self._orders)
            joined = self._process.hear(_JOIN_SECONDS if self._ray_address else _START_SECONDS)
            self._process.tell((0, [Envelope(seat, SET_UP) for seat in range(self._workers)]))
            self._process.hear(_START_SECONDS)
        except WorkerLost as loss:
            if self._ray_address and not joined:
                raise EngineError(f"cannot join Ray at {self._ray_address}: {loss}") from None
            if attempts == 1:
                raise EngineError(f"Flower and Ray do not start: {loss}") from None
            self._restart(attempts - 1)

    def _restart(self, attempts: int = _ATTEMPTS_TO_START) -> None:
        self._process.close()
        self._process = Process(joins_cluster=bool(self._ray_address))
        self._connect(attempts)

    def _recover(self) -> None:
        self._restart()
        self._losses.update(self._under_way.keys())
        for lane in [lane for lane in self._under_way if self._losses[lane] >= _LOSSES_BY_CHANCE]:
            self._done.append((lane, self._alone(self._under_way.pop(lane))))
        for message in self._under_way.items():
            self._process.tell(message)

    def _alone(self, requests: list[Envelope]) -> list[Envelope]:
        """Serve a round with nothing beside it. If that breaks too, find the trials that do it."""
        numbers = list(dict.fromkeys(number for request in requests for number in request.payloads))
        try:
            self._process.tell((0, requests))
            replies: list[Envelope] = self._process.hear(self._patience)[1]
            return replies
        except WorkerLost as loss:
            self._restart()
            error = f"it crashes or freezes its worker. Try --engine local. In the end, {loss}"
        replies = [Envelope(request.client, request.round) for request in requests]
        if len(numbers) <= 1:
            for reply in replies:
                reply.errors.update(dict.fromkeys(numbers, error))
            return replies
        by_client = {reply.client: reply for reply in replies}
        for number in numbers:
            for part in self._alone([request.only(number) for request in requests]):
                by_client[part.client].include(part)
        return replies


def _refuse_if_dead(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) >= 2**16:
        raise InputError(f"a Ray address is the head node's HOST:PORT, not {address!r}.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(f"no Ray cluster answers at {address}: {error}.") from None


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
