"""Envelopes as the content of a Flower message."""

from collections.abc import Sequence
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from testbed.federation.messages import Envelope

REFUSAL = 100  # the error code of a node that is alive, but cannot serve
_BINARY = ["payloads", "memories", "merged", "last_changes", "augmentations"]


def as_array(data: bytes) -> Array:
    return Array("uint8", (len(data),), "testbed.payload", data)


def to_records(envelopes: Sequence[Envelope], check: str) -> RecordDict:
    """They are all of one round. Each entry's key is its client, its field and its trial."""
    clients = [envelope.client for envelope in envelopes]

    def entries(*names: str) -> dict[str, Any]:
        return {
            f"{envelope.client} {name} {trial}": content
            for envelope in envelopes
            for name in names
            for trial, content in getattr(envelope, name).items()
        }

    return RecordDict(
        {
            "address": ConfigRecord(
                {"clients": clients, "round": envelopes[0].round, "check": check}
            ),
            "errors": ConfigRecord(entries("errors")),
            "binary": ArrayRecord({key: as_array(data) for key, data in entries(*_BINARY).items()}),
        }
    )


def from_records(records: RecordDict) -> tuple[list[Envelope], str]:
    address: Any = records["address"]
    envelopes = {client: Envelope(client, address["round"]) for client in address["clients"]}
    binary = {key: array.data for key, array in records.array_records["binary"].items()}
    for key, content in {**records["errors"], **binary}.items():
        client, name, trial = key.split()
        getattr(envelopes[int(client)], name)[int(trial)] = content
    return list(envelopes.values()), address["check"]
