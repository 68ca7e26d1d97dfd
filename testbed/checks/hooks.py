"""The contract that a plugin defines no method that was meant as a hook and is never called."""

import sys
from collections.abc import Iterator
from dataclasses import fields
from difflib import get_close_matches
from dis import get_instructions
from inspect import isfunction, isroutine, unwrap
from types import CodeType, ModuleType

from testbed.checks.contract import ContractBroken
from testbed.models.base import Model
from testbed.plugins.attack import Attack
from testbed.plugins.defense import POINTS, Defense
from testbed.registry import Component

_PLUGIN_BASES: list[type[Component]] = [*POINTS, Defense, Attack, Model]


def check_hook_names(plugin: Component) -> None:
    bases = [base for base in _PLUGIN_BASES if base.kind == plugin.kind]
    hooks = {name: base for base in bases for name in _get_method_names(base)}
    own_classes = [cls for cls in type(plugin).__mro__ if cls not in Component.__mro__]
    own_classes = [cls for cls in own_classes if not cls.__module__.startswith("testbed.")]
    modules = filter(None, (sys.modules.get(cls.__module__) for cls in own_classes))
    owners: list[type | ModuleType] = [*own_classes, *modules]
    used_names = {name for owner in owners for name in _find_used_names(owner)}
    decorators = plugin.__pydantic_decorators__
    used_names |= {name for kind in fields(decorators) for name in getattr(decorators, kind.name)}
    inherited = {name for base in bases if isinstance(plugin, base) for name in dir(base)}
    for name in sorted({n for cls in own_classes for n in _get_method_names(cls)}):
        if name in inherited or name in used_names:
            continue
        if name in hooks:
            raise ContractBroken(
                f"`{name}` is never called: it is a hook of {hooks[name].__name__}, which "
                f"{type(plugin).__name__} does not subclass."
            )
        similar = get_close_matches(name, hooks, n=1, cutoff=0.75)
        if similar := similar or [hook for hook in hooks if hook in name.split("_")]:
            raise ContractBroken(
                f"`{name}` is never called. Did you mean `{similar[0]}`? If it is no hook, start "
                "its name with an underscore."
            )


def _get_method_names(cls: type) -> list[str]:
    names = (name for name, value in vars(cls).items() if isroutine(value))
    return [name for name in names if not name.startswith(("_", "model_"))]


def _find_used_names(owner: type | ModuleType) -> Iterator[str]:
    """Yield the attributes that the functions of `owner` refer to, apart from each one's own."""
    module_name = owner.__module__ if isinstance(owner, type) else owner.__name__
    members = [each.fget if isinstance(each, property) else each for each in vars(owner).values()]
    functions = filter(isfunction, map(unwrap, filter(isroutine, members)))
    codes = [function.__code__ for function in functions if function.__module__ == module_name]
    for code in codes:  # which grows
        loads = (each for each in get_instructions(code) if each.opname.endswith("_ATTR"))
        yield from {load.argval for load in loads} - {code.co_name}
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
