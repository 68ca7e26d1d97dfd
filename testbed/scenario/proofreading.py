"""Find a scenario's common mistakes at once. Planning finds them too, but waits for torch."""

from collections.abc import Iterator, Mapping
from typing import Any

from testbed.controls import NO_ATTACK
from testbed.data.sources import find_files, is_name
from testbed.errors import InputError, Place, at, unknown
from testbed.plugins.index import index
from testbed.scenario.outline import Outline
from testbed.scenario.source import Source


def proofread(source: Source) -> None:
    with source.explaining():
        outline = Outline.of(source.settings())
        known = index()
        for kind, place, name, parameters in _components(outline):
            if not any(name in names for names in known.values()):
                raise InputError(unknown(kind, name, sorted(known[kind])), place)
            keys = known[kind][name]["parameters"] if name in known[kind] else None
            if keys is not None and isinstance(parameters, Mapping):
                for key in parameters:
                    if key not in keys:
                        raise InputError(unknown("key", key, keys), (*place, name, key))
        swept = any(key.startswith("data") for key in outline.sweep)
        if not swept and not is_name(outline.data.source):
            with at("data", "source"):
                find_files(outline.data.source)


def _components(outline: Outline) -> Iterator[tuple[str, Place, str, Any]]:
    """Those that are plainly written. The rest are for planning to judge."""
    written: list[tuple[str, Place, Any]] = [("model", ("model",), outline.model)]
    for kind, chains in (("attack", outline.attacks), ("defense", outline.defenses)):
        for label, chain in chains.items() if isinstance(chains, Mapping) else ():
            if isinstance(chain, list):
                written += [(kind, (f"{kind}s", label, n), link) for n, link in enumerate(chain)]
            elif not label == chain == NO_ATTACK:
                written.append((kind, (f"{kind}s", label), chain))
    for kind, place, spec in written:
        if isinstance(spec, str):
            yield kind, place, spec, None
        elif isinstance(spec, Mapping) and len(spec) == 1:
            yield kind, place, *next(iter(spec.items()))
