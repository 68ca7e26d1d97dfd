"""The server side of a round: broadcast, decode, set aside what is unusable, defend, step."""

from collections.abc import Iterable
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from testbed.errors import MalformedPayload
from testbed.federation.links import Downlink, SetUpLink, Tensors, Uplink
from testbed.federation.messages import SET_UP, Envelope
from testbed.federation.parties import Party
from testbed.federation.personal import shared_part, whole_model
from testbed.federation.workbench import ServerWorkbench
from testbed.plugins.pipeline import Memories, checked
from testbed.plugins.updates import Claims, Updates
from testbed.randomness import generator
from testbed.scenario.runs import Trial

Received = dict[int, tuple[Tensor, Claims]]


class Verdict(NamedTuple):
    change: Tensor | None
    """None if too few updates were left, and the model stays put."""
    turned_away: list[int] | None
    """None unless the defense selects or weighs clients."""


class Server:
    """Holds one trial's global model. It is never told who the attackers are."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._world, self._pipeline = trial, trial.world, trial.pipeline
        self._set_up, self._downlink = SetUpLink.of(trial), Downlink.of(trial)
        self._uplink, self._memories = Uplink.of(trial), Memories(dict)
        self.model = shared_part(trial, self._world.initial_weights)
        self.last_change = torch.zeros_like(self.model)
        self.broadcasts: Tensors = {}
        self._trained: dict[object, Tensor] = {}
        self.merged = b""
        """The answer to the clients' set-up summaries."""

    def state(self) -> dict[str, Any]:
        held = {"model": self.model, "last_change": self.last_change}
        return held | {"merged": self.merged, "memories": self._memories}

    def restore(self, state: dict[str, Any]) -> None:
        self.model, self.last_change = state["model"], state["last_change"]
        self.merged = state["merged"]
        self._memories.update(state["memories"])

    def merge(self, payloads: dict[int, bytes]) -> int:
        """Answer the clients' set-up summaries. Returns how many of those were usable."""
        usable = []
        for _, payload in sorted(payloads.items()):
            with suppress(MalformedPayload):
                if _finite((summaries := self._set_up.decode(payload)).values()):
                    usable.append(summaries)
        merged = {}
        for stage in self._pipeline.exchanges:
            name = stage.summary_name
            each = [summaries[name] for summaries in usable]
            stacked = torch.stack(each) if each else torch.zeros(0, *self._set_up.summaries[name])
            merged[name] = stage.merge(stacked, self._party(SET_UP).context(stage))
        self.merged = self._set_up.encode(merged)
        return len(usable)

    def broadcast(self, round: int, clients: list[int]) -> tuple[dict[int, bytes], int]:
        """Each client's payload, and the length that they all have."""
        party = self._party(round)
        sent = {s.name: s.broadcast(party.context(s)) for s in self._pipeline.broadcasters}
        payload = self._downlink.encode(self.model, sent)
        self.broadcasts = self._downlink.decode(payload)[1]  # to the bit as clients read them
        payloads = dict.fromkeys(clients, payload)
        for client in clients if self._pipeline.dispatcher else ():
            payloads[client] = self._downlink.encode(self._model_for(round, client), sent)
        return payloads, len(payload)

    def deployed(self, round: int, client: int | None, memories: Memories) -> Tensor:
        """The model to score: the global one, or that of a client with these `memories`."""
        shared = self.model if client is None else self._model_for(round, client)
        model = whole_model(self._trial, shared, memories)
        if not (stage := self._pipeline.deployer):
            return model
        context = self._party(round).context(stage, "deploy")
        return checked(stage.deploy(model.clone(), shared.clone(), context), model, stage)

    def decode(self, round: int, client: int, payload: bytes) -> tuple[Tensor, Claims]:
        return self._uplink.decode(payload, self._party(round, client).context)

    def receive(self, round: int, payloads: dict[int, bytes]) -> Received:
        """Decode payloads by client id, leaving out those that are malformed or not finite."""
        received = {}
        for client, payload in payloads.items():
            with suppress(MalformedPayload):
                update, claims = self.decode(round, client, payload)
                if is_usable(update, claims):
                    received[client] = update, claims
        return received

    def step(self, round: int, received: Received, set_aside: int) -> Verdict:
        """Move the model by the defense's aggregate, if there is one."""
        verdict = self._defend(round, received, set_aside, self._memories, "defense")
        self.last_change = (
            torch.zeros_like(self.model) if verdict.change is None else verdict.change
        )
        self.model = self.model + self.last_change
        self._trained.clear()
        return verdict

    def rehearse(self, round: int, received: Received, set_aside: int) -> Verdict:
        """What `step` would decide, but for its luck. Nothing changes."""
        return self._defend(round, received, set_aside, deepcopy(self._memories), "rehearsal")

    def _defend(
        self, round: int, received: Received, set_aside: int, memories: Memories, purpose: str
    ) -> Verdict:
        if not received:
            return Verdict(None, None)
        records: list[list[int]] = []
        updates = Updates(
            **stacked(received),
            model=self.model.clone(),
            layout=self._trial.layout,
            rng=generator(self._world.seed, purpose, round),
            round=round,
            rounds=self._world.training.rounds,
            population=len(self._world.shards),
            rehearsal=purpose == "rehearsal",
            _server=ServerWorkbench(self._trial, lambda: self._own_request(round), self._trained),
            _record=records.append,
        )
        change = self._pipeline.aggregate(updates, set_aside, memories)
        return Verdict(change, sorted(set().union(*records)) if records else None)

    def _model_for(self, round: int, client: int) -> Tensor:
        if not (stage := self._pipeline.dispatcher):
            return self.model
        context = self._party(round, client).context(stage, "dispatch")
        return checked(stage.dispatch(self.model.clone(), client, context), self.model, stage)

    def _own_request(self, round: int) -> Envelope:
        number, payload = self._trial.id, self._downlink.encode(self.model, self.broadcasts)
        newcomer = len(self._world.shards)
        return Envelope(newcomer, round, {number: payload}, merged={number: self.merged})

    def _party(self, round: int, client: int | None = None) -> Party:
        return Party(self._trial, round, client, self._memories, self.broadcasts)


def is_usable(update: Tensor, claims: Claims) -> bool:
    return 0 < claims.examples < np.inf and _finite([update, *claims.reports.values()])


def stacked(received: Received) -> dict[str, Any]:
    """The fields of `Updates` that come from the clients, in order of their ids."""
    clients = sorted(received)
    rows, claims = zip(*(received[client] for client in clients), strict=True)
    return {
        "matrix": torch.stack(rows),
        "weights": torch.tensor([claim.examples for claim in claims], dtype=torch.float64),
        "clients": torch.tensor(clients),
        "reports": {
            name: torch.stack([c.reports[name] for c in claims]) for name in claims[0].reports
        },
    }


def _finite(tensors: Iterable[Tensor]) -> bool:
    return all(np.isfinite(tensor.numpy()).all() for tensor in tensors)
