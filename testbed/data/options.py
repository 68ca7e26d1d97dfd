"""A scenario's `data` section."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, field_validator, model_validator

from testbed.data.dataset import ClassName
from testbed.errors import InputError
from testbed.settings import Settings

SYNTHETIC = "synthetic"
FRAME = "DataFrame"
GENERIC = "generic"


class DataOptions(Settings):
    source: str = Field(default=SYNTHETIC, min_length=1)
    dataset: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None

    label: str | None = None
    benign: ClassName | None = None
    classes: Literal["fine", "grouped", "binary"] | None = None
    rename: dict[ClassName, ClassName] = Field(default={})

    drop: list[str] = Field(default=[])
    keep: list[str] = Field(default=[])
    scaling: Literal["standard", "minmax"] = "standard"
    max_rows: int | None = Field(default=None, ge=10)

    split: Literal["auto", "stratified", "time", "official"] = "auto"
    test: str | None = Field(default=None, min_length=1)
    test_share: float = Field(default=0.2, gt=0, lt=1)
    split_seed: NonNegativeInt = 0
    time: str | None = None
    time_format: str | list[str] | None = None
    validation: bool = False

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "text".encode(encoding or "utf-8")
        except LookupError, ValueError:
            raise InputError(f"unknown encoding {encoding!r}. Try cp1252 or utf-16.") from None
        return encoding

    @property
    def time_formats(self) -> list[str]:
        return [self.time_format] if isinstance(self.time_format, str) else self.time_format or []

    @model_validator(mode="after")
    def _validate_time_formats(self) -> Self:
        for time_format in self.time_formats:
            if ("%I" in time_format) != ("%p" in time_format):
                raise InputError(
                    f"{time_format!r} must have both %I and %p, or neither: otherwise AM and PM "
                    "are ignored.",
                    ("time_format",),
                )
        return self

    @model_validator(mode="after")
    def _one_split(self) -> Self:
        if self.test and self.split not in ("auto", "stratified"):
            raise InputError("a test file already decides the split. Remove one.", ("split",))
        if (self.time or self.time_format) and self.split != "time":
            raise InputError("`time` and `time_format` do nothing without `split: time`.")
        return self
