"""What `testbed.run` returns: the tables, and what they come to."""

from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Self

from testbed.errors import InputError, unknown
from testbed.files import expanded, write_atomically
from testbed.report import figures, grids, page, typesetting
from testbed.report.findings import Findings, findings_of
from testbed.report.paths import shorten_manifest_paths
from testbed.report.renderer import RENDERER_FAILURE, load_vega_bundle
from testbed.report.requirements import unmet
from testbed.report.validity import notes
from testbed.report.verdict import verdict
from testbed.results import store
from testbed.results.tables import Tables

_FIGURE_FORMATS = ("svg", "pdf")


class Results(Tables):
    @classmethod
    def read(cls, folder: str | PathLike[str]) -> Self:
        """The results that a run stored."""
        return cls(**vars(store.read(expanded(folder))))

    @cached_property
    def findings(self) -> list[Findings]:
        return findings_of(self)

    @cached_property
    def verdict(self) -> str:
        """A paragraph for each setting of a sweep."""
        paragraphs = (
            f"With {found.name}: " * bool(found.name) + " ".join(verdict(found))
            for found in self.findings
        )
        return "\n\n".join(paragraphs)

    @cached_property
    def notes(self) -> list[str]:
        """Reasons to doubt the verdict."""
        return notes(self, self.findings)

    @cached_property
    def unmet(self) -> list[str]:
        """How the results fall short of the scenario's `require`."""
        return list(unmet(self.findings))

    def to_html(self) -> str:
        """The whole report, as one page that needs no network."""
        return page.report(
            self.findings, shorten_manifest_paths(self.manifest), self.notes, self.unmet
        )

    def to_markdown(self) -> str:
        return typesetting.markdown(grids.all_grids(self.findings))

    def to_latex(self) -> str:
        return typesetting.latex(grids.all_grids(self.findings))

    def save_figures(
        self,
        folder: str | PathLike[str],
        format: str = "svg",
        *,
        attack: str | None = None,
        defense: str | None = None,
        setting: int | None = None,
    ) -> list[Path]:
        """The report's figures for one attack, defense and setting, by default those that it
        opens on. Settings are counted from 1, in the sweep's order."""
        if format not in _FIGURE_FORMATS:
            raise InputError(unknown("figure format", format, _FIGURE_FORMATS))
        if setting is not None and not 1 <= setting <= len(self.findings):
            raise InputError(f"settings run from 1 to {len(self.findings)}.")
        choice = figures.choose(self.findings, setting and setting - 1, attack, defense)
        (folder := expanded(folder)).mkdir(parents=True, exist_ok=True)
        drawn = figures.drawn(self.findings, self.manifest, choice, format)
        for name, content in drawn.items():
            if content:
                write_atomically(folder / name, content)
            else:  # it would pass for one of this choice
                (folder / name).unlink(missing_ok=True)
        return [folder / name for name, content in drawn.items() if content]

    def __repr__(self) -> str:
        data = ", ".join(dataset["dataset"] for dataset in self.manifest["data"])
        return f"<Results: {len(self.runs)} runs on {data} data>"

    def _repr_html_(self) -> str:
        return page.summary(self.findings, self.manifest, self.notes, self.unmet)


def write_report(results: Results, folder: Path) -> str:
    """Write the page and its tables, and return a sentence that says where the page is."""
    for name, content in [
        (store.PAGE, results.to_html()),
        (store.MARKDOWN, results.to_markdown()),
        (store.LATEX, results.to_latex()),
    ]:
        write_atomically(folder / name, content.encode())
    return f"The report is {folder / store.PAGE}." + f" {RENDERER_FAILURE}" * (
        not load_vega_bundle()
    )
