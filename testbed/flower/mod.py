"""The client's half of a deployed chain: turn trained weights into a payload."""

import secrets
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from flwr.app import ArrayRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable, Mod
from torch import Tensor

from testbed.data.dataset import Rows
from testbed.errors import InputError
from testbed.federation.parties import pack_memories, unpack_memories
from testbed.federation.wire import Reader
from testbed.flower.protocol import RECORD, Chain, Terms, client_side, flat, pipeline_of, wrapped
from testbed.models.layout import Layout
from testbed.plugins.context import Client
from testbed.plugins.pipeline import checked
from testbed.plugins.updates import Claims
from testbed.training import Training

_BATCH_COUNTS = f"{RECORD}-batch-counts"


def client_mod(chain: Chain) -> Mod:
    """For `ClientApp(mods=[...])`, with the chain that the server's `Defended` has.

    The app replies as it would to FedAvg. If the chain asks for side reports, such as
    `class_counts`, it adds them by name in an ArrayRecord under "reports".
    """
    pipeline = pipeline_of(chain, f=0)

    def mod(request: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if request.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
            return call_next(request, context)
        told: Any = request.content.config_records.get(RECORD)
        if not told or told["chain"] != client_side(pipeline):
            raise InputError("the server's strategy must be `Defended`, with this mod's chain.")
        sent = request.content.array_records[told["arrays"]]
        names, shapes = told["names"], tuple(tuple(sent[name].shape) for name in told["names"])
        start = flat(sent, names)
        # The server leaves these at 0, from which `BatchNorm(momentum=None)` forgets its average.
        for name, count in context.state.array_records.get(_BATCH_COUNTS, ArrayRecord()).items():
            sent[name] = count
        if (reply := call_next(request, context)).has_error():
            return reply
        trained = reply.content.array_records[told["arrays"]]
        context.state[_BATCH_COUNTS] = ArrayRecord(
            {name: array for name, array in trained.items() if name.endswith("num_batches_tracked")}
        )

        saved = context.state.array_records.get(RECORD)
        memories = unpack_memories(saved[RECORD].data if saved else b"")
        numbers = told["round"], told["rounds"], told["seed"], told["client"]
        terms = Terms(pipeline, Layout(shapes, told["buffers"]), *numbers, memories, {})
        terms.broadcasts.update(Reader(told["broadcasts"]).tensors(terms.broadcast_shapes))
        update = flat(trained, names) - start
        claims = _claims(reply.content, told["weighted_by"], terms)
        payload = terms.uplink.encode(_adjusted(update, start, terms), claims, terms.context)

        context.state[RECORD] = wrapped(pack_memories(memories))
        for key in {told["arrays"], "reports"} & set(reply.content):
            del reply.content[key]
        reply.content[RECORD] = wrapped(payload)
        return reply

    return mod


def _claims(content: RecordDict, weighted_by: str, terms: Terms) -> Claims:
    counts: Any = [m[weighted_by] for m in content.metric_records.values() if weighted_by in m]
    given: Any = content.array_records.get("reports", {})
    if not counts:
        raise InputError(f"the reply needs a MetricRecord with {weighted_by!r}.")
    if missing := terms.uplink.reports.keys() - given.keys():
        raise InputError(f'the reply needs {min(missing)!r} in an ArrayRecord under "reports".')
    return Claims(counts[0], {name: torch.tensor(given[name].numpy()) for name in given})


def _adjusted(update: Tensor, start: Tensor, terms: Terms) -> Tensor:
    """With numbers that the server cannot know, or it could subtract a client's privacy noise."""
    private = replace(terms, seed=secrets.randbits(128))
    unseen: dict[str, Any] = {"merged": None, "_network": None, "training": Training()}
    rows = Rows(np.empty((0, 0), np.float32), np.empty(0, np.int64))
    for stage in terms.pipeline.adjusters:
        view = Client(
            **vars(private.context(stage)), rows=rows, model=start, shared=start, **unseen
        )
        update = checked(stage.adjust(update.clone(), view), update, stage)
    return update
