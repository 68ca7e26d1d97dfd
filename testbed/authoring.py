"""`testbed new` and `testbed check`: start a plugin, and test it."""

import keyword
import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from rich.console import Console
from rich.padding import Padding

from testbed.checks import CHECKABLE, Contract, ContractBroken, contracts
from testbed.errors import InputError, at, unknown
from testbed.plugins.attack import Attack
from testbed.plugins.defense import Defense
from testbed.registry import Component, load_plugin_file
from testbed.report.console import text

_KINDS: dict[str, type[Component]] = {"attack": Attack, "defense": Defense}


def new_plugin(kind: str, name: str) -> Path:
    """Write NAME.py into the working folder."""
    if kind not in _KINDS:
        raise InputError(unknown("kind of plugin", kind, _KINDS))
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name := name.removesuffix(".py")):
        raise InputError(f"{name!r} is not a name in snake case, such as my_{kind}.")
    if name in ("none", "testbed", *(known.name for known in _KINDS[kind].all())):
        raise InputError(f"the name {name!r} is taken. Pick another.")
    template = Template(files("testbed").joinpath("templates", f"{kind}.py.txt").read_text())
    title = name.title().replace("_", "")
    if title in re.findall(r"\w+", template.template) or keyword.iskeyword(title):
        title += kind.title()  # or the class would hide what the file imports
    path = Path(f"{name}.py")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(template.substitute(name=name, title=title))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
    return path


def contracts_in(path: Path, settings: Mapping[str, Any]) -> list[Contract]:
    """`settings` give parameters, by `plugin.parameter`."""
    kinds = {kind.name: kind for kind in load_plugin_file(path) if issubclass(kind, CHECKABLE)}
    if not kinds:
        raise InputError(f'{path} defines no attack, defense or model with a name="...".')
    parameters: dict[str, dict[str, Any]] = {name: {} for name in kinds}
    for key, value in settings.items():
        name, _, parameter = key.rpartition(".")
        if name not in kinds:
            raise InputError(
                f"--set takes PLUGIN.PARAMETER=VALUE: {unknown('plugin', name, kinds)}"
            )
        parameters[name][parameter] = value
    plugins = []
    for name, kind in kinds.items():
        try:
            with at(name):
                plugins.append(kind.of(parameters[name]))
        except InputError as error:
            raise InputError(f"{error} Give values with --set {name}.PARAMETER=VALUE.") from None
    return contracts(*plugins)


def check(console: Console, contracts: list[Contract]) -> bool:
    """Print each contract's fate as it becomes known. True if all hold."""
    broken = 0
    for contract in contracts:
        try:
            contract.check()
        except ContractBroken as error:
            broken += 1
            console.print(text("FAILED ", "bold red") + text(contract), soft_wrap=True)
            console.print(Padding.indent(text(error), 7))
        else:
            console.print(text("ok     ", "blue") + text(contract), soft_wrap=True)
    console.print(f"\n{len(contracts) - broken} of {len(contracts)} contracts hold.")
    return not broken
