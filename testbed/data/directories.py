"""List the data files in a directory or a glob, and the files that are skipped."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from glob import glob, has_magic
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from testbed.data.streams import DECOMPRESSORS
from testbed.files import WORK

_TABLES = (".csv", ".tsv", ".parquet", ".pq")
_DOCUMENT_NAMES = ("readme", "license", "licence", "_success", "_metadata", "_common_metadata")
_DOCUMENT_SUFFIXES = (".md", ".py", ".pyc", ".yaml", ".yml", ".toml")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class FileListing:
    root: Path
    """The directory that was searched."""
    files: list[Path]
    skipped: list[Path] = field(default_factory=list)

    @cached_property
    def resolved_files(self) -> dict[Path, Path]:
        return {file.resolve(): file for file in self.files}

    def get_partition_values(self, file: Path) -> dict[str, str]:
        """Return the Hive partition columns in the directory names, such as `proto=tcp`."""
        directories = self.resolved_files[file.resolve()].parent.relative_to(self.root).parts
        pairs = (name.partition("=") for name in directories)
        return {
            unquote(key): "" if value == _HIVE_NULL else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


def format_of(path: Path) -> str:
    """The extension that says what is inside, behind any that says how it is compressed."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in DECOMPRESSORS else suffix


def list_directory(directory: Path) -> FileListing:
    """List the directory's own tables or, with none, those below it. `.txt` is a last resort."""
    candidates = _drop_linked_copies(sorted(_walk_files(directory, visited=set())))
    for formats in (_TABLES, (".txt",)):
        tables = [path for path in candidates if format_of(path) in formats]
        if files := [path for path in tables if path.parent == directory] or tables:
            return FileListing(directory, files, sorted(set(candidates) - set(files)))
    return FileListing(directory, [], candidates)


def list_glob(pattern: Path) -> FileListing:
    root = Path(*takewhile(lambda part: not has_magic(part), pattern.parent.parts))
    files, skipped = [], set()
    for match in sorted(map(Path, glob(str(pattern), recursive=True))):  # noqa: PTH207
        if any(_is_output_directory(root / each) for each in match.relative_to(root).parents[:-1]):
            continue
        if not match.is_dir():
            files += [] if _is_document(match) else [match]
        elif not _is_output_directory(match):
            listing = list_directory(match)
            files += listing.files
            skipped |= set(listing.skipped)
    return FileListing(root, _drop_linked_copies(files), sorted(skipped - set(files)))


def _walk_files(directory: Path, visited: set[Path]) -> Iterator[Path]:
    """Follow symbolic links, and leave out hidden files, documents and the testbed's results."""
    visited.add(directory.resolve())
    for path in sorted(directory.glob("[!.]*")):
        if not path.is_dir():
            yield from [] if _is_document(path) else [path]
        elif path.resolve() not in visited and not _is_output_directory(path):
            yield from _walk_files(path, visited)


def _drop_linked_copies(files: list[Path]) -> list[Path]:
    """Keep the first path to each file, or its flows would be counted twice."""
    first_paths: dict[Path, Path] = {}
    for file in files:
        first_paths.setdefault(file.resolve(), file)
    return list(first_paths.values())


def _is_document(path: Path) -> bool:
    name = path.name.lower()
    if format_of(path) in _TABLES:  # such as license_server.csv
        return name.partition(".")[0] in _DOCUMENT_NAMES or name.startswith("~$")
    return name.startswith((*_DOCUMENT_NAMES, "~$")) or name.endswith(_DOCUMENT_SUFFIXES)


def _is_output_directory(directory: Path) -> bool:
    """A copy of the results may lack the hidden directory."""
    has_results = all((directory / name).exists() for name in ("manifest.json", "results.csv"))
    return has_results or (directory / WORK).exists()
