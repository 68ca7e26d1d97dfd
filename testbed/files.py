"""Paths, and writing so that no reader and no crash ever meets half a file."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import platformdirs

UNFINISHED = ".writing"
WORK = ".testbed"  # the hidden subdirectory of an output directory


def write_atomically(path: Path, content: bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}{UNFINISHED}")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def cache_folder() -> Path:
    return Path(os.environ.get("TESTBED_CACHE") or platformdirs.user_cache_path("fl-testbed"))


def write_cache_file(path: Path, content: bytes) -> None:
    """Write `content` after a line with its SHA-256. A cache that cannot be written is skipped."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, sha256(content).hexdigest().encode() + b"\n" + content)


def read_cache_file(path: Path) -> bytes | None:
    """Return what `write_cache_file` wrote, or None if the file is missing or has changed."""
    with suppress(OSError):
        checksum, _, content = path.read_bytes().partition(b"\n")
        if checksum == sha256(content).hexdigest().encode():
            return content
    return None


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (`Path`'s raises on an unknown user)


def files_of(name: str) -> list[Path]:
    """Those of a top-level module or package."""
    spec = None
    with suppress(ValueError):  # a module that was made by hand
        spec = find_spec(name)
    if spec and spec.submodule_search_locations:
        folders = spec.submodule_search_locations
        return [path for folder in folders for path in sorted(Path(folder).rglob("*.py"))]
    return [Path(spec.origin)] if spec and spec.origin and spec.has_location else []


def find_strings(value: object) -> Iterator[str]:
    """Yield every string and path in nested mappings and sequences."""
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.items() if isinstance(value, Mapping) else value:
            yield from find_strings(item)
