"""From labels as they were written to classes."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from testbed.data.dataset import NO_BENIGN, Ledger
from testbed.data.known import KnownData
from testbed.data.names import find, folded, is_label, squashed, tidy
from testbed.data.options import DataOptions
from testbed.data.roles import BENIGN_NAMES
from testbed.errors import InputError, listing, unknown

UNLABELLED = -1
MOST_CLASSES = 1000

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0*")
_SCIENTIFIC_NUMBER = re.compile(r"-?\d\.\d+[eE]\+\d\d")  # as numpy.savetxt writes whole numbers


class Labels:
    """Gives each class a code as the rows stream past. Spellings of one label share a code."""

    def __init__(self, known: type[KnownData], options: DataOptions) -> None:
        self._known, self._options = known, options
        self._grouped = options.classes == "grouped" or (
            known.grouped and options.classes != "fine"
        )
        if self._grouped and not known.groups:
            raise InputError(
                "this data has no known groups. Make some with data.rename.", ("classes",)
            )
        self._codes: dict[str, int] = {}
        self._spellings: list[Counter[str]] = []
        self._written: dict[str, int] = {}
        self._blanks: Counter[str] = Counter()
        self._renamed: set[str] = set()

    @property
    def recognised(self) -> bool:
        """Whether these are the declared data set's own labels, and not just its columns."""
        return not self._known.class_names() or all(map(self._known.class_of, self._written))

    def code(self, written: str, rows: int) -> int:
        written = tidy(written).strip('"')
        if not is_label(written) and not self._is_requested(written):
            self._blanks[written] += rows
            return UNLABELLED
        name = self._class_of(written)
        code = self._codes.setdefault(folded(name), len(self._codes))
        if code == MOST_CLASSES:
            raise InputError(f"found over {MOST_CLASSES} classes. Is data.label the right column?")
        if code == len(self._spellings):
            self._spellings.append(Counter())
        self._spellings[code][name] += rows
        self._written[written] = code
        return code

    @property
    def written(self) -> list[str]:
        """Each distinct label so far, as the files spell it."""
        return list(self._written)

    def get_cap_groups(self) -> NDArray[np.int64]:
        """Return, for each code so far, the class whose share of `max_rows` its rows count in."""
        if self._options.classes != "binary":
            return np.arange(len(self._codes))
        # The benign class is settled only after the last row, so take every candidate.
        benign = {squashed(self._options.benign or "")} - {""} or {
            *self._benign_names,
            "0",
            "false",
        }
        return np.array([squashed(name) not in benign for name in self._codes], np.int64)

    def name(self, code: int) -> str:
        """The publisher's spelling if the data is theirs, and otherwise the commonest."""
        name = min(self._spellings[code].items(), key=lambda item: (-item[1], item[0]))[0]
        declared = self._known.class_of(name) or name
        return declared if folded(declared) == folded(name) and self.recognised else name

    def settle(
        self, codes: NDArray[np.int64], column: str, ledger: Ledger
    ) -> tuple[list[str], NDArray[np.int64], str | None]:
        """The final classes, each code's position among them, and the benign one."""
        if unused := self._options.rename.keys() - self._renamed:
            raise InputError(unknown("label", min(unused), self._written), ("rename",))
        names = {int(code): self.name(int(code)) for code in np.flatnonzero(np.bincount(codes))}
        benign = self._benign(list(names.values()), column)
        ledger.relabelled = {
            written: names[code]
            for written, code in sorted(self._written.items())
            if names.get(code, written) != written
        }
        if self._options.classes == "binary":
            attack = "Attack" if benign != "Attack" else "Other"
            names = {code: name if name == benign else attack for code, name in names.items()}
        classes = sorted(set(names.values()), key=folded)
        positions = np.zeros(len(self._codes), np.int64)
        positions[list(names)] = [classes.index(name) for name in names.values()]
        return classes, positions, benign

    @property
    def _benign_names(self) -> frozenset[str]:
        return BENIGN_NAMES | {squashed(self._known.benign or "benign")}

    def _is_requested(self, written: str) -> bool:
        """Return whether the options or the declaration make a class of this label."""
        named = [*self._options.rename, *filter(None, [self._options.benign])]
        return folded(written) in map(folded, named) or bool(self._known.class_of(written))

    def _class_of(self, written: str) -> str:
        name = f"{float(written):.17g}" if _SCIENTIFIC_NUMBER.fullmatch(written) else written
        name = whole[1] if (whole := _WHOLE_NUMBER.fullmatch(name)) else name
        declared = self._known.class_of(name) or name
        name = name if folded(name) == folded(declared) else declared  # see `name`
        group = self._known.group_of(declared) if self._grouped else name
        for old, new in self._options.rename.items():
            if folded(old) in map(folded, (written, name, group)):
                self._renamed.add(old)
                return new
        return group

    def _benign(self, names: list[str], column: str) -> str | None:
        if wanted := self._options.benign:
            if found := find(wanted, names):
                return found
            raise InputError(unknown("class", wanted, names), ("benign",))
        candidates = [name for name in names if squashed(name) in self._benign_names]
        is_flag = set(map(folded, names)) in ({"0", "1"}, {"false", "true"})
        if is_flag and not any(word in squashed(column) for word in BENIGN_NAMES):
            candidates = [min(names, key=folded)]
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise InputError(
                f"several classes look benign: {listing(candidates)}. Set data.benign to one, "
                f"or merge them with data.rename: {{{candidates[1]}: {candidates[0]}}}."
            )
        if self._blanks:
            ((blank, rows),) = self._blanks.most_common(1)
            raise InputError(
                f"no class of {column!r} looks benign, and {rows:,} rows have no label. If those "
                f'are the benign ones, set data.rename to {{"{blank}": Benign}}. Otherwise set '
                f"data.benign to one of: {listing(names)}."
            )
        if len(names) == 1 or (self._known.class_names() and self.recognised):
            return None  # a part of a data set, which can be looked at but not trained on
        raise InputError(
            f"cannot tell which class of {column!r} is benign. "
            f"Set data.benign to one of: {listing(names)}."
        )


def number_classes(
    labels: NDArray[np.int64], names: list[str], benign: str | None
) -> tuple[NDArray[np.int64], list[str], int]:
    """Return each code's class id, with the commonest class first and -1 for one with no rows."""
    counts = np.bincount(labels, minlength=len(names))
    order = sorted(np.flatnonzero(counts), key=lambda code: (-counts[code], folded(names[code])))
    ranks = np.full(len(names), -1)
    ranks[order] = np.arange(len(order))
    classes = [names[code] for code in order]
    return ranks, classes, classes.index(benign) if benign in classes else NO_BENIGN
