"""Where a scenario comes from: find it, parse it, and point at the line that an error is on."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import entry_points
from importlib.util import find_spec
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, SequenceNode

from testbed.data.names import decoded
from testbed.data.options import SYNTHETIC
from testbed.data.sources import source_names
from testbed.errors import InputError, Place, at, unknown
from testbed.files import expanded
from testbed.imports import validate_sibling_imports
from testbed.registry import ENTRY_POINT_GROUP, load_plugin_file
from testbed.scenario import limits
from testbed.scenario.dotted import with_value
from testbed.settings import Settings


@dataclass(frozen=True)
class Source:
    """A scenario as written, with the overrides that were given beside it."""

    spec: Mapping[str, Any]
    overrides: Mapping[str, Any] = field(default_factory=dict)
    path: Path | None = None

    @classmethod
    def of(
        cls,
        scenario: str | PathLike[str] | Mapping[str, Any] | Settings,
        overrides: Mapping[str, Any],
    ) -> Source:
        if isinstance(scenario, Settings):
            scenario = scenario.model_dump()
        limits.refuse_if_vast([scenario, overrides], _inner_values)
        if isinstance(scenario, Mapping):
            return cls(_plain(scenario), _plain(overrides))
        if not isinstance(scenario, str | PathLike):
            raise InputError(f"a scenario is a path, a name or a mapping, not {scenario!r}.")
        path = _find(expanded(scenario))
        try:
            with path.open("rb") as file:
                spec = parse_yaml(file.read(limits.FILE_BYTES + 1))
        except (OSError, InputError) as error:
            raise InputError(f"{path}: {error}") from None
        if spec is None:
            raise InputError(f"{path}: the scenario file is empty. For all defaults, write `{{}}`.")
        if not isinstance(spec, dict):
            raise InputError(f"{path}: a scenario is a mapping of keys such as `attacks:`.")
        return cls(spec, _plain(overrides), path)

    @property
    def name(self) -> str:
        return self.path.stem if self.path else "scenario"

    @property
    def plugin_paths(self) -> list[Path]:
        listed = self._anchored(self.spec.get("plugins"), ("plugins",), "plugins")
        plugins = self.overrides.get("plugins", listed)
        return [expanded(str(path)) for path in plugins] if isinstance(plugins, list) else []

    def settings(self) -> dict[str, Any]:
        """The mapping to validate: plugin files loaded, paths anchored, overrides applied."""
        return self._settings

    @cached_property
    def _settings(self) -> dict[str, Any]:
        spec = dict(self.spec)
        if isinstance(spec.get("data"), str):
            spec["data"] = {"source": spec["data"]}
        # Plugins come first, since they may declare a data set whose name is then not a path.
        spec, paths = self._anchored(spec, ("plugins",)), self.plugin_paths
        for position, path in enumerate(paths):
            with at("plugins", position):
                load_plugin_file(path)
                validate_sibling_imports(path, paths[:position])
        spec = self._anchored(spec, ("data", "data.source", "data.test"))
        for key, value in self.overrides.items():
            spec = with_value(spec, key, value)
        self._refuse_overrides_of(spec.get("sweep"))
        return spec

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Add the file and the line to the enclosed errors that name a key."""
        try:
            yield
        except InputError as error:
            key = ".".join(map(str, error.place))
            if not self.path or not key or any(_overlap(key, other) for other in self.overrides):
                raise
            line = _line(self.path.read_bytes(), error.place)
            raise InputError(f"{self.path}{f', line {line}' if line else ''}: {error}") from None

    def _anchored(self, value: Any, paths: tuple[str, ...], key: str = "") -> Any:
        """Make the values at these keys relative to the scenario's file, swept ones included."""
        if isinstance(value, Mapping):
            prefix = "" if key in ("", "sweep") else f"{key}."
            return {k: self._anchored(inner, paths, f"{prefix}{k}") for k, inner in value.items()}
        if key in paths and isinstance(value, list):
            return [self._anchored(item, paths, key) for item in value]
        if key in paths and isinstance(value, str) and value and self.path:
            beside = self.path.parent / expanded(value)
            is_name = value == SYNTHETIC or (value in source_names() and not beside.exists())
            return value if is_name else str(beside)
        return value

    def _refuse_overrides_of(self, sweep: object) -> None:
        for swept in sweep if isinstance(sweep, Mapping) else ():
            for key in self.overrides:
                if f"{key}.".startswith(f"{swept}."):
                    raise InputError(f"{key} is swept, so setting it does nothing. Set `sweep`.")


def parse_yaml(text: str | bytes) -> Any:
    if len(text) > limits.FILE_BYTES:
        raise InputError(f"it is over {limits.FILE_BYTES:,} bytes. Is it a scenario?")
    try:
        _refuse_deep_nesting(text)
        limits.refuse_if_vast(YAML(typ="safe", pure=True).compose(text), _inner_nodes)
        return YAML(typ="safe", pure=True).load(text)
    except InputError:
        raise
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = str(error.problem).partition(" with value")[0]
        if "'\\t'" in cause:
            cause = "found a tab; indent with spaces"
        elif "\u00a0" in (text if isinstance(text, str) else decoded(text)):
            cause += "; the text has no-break spaces, which YAML does not take for spaces"
        raise InputError(f"line {mark.line + 1}: not valid YAML: {cause}.") from None
    except Exception as error:  # odd tags and escapes raise all kinds
        cause, *_ = (str(error) or "an odd tag").splitlines()
        raise InputError(f"not valid YAML: {cause}.") from None


def _refuse_deep_nesting(text: str | bytes) -> None:
    """Before it is composed, which recurses."""
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > limits.NESTING:
            raise InputError(
                f"line {event.start_mark.line + 1}: nested over {limits.NESTING} deep."
            )


def _inner_nodes(node: object) -> list[Any]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, SequenceNode) else []


def _inner_values(value: object) -> Iterable[Any]:
    if isinstance(value, Mapping):
        return value.values()
    return value if isinstance(value, list | tuple | range) else ()


def bundled_scenarios() -> dict[str, Path]:
    """The YAML files in installed plugin packages, by name."""
    specs = (find_spec(point.module) for point in entry_points(group=ENTRY_POINT_GROUP))
    folders = (folder for spec in specs if spec for folder in spec.submodule_search_locations or ())
    return {
        path.relative_to(folder).with_suffix("").as_posix(): path
        for folder in folders
        for path in sorted(Path(folder).rglob("*.yaml"))
    }


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    bundled = bundled_scenarios()
    if path.as_posix() in bundled:
        return bundled[path.as_posix()]
    raise InputError(f"{path} is not a file, and an {unknown('scenario', str(path), bundled)}")


def _plain(value: Any) -> Any:
    """Python's values as YAML would give them: lists for tuples, text for paths, no NumPy."""
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return fspath(value) if isinstance(value, PathLike) else value


def _overlap(key: str, other: str) -> bool:
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")


def _line(text: bytes, place: Place) -> int | None:
    """The line of the deepest part of `place` that the file has."""
    node, line = YAML(typ="safe", pure=True).compose(text), None
    for step in place:
        children: dict[object, Any] = {}
        if isinstance(node, MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, SequenceNode):
            children = {str(position): (item, item) for position, item in enumerate(node.value)}
        if str(step) not in children:
            break
        marker, node = children[str(step)]
        line = marker.start_mark.line + 1
    return line
