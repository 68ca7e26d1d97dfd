"""Which attacks, defenses and models there are. Importing them means a wait for torch, so until
something else has done that, the answer comes from the last time that it was worked out."""

import json
import sys
from hashlib import sha256
from importlib.metadata import entry_points
from typing import TypedDict

from testbed.files import cache_folder, files_of, read_cache_file, write_cache_file
from testbed.registry import ENTRY_POINT_GROUP, Component, installed_plugin_packages


class Listed(TypedDict):
    summary: str
    parameters: list[str] | None
    """None if a validator of its own may take others."""


Index = dict[str, dict[str, Listed]]
"""By kind and name."""


def index() -> Index:
    if "torch" in sys.modules:  # so plugins of the user's own may have been defined
        return _from_definitions()
    path, sources = cache_folder() / "index.json", _sources()
    stored: Index | None = json.loads(read_cache_file(path) or b"{}").get(sources)
    if stored is None:
        stored = _from_definitions()
        write_cache_file(path, json.dumps({sources: stored}).encode())
    return stored


def _from_definitions() -> Index:
    from testbed.models.base import Model
    from testbed.plugins.attack import Attack
    from testbed.plugins.defense import Defense

    return {
        base.kind: {
            each.name: Listed(summary=each.paragraphs()[0], parameters=_parameters(each))
            for each in base.all()
        }
        for base in (Attack, Defense, Model)
    }


def _parameters(kind: type[Component]) -> list[str] | None:
    validators = kind.__pydantic_decorators__.model_validators.values()
    return None if sum(v.info.mode != "after" for v in validators) > 1 else list(kind.model_fields)


def _sources() -> str:
    """A digest that changes with any file of the testbed or of an installed plugin package."""
    files = [file for name in {"testbed", *installed_plugin_packages()} for file in files_of(name)]
    stats = [(file, file.stat().st_ctime_ns) for file in sorted(files) if file.exists()]
    points = sorted((point.name, point.value) for point in entry_points(group=ENTRY_POINT_GROUP))
    return sha256(repr((points, stats)).encode()).hexdigest()
