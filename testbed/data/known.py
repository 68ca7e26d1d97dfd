"""Data sets that the testbed knows by their header. Declare one by subclassing `KnownData`."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import ClassVar

from testbed.data.names import NameIndex, is_label, squashed, tidy
from testbed.registry import Component

_MATCHING_SHARE = 0.8  # of a file's columns, so that both a subset and a few extras pass
_FEWEST_MATCHES = 5


class KnownData(Component):
    """A declaration. Names in it match regardless of letter case, spaces and punctuation."""

    kind = "dataset"

    title: ClassVar[str] = ""

    columns: ClassVar[Sequence[str]] = ()
    """Every column that a file may have."""
    headerless: ClassVar[bool] = False
    """Whether files may come without a header, with `columns` in that order."""
    label: ClassVar[str | None] = None
    label_in_file_name: ClassVar[str | None] = None
    """For files with no label column, a pattern whose first group is the label."""
    label_pattern: ClassVar[str | None] = None
    """A regular expression that every label matches as written, if that identifies the data set."""
    benign: ClassVar[str | None] = None
    attack_flag: ClassVar[str | None] = None
    """A 0/1 column. A row with 0 there and an empty label is `benign`, and is not dropped."""

    classes: ClassVar[Sequence[str]] = ()
    identifying_classes: ClassVar[Sequence[str]] = ()
    """If set, the declaration applies only to data with one of these and no undeclared class."""
    spellings: ClassVar[Mapping[str, str]] = {}
    """Class by regular expression, for labels that differ from it in letters or digits."""
    groups: ClassVar[Mapping[str, Sequence[str]]] = {}
    grouped: ClassVar[bool] = False
    """Whether the groups are the classes by default."""

    drop: ClassVar[Mapping[str, str]] = {}
    """Column: why."""
    text: ClassVar[Sequence[str]] = ()
    """Columns that are categories even if most of their cells are numbers."""
    controllable: ClassVar[Sequence[str]] = ()
    """Features that a sender of traffic can set. A backdoor's trigger uses the first three."""

    twelve_hour_clock_year: ClassVar[int | None] = None
    """The capture's year, if its timestamps write 13:00 to 19:59 as 1:00 to 7:59, with no PM."""

    homepage: ClassVar[str | None] = None
    base_url: ClassVar[str] = ""
    downloads: ClassVar[Mapping[str, str]] = {}
    """File name under `base_url`: its SHA-256."""
    official_test: ClassVar[str | None] = None
    """A glob for the names of the publisher's test files."""
    official_test_row_count: ClassVar[int | None] = None
    """If set, it identifies the test file when a mirror has swapped the two files' names."""
    redundant_files: ClassVar[Mapping[str, str]] = {}
    """File name: the file that has all of its rows. It is skipped when both are given."""

    @classmethod
    def paragraphs(cls) -> list[str]:
        first, *others = super().paragraphs()
        return [f"{cls.title or cls.name}. {first}".strip(), *others]

    @classmethod
    def declares(cls, column: str) -> bool:
        return squashed(column) in _columns(cls)

    @classmethod
    def class_names(cls) -> list[str]:
        members = [name for names in cls.groups.values() for name in names]
        return [*members, *cls.groups, *cls.classes]

    @classmethod
    def class_of(cls, label: str) -> str | None:
        """The declared class that a label spells."""
        key = squashed(label)
        for pattern, name in cls.spellings.items():
            if re.fullmatch(pattern, key):
                return name
        return _classes(cls).get(key)

    @classmethod
    def group_of(cls, name: str) -> str:
        return next((group for group, members in cls.groups.items() if name in members), name)


def recognise(
    header: list[str], values: Callable[[str], Sequence[str]], are_all_labels: bool = False
) -> type[KnownData]:
    """Return the best fit, or the empty declaration.

    `values` gives a column's distinct cells: a sample of them, unless `are_all_labels`.
    """
    columns = NameIndex(header)

    def get_labels(known: type[KnownData]) -> list[str]:
        column = known.label and columns.find(known.label)
        return list(filter(is_label, map(tidy, values(column)))) if column else []

    def score_match(known: type[KnownData]) -> tuple[int, int, bool]:
        """Labels tell apart the data sets that were extracted with the same tool."""
        classes = set(map(known.class_of, get_labels(known))) - {None}
        return sum(map(known.declares, header)), len(classes), bool(known.label_pattern)

    def fits(known: type[KnownData]) -> bool:
        columns, classes, _ = score_match(known)
        distinctive = 4 * columns >= len(known.columns) or classes >= 3
        has_columns = distinctive and columns >= max(_FEWEST_MATCHES, _MATCHING_SHARE * len(header))
        return has_columns and _has_required_labels(known, get_labels(known), are_all_labels)

    return max(filter(fits, KnownData.all()), key=score_match, default=KnownData)


def _has_required_labels(known: type[KnownData], labels: list[str], are_all_labels: bool) -> bool:
    if pattern := known.label_pattern:
        return bool(labels) and all(re.fullmatch(pattern, label) for label in labels)
    if not known.identifying_classes:
        return True
    classes = set(map(known.class_of, labels))
    is_identified = not are_all_labels or not classes.isdisjoint(known.identifying_classes)
    return None not in classes and is_identified


def recognise_headerless(first_row: Sequence[str]) -> type[KnownData] | None:
    for known in KnownData.all():
        cells = dict(zip(known.columns, first_row, strict=False))
        is_benign = cells.get(known.attack_flag or "") == "0" and not cells.get(known.label or "")
        has_class = is_benign or known.class_of(cells.get(known.label or "", ""))
        if known.headerless and has_class and not any(first_row[len(known.columns) :]):
            return known
    return None


@cache
def _columns(known: type[KnownData]) -> frozenset[str]:
    return frozenset(map(squashed, [*known.columns, *known.drop, known.label or ""])) - {""}


@cache
def _classes(known: type[KnownData]) -> dict[str, str]:
    return {squashed(name): name for name in known.class_names()}
