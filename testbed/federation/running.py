"""One trial under way: its server, its adversary, and the record of both."""

import hashlib
from dataclasses import asdict, replace
from math import nan
from typing import Any

import numpy as np
import torch
from torch import Tensor

from testbed.federation.adversary import Adversary
from testbed.federation.evaluation import Marks, scored_clients
from testbed.federation.messages import SET_UP
from testbed.federation.outcome import Outcome, RoundRecord, Traffic
from testbed.federation.parties import lay_out_afresh, unpack_memories
from testbed.federation.server import Server, Verdict
from testbed.federation.wire import write_floats
from testbed.plugins.attack import reads_the_round
from testbed.plugins.pipeline import Memories
from testbed.scenario.runs import Trial

Uploads = dict[int, bytes]


class Running:
    def __init__(self, trial: Trial, outcome: Outcome) -> None:
        self.trial, self._outcome = trial, outcome
        self.memories: dict[int, bytes] = {}
        """By client. The server never reads them."""
        self._server = Server(trial)
        self._adversary = Adversary(trial, self._server, self.memories)
        self.unmarked = b""
        """The last round's models, until their marks are on record."""
        self._traffic, self._download = Traffic(), 0
        outcome.scored = scored_clients(trial)

    @property
    def merged(self) -> bytes:
        return self._server.merged

    def state(self) -> dict[str, Any]:
        return {
            "server": self._server.state(),
            "adversary": self._adversary.memories,
            "clients": self.memories,
            "traffic": asdict(self._traffic),
            "unmarked": self.unmarked,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._server.restore(state["server"])
        self._adversary.memories, self._traffic = state["adversary"], Traffic(**state["traffic"])
        self.memories.update(state["clients"])
        self.unmarked = state["unmarked"]

    def set_up(self, uploads: Uploads) -> None:
        honest, raw = self._by_side(SET_UP, uploads)
        summaries = honest | self._adversary.summaries(raw)
        usable = self._server.merge(summaries)
        self._traffic.count(summaries.values(), usable, len(self.merged), len(uploads))

    def broadcast(self, round: int, clients: list[int]) -> dict[int, bytes]:
        if round == SET_UP:
            return dict.fromkeys(clients, b"")
        payloads, self._download = self._server.broadcast(round, clients)
        return payloads

    def briefing(self, round: int) -> bytes:
        wanted = any(reads_the_round(type(attack)) for attack in self.trial.attacks_in(round))
        return write_floats(self._server.last_change) if wanted and round != SET_UP else b""

    def advance(self, round: int, uploads: Uploads) -> None:
        server, (honest, raw) = self._server, self._by_side(round, uploads)
        from_honest = server.receive(round, honest)
        for client in honest.keys() - from_honest.keys():
            server.decode(round, client, honest[client])  # if malformed, a codec is at fault: fail
        crafted = self._adversary.payloads(round, raw, from_honest)
        received = from_honest | server.receive(round, crafted)
        verdict = server.step(round, received, set_aside=len(uploads) - len(received))
        sent_to = self.trial.world.participants
        self._traffic.count((honest | crafted).values(), len(received), self._download, sent_to)
        all_broken = bool(honest) and not from_honest
        self._record(round, verdict, sorted(received), bool(raw), all_broken)
        for memory in (server.state()["memories"], *self._adversary.memories):
            lay_out_afresh(memory, set())

    def mark(self, payload: bytes) -> None:
        marks = Marks.decode(payload, len(self.trial.world.data.schema.classes))
        record, self.unmarked = self._outcome.rounds[-1], b""
        self._outcome.rounds[-1] = replace(
            record,
            confusions=marks.confusions,
            flow_rates=marks.flow_rates,
            attack_success=marks.attack_success,
            diverged=record.diverged or not marks.finite,
        )

    def _by_side(self, round: int, uploads: Uploads) -> tuple[Uploads, Uploads]:
        attackers = self.trial.attackers if self.trial.attacks_in(round) else ()
        raw = {client: data for client, data in uploads.items() if client in attackers}
        return {client: data for client, data in uploads.items() if client not in raw}, raw

    def _record(
        self, round: int, verdict: Verdict, heard: list[int], attacked: bool, all_broken: bool
    ) -> None:
        world, models = self.trial.world, self._deployed(round)
        self.unmarked = write_floats(models)
        self._outcome.rounds.append(
            RoundRecord(
                confusions=np.zeros(0, np.int64),
                flow_rates=np.zeros(0),
                attack_success=nan,
                traffic=self._traffic,
                held=verdict.change is None,
                updated=bool(self._server.last_change.numpy().any()),
                diverged=all_broken,
                attacked=attacked,
                heard=heard,
                turned_away=verdict.turned_away,
            )
        )
        self._traffic = Traffic()
        rounds_left = world.training.rounds - round
        wanted = world.keeps_every_model or rounds_left < world.training.scored_rounds
        if not rounds_left or (wanted and not self.trial.attacks):
            self._outcome.last_models.append(models.numpy())
        if not rounds_left:
            self._outcome.model_hash = hashlib.sha256(self.unmarked).hexdigest()

    def _deployed(self, round: int) -> Tensor:
        """(models, parameters): the global one, or one for each client that is scored."""
        if (clients := self._outcome.scored) is None:
            return self._server.deployed(round, None, Memories(dict)).unsqueeze(0)
        memories = {client: unpack_memories(self.memories.get(client, b"")) for client in clients}
        return torch.stack([self._server.deployed(round, c, memories[c]) for c in clients])
