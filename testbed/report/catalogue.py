"""`testbed describe`, and the catalogue page that is made from the same entries."""

from collections.abc import Iterator

from rich.console import Console

from testbed.data.known import KnownData
from testbed.data.partition import Partition
from testbed.errors import InputError, unknown
from testbed.models.base import Model
from testbed.plugins.attack import Attack
from testbed.plugins.defense import Defense
from testbed.registry import Component
from testbed.report.console import show_facts, text
from testbed.report.entries import Entry, Parameter, entry_of, parameters_of
from testbed.report.listing import KINDS, opening_comment
from testbed.scenario.source import bundled_scenarios

_COMPONENTS: dict[str, type[Component]] = {
    "attacks": Attack,
    "defenses": Defense,
    "models": Model,
    "partitions": Partition,
    "datasets": KnownData,
}

_PAGE_KINDS = ["attacks", "defenses", "models"]
_PAGE_HEAD = """# Attacks, defenses and models

`make docs` writes this page from the plugins' own definitions. `testbed list` and
`testbed describe NAME` show the same. [Scenarios](scenarios.md#chains) says how they chain."""


def show_description(console: Console, name: str) -> None:
    names = {kind: _names(kind) for kind in KINDS}
    if not (kinds := [kind for kind in KINDS if name in names[kind]]):
        raise InputError(unknown("name", name, [each for kind in KINDS for each in names[kind]]))
    for position, kind in enumerate(kinds):
        entry = _entry(kind, name)
        console.print(text("\n" * bool(position) + name, "bold") + text(f" ({kind[:-1]})", "dim"))
        console.print(text("\n\n".join(entry.paragraphs)))
        if entry.facts:
            console.print()
            show_facts(console, entry.facts)
        if parameters := entry.parameters + (parameters_of(Attack) if kind == "attacks" else []):
            console.print()
            show_facts(console, [(_with_default(p), p.meaning or "-") for p in parameters])


def markdown() -> str:
    return (
        "\n\n".join([_PAGE_HEAD, *(part for kind in _PAGE_KINDS for part in _section(kind))]) + "\n"
    )


def _section(kind: str) -> Iterator[str]:
    entries = _entries(kind)
    yield f"## {kind.title()}"
    yield ", ".join(f"[`{entry.name}`](#{entry.name})" for entry in entries)
    if kind == "attacks":
        yield "Every attack also takes a schedule:"
        yield _table(parameters_of(Attack))
    for entry in entries:
        yield f"### `{entry.name}`"
        yield from entry.paragraphs
        if entry.facts:
            yield "\n".join(f"- **{topic}:** {fact}" for topic, fact in entry.facts)
        if entry.parameters:
            yield _table(entry.parameters)


def _table(parameters: list[Parameter]) -> str:
    rows = [f"| `{name}` | {default} | {meaning} |" for name, default, meaning in parameters]
    return "\n".join(["| Parameter | Default | Meaning |", "|---|---|---|", *rows])


def _with_default(parameter: Parameter) -> str:
    return f"{parameter.name}: {parameter.default}" if parameter.default else parameter.name


def _names(kind: str) -> list[str]:
    if kind in _COMPONENTS:
        return sorted(component.name for component in _COMPONENTS[kind].all())
    return sorted(bundled_scenarios())


def _entries(kind: str) -> list[Entry]:
    return [_entry(kind, name) for name in _names(kind)]


def _entry(kind: str, name: str) -> Entry:
    if kind in _COMPONENTS:
        return entry_of(_COMPONENTS[kind].named(name))
    path = bundled_scenarios()[name]
    return Entry(name, opening_comment(path), [("File", str(path))], [])
