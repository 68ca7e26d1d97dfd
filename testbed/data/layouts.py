"""Public data sets that are recognised by their header."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownData:
    name: str
    signature: frozenset[str]
    label: str
    benign: str
    drop: dict[str, str]
    controllable: tuple[str, ...]


_TTL = "the capture's set-up fixed it for each class"
KNOWN = [
    KnownData(
        name="UNSW-NB15",
        signature=frozenset({"sbytes", "dbytes", "ct_srv_src", "attack_cat"}),
        label="attack_cat",
        benign="Normal",
        drop={
            "id": "an identifier",
            "label": "restates the label",
            "sttl": _TTL,
            "dttl": _TTL,
            "ct_state_ttl": _TTL,
        },
        controllable=("dur", "sbytes", "spkts", "smean", "sinpkt", "sjit"),
    )
]


def recognise(columns: Iterable[str]) -> KnownData | None:
    return next((known for known in KNOWN if known.signature <= set(columns)), None)
