"""Dotted keys, as `--set` and `sweep` use them."""

from collections.abc import Mapping
from typing import Any

from testbed.errors import InputError, unknown
from testbed.scenario.limits import NESTING

_LABELLED = ("attacks", "defenses")


def with_value(spec: Mapping[str, Any], key: str, value: Any) -> dict[str, Any]:
    """A copy of a scenario's mapping with one key set, such as `attacks.flip.label_flip.share`."""
    if key.count(".") > NESTING:
        raise InputError(f"a dotted key has over {NESTING} parts.")
    section, _, rest = key.partition(".")
    chains = spec.get(section) or {}
    if section in _LABELLED and "." in rest and isinstance(chains, Mapping):
        # Only a whole chain can be added: a mistyped label must not quietly start a new one.
        label, inside = _first_step(rest, chains)
        if label not in chains:
            raise InputError(unknown("label", label, map(str, chains)), (section,))
        chain = chains[label]
        if inside:
            value = _set_in_chain(chain if isinstance(chain, list) else [chain], inside, value)
        return {**spec, section: {**chains, label: value}}
    changed: dict[str, Any] = _set(spec, key, value)
    return changed


def _first_step(key: str, node: Mapping[Any, Any]) -> tuple[str, str]:
    """Split off the first step. Labels and column names may hold dots themselves."""
    existing = [name for name in map(str, node) if f"{key}.".startswith(f"{name}.")]
    step = max(existing, key=len, default=key.partition(".")[0])
    return step, key[len(step) + 1 :]


def _set(node: Any, key: str, value: Any) -> Any:
    if not key:
        return value
    if isinstance(node, str):  # a component that is written as its bare name
        node = {node: None}
    if not isinstance(node, Mapping | None):
        raise InputError(f"cannot set {key!r} inside {node!r}. Set the whole value.")
    node = node or {}
    step, rest = _first_step(key, node)
    return {**node, step: _set(node.get(step), rest, value)}


def _set_in_chain(chain: list[Any], key: str, value: Any) -> list[Any]:
    """A link is addressed by its name or by its position, counted from 0."""
    step, _, rest = key.partition(".")
    names = [str(next(iter(link), "") if isinstance(link, Mapping) else link) for link in chain]
    if step.isdecimal() and int(step) < len(chain):
        position, key = int(step), rest
    elif names.count(step) == 1:
        position = names.index(step)
    elif step in names:
        raise InputError(
            f"the chain has {step!r} twice. Put its position, from 0, before the name."
        )
    else:
        raise InputError(unknown("link of the chain", step, names))
    return [*chain[:position], _set(chain[position], key, value), *chain[position + 1 :]]
