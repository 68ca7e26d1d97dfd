"""A terminal on which users' text stays text."""

from collections.abc import Iterable

from rich.console import Console
from rich.table import Table
from rich.text import Text

from testbed.escaping import visible

Fact = tuple[str, str]


def make_console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def one_line(words: object) -> str:
    return visible(words).replace("\n", r"\n")


def text(words: object, style: str = "") -> Text:
    return Text(visible(words), style)


def show_facts(console: Console, facts: Iterable[Fact], gap: int = 2) -> None:
    """Topics on the left, facts on the right. Empty facts are left out."""
    grid = Table.grid(padding=(0, gap))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for topic, fact in facts:
        if fact:
            grid.add_row(text(topic), text(fact))
    console.print(grid)


def show_points(console: Console, points: Iterable[str]) -> None:
    show_facts(console, (("-", point) for point in points), gap=1)
