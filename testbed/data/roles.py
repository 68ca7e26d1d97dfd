"""What the columns are for, as far as their names tell."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from testbed.data.known import KnownData
from testbed.data.names import find, squashed
from testbed.data.options import DataOptions
from testbed.errors import InputError, at, listing, unknown

BENIGN_NAMES = frozenset(
    ["benign", "normal", "benigntraffic", "normaltraffic", "legitimate", "legit", "noattack"]
)
_ATTACK_NAMES = frozenset(
    ["attack", "attackcat", "attackcategory", "attacktype", "attackname", "attackclass"]
)
LABEL_NAMES = _ATTACK_NAMES | {"label", "labels", "attacklabel", "class", "classlabel"}
_LOOSE_LABEL_NAMES = LABEL_NAMES | {"target", "category", "type", "y", "isattack", "malicious"}

_SIDE = "(src|source|dst|dest|destination|s|d|client|server|orig|resp|local|remote)"
_TIMESTAMP = re.compile(
    r"ts|te|.*timestamp(ms|us|ns|utc)?"
    r"|(flow|frame|event)?(start|end|s|l)?(date|time|datetime)(utc|epoch|relative)?"
    r"|time(start|end|first|last)|.*(first|last)(seen|switched)(ms)?"
    r"|flow(start|end)(sysuptime|(milli|micro|nano)?seconds)?"
)
_IDENTIFIERS = [
    r"(flow|row)?(id|uid|uuid|index)|idx|no|seq|unnamed\d+|indexlevel\d+",
    r"(tcp|udp)stream|framenumber",
    r"(file|byte|record)?offset|(src|dst|s|d)tcpb(ase)?|tcp(seq|ack)raw|icmp(seq(le)?|ident)",
    r"(ip|tcp|udp|icmp)?(checksum|chksum|cksum)",
]
_ADDRESSES = [
    rf"(ipv?[46]?)?{_SIDE}?((ip(v[46])?|mac)(addr|address)?|addr|address|oui)(int|num|dec)?",
    rf"(ip|eth){_SIDE}(host)?|id(orig|resp)h|sa|da",
]
_PORTS = [
    rf"(l4|tcp|udp)?({_SIDE}s?)?(transport)?port(number)?",
    rf"id(orig|resp)p|sp|dp|{_SIDE}pr?t",
]
_OTHER_LABELS = [
    *LABEL_NAMES,
    r".+label|label.+|isattack|malicious|sub(category|class)",
    r"attack(sub)?(cat|category|type|code|family|tool)",
]
_REASONS = {
    "an identifier": re.compile("|".join(_IDENTIFIERS)),
    "an address": re.compile("|".join(_ADDRESSES)),
    "a port": re.compile("|".join(_PORTS)),
    "a timestamp": re.compile(f"{_TIMESTAMP.pattern}|year|month|(week)?day|hour|dayofweek"),
    "another label": re.compile("|".join(_OTHER_LABELS)),
}
_VERDICT = re.compile(
    r"(flow|ids|is|has)?((alert|severity|verdict|threat|snort|suricata).*|signature(name)?)"
)
_ENDS_IN_ID = re.compile(r".*([\W_](id|ID|Id)|[a-z]I[dD])")

# The names that flow meters give to what they measure: a quantity, with any qualifiers.
_PROTOCOL_FIELD = (
    "proto(col)?|service|state|history|flags|flg|(tcp|syn|ack|fin|rst|psh|urg)flag|dir"
)
_QUANTITY = (
    f"{_PROTOCOL_FIELD}|dur(ation)?|byt(es|s)?|pkts?|packets?|len(gth)?|size|volume|rate|load|iat"
    "|ttl|tos|win(dow)?|local"
)
_QUALIFIER = (
    f"{_SIDE}|fwd|bwd|forward|backward|in|out|i|o|sent|received|reply|bidirectional|to|2|per|ms|sec"
    "|l4|l7|ip|tcp|udp|frame|conn|flow|missed|type|tot(al)?|min|max|mean|avg|std|num|count|cnt"
)
_MAX_MEASUREMENT_NAME_LENGTH = 40  # bounds the backtracking
_DISSECTOR_FIELD = re.compile(
    r"(frame|eth|vlan|arp|ip|ipv6|icmp|icmpv6|tcp|udp|sctp|gre|dns|dhcp|ntp|http2?|tls|ssl|quic|ssh"
    r"|smb2?|mqtt|coap|mbtcp|modbus|wlan)\.[a-z][a-z0-9_.]*",
    re.IGNORECASE,
)

# What a sender can set, by kind: how long a flow lasts, and how many and how large its packets are.
_DURATION = "(flow|bidirectional)?dur(ation)?(ms|milliseconds|s|sec|seconds)?|td"
_SENDER = "(fwd|forward|src|source|orig|sent|in|i|s|src2dst)"
_CONTROLLABLE = [
    _DURATION,
    rf"(tot|total)?({_SENDER}(pkts?|packets?)|(pkts|packets){_SENDER})",
    rf"{_SENDER}(pkt|packet)len(gth)?max|(tot|total)?({_SENDER}byt(es)?|bytes{_SENDER})",
]
_SIZE_OR_RATE = re.compile("dur|byt|pkt|packet|len|size|rate|iat")
_OF_THE_REPLY = re.compile("bwd|backward|dst|dest|resp|reply|recv|out|^[do](pkt|byt)")


@dataclass(frozen=True)
class Roles:
    label: str | None
    """None if each file's name is its label."""
    time: str | None
    site: str | None
    kept: frozenset[str]
    """Columns that stay whatever they look like."""
    dropped: dict[str, str]


def assign_roles(
    header: list[str],
    values: Callable[[str], Sequence[str]],
    known: type[KnownData],
    options: DataOptions,
    site_column: str | None,
) -> Roles:
    """`values` gives some of a column's cells."""

    def column(name: str, key: str) -> str:
        with at(key):
            if (found := find(name, header)) is None:
                raise InputError(unknown("column", name, header))
        return found

    label = column(options.label, "label") if options.label else _label(header, values, known)
    site = column(site_column, "source") if site_column else None
    time = None
    if options.split == "time":
        time = column(options.time, "time") if options.time else _time(header)

    kept = frozenset(column(name, "keep") for name in options.keep)
    reasons = {name: reason_to_drop(name, known) for name in header if name not in kept}
    reasons |= {column(name, "drop"): "listed in data.drop" for name in options.drop}
    for name, reason in ((site, "says which client holds the row"), (time, "orders the split")):
        if name and name not in kept:
            reasons[name] = reason
    dropped = {name: reason for name, reason in reasons.items() if reason and name != label}
    return Roles(label, time, site, kept, dropped)


def reason_to_drop(name: str, known: type[KnownData]) -> str | None:
    key = squashed(name)
    if declared := next((why for other, why in known.drop.items() if squashed(other) == key), None):
        return declared
    if known.declares(name) and key != squashed(known.label or ""):
        return None
    if _ENDS_IN_ID.fullmatch(name):
        return "an identifier"
    return next((reason for reason, pattern in _REASONS.items() if pattern.fullmatch(key)), None)


def is_verdict(name: str) -> bool:
    """Return whether `name` is one for another detector's output, from which labels often come."""
    return _VERDICT.fullmatch(squashed(name)) is not None


def is_measurement(name: str) -> bool:
    """Return whether `name` is one that Zeek, Argus, NetFlow or a like tool gives a measurement."""
    return _is_qualified_name(name, _QUANTITY)


def is_protocol_field(name: str) -> bool:
    """Return whether the column's values are protocol constants, and so not private."""
    return _is_qualified_name(name, _PROTOCOL_FIELD)


def is_dissector_field(name: str) -> bool:
    """Return whether `name` is a Wireshark field name, such as `ip.ttl`."""
    return _DISSECTOR_FIELD.fullmatch(name) is not None


def is_hop_limit(name: str) -> bool:
    return re.fullmatch("(ip|ipv6)?(ttl|hlim)", squashed(name)) is not None


def _is_qualified_name(name: str, nouns: str) -> bool:
    pattern, key = f"({_QUALIFIER})*({nouns})({_QUALIFIER}|{nouns})*", squashed(name)
    return len(key) <= _MAX_MEASUREMENT_NAME_LENGTH and re.fullmatch(pattern, key) is not None


def may_have_role(name: str, options: DataOptions, site_column: str | None) -> bool:
    """Return whether the column may be the label, the site or the time, judging by its name."""
    named = [options.label, options.time, site_column, *(known.label for known in KnownData.all())]
    key = squashed(name)
    is_time = options.split == "time" and _TIMESTAMP.fullmatch(key) is not None
    return is_time or key in _LOOSE_LABEL_NAMES or key in map(squashed, filter(None, named))


def is_used_partition_key(name: str, options: DataOptions, site_column: str | None) -> bool:
    """Keys such as `day` and `sensor` describe the capture, so they would leak the label."""
    is_named = find(name, [*options.keep, *options.drop]) is not None
    return is_named or is_measurement(name) or may_have_role(name, options, site_column)


def is_duration(name: str) -> bool:
    return re.fullmatch(_DURATION, squashed(name)) is not None


def controllable(numeric: list[str], known: type[KnownData]) -> list[str]:
    """The declared ones. If those are under three, guesses from the names make up the number."""
    declared = [found for name in known.controllable if (found := find(name, numeric))]
    keys = {name: squashed(name) for name in numeric}
    by_kind = [[n for n, key in keys.items() if re.fullmatch(kind, key)] for kind in _CONTROLLABLE]
    others = [
        n for n, key in keys.items() if _SIZE_OR_RATE.search(key) and not _OF_THE_REPLY.search(key)
    ]
    guessed = [*(names[0] for names in by_kind if names), *others]
    return list(dict.fromkeys(declared + guessed))[: max(len(declared), 3)]


def _label(
    header: list[str], values: Callable[[str], Sequence[str]], known: type[KnownData]
) -> str | None:
    if known.label and (declared := find(known.label, header)):
        return declared
    candidates = [name for name in header if squashed(name) in _LOOSE_LABEL_NAMES]
    if not candidates and known.label_in_file_name:
        return None

    def names_benign(name: str) -> bool:
        return not BENIGN_NAMES.isdisjoint(map(squashed, values(name)))

    for narrow in (names_benign, lambda name: squashed(name) in _ATTACK_NAMES):
        candidates = list(filter(narrow, candidates)) or candidates
    if len(candidates) == 1:
        return candidates[0]
    candidates = candidates or list(filter(names_benign, header))
    candidates = candidates or [name for name in reversed(header) if len(values(name)) <= 50]
    raise InputError(
        "cannot tell which column is the label. "
        f"Set data.label to one of: {listing(candidates or header)}."
    )


def _time(header: list[str]) -> str:
    candidates = [name for name in header if _TIMESTAMP.fullmatch(squashed(name))]
    if len(candidates) != 1:
        raise InputError(
            "cannot tell which column to order the rows by. "
            f"Set data.time to one of: {listing(candidates or header)}."
        )
    return candidates[0]
