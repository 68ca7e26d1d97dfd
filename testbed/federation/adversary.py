"""The attackers' shared mind. Their nodes cannot meet, so it runs beside the server."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor

from testbed.federation.links import SetUpLink, Uplink
from testbed.federation.messages import SET_UP
from testbed.federation.parties import Party, pack_memories, unpack_memories
from testbed.federation.personal import shared_part
from testbed.federation.server import Received, Server
from testbed.plugins.attack import Attack, knowledge_of
from testbed.plugins.context import Memory
from testbed.plugins.updates import Claims
from testbed.plugins.views import Rehearsal
from testbed.randomness import generator
from testbed.scenario.runs import Trial


class Adversary:
    """Turns the attackers' raw uploads into what they send, in the same format as anyone."""

    def __init__(self, trial: Trial, server: Server, memories: dict[int, bytes]) -> None:
        """`memories` are the clients'. It carries on the attackers' where their nodes leave off."""
        self._trial, self._server, self._clients_memories = trial, server, memories
        self.memories: list[Memory] = [{} for _ in trial.attacks]

    def summaries(self, raw: dict[int, bytes]) -> dict[int, bytes]:
        link, attacks, sent = SetUpLink.of(self._trial), self._trial.attacks_in(SET_UP), {}
        for client, payload in raw.items():
            claims = Claims(len(self._trial.world.shards[client]), link.decode(payload))
            sent[client] = _tampered(link.encode(self._forged(claims, attacks).reports), attacks)
        return sent

    def payloads(self, round: int, raw: dict[int, bytes], honest: Received) -> dict[int, bytes]:
        if not raw:
            return {}
        attacks, uplink = self._trial.attacks_in(round), Uplink.of(self._trial)
        if uplink.feedback and not all(attack.obeys(uplink.feedback) for attack in attacks):
            uplink = uplink.without_feedback()
        parties = self._parties(round, list(raw))
        contexts = [party.context for party in parties.values()]
        own, claims = zip(
            *map(uplink.raw().decode, raw.values(), contexts, strict=True), strict=True
        )
        forged = {c: self._forged(claim, attacks) for c, claim in zip(raw, claims, strict=True)}
        sender = _Sender(
            uplink, forged, self._server, round, honest, lambda: self._parties(round, list(raw))
        )
        payloads = sender.encode(self._craft(round, torch.stack(own), sender), parties)
        for client, party in parties.items():
            self._clients_memories[client] = pack_memories(party.memories)
        return {client: _tampered(payload, attacks) for client, payload in payloads.items()}

    def _craft(self, round: int, updates: Tensor, sender: _Sender) -> Tensor:
        trial, world, server = self._trial, self._trial.world, self._server
        seen = [update for update, _ in sender.honest.values()]
        own = sum(claims.examples for claims in sender.claims.values())
        others = sum(claims.examples for _, claims in sender.honest.values())
        rng = generator(world.seed, "craft", round)
        for attack, memory in zip(trial.attacks, self.memories, strict=True):
            if round not in attack.schedule(world.training.rounds):
                continue
            known: dict[str, Any] = {
                "model": server.model.clone(),
                "last_change": server.last_change.clone(),
                "round": round,
                "rounds": world.training.rounds,
                "layout": trial.layout,
                "schema": world.data.schema,
                "rng": rng,
                "broadcasts": deepcopy(server.broadcasts),
                "updates": updates,
                "participants": len(seen) + len(updates),
                "share": own / (own + others) if own > 0 else 0.0,
                "memory": memory,
                "random_model": lambda rng: shared_part(trial, world.network.initial_weights(rng)),
                "honest": torch.stack(seen) if seen else updates[:0],
                "honest_clients": list(sender.honest),
                "transmit": sender.transmit,
                "rehearse": sender.rehearse,
            }
            view = knowledge_of(type(attack))
            crafted = attack.craft(view(**{part.name: known[part.name] for part in fields(view)}))
            shapes = (updates.shape, updates.shape[1:], (1, trial.layout.size))
            if not isinstance(crafted, Tensor) or crafted.shape not in shapes:
                raise TypeError(
                    f"{attack.name} must return a tensor shaped like view.updates or view.model"
                )
            updates = crafted.detach().float().expand_as(updates).contiguous()
        return updates

    def _parties(self, round: int, clients: list[int]) -> dict[int, Party]:
        memories = {c: unpack_memories(self._clients_memories.get(c, b"")) for c in clients}
        broadcasts = self._server.broadcasts
        return {c: Party(self._trial, round, c, memories[c], broadcasts) for c in clients}

    def _forged(self, claims: Claims, attacks: list[Attack]) -> Claims:
        for attack in attacks:
            claims = attack.forge(deepcopy(claims), self._trial.world.data.schema)
        return claims


@dataclass(frozen=True)
class _Sender:
    """Sends the attackers' updates in one round, in earnest or to see what would happen."""

    uplink: Uplink
    claims: dict[int, Claims]
    server: Server
    round: int
    honest: Received
    fresh_parties: Callable[[], dict[int, Party]]

    def encode(self, updates: Tensor, parties: dict[int, Party]) -> dict[int, bytes]:
        rows = updates.detach().float().expand(len(parties), -1)
        return {
            client: self.uplink.encode(row, self.claims[client], party.context)
            for (client, party), row in zip(parties.items(), rows, strict=True)
        }

    def transmit(self, updates: Tensor) -> Tensor:
        payloads = self.encode(updates, self.fresh_parties()).items()
        return torch.stack([self.server.decode(self.round, *payload)[0] for payload in payloads])

    def rehearse(self, updates: Tensor) -> Rehearsal:
        usable = self.server.receive(self.round, self.encode(updates, self.fresh_parties()))
        received, set_aside = self.honest | usable, len(self.claims) - len(usable)
        change, turned_away = self.server.rehearse(self.round, received, set_aside)
        accepted = None
        if turned_away is not None:
            kept, attackers = received.keys() - turned_away, self.claims.keys()
            accepted = bool(kept) and (kept >= attackers or kept <= attackers)
        return Rehearsal(
            torch.zeros_like(self.server.model) if change is None else change, accepted
        )


def _tampered(payload: bytes, attacks: list[Attack]) -> bytes:
    for attack in attacks:
        if not isinstance(payload := attack.tamper(payload), bytes):
            raise TypeError(f"{attack.name} must return bytes from `tamper`")
    return payload
