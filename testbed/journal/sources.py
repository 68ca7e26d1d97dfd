"""Digests of the code behind a result: the core's, and each plugin's with what it imports."""

import re
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from glob import glob
from hashlib import file_digest, sha256
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path

import psutil

from testbed.errors import LIBRARIES
from testbed.files import expanded, files_of, find_strings
from testbed.imports import find_imports, has_dynamic_import
from testbed.registry import Component, installed_plugin_packages, plugin_sources

_CORE = Path(__file__).parents[1]
_STARTED = min(time.time(), psutil.Process().create_time() + 1)  # which is rounded down
_LOOKS_UP_OTHERS = re.compile(rb"from_spec|\.named\(|testbed\.aggregate|import\b.*\baggregate\b")
_COMMON_BASES = ("testbed", "pydantic", "abc", "builtins")
_AFTER_TRAINING = ("report", "results")  # whose work is done anew each time


class Unknowable(Exception):
    """The code that runs may not be the code in any file."""


class Sources:
    """It reads each file once, so it serves one study."""

    def __init__(self) -> None:
        self.of_core = cache(lambda: _digest(map(_unchanged, core_files())))
        self._of_module, self._hash_path = cache(_of_module), cache(_hash_path)

    def hash_parameter_files(self, component: Component) -> list[str]:
        """Hash each file or directory that a parameter of `component` names or matches.

        A relative path is looked up in the working directory and beside the component's source.
        """
        source = getattr(sys.modules.get(type(component).__module__), "__file__", None) or ""
        paths = (
            directory / expanded(text)
            for text in find_strings(list(component.model_dump().values()))
            for directory in (Path(), Path(source).parent)
            if text.strip("./*")
        )
        return [self._hash_path(match) for path in paths for match in _expand_glob(path)]

    def of_class(self, kind: type) -> list[str]:
        """A class from a script, a notebook or a function may depend on any variable there."""
        digests = []
        for base in kind.__mro__:
            if (top := base.__module__.partition(".")[0]) in _COMMON_BASES:
                continue
            module = sys.modules.get(base.__module__)
            if top == "__main__" or getattr(module, base.__qualname__, None) is not base:
                raise Unknowable
            digests.append(base.__qualname__ + self._of_module(top))
        return digests


def local_imports(name: str) -> list[str]:
    """A top-level module, if it is the user's own, and those of the user's that it leads to."""
    return [found for found in _reached(name) if found in plugin_sources or is_local(found)]


def _reached(name: str) -> list[str]:
    """A top-level module, and what it or the user's other modules on the way import."""
    names = [] if name == "testbed" else [name]
    for current in names:  # which grows
        if current == name or is_local(current):
            texts = [plugin_sources.get(current, b""), *map(Path.read_bytes, files_of(current))]
            imported = {found for text in texts for found in find_imports(text)}
            names.extend(sorted(imported - {"testbed", *names, *sys.stdlib_module_names}))
    return names


def _of_module(name: str) -> str:
    texts = []
    for found in _reached(name):
        if found in plugin_sources:
            texts.append(plugin_sources[found])
        elif found == name or is_local(found):
            texts += _texts(found)
        else:
            with suppress(PackageNotFoundError):
                texts.append(version(found).encode())
    if any(map(has_dynamic_import, texts)):
        raise Unknowable
    if any(map(_LOOKS_UP_OTHERS.search, texts)):
        texts += [text for _, text in sorted(plugin_sources.items())]
        texts += [text for other in sorted(installed_plugin_packages()) for text in _texts(other)]
    return _digest(texts)


def core_files() -> list[Path]:
    paths = sorted(_CORE.rglob("*.py"))
    return [path for path in paths if path.relative_to(_CORE).parts[0] not in _AFTER_TRAINING]


def software(packages: Iterable[str]) -> str:
    """What must be the same wherever a part of a study runs: the core, and these packages."""
    paths = [*core_files(), *(path for package in packages for path in files_of(package))]
    return _digest(path.read_bytes() for path in paths)


def is_local(name: str) -> bool:
    """Whether a top-level module is the user's own, and not an installed library."""
    with suppress(ValueError):
        if (spec := find_spec(name)) and not str(spec.origin).startswith(LIBRARIES):
            return any(not str(path).startswith(LIBRARIES) for path in files_of(name))
    return False


def _texts(name: str) -> list[bytes]:
    if not (paths := files_of(name)):
        raise Unknowable
    return list(map(_unchanged, paths))


def _unchanged(path: Path) -> bytes:
    """A file that was edited while this process ran may differ from what it imported."""
    if _STARTED < path.stat().st_mtime < time.time() + 1:
        raise Unknowable
    return path.read_bytes()


def _expand_glob(path: Path) -> list[Path]:
    matches = [path] if path.exists() else glob(str(path), recursive=True)  # noqa: PTH207
    return sorted(map(Path, matches))


def _hash_path(path: Path) -> str:
    """Hash a file's content, or the names, sizes and modification times under a directory."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                return file_digest(file, "sha256").hexdigest()
        stats = {str(file): file.stat() for file in sorted(path.rglob("*")) if file.is_file()}
    except OSError:
        raise Unknowable from None
    return _digest(repr((name, s.st_size, s.st_mtime_ns)).encode() for name, s in stats.items())


def _digest(texts: Iterable[bytes]) -> str:
    return sha256(b"".join(sha256(text).digest() for text in texts)).hexdigest()
