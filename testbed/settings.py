"""The base of everything that a scenario configures: frozen, typed, and strict about its keys."""

import reprlib
from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from testbed.errors import InputError, Place, unknown


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, values: Any) -> Any:
        """Reject unknown keys, and accept a float such as 90.0 for an integer field."""
        if not isinstance(values, dict):
            return values
        for key in values:
            if key not in cls.model_fields:
                raise InputError(unknown("key", key, cls.model_fields), (key,))
        return {
            key: _to_integers(value)
            if _is_integer_type(cls.model_fields[key].annotation)
            else value
            for key, value in values.items()
        }

    @classmethod
    def of(cls, values: Any) -> Self:
        """Validate `values`, raising an `InputError` for the first thing wrong with them."""
        if missing := sorted(cls.__abstractmethods__):
            raise InputError(f"{cls.__name__} must define {' and '.join(missing)}.")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _first_problem(error, values) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some parameters changed."""
        return self.model_copy(update=changes)


def _is_integer_type(annotation: Any) -> bool:
    """Return whether `annotation`, or a type nested in it, is int, and none is float."""
    types = [annotation]
    for current in types:  # which grows
        types.extend(get_args(current))
    return int in types and float not in types


def _to_integers(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_to_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _first_problem(error: ValidationError, values: Any) -> InputError:
    problems = [(_place(problem["loc"], values), problem) for problem in error.errors()]
    # A union reports once for each of its members; the deepest report is the one that was meant.
    start = problems[0][0]
    place, problem = max(
        (found for found in problems if found[0][: len(start)] == start),
        key=lambda found: len(found[0]),
    )
    cause = problem.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return InputError(cause.cause, (*place, *cause.place))
    if problem["type"] == "missing":
        return InputError(f"the key {problem['loc'][-1]!r} is required.", place)
    wants = dict.fromkeys(
        "should be a mapping of keys to values"
        if other["type"] in ("model_type", "dict_type")
        else other["msg"].removeprefix("Input ").removeprefix("Value error, ")
        for where, other in problems
        if where == place
    )
    given = "nothing" if problem["input"] is None else reprlib.repr(problem["input"])
    return InputError(f"{', or '.join(wants)}; found {given}.", place)


def _place(location: Place, values: Any) -> Place:
    """Keep the steps of pydantic's location that the user wrote: it also holds type names."""
    place = []
    for step in location:
        in_mapping = isinstance(values, Mapping) and step in values
        if in_mapping or (isinstance(values, list) and isinstance(step, int)):
            place.append(step)
            values = values[step]
    return tuple(place)
