"""The round, for a cohort of trials that advance in lockstep. An engine only carries envelopes:

while not cohort.finished:
    cohort.absorb(clients.serve(cohort.requests()))

A round's models go to the examiner while the next round trains, so a study ends with one trip more.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from itertools import zip_longest
from time import monotonic
from typing import Any

from testbed.errors import EngineError
from testbed.federation.faults import contained
from testbed.federation.messages import EXAMINER, SET_UP, Envelope
from testbed.federation.outcome import Outcome
from testbed.federation.running import Running
from testbed.randomness import generator
from testbed.scenario.runs import Trial


class Cohort:
    def __init__(self, trials: Sequence[Trial], states: Sequence[dict[str, Any]] = ()) -> None:
        """`states`, if any, are what `states` gave for each of the trials, all in one round."""
        self.began, self._world = monotonic(), trials[0].world
        self.outcomes = {trial.id: Outcome() for trial in trials}
        self._round = SET_UP if any(trial.pipeline.exchanges for trial in trials) else 1
        self._running: dict[int, Running] = {}
        for trial, state in zip_longest(trials, states):
            if state:
                self._round, self.outcomes[trial.id] = state["round"], Outcome.of(state["outcome"])
            with self._failing_alone(trial.id):
                self._running[trial.id] = Running(trial, self.outcomes[trial.id])
                if state:
                    self._running[trial.id].restore(state)

    @property
    def finished(self) -> bool:
        return self._round > self._world.training.rounds + 1 or not self._running

    @property
    def rounds_done(self) -> int:
        return max(0, self._round - 2)

    def states(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Between rounds, all that each trial needs in order to go on."""
        for number, run in self._running.items():
            outcome = asdict(self.outcomes[number])
            yield number, run.state() | {"round": self._round, "outcome": outcome}

    def requests(self) -> list[Envelope]:
        payloads, clients = {}, self._sample()
        for number, run in self._due().items():
            with self._failing_alone(number):
                payloads[number] = run.broadcast(self._round, clients)
        runs = self._due().items()
        briefings = [(n, run, run.briefing(self._round)) for n, run in runs]
        return self._examinations() + [
            Envelope(
                client,
                self._round,
                payloads={number: payloads[number][client] for number, _ in runs},
                memories={n: run.memories[client] for n, run in runs if run.memories.get(client)},
                merged={number: run.merged for number, run in runs if run.merged},
                last_changes={
                    number: briefing
                    for number, run, briefing in briefings
                    if briefing and client in run.trial.attackers
                },
            )
            for client in clients
        ]

    def absorb(self, replies: Sequence[Envelope]) -> int:
        """Returns how many trials this takes through a round of training."""
        replies = sorted(replies, key=lambda reply: reply.client)
        if [reply.client for reply in replies] != [EXAMINER] * self._examines + self._sample():
            raise EngineError(f"round {self._round} did not get one reply from each client")
        if self._examines:
            self._mark(replies.pop(0))
        for number, run in self._due().items():
            if errors := [reply.errors[number] for reply in replies if number in reply.errors]:
                self._fail(number, errors[0])
                continue
            if any(number not in reply.payloads for reply in replies):
                raise EngineError(f"round {self._round} got a reply that lacks a run's update")
            run.memories |= {r.client: r.memories[number] for r in replies if number in r.memories}
            self.outcomes[number].augmentations |= {
                r.client: r.augmentations[number] for r in replies if number in r.augmentations
            }
            uploads = {reply.client: reply.payloads[number] for reply in replies}
            with self._failing_alone(number):
                if self._round == SET_UP:
                    run.set_up(uploads)
                else:
                    run.advance(self._round, uploads)
        self._round += 1
        return len(self.outcomes) if self._round > 2 else 0

    @property
    def _examines(self) -> bool:
        return self._round > 1

    def _examinations(self) -> list[Envelope]:
        models = {number: run.unmarked for number, run in self._running.items()}
        return [Envelope(EXAMINER, self._round, models)] if self._examines else []

    def _mark(self, reply: Envelope) -> None:
        for number, run in list(self._running.items()):
            if number in reply.errors:
                self._fail(number, reply.errors[number])
            elif number in reply.payloads:
                run.mark(reply.payloads[number])
            else:
                raise EngineError(f"round {self._round} got a reply that lacks a run's marks")

    def _due(self) -> dict[int, Running]:
        runs = self._running.items() if self._round <= self._world.training.rounds else ()
        return {n: run for n, run in runs if self._round != SET_UP or run.trial.pipeline.exchanges}

    def _sample(self) -> list[int]:
        """The clients that take part in this round and do not drop out of it."""
        world = self._world
        if self._round == SET_UP:
            return list(range(len(world.shards)))
        if self._round > world.training.rounds:
            return []
        drawn = generator(world.seed, "sampling", self._round).permutation(len(world.shards))
        stays = generator(world.seed, "dropout", self._round).random(world.participants)
        return sorted(drawn[: world.participants][stays >= world.dropout].tolist())

    def _failing_alone(self, number: int) -> AbstractContextManager[None]:
        return contained(partial(self._fail, number))

    def _fail(self, number: int, error: str) -> None:
        self.outcomes[number].error = error
        self._running.pop(number, None)
