"""What there is to say about a component, read from its own definition."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from inspect import getsource
from itertools import pairwise
from textwrap import dedent
from typing import NamedTuple

from testbed.data.known import KnownData
from testbed.errors import listing
from testbed.plugins.attack import Attack, threat_model
from testbed.plugins.defense import POINTS, Aggregator, Defense, Filter, Robust
from testbed.registry import Component
from testbed.report.console import Fact

_SHOWN_F = (0, 1, 2, 3)


class Parameter(NamedTuple):
    name: str
    default: str
    meaning: str


@dataclass(frozen=True)
class Entry:
    name: str
    paragraphs: list[str]
    facts: list[Fact]
    parameters: list[Parameter]


def entry_of(component: type[Component]) -> Entry:
    paragraphs = component.paragraphs()
    facts = []
    if issubclass(component, Attack):
        facts = list(threat_model(component).items())
    elif issubclass(component, Defense):
        facts = _guarantees(component)
    elif issubclass(component, KnownData):
        facts = [("Label", component.label or ""), ("Classes", ", ".join(component.classes))]
    facts.append(("Cite", component.citation or ""))
    return Entry(
        name=component.name,
        paragraphs=list(filter(None, paragraphs)),
        facts=[(topic, fact) for topic, fact in facts if fact],
        parameters=parameters_of(
            component, but=Attack if issubclass(component, Attack) else Component
        ),
    )


def parameters_of(component: type[Component], but: type[Component] = Component) -> list[Parameter]:
    meanings: dict[str, str] = {}
    for kind in reversed(component.__mro__):
        meanings |= _field_docstrings(kind) if issubclass(kind, Component) else {}
    parameters = []
    for name, field in component.model_fields.items():
        default = (
            "required" if field.is_required() else field.get_default(call_default_factory=True)
        )
        shown = default if isinstance(default, str | None) else json.dumps(default, default=str)
        if name not in but.model_fields:
            parameters.append(
                Parameter(name, shown or "", field.description or meanings.get(name, ""))
            )
    return parameters


def _guarantees(kind: type[Defense]) -> list[Fact]:
    promises = [name.replace("_", " ") for name in kind.invariants]
    if issubclass(kind, Aggregator) and kind.kappa is not Aggregator.kappa:
        promises.append("(f, kappa) bound")
    facts = [("Acts as", listing(point.__name__ for point in POINTS if issubclass(kind, point)))]
    if not any(field.is_required() for field in kind.model_fields.values()):
        stage = kind.of({})
        facts.append(("Brings", listing(part.name for part in stage.brings())))
        if isinstance(stage, Robust):
            fewest = listing(stage.fewest_clients(f) for f in _SHOWN_F)
            facts.append(("Needs", f"{fewest} clients a round, for f = {listing(_SHOWN_F)}"))
        elif isinstance(stage, Aggregator | Filter) and stage.fewest_clients(0) > 1:
            facts.append(("Needs", f"{stage.fewest_clients(0)} clients a round"))
    return [*facts, ("Invariants", listing(promises))]


def _field_docstrings(kind: type) -> dict[str, str]:
    """Read only when asked for: pydantic would parse every class's source on import."""
    with suppress(OSError, TypeError):  # a class from a notebook has no source
        (definition,) = ast.parse(dedent(getsource(kind))).body
        return {
            ast.unparse(field.target): _one_line(str(after.value.value))
            for field, after in pairwise(ast.iter_child_nodes(definition))
            if isinstance(field, ast.AnnAssign)
            and isinstance(after, ast.Expr)
            and isinstance(after.value, ast.Constant)
        }
    return {}


def _one_line(words: str) -> str:
    return " ".join(words.split())
