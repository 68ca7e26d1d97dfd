"""Write results to a folder, without ever overwriting anything, and read them back."""

import filecmp
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha256
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from testbed.errors import InputError
from testbed.escaping import escape_cell, escape_json, unescape_cell
from testbed.files import UNFINISHED, remove
from testbed.results.migration import migrate_from_version_1
from testbed.results.tables import Tables

FORMAT = "fl-testbed results"
FORMAT_VERSION = 2

MANIFEST = "manifest.json"
TABLES = {"results.csv": "runs"} | {
    f"{name}.csv": name
    for name in [
        "summary",
        "classes",
        "rounds",
        "confusions",
        "partition",
        "divergences",
        "projection",
    ]
}
PAGE, MARKDOWN, LATEX, FIGURES = "report.html", "tables.md", "tables.tex", "figures"
_FILES = [MANIFEST, *TABLES, "models", PAGE, MARKDOWN, LATEX, FIGURES]

COUNTS = ["bytes_up", "bytes_down", "set_aside", "held", "rounds_to_target", "attacked_rounds"]
COUNTS += ["rounds_after_attack", "rounds_to_recover", "lifespan", "updated_rounds"]
"""Whole numbers that may be missing."""
_LABELS = ["attack", "defense", "dataset", "class", "predicted"]
_ID_LISTS = ["attackers", "heard", "turned_away"]
_FORMULA = r"[=+\-@\t\r']"


def save(tables: Tables, models: Iterable[tuple[str, bytes]], folder: Path) -> Path | None:
    """Earlier results in the folder move to a subfolder, which is returned, if they differ."""
    with TemporaryDirectory(dir=folder, prefix=".", suffix=UNFINISHED) as staging:
        frames = {name: getattr(tables, table) for name, table in TABLES.items()}
        shapes = {}
        for name, frame in frames.items():
            write_table(frame, path := Path(staging, name))
            shapes[name] = {"columns": list(frame), "rows": len(frame), "sha256": _hash_file(path)}
        about = json.loads(json.dumps(tables.manifest | {"tables": shapes}, default=str))
        about["checksum"] = _hash_manifest(about)
        manifest = escape_json(json.dumps(about, indent=2, ensure_ascii=False))
        Path(staging, MANIFEST).write_text(manifest + "\n", encoding="utf-8")
        Path(staging, "models").mkdir()
        for name, content in models:
            Path(staging, name).touch(mode=0o600)  # a model reveals its training rows
            Path(staging, name).write_bytes(content)
        if _are_alike(Path(staging), folder):
            (folder / "models").mkdir(exist_ok=True)
            for path in Path(staging, "models").iterdir():
                path.replace(folder / "models" / path.name)
            return None
        archive = _archive(folder)
        for path in reversed(_present(Path(staging))):  # the manifest last, once it is true
            path.replace(folder / path.name)
    return archive


def write_table(frame: pd.DataFrame, path: Path) -> None:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    guarded = frame.replace(f"^(?={_FORMULA})", "'", regex=True)
    _map_text(guarded, escape_cell).to_csv(path, index=False)


def _map_text(frame: pd.DataFrame, convert: Callable[[str], str]) -> pd.DataFrame:
    """Apply `convert` to the column names, and once to each distinct string cell."""
    changes = {
        name: changed
        for name, column in frame.select_dtypes(["object", "string"]).items()
        if (
            changed := {
                c: convert(c) for c in column.unique() if isinstance(c, str) and convert(c) != c
            }
        )
    }
    return frame.replace(changes).rename(columns=convert)


def _hash_file(path: Path) -> str:
    return sha256(path.read_bytes()).hexdigest()


def _hash_manifest(manifest: dict[str, Any]) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return sha256(json.dumps(content).encode()).hexdigest()


def manifest_of(folder: Path) -> dict[str, Any]:
    if not (manifest := manifest_in(folder)):
        raise InputError(f"{folder} holds no results: it has no {MANIFEST} from `testbed run`.")
    if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(f"{folder} has format version {version}. Upgrade the testbed to read it.")
    return manifest


def read(folder: Path) -> Tables:
    manifest, tables = manifest_of(folder), {}
    is_version_1 = manifest["format_version"] == 1 and "checksum" not in manifest
    if not is_version_1 and manifest.get("checksum") != _hash_manifest(manifest):
        raise InputError(f"{folder / MANIFEST} was changed: it does not match its checksum.")
    for name, table in TABLES.items():
        try:
            tables[table] = _read_table(folder / name, manifest, is_version_1)
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"{folder / name} is missing or was changed: {error}") from None
    stored = Tables(**tables, manifest=manifest)
    return migrate_from_version_1(stored) if is_version_1 else stored


def _read_table(path: Path, manifest: dict[str, Any], is_version_1: bool) -> pd.DataFrame:
    sweep, about = manifest["scenario"]["sweep"], manifest["tables"][path.name]
    text = [name for name in about["columns"] if name in [*_LABELS, *_ID_LISTS, *sweep]]
    table = pd.read_csv(
        path,
        header=0,
        names=None if is_version_1 else about["columns"],
        dtype=dict.fromkeys(text, str),
        keep_default_na=False,
        na_values={name: [""] for name in about["columns"] if name not in text},
        low_memory=False,
    )
    if not is_version_1:
        if _hash_file(path) != about["sha256"]:
            raise ValueError("its SHA-256 is not the one that the manifest lists.")
        table = _map_text(table, unescape_cell).set_axis(about["columns"], axis=1)
    table = table.replace(f"^'(?={_FORMULA})", "", regex=True)
    if list(table) != about["columns"] or len(table) != about["rows"]:
        raise ValueError("it does not have the columns and rows that the manifest lists.")
    for key, values in sweep.items():
        numbers = [value for value in values if isinstance(value, int | float)]
        known = {str(form): value for value in numbers for form in (value, float(value))}
        table[key] = [known.get(cell, cell) for cell in table[key]]
    whole = [] if path.name == "summary.csv" else [name for name in table if name in COUNTS]
    return table.astype(dict.fromkeys(whole, "Int64"))


def _are_alike(one: Path, other: Path) -> bool:
    manifests = [manifest_in(folder) or {} for folder in (one, other)]
    if any(manifest.get("checksum") != _hash_manifest(manifest) for manifest in manifests):
        return False
    manifests = [manifest | {"command": None, "checksum": None} for manifest in manifests]
    same, *_ = filecmp.cmpfiles(one, other, TABLES, shallow=False)
    return len(same) == len(TABLES) and manifests[0] == manifests[1]


def _present(folder: Path) -> list[Path]:
    return [folder / name for name in _FILES if (folder / name).exists()]


def manifest_in(folder: Path) -> dict[str, Any] | None:
    """If the folder has one of ours."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        return manifest if manifest["format"] == FORMAT else None
    return None


def _archive(folder: Path) -> Path | None:
    if not (present := _present(folder)):
        return None
    numbered = (folder / "earlier" / str(number) for number in count(1))
    archive = next(path for path in numbered if not path.exists())
    archive.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".", suffix=UNFINISHED) as drafts:
        (draft := Path(drafts, archive.name)).mkdir()
        for path in present:  # copied, so that one place or the other has them all at any time
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, draft / path.name)
        draft.replace(archive)
    for path in present:  # the manifest first, so that it never vouches for a part
        remove(path)
    return archive
