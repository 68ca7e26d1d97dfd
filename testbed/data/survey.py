"""Decide, from the first file's header and first rows, how all the files are read."""

from dataclasses import dataclass
from functools import cache

import pyarrow as pa

from testbed.data import cells
from testbed.data.dataset import Ledger
from testbed.data.known import KnownData, recognise
from testbed.data.leaks import looks_like_identifier
from testbed.data.lists import IRREGULAR_LISTS, MAX_LIST_LENGTH, find_list_lengths
from testbed.data.names import NameIndex, folded, squashed
from testbed.data.options import GENERIC, DataOptions
from testbed.data.roles import Roles, assign_roles, is_duration, reason_to_drop
from testbed.errors import InputError, at, listing

_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Survey:
    first_file: str
    header: list[str]
    known: type[KnownData]
    roles: Roles
    features: list[str]
    """In an order that does not depend on the file's."""
    list_lengths: dict[str, int]
    """By feature column that holds fixed-length lists of numbers."""

    def is_suspect(self, column: str) -> bool:
        """Whether to judge a column by its content, since nobody has vouched for it."""
        return column not in self.roles.kept and not self.known.declares(column)

    def is_text(self, column: str) -> bool:
        return squashed(column) in map(squashed, self.known.text)

    def match(self, header: list[str], ledger: Ledger) -> dict[str, str]:
        """A file's name for each column that is needed. Its others must be ones to drop."""
        roles = self.roles
        needed = [*self.features, *filter(None, [roles.label, roles.time, roles.site])]
        columns, dropped = NameIndex(header), NameIndex(ledger.dropped)
        found = {name: match for name in needed if (match := columns.find(name))}
        matched = set(found.values())
        extra = [name for name in header if name not in matched and not dropped.find(name)]
        ledger.dropped |= {name: why for name in extra if (why := reason_to_drop(name, self.known))}
        differences = {
            "lacks": [name for name in needed if name not in found],
            "adds": [name for name in extra if name not in ledger.dropped],
        }
        if said := [f"{verb} {listing(names, 5)}" for verb, names in differences.items() if names]:
            raise InputError(
                f"its columns differ from {self.first_file}'s: it {' and '.join(said)}. "
                "Choose files of one layout, with their own folder or a glob."
            )
        return found


def take_survey(
    file: str, chunk: pa.Table, options: DataOptions, site_column: str | None, ledger: Ledger
) -> Survey:
    sample = chunk.slice(0, _SAMPLE_ROWS)

    @cache
    def values(column: str) -> list[str]:
        return list(cells.distinct(sample[column])[0].to_pylist())

    nested = [field.name for field in sample.schema if pa.types.is_nested(field.type)]
    header = [name for name in sample.column_names if name not in nested]
    if options.dataset is None:
        known = recognise(header, values)
    else:
        with at("dataset"):
            known = KnownData if options.dataset == GENERIC else KnownData.named(options.dataset)
    roles = assign_roles(header, values, known, options, site_column)
    ledger.dropped = roles.dropped | dict.fromkeys(nested, "holds lists, not values")

    survey = Survey(file, header, known, roles, features=[], list_lengths={})
    for name in sorted(header, key=lambda name: (squashed(name), folded(name))):
        if name == roles.label or name in roles.dropped:
            continue
        doubtful = survey.is_suspect(name) and not is_duration(name)  # which looks like a time
        # A column that Arrow read as numbers holds no addresses, dates or lists.
        texts = [] if cells.is_numeric(sample[name]) else values(name)
        if lengths := find_list_lengths(texts):
            if len(lengths) > 1 or max(lengths) > MAX_LIST_LENGTH:
                ledger.dropped[name] = IRREGULAR_LISTS
            else:
                survey.features.append(name)
                survey.list_lengths[name] = max(lengths)
        elif doubtful and (reason := looks_like_identifier(texts, len(sample))):
            ledger.dropped[name] = reason
        else:
            survey.features.append(name)
    return survey
