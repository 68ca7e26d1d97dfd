"""A plugin's double, which looks at what goes into each of its methods and what comes out."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from testbed.checks.contract import ContractBroken
from testbed.data.dataset import Schema
from testbed.registry import Component

_ON_COPIES = ["poison", "forge"]  # which may change what they are given
_METHODS = [
    *("craft", "project", "summarise", "merge", "broadcast", "augment", "penalty", "report"),
    *("adjust", "feed", "encode", "enforce", "filter", "wrap", "aggregate", "step", *_ON_COPIES),
    *("dispatch", "initial", "personalise", "share", "offsets", "loss", "remember", "deploy"),
]
_DIVERGED = 1e12  # beyond which a run's inputs no longer oblige anyone


def watched[Plugin: Component](plugin: Plugin) -> Plugin:
    kind = type(plugin)
    methods = {
        name: _watch(getattr(kind, name))
        for name in _METHODS
        if callable(getattr(kind, name, None))
    }
    double = type(kind.__name__, (kind,), {"__module__": kind.__module__, **methods})
    made: Plugin = double.model_construct(**dict(plugin))  # type: ignore[attr-defined]
    return made


def _watch(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def watching(plugin: Any, *given: Any) -> Any:
        before = [array.copy() for array in _arrays(given)]
        result = method(plugin, *given)
        same = (
            np.array_equal(*pair, equal_nan=True)
            for pair in zip(before, _arrays(given), strict=True)
        )
        if method.__name__ not in _ON_COPIES and not all(same):
            raise ContractBroken(f"`{method.__name__}` changed its input. Work on a copy.")
        obliged = all((np.abs(array) < _DIVERGED).all() for array in before)
        obliged &= not getattr(plugin, "sends_broken_updates", False)
        if obliged and not all(np.isfinite(array).all() for array in _arrays(result)):
            raise ContractBroken(f"`{method.__name__}` gave values that are not finite.")
        return result

    return watching


def _arrays(value: Any) -> Iterator[NDArray[Any]]:
    """The numbers in a value, but for a memory's, which are there to be changed."""
    if isinstance(value, Tensor):
        yield value.detach().numpy()
    elif isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, tuple | Mapping):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays(part)
    elif is_dataclass(value) and not isinstance(value, Schema):
        names = (part.name for part in fields(value) if part.name != "memory")
        yield from _arrays(tuple(getattr(value, name) for name in names if name[0] != "_"))
