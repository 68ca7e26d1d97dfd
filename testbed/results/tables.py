"""The results of a study, as tables."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Tables:
    summary: pd.DataFrame
    """One row for each attack, defense and swept value: means over seeds, with intervals."""
    runs: pd.DataFrame
    """One row a run."""
    classes: pd.DataFrame
    """One row for each run and class."""
    rounds: pd.DataFrame
    """One row for each run and round."""
    confusions: pd.DataFrame
    """One row for each run, class and class that it was taken for."""
    partition: pd.DataFrame
    """One row for each seed, client and class that it holds."""
    divergences: pd.DataFrame
    """One row for each client that a defense gave more rows."""
    projection: pd.DataFrame
    """A sample of those rows and of real ones, in two dimensions."""
    manifest: dict[str, Any]

    @property
    def swept(self) -> list[str]:
        return list(self.manifest["scenario"]["sweep"])

    @cached_property
    def settings(self) -> list[tuple[dict[str, Any], Self]]:
        """Each combination of swept values, with its rows of every table."""
        if not self.swept:
            return [({}, self)]
        frames = {f.name: getattr(self, f.name) for f in fields(self) if f.name != "manifest"}
        groups = {name: dict(list(t.groupby(self.swept, sort=False))) for name, t in frames.items()}
        return [
            (
                dict(zip(self.swept, values, strict=True)),
                replace(self, **{n: groups[n].get(values, t[:0]) for n, t in frames.items()}),
            )
            for values in groups["runs"]
        ]
