"""Keep prepared data sets on disk. The cache only saves time, so its own troubles are ignored."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.data.dataset import Dataset, Ledger, NumericFeature, Rows, Schema
from testbed.data.known import KnownData
from testbed.data.threads import threaded
from testbed.files import cache_folder, read_cache_file, write_cache_file

_MOST_ENTRIES = 8
_ABOUT = "about.json"
_PLAIN = ["name", "synthetic", "citation", "label", "fingerprint"]
_PARTS = ["train", "test", "frequent"]
_LIBRARIES = ["numpy", "pandas", "pyarrow"]


def entry_for(files: list[Path], settings: object) -> Path:
    """A different one whenever a file, a setting, a declaration or the loader itself changes."""
    stats = [(file, file.resolve(), file.stat()) for file in files]
    fields = ["name", "citation", *KnownData.__annotations__]
    inputs = (
        [(*paths, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for *paths, stat in stats],
        settings,
        [[getattr(known, field) for field in fields] for known in KnownData.all()],
        [module.read_bytes() for module in sorted(Path(__file__).parent.glob("*.py"))],
        list(map(version, _LIBRARIES)),
    )
    return cache_folder() / "prepared" / hashlib.sha256(repr(inputs).encode()).hexdigest()


def read(entry: Path) -> Dataset | None:
    """Return None, and delete the entry, if any of its files is missing or has changed."""

    def array(name: str) -> NDArray[Any]:
        return np.asarray(np.load(entry / f"{name}.npy", mmap_mode="r"))

    # NumPy raises errors of many types on a corrupted header.
    with suppress(Exception):
        about = json.loads(read_cache_file(entry / _ABOUT) or b"")
        numeric = {name: NumericFeature(**f) for name, f in about["schema"]["numeric"].items()}
        parts: dict[str, Any] = {n: Rows(array(n), array(f"{n}_labels")) for n in _PARTS}
        data = Dataset(
            **{key: about[key] for key in _PLAIN},
            schema=Schema(**about["schema"] | {"numeric": numeric}),
            ledger=Ledger(**about["ledger"]),
            **parts,
            flow_weights=array("flow_weights"),
            sites=array("sites"),
        )
        fingerprint = compute_fingerprint(parts.values(), data.flow_weights)
        if (fingerprint, _hash_arrays([data.sites])) == (data.fingerprint, about["sites"]):
            os.utime(entry)
            return data
    shutil.rmtree(entry, ignore_errors=True)
    return None


def write(entry: Path, data: Dataset) -> None:
    about = {key: getattr(data, key) for key in _PLAIN} | {"sites": _hash_arrays([data.sites])}
    about |= {"schema": vars(data.schema), "ledger": vars(data.ledger)}
    arrays: dict[str, NDArray[Any]] = {"flow_weights": data.flow_weights, "sites": data.sites}
    for name in _PARTS:
        arrays |= {name: getattr(data, name).features, f"{name}_labels": getattr(data, name).labels}
    with suppress(OSError):
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # these are someone's flows
        with TemporaryDirectory(dir=entry.parent) as staging:
            (folder := Path(staging, entry.name)).mkdir()
            write_cache_file(folder / _ABOUT, json.dumps(about, default=vars).encode())
            list(threaded(lambda name: np.save(folder / name, arrays[name]), arrays))
            folder.rename(entry)
        newest_first = sorted(entry.parent.iterdir(), key=lambda path: -path.stat().st_mtime_ns)
        for stale in newest_first[_MOST_ENTRIES:]:
            shutil.rmtree(stale)


def compute_fingerprint(parts: Iterable[Rows], flow_weights: NDArray[np.float64]) -> str:
    arrays = [array for rows in parts for array in (rows.features, rows.labels)]
    return _hash_arrays([*arrays, flow_weights])


def _hash_arrays(arrays: list[NDArray[Any]]) -> str:
    layout = repr([(array.shape, array.dtype.str) for array in arrays]).encode()
    blocks = (block for array in arrays for block in np.array_split(array.ravel(), 8))
    digests = threaded(lambda block: hashlib.sha256(block.data).digest(), blocks)
    return hashlib.sha256(layout + b"".join(digests)).hexdigest()
