"""The server's half of a deployed chain."""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from logging import WARNING
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg, Result
from torch import Tensor, nn

from testbed.data.dataset import Rows
from testbed.errors import InputError, MalformedPayload
from testbed.federation.server import Received, is_usable, stacked
from testbed.federation.wire import write_tensors
from testbed.flower.modules import OwnWorkbench, ordered
from testbed.flower.protocol import RECORD, Chain, Terms, client_side, flat, pipeline_of
from testbed.plugins.defense import Robust
from testbed.plugins.pipeline import Memories
from testbed.plugins.updates import Updates
from testbed.randomness import generator


class Defended(FedAvg):
    """Flower's FedAvg, with a chain of the testbed's stages in place of the average.

    Args:
        chain: As a scenario writes it, such as `["top_k", "quantize", "norm_clip"]`.
        module: The app's model, which tells weights from buffers. It is not changed.
        f: How many of a round's clients to assume hostile. Rules that assume a number require it.
        root: For rules such as FLTrust: clean rows, and a function that trains a module on some.
        options: FedAvg's own, such as `fraction_train`.
    """

    def __init__(
        self,
        chain: Chain,
        module: nn.Module,
        *,
        f: int | None = None,
        root: tuple[Rows, Callable[[nn.Module, Rows], object]] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        if f is not None and f < 0:
            raise InputError(f"f cannot be {f}.")
        self._pipeline, self._module, self._root = pipeline_of(chain, f or 0), module, root
        others = pipeline_of(chain, f=1).chain if f is None else self._pipeline.chain
        for stage, other in zip(self._pipeline.chain, others, strict=True):
            if isinstance(stage, Robust) and stage != other:
                raise InputError(f"{stage.name} needs f, the number of attackers to assume.")
        self._names, self._layout = ordered(module)
        self._begin(rounds=1)
        _ = self._terms(1, None).uplink  # which refuses a module that the chain cannot read

    def start(
        self, grid: Grid, initial_arrays: ArrayRecord, num_rounds: int = 3, *more: Any, **named: Any
    ) -> Result:
        self._begin(num_rounds)
        return super().start(grid, initial_arrays, num_rounds, *more, **named)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        messages = list(super().configure_train(server_round, arrays, config, grid))
        if messages and (objection := self._pipeline.objection(len(messages))):
            raise InputError(f"{objection}. Raise min_train_nodes.")
        self._arrays, self._asked = arrays, {m.metadata.dst_node_id for m in messages}
        terms = self._terms(server_round, None)
        sent = {s.name: s.broadcast(terms.context(s)) for s in self._pipeline.broadcasters}
        self._broadcasts = {name: tensor.float() for name, tensor in sent.items()}
        told: dict[str, Any] = {
            "chain": client_side(self._pipeline),
            "arrays": self.arrayrecord_key,
            "weighted_by": self.weighted_by_key,
            "names": self._names,
            "buffers": self._layout.buffers,
            "round": server_round,
            "rounds": self._rounds,
            "broadcasts": write_tensors(sent, terms.broadcast_shapes),
        }
        for message in messages:
            client = self._clients.setdefault(message.metadata.dst_node_id, len(self._clients))
            own = ConfigRecord(told | {"client": client, "seed": self._seed_of(client)})
            message.content = RecordDict({**message.content, RECORD: own})
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """It adds the metrics `missing`, `set-aside`, `turned-away`, `held` and `bytes-up`."""
        answered = {
            self._clients[node]: reply.content
            for reply in replies
            if (node := reply.metadata.src_node_id) in self._asked and self._is_answer(reply)
        }
        payloads = {client: _payload(content) for client, content in answered.items()}
        received, turned_away = self._received(server_round, payloads), set[int]()
        model, set_aside = flat(self._arrays, self._names), len(answered) - len(received)
        change = None
        if received:
            updates = Updates(
                **stacked(received),
                model=model.clone(),
                layout=self._layout,
                rng=generator(self._secret, "defense", server_round),
                round=server_round,
                rounds=self._rounds,
                population=len(self._clients),
                _server=self._root
                and OwnWorkbench(self._root[0], self._module, model, self._root[1]),
                _record=turned_away.update,
            )
            change = self._pipeline.aggregate(updates, set_aside, self._memories)
        if held := change is None or not (model + change).isfinite().all():
            log(WARNING, "Too few usable updates are left, so the model stays put.")
        kept = [answered[client] for client in received.keys() - turned_away]
        metrics = self._pooled(kept, self.train_metrics_aggr_fn)
        metrics["missing"], metrics["set-aside"] = len(self._asked) - len(answered), set_aside
        metrics["turned-away"], metrics["held"] = len(turned_away), int(held)
        metrics["bytes-up"] = sum(map(len, payloads.values()))
        return self._arrays if change is None or held else self._record(model + change), metrics

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        contents = [reply.content for reply in replies if self._is_answer(reply)]
        return self._pooled(contents, self.evaluate_metrics_aggr_fn)

    def _pooled(
        self, contents: list[RecordDict], pool: Callable[..., MetricRecord]
    ) -> MetricRecord:
        """FedAvg would stop at one odd reply. This pools those that are like most, and finite."""
        alike = defaultdict(list)
        for content in contents:
            metrics = [
                pair for record in content.metric_records.values() for pair in record.items()
            ]
            with suppress(TypeError, ValueError):
                weight: Any = dict(metrics).get(self.weighted_by_key, 0)
                if weight > 0 and all(np.isfinite(value).all() for _, value in metrics):
                    shapes = frozenset((name, np.shape(value)) for name, value in metrics)
                    alike[len(content.metric_records), shapes].append(content)
        return pool(max(alike.values(), key=len), self.weighted_by_key) if alike else MetricRecord()

    def _begin(self, rounds: int) -> None:
        self._rounds, self._secret = rounds, secrets.randbits(128)
        self._memories, self._clients = Memories(dict), dict[int, int]()
        self._broadcasts = dict[str, Tensor]()

    def _seed_of(self, client: int) -> int:
        """It tells a client nothing of the others' draws, or the server's."""
        return int(generator(self._secret, "client", client).integers(2**63))

    def _terms(self, round: int, client: int | None) -> Terms:
        seed = self._secret if client is None else self._seed_of(client)
        numbers = round, self._rounds, seed, client
        return Terms(self._pipeline, self._layout, *numbers, self._memories, self._broadcasts)

    def _is_answer(self, reply: Message) -> bool:
        if reply.has_error():
            log(WARNING, "Node %d failed: %s", reply.metadata.src_node_id, reply.error.reason)
        return not reply.has_error()

    def _received(self, round: int, payloads: dict[int, bytes]) -> Received:
        received = {}
        for client, payload in payloads.items():
            terms = self._terms(round, client)
            try:
                if is_usable(*(decoded := terms.uplink.decode(payload, terms.context))):
                    received[client] = decoded
            except MalformedPayload as error:
                cause = error if payload else "it sent no payload. Does it have `client_mod`?"
                log(WARNING, "Client %d is set aside: %s", client, cause)
        return received

    def _record(self, weights: Tensor) -> ArrayRecord:
        """Integer counters stay as they were."""
        arrays = dict(self._arrays)
        for name, values in zip(self._names, self._layout.split(weights), strict=True):
            arrays[name] = Array(values.numpy().astype(arrays[name].dtype))
        return ArrayRecord(arrays)


def _payload(content: RecordDict) -> bytes:
    record = content.array_records.get(RECORD)
    return record[RECORD].data if record and RECORD in record else b""
