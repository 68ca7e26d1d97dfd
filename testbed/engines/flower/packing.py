"""Trials as the actors get them: with their rows, and the code of plugins that they lack."""

import sys
from pickle import PickleBuffer
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from testbed.errors import InputError
from testbed.journal.sources import local_imports, software
from testbed.registry import installed_plugin_packages, plugin_sources
from testbed.scenario.runs import Trial


def pack(trials: list[Trial], shared_disk: bool) -> tuple[bytes, list[Any], list[str], str]:
    """The first four fields of `Orders`."""
    parts = (part for t in trials for part in (t.world.model, *t.attacks, *t.pipeline.chain))
    homes = {kind.__module__.partition(".")[0] for kind in set(map(type, parts))}
    installed = installed_plugin_packages()
    own = set(plugin_sources)
    if not shared_disk:
        own |= {name for home in homes - installed for name in local_imports(home)} - installed
    by_value: list[ModuleType] = [sys.modules[name] for name in own if name in sys.modules]
    buffers: list[PickleBuffer] = []
    for module in by_value:
        cloudpickle.register_pickle_by_value(module)
    try:
        pickled = cloudpickle.dumps(trials, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise InputError(f"a plugin cannot be sent to the workers: {error}") from None
    finally:
        for module in by_value:
            cloudpickle.unregister_pickle_by_value(module)
    packages = sorted(homes & installed)
    arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    return pickled, arrays, packages, software(packages)
