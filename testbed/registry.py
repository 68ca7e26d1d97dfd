"""Named components, and how a scenario's `name` or `{name: {parameters}}` becomes one."""

import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.metadata import entry_points
from importlib.util import module_from_spec, spec_from_file_location
from inspect import cleandoc
from pathlib import Path
from typing import Any, ClassVar, Self
from zlib import crc32

from testbed.errors import InputError, at, unknown
from testbed.imports import add_plugin_directory
from testbed.settings import Settings

ENTRY_POINT_GROUP = "testbed.plugins"

plugin_sources: dict[str, bytes] = {}
"""Each plugin file as it was last run, by module name."""

_registered: defaultdict[str, dict[str, type["Component"]]] = defaultdict(dict)


class Component(Settings):
    """Anything that a scenario names. A subclass registers itself with `name="..."`."""

    kind: ClassVar[str]
    name: ClassVar[str]
    citation: ClassVar[str | None] = None

    def __init_subclass__(cls, name: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name is None:
            return
        # A module may define its own name again: notebooks do so whenever a cell is re-run.
        owner = _registered[cls.kind].get(name, cls).__module__
        if owner != cls.__module__:
            raise InputError(
                f"{owner} and {cls.__module__} both define the {cls.kind} {name!r}. Rename one."
            )
        cls.name = name
        _registered[cls.kind][name] = cls

    @classmethod
    def paragraphs(cls) -> list[str]:
        """Of the docstring, each on one line. There is always one, if only an empty one."""
        return [" ".join(part.split()) for part in cleandoc(cls.__doc__ or "").split("\n\n")]

    @classmethod
    def all(cls) -> list[type[Self]]:
        load_installed_plugins(cls.kind)
        known: list[Any] = list(_registered[cls.kind].values())
        return known

    @classmethod
    def named(cls, name: object) -> type[Self]:
        load_installed_plugins(cls.kind)
        known: dict[Any, Any] = _registered[cls.kind]
        if name in known:
            found: type[Self] = known[name]
            return found
        load_installed_plugins()
        for kind, others in _registered.items():
            if name in others:
                raise InputError(f"{name!r} is among the {kind}s, not the {cls.kind}s.")
        raise InputError(unknown(cls.kind, name, sorted(known)))

    @classmethod
    def from_spec(cls, spec: object) -> Self:
        if isinstance(spec, cls):
            if "name" not in vars(type(spec)):
                raise InputError(f'give the class {type(spec).__name__} a name="...".')
            return spec
        if isinstance(spec, str):
            spec = {spec: None}
        if not isinstance(spec, Mapping) or len(spec) != 1:
            raise InputError(
                f"write one {cls.kind} as `name` or `{{name: {{parameter: value}}}}`. "
                "Parameters go inside the name; a chain is a list."
            )
        ((name, parameters),) = spec.items()
        component = cls.named(name)
        with at(name):
            return component.of({} if parameters is None else parameters)

    def to_spec(self) -> dict[str, Any]:
        return {self.name: self.model_dump() | {k: specs(v) for k, v in self.nested().items()}}

    def nested(self) -> dict[str, list["Component"]]:
        """Parameters that hold components, which pydantic would dump as their base class."""
        listed = {k: v if isinstance(v, list | tuple) else [v] for k, v in vars(self).items()}
        return {k: list(v) for k, v in listed.items() if v and isinstance(v[0], Component)}

    def __str__(self) -> str:
        parameters = self.model_dump(exclude_none=True)
        shown = ", ".join(f"{key}={value}" for key, value in parameters.items())
        return f"{self.name}({shown})" if shown else self.name


def specs(chain: Iterable[Component]) -> list[dict[str, Any]]:
    """A chain as a scenario would write it. Chains with equal specs behave alike."""
    return [component.to_spec() for component in chain]


@cache
def load_installed_plugins(kind: str | None = None) -> None:
    """Entry points that are named for another kind are skipped: reading data needs no torch."""
    others = {"attacks", "datasets", "defenses"} - {f"{kind}s"} if kind else set()
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        if entry_point.name not in others:
            entry_point.load()


def installed_plugin_packages() -> set[str]:
    return {point.module.partition(".")[0] for point in entry_points(group=ENTRY_POINT_GROUP)}


def load_plugin_file(path: Path) -> list[type[Component]]:
    """Returns the components that the file defines."""
    load_installed_plugins()  # first, so that a clash of names is laid at this file's door
    if not path.exists():
        raise InputError(f"the plugin file {path} does not exist.")
    name = re.sub(r"\W", "_", path.stem)
    spec = path.is_file() and spec_from_file_location(
        f"{name}_{crc32(bytes(path.resolve()))}", path
    )
    if not spec:
        raise InputError(f"{path} is not a Python file.")
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        add_plugin_directory(path)
        # Not through the loader, whose cache misses an edit within the same second.
        source = plugin_sources[spec.name] = path.read_bytes()
        exec(compile(source, str(spec.origin), "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == spec.origin]
        raise InputError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
    defined = (found for known in _registered.values() for found in known.values())
    return [
        found
        for found in defined
        if vars(module).get(found.__name__) is found and found.__module__ == spec.name
    ]
