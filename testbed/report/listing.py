"""`testbed list`."""

from itertools import takewhile
from pathlib import Path

from rich.console import Console

from testbed.data.known import KnownData
from testbed.data.partition import Partition
from testbed.errors import InputError, unknown
from testbed.plugins.index import index
from testbed.report.console import show_facts, text
from testbed.scenario.source import bundled_scenarios

KINDS = ["attacks", "defenses", "models", "partitions", "datasets", "scenarios"]


def show_list(console: Console, kind: str | None) -> None:
    plural = kind and f"{kind.lower().removesuffix('s')}s"
    if plural and plural not in KINDS:
        raise InputError(unknown("kind", kind, KINDS))
    for position, each in enumerate([plural] if plural else KINDS):
        console.print(text("\n" * bool(position) + each.title(), "bold"))
        show_facts(
            console, [(name, says or "-") for name, says in sorted(_summaries(each).items())]
        )


def opening_comment(scenario: Path) -> list[str]:
    """In paragraphs."""
    lines = takewhile(lambda line: line.startswith("#"), scenario.read_text("utf-8").splitlines())
    comment = "\n".join(line[1:].strip() for line in lines)
    return [part.replace("\n", " ") for part in comment.split("\n\n")]


def _summaries(kind: str) -> dict[str, str]:
    if kind == "scenarios":
        return {name: opening_comment(path)[0] for name, path in bundled_scenarios().items()}
    if kind in ("partitions", "datasets"):
        components = [*Partition.all()] if kind == "partitions" else [*KnownData.all()]
        return {component.name: component.paragraphs()[0] for component in components}
    return {name: listed["summary"] for name, listed in index()[kind[:-1]].items()}
