"""What a scenario may say: its outline, with the components that it names."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    model_validator,
)

from testbed.controls import NO_ATTACK, UNDEFENDED
from testbed.errors import InputError, at
from testbed.models.base import Model
from testbed.models.mlp import MLP
from testbed.plugins.attack import Attack
from testbed.plugins.defense import Defense
from testbed.registry import Component, specs
from testbed.scenario import limits
from testbed.scenario.dotted import with_value
from testbed.scenario.outline import AS_SPEC, Outline

_AS_SPECS = PlainSerializer(lambda chains: {label: specs(chain) for label, chain in chains.items()})


def _chains[Kind: Component](
    kind: type[Kind], control: str, control_chain: list[str]
) -> PlainValidator:
    """Parse `label: chain` pairs, and put the automatic control first."""

    def parse_chain(spec: object) -> list[Kind]:
        if not isinstance(spec, list):
            return [kind.from_spec(spec)]
        chain = []
        for position, part in enumerate(spec):
            with at(position):
                chain.append(kind.from_spec(part))
        return chain

    def parse(written: object) -> dict[str, list[Kind]]:
        if not isinstance(written, Mapping | None):
            raise InputError(f"give each {kind.kind} a label: write `label: name` on its own line.")
        chains = {control: parse_chain(control_chain)}
        for label, spec in (written or {}).items():
            with at(label):
                if not isinstance(label, str) or not label.strip():
                    raise InputError("a label must be text. Put it in quotes.")
                if label.splitlines() != [label]:
                    raise InputError("a label must be one line.")
                chain = chains[control] if spec == control else parse_chain(spec)
                if label == control and chain != chains[control]:
                    raise InputError("this label belongs to the automatic control. Pick another.")
                if label != control and not chain:
                    raise InputError(f"the chain is empty. Name at least one {kind.kind}.")
                chains[label] = chain
        return chains

    return PlainValidator(parse)


class Scenario(Outline):
    """A grid of attacks x defenses x seeds x swept values. Every key is optional."""

    model: Annotated[Model, PlainValidator(Model.from_spec), AS_SPEC] = MLP()
    attacks: Annotated[dict[str, list[Attack]], _chains(Attack, NO_ATTACK, []), _AS_SPECS] = Field(
        default={}, validate_default=True
    )
    defenses: Annotated[
        dict[str, list[Defense]],
        _chains(Defense, UNDEFENDED, [UNDEFENDED]),
        _AS_SPECS,
    ] = Field(default={}, validate_default=True)

    @model_validator(mode="after")
    def _references_have_their_own_rows(self) -> Self:
        for label in self.references:
            if label in self.defenses:
                raise InputError("a reference has this label. Pick another.", ("defenses", label))
        return self

    @model_validator(mode="after")
    def _is_within_the_limits(self) -> Self:
        settings = prod(map(len, self.sweep.values()))
        cells = len(self.attacks) * len(self.defenses) + len(self.references)
        for count, limit, what in [
            (settings, limits.SETTINGS, "swept settings"),
            (settings * cells * len(self.seeds), limits.RUNS, "runs"),
        ]:
            if count > limit:
                raise InputError(f"that is over {limit:,} {what}, the limit. Split the scenario.")
        return self

    @model_validator(mode="after")
    def _requirements_can_be_judged(self) -> Self:
        for position, requirement in enumerate(self.require):
            with at("require", position):
                requirement.cells(self.attacks, self.defenses)
                if requirement.confident and len(self.seeds) < 2:
                    raise InputError("one seed gives no interval. Add seeds.", ("confident",))
        return self

    def variants(self) -> Iterator[tuple[dict[str, Any], Scenario]]:
        """Each combination of swept values, with the scenario that it makes."""
        if not self.sweep:
            yield {}, self
            return
        for values in product(*self.sweep.values()):
            point = dict(zip(self.sweep, values, strict=True))
            spec = self.model_dump(exclude={"sweep"})
            try:
                for key, value in point.items():
                    spec = with_value(spec, key, value)
                variant = Scenario.of(spec)
                if [*variant.attacks, *variant.defenses] != [*self.attacks, *self.defenses]:
                    raise InputError("a swept label must be listed under `attacks` or `defenses`.")
            except InputError as error:
                raise InputError(f"with {point}: {error}", ("sweep",)) from None
            yield point, variant
