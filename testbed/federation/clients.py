"""The client side of a round, for many trials at once."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache, lru_cache, partial

import numpy as np
from numpy.typing import NDArray

from testbed.data.dataset import Rows
from testbed.federation.evaluation import Marks
from testbed.federation.faults import contained
from testbed.federation.jobs import draw_batches
from testbed.federation.messages import EXAMINER, SET_UP, Envelope
from testbed.federation.trainer import train
from testbed.federation.turn import Turn, poisoned, read_only
from testbed.plugins.attack import Attack, Goal, goal_of
from testbed.randomness import generator
from testbed.registry import specs
from testbed.scenario.runs import Trial

Task = tuple[Trial, Envelope, Envelope]
"""A trial, a client's request, and the reply to fill in."""


class Worker:
    """Plays any client of any trial, with the rows of the last few `worlds` at hand."""

    def __init__(self, trials: Sequence[Trial], worlds: int) -> None:
        self._worlds = {trial.id: trial.world for trial in trials}
        self._clients = lru_cache(worlds)(lambda w: Clients([t for t in trials if t.world is w]))

    def serve(self, requests: Sequence[Envelope]) -> list[Envelope]:
        """The requests are all from one round of one cohort."""
        if not (numbers := [number for request in requests for number in request.payloads]):
            return [Envelope(request.client, request.round) for request in requests]
        return self._clients(self._worlds[numbers[0]]).serve(requests)


class Clients:
    """Plays any client of one world. It keeps no state between rounds, only cached rows."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._trials = {trial.id: trial for trial in trials}
        self._world = world = trials[0].world
        self._poisoned: dict[tuple[int, str], Rows] = {}
        self._goals: dict[str, Goal] = {}
        self._errors: dict[int, str] = {}
        """By trial, so that a hang is waited for once, and not for each client."""
        self._shard = cache(lambda client: read_only(world.data.train[world.shards[client]]))

    def serve(self, requests: Sequence[Envelope]) -> list[Envelope]:
        """Answer some clients' requests, training all of their models together."""
        replies = [Envelope(request.client, request.round) for request in requests]
        self._serve(
            [
                (self._trials[number], request, reply)
                for request, reply in zip(requests, replies, strict=True)
                for number in request.payloads
            ]
        )
        return replies

    def _serve(self, tasks: list[Task]) -> None:
        schedule = lru_cache(maxsize=8)(self._schedule)
        work = []
        for trial, request, reply in tasks:
            if trial.id in self._errors:
                reply.errors[trial.id] = self._errors[trial.id]
                continue
            with self._failing_alone(trial, reply):
                if (client := request.client) == EXAMINER:
                    marks = Marks.of(self._world, request.payloads[trial.id], self._goal(trial))
                    reply.payloads[trial.id] = marks.encode()
                    continue
                turn = Turn(trial, request, self._rows(trial, request), self._shard(client))
                if request.round == SET_UP:
                    turn.reply(reply, turn.summarise())
                    continue
                turn.augment()
                turn.poison_anew()
                job = turn.job(*schedule(request.round, client, len(turn.rows)))
                work.append((turn, reply, job))
        errors: list[str] = []
        with contained(errors.append):
            changes = train(self._world.network, self._world.training, [job for *_, job in work])
        if errors:
            if len(tasks) == 1:
                self._fail(trial, reply, errors[0])
            else:  # whose plugin raised shows when each starts again alone
                for task in tasks:
                    self._serve([task])
            return
        for (turn, reply, _), change in zip(work, changes, strict=True):
            with self._failing_alone(turn.trial, reply):
                turn.reply(reply, turn.upload(change))

    def _schedule(self, round: int, client: int, rows: int) -> tuple[NDArray[np.int32], int]:
        rng = generator(self._world.seed, "batches", round, client)
        return draw_batches(rows, self._world.training, rng), int(rng.integers(2**63))

    def _goal(self, trial: Trial) -> Goal | None:
        if not trial.attacks:
            return None
        if (key := _make_attack_key(trial, trial.attacks)) not in self._goals:
            data = self._world.data
            self._goals[key] = goal_of(trial.attacks, data.schema, data.test)
        return self._goals[key]

    def _rows(self, trial: Trial, request: Envelope) -> Rows:
        client, schema = request.client, self._world.data.schema
        if not (attacks := trial.attacks_by(client, request.round)):
            return self._shard(client)
        if (key := (client, _make_attack_key(trial, attacks))) not in self._poisoned:
            rng = generator(self._world.seed, "poison", client)
            self._poisoned[key] = read_only(poisoned(self._shard(client), attacks, schema, rng))
        return self._poisoned[key]

    def _failing_alone(self, trial: Trial, reply: Envelope) -> AbstractContextManager[None]:
        return contained(partial(self._fail, trial, reply))

    def _fail(self, trial: Trial, reply: Envelope, error: str) -> None:
        reply.errors[trial.id] = self._errors[trial.id] = error


def _make_attack_key(trial: Trial, attacks: list[Attack]) -> str:
    """Attacks with equal parameters still differ if they were prepared on different rows."""
    return repr((specs(attacks), trial.prepared_on_own_rows and sorted(trial.attackers)))
