"""Stream every file into one table, parsing only the columns that will be used."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from zlib import crc32

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from numpy.typing import NDArray

from testbed.data import cells
from testbed.data.cap import thin
from testbed.data.dataset import Ledger
from testbed.data.duplicates import DUPLICATE
from testbed.data.features import FeatureParser, get_element_names
from testbed.data.labels import UNLABELLED, Labels
from testbed.data.leaks import count_steps
from testbed.data.lists import IRREGULAR_LISTS
from testbed.data.names import find, folded, is_blank_label, squashed, tidy
from testbed.data.official import are_names_swapped, describe_split, find_test_files
from testbed.data.options import FRAME, DataOptions
from testbed.data.roles import is_used_partition_key, may_have_role
from testbed.data.sheets import Sheet, open_sheet
from testbed.data.survey import Survey, take_survey
from testbed.data.table import Table
from testbed.data.times import parse_times
from testbed.errors import InputError

# Peak memory while loading, measured with benchmarks/loading.py.
_BYTES_PER_CELL, _BYTES_PER_ROW = 8, 150


@dataclass(frozen=True)
class Part:
    source: Path | pd.DataFrame
    tested: bool = False
    """Whether its rows were set apart for testing."""
    partition_values: dict[str, str] = field(default_factory=dict)
    """Columns that its directories' names hold."""

    @property
    def name(self) -> str:
        return self.source.name if isinstance(self.source, Path) else FRAME


@dataclass
class Reader:
    """Parses chunks as the survey says, and remembers the labels and words that it meets."""

    options: DataOptions
    survey: Survey
    ledger: Ledger

    def __post_init__(self) -> None:
        self.labels = Labels(self.survey.known, self.options)
        self.parser = FeatureParser(self.survey.list_lengths)
        self.step_counts = defaultdict[str, NDArray[np.int64]](lambda: np.zeros(2, np.int64))
        """By feature, how often it rose and fell from one row to the next, in file order."""
        self.decimals: set[str] = set()
        """The files' decimal marks."""

    def read(self, sheet: Sheet, chunks: Iterator[pa.Table], number: int) -> Iterator[Table]:
        roles, columns = self.survey.roles, self.survey.match(sheet.header, self.ledger)
        self.decimals.update(filter(None, [sheet.decimal]))
        for chunk in chunks:
            self.ledger.rows_read += len(chunk)
            is_flagged_benign = self._find_flagged_benign(chunk)
            chunk = chunk.select(list(columns.values())).rename_columns(list(columns))
            labels = self._label_codes(chunk, is_flagged_benign, sheet.name)
            if not (labelled := labels != UNLABELLED).all():
                chunk, labels = chunk.filter(labelled), labels[labelled]
            if not len(chunk):
                continue
            sites = _site_keys(chunk[roles.site]) if roles.site else np.full(len(chunk), number)
            tags = {"label": labels, "site": sites, "flow_count": np.ones(len(chunk), np.int64)}
            table = Table({}, {}, tags)
            if roles.time:
                formats = self.options.time_formats
                table.tags["time"] = parse_times(chunk[roles.time], formats, sheet.decimal)
            for name in self.survey.features:
                self.parser.parse_column(name, chunk[name], sheet.decimal, table)
            for name, numbers in table.numbers.items():
                self.step_counts[name] += count_steps(numbers)
            yield table

    def _find_flagged_benign(self, chunk: pa.Table) -> NDArray[np.bool_]:
        flag = self.survey.known.attack_flag
        if column := flag and find(flag, chunk.column_names):
            return np.equal(cells.parse(chunk[column], ".", {})[0], 0)
        return np.zeros(len(chunk), bool)

    def _label_codes(
        self, chunk: pa.Table, is_flagged_benign: NDArray[np.bool_], file_name: str
    ) -> NDArray[np.int64]:
        known, column = self.survey.known, self.survey.roles.label
        if column is None:
            named = re.match(known.label_in_file_name or "", file_name)
            if not named or not known.class_of(named[1]):
                raise InputError("there is no label column, and the file is not named for a class.")
            return np.full(len(chunk), self.labels.code(named[1], len(chunk)))
        values, positions = cells.distinct(chunk[column])
        texts = values.to_pylist()
        if is_flagged_benign.any():
            is_blank = np.array(list(map(is_blank_label, texts)))[positions]
            positions = np.where(is_blank & is_flagged_benign, len(texts), positions)
            texts.append(known.benign)
        counts, codes = np.bincount(positions), np.full(len(texts), UNLABELLED)
        for position in np.flatnonzero(counts):
            value, rows = texts[position], counts[position]
            if folded(value) == folded(column) and _is_header(chunk, positions == position):
                self.ledger.drop_rows("repeats the header", rows)
            elif (code := self.labels.code(value, int(rows))) == UNLABELLED:
                unjudged = f"labelled {tidy(value)}, so not judged (data.rename keeps them)"
                self.ledger.drop_rows(
                    "no label" if is_blank_label(value.strip('"')) else unjudged, rows
                )
            else:
                codes[position] = code
        return np.asarray(codes[positions])


def gather(
    parts: list[Part], options: DataOptions, site_column: str | None, by_site: bool
) -> tuple[Table, Reader]:
    cap, ledger, reader, tables = options.max_rows, Ledger(), None, []
    is_text_column = partial(may_have_role, options=options, site_column=site_column)
    is_used_key = partial(is_used_partition_key, options=options, site_column=site_column)
    names, row_counts = [part.name for part in parts], [0] * len(parts)
    held_row_count = thinned_row_count = 0
    for number, part in enumerate(parts):
        with open_sheet(part.source, options, is_text_column, ledger) as opened:
            values = part.partition_values.items()
            sheet = opened.add_constant_columns({k: v for k, v in values if is_used_key(k)})
            chunks = filter(len, sheet.chunks)
            if (first := next(chunks, None)) is None:
                continue
            if reader is None:
                survey = take_survey(sheet.name, first, options, site_column, ledger)
                reader = Reader(options, survey, ledger)
                is_test = find_test_files(names, survey.known, options)
            for table in reader.read(sheet, chain([first], chunks), number):
                table.tags["tested"] = np.full(len(table), part.tested or is_test[number])
                tables.append(table)
                row_counts[number] += len(table)
                held_row_count += len(table)
                _validate_memory(max(held_row_count, 0 if cap else sheet.row_count), table)
                if cap and held_row_count > max(3 * cap, 1.5 * thinned_row_count):
                    tables = [Table.join(tables)]
                    groups = reader.labels.get_cap_groups()
                    thin(tables[0], cap, groups, by_site, ledger, final=False)
                    held_row_count = thinned_row_count = len(tables[0])
    if reader is None or not tables:
        raise InputError(f"{options.source} has no labelled rows.")
    table = Table.join(tables)
    if are_names_swapped(row_counts, is_test, survey.known):
        table.tags["tested"], is_test = ~table.tags["tested"], [not tested for tested in is_test]
    ledger.notes += describe_split(names, is_test, survey.known, options)
    for key in (key for part in parts for key in part.partition_values):
        if not is_used_key(key) and not find(key, reader.survey.header):
            ledger.dropped.setdefault(key, "a partition key, which says where or when")
    for name in sorted(reader.parser.irregular_lists):
        ledger.drop_column(name, IRREGULAR_LISTS)
        for element in get_element_names(name, reader.survey.list_lengths.pop(name)):
            table.drop(element)
    for name, cell_count in reader.parser.repeated_field_counts.items():
        ledger.repaired[name] = {"cut to the first of several values": cell_count}
    if cap:
        thin(table, cap, reader.labels.get_cap_groups(), by_site, ledger, final=True)
        flow_count = table.tags["flow_count"].sum()
        if DUPLICATE in ledger.dropped_rows and flow_count < sum(row_counts):
            ledger.notes.append(
                f"The rates count the {flow_count:,} of {sum(row_counts):,} flows that "
                "data.max_rows keeps, and so may miss a row that many flows repeat."
            )
    return table, reader


def _validate_memory(row_count: int, table: Table) -> None:
    needed = row_count * (_BYTES_PER_CELL * len(table.numbers) + _BYTES_PER_ROW)
    if needed > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{row_count:,} rows need about {needed / 1e9:,.0f} GB to load, and this machine has "
            f"{total / 1e9:.0f}. Set data.max_rows."
        )


def _is_header(chunk: pa.Table, rows: NDArray[np.bool_]) -> bool:
    """A column named Attack may well have a class named Attack, so look at the whole row."""
    (row,) = chunk.slice(int(rows.argmax()), 1).to_pylist()
    names = sum(squashed(str(cell)) == squashed(name) for name, cell in row.items())
    return 2 * names > len(row)


def _site_keys(column: pa.ChunkedArray) -> NDArray[np.int64]:
    values, positions = cells.distinct(column)
    keys = [crc32(folded(value).encode()) for value in values.to_pylist()]
    return np.array(keys, np.int64)[positions]
