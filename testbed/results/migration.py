"""Bring stored results of an earlier format version up to the current one, in memory."""

from dataclasses import replace

import pandas as pd

from testbed.results.tables import Tables

_VERSION_1_NOTE = (
    "These results have format version 1, whose detection and false alarm rates count distinct "
    "rows, not flows. Run the scenario again to count flows."
)


def migrate_from_version_1(stored: Tables) -> Tables:
    """Version 1 has no data notes, and did not record in how many rounds a model changed."""
    datasets = [data | {"notes": [_VERSION_1_NOTE]} for data in stored.manifest["data"]]
    runs = stored.runs.assign(updated_rounds=pd.Series(dtype="Int64"))
    return replace(stored, runs=runs, manifest=stored.manifest | {"data": datasets})
