"""A scenario apart from its attacks, defenses and model. Reading it takes no torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from testbed.data.options import DataOptions
from testbed.data.partition import Dirichlet, Partition
from testbed.errors import InputError
from testbed.registry import Component
from testbed.scenario import limits
from testbed.scenario.requirement import Requirement
from testbed.settings import Settings
from testbed.training import Training

_NEVER_SWEPT = ("seeds", "sweep", "plugins", "references", "require")

Reference = Literal["centralised", "local_only"]


def _distinct[Item](items: list[Item]) -> list[Item]:
    for position, item in enumerate(items):
        if item in items[:position]:
            raise InputError(f"{item!r} is listed twice.", (position,))
    return items


type Distinct[Item] = Annotated[
    list[Item], Field(min_length=1, max_length=limits.LIST), AfterValidator(_distinct)
]
AS_SPEC = PlainSerializer(Component.to_spec)


class Federation(Settings):
    clients: PositiveInt | None = Field(default=None, le=limits.CLIENTS)
    """By default 10, or one for each site."""
    per_round: PositiveInt | None = None
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """The chance that a client who was sent the model never replies."""
    partition: Annotated[Partition, PlainValidator(Partition.from_spec), AS_SPEC] = Dirichlet()


class Adversary(Settings):
    clients: NonNegativeInt | None = None
    select: Literal["typical", "random", "largest", "holders"] | Distinct[NonNegativeInt] = (
        "typical"
    )
    knows: Literal["own", "honest", "defense"] = "defense"
    """The most that an attack may know: its own updates, the honest ones too, or the defense."""
    assumed: NonNegativeInt | None = None
    """How many attackers the defenses expect, if not the true number."""

    @property
    def expected(self) -> int:
        return self.count if self.assumed is None else self.assumed

    @property
    def count(self) -> int:
        if isinstance(self.select, list):
            return len(self.select)
        return 2 if self.clients is None else self.clients

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        if self.clients not in (None, self.count):
            raise InputError(
                f"`select` lists {self.count} clients. Make the two agree.", ("clients",)
            )
        return self


class Link(Settings):
    """Each client's own connection to the server, in megabits a second."""

    upload_mbps: PositiveFloat
    download_mbps: PositiveFloat | None = None
    """By default the same."""

    def seconds(self, bytes_up: int, bytes_down: int) -> float:
        download_mbps = self.download_mbps or self.upload_mbps
        return 8e-6 * (bytes_up / self.upload_mbps + bytes_down / download_mbps)


class Target(Settings):
    """A score whose first round is reported."""

    macro_f1: float | None = Field(default=None, gt=0, le=1)
    binary_f1: float | None = Field(default=None, gt=0, le=1)

    @model_validator(mode="after")
    def _one_score(self) -> Self:
        if (self.macro_f1 is None) == (self.binary_f1 is None):
            raise InputError("give one of `macro_f1` and `binary_f1`.")
        return self


class Outline(Settings):
    data: Annotated[
        DataOptions, BeforeValidator(lambda data: {"source": data} if type(data) is str else data)
    ] = DataOptions()
    federation: Federation = Federation()
    model: Any = None
    training: Training = Training()
    adversary: Adversary = Adversary()
    attacks: Any = None
    defenses: Any = None
    references: Annotated[list[Reference], AfterValidator(_distinct)] = Field(default=[])
    link: Link | None = None
    target: Target | None = None
    require: Annotated[
        list[Requirement], BeforeValidator(lambda given: [given] if type(given) is dict else given)
    ] = Field(default=[])
    seeds: Distinct[NonNegativeInt] = Field(default=[0, 1, 2, 3, 4])
    sweep: dict[str, Distinct[Any]] = Field(default={})
    plugins: list[str] = Field(default=[])

    @field_validator("sweep")
    @classmethod
    def _sweepable(cls, sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for key in sweep:
            if key in ("attacks", "defenses") or key.split(".")[0] in _NEVER_SWEPT:
                raise InputError("this key cannot be swept. List its values in place.", (key,))
        return sweep
