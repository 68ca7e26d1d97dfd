"""Read a file or a DataFrame as a stream of Arrow tables, so that memory need not hold it all."""

import csv
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from testbed.data.dataset import Ledger
from testbed.data.delimited import parse_block
from testbed.data.dialect import sniff
from testbed.data.directories import format_of
from testbed.data.lists import format_lists
from testbed.data.names import NameIndex, decoded, folded, tidy
from testbed.data.options import FRAME, DataOptions
from testbed.data.streams import DECOMPRESSION_ERRORS, read_blocks, validate_expansion
from testbed.data.threads import threaded
from testbed.errors import InputError

MOST_COLUMNS = 5000
_HEAD = 2**18  # bytes that the dialect is judged on
_BLOCK_ROWS = 2**16
_UNREADABLE = (OSError, UnicodeError, csv.Error, pa.ArrowException, *DECOMPRESSION_ERRORS)


@dataclass(frozen=True)
class Sheet:
    name: str
    header: list[str]
    chunks: Iterator[pa.Table]
    decimal: str | None
    row_count: int = 0
    """If the format states it before the rows."""

    def add_constant_columns(self, values: Mapping[str, str]) -> Sheet:
        """Return the sheet with a column for each key of `values` that it lacks."""
        existing = NameIndex(self.header)
        added = {name: value for name, value in values.items() if not existing.find(name)}

        def extend_chunk(chunk: pa.Table) -> pa.Table:
            for name, value in added.items():
                chunk = chunk.append_column(name, pa.repeat(value, len(chunk)))
            return chunk

        return replace(self, header=[*self.header, *added], chunks=map(extend_chunk, self.chunks))


@contextmanager
def open_sheet(
    source: Path | pd.DataFrame,
    options: DataOptions,
    is_text_column: Callable[[str], bool],
    ledger: Ledger,
) -> Iterator[Sheet]:
    """Errors raised while the sheet is open are made to name it."""
    try:
        if isinstance(source, pd.DataFrame):
            yield _from_frame(source, options)
        elif format_of(source) in (".parquet", ".pq"):
            with _open_parquet(source) as file:
                header = _distinct(file.schema_arrow.names)
                chunks = (
                    pa.table(list(map(format_lists, batch.columns)), names=header)
                    for batch in file.iter_batches(_BLOCK_ROWS)
                )
                yield Sheet(source.name, header, chunks, options.decimal, file.metadata.num_rows)
        else:
            with closing(read_blocks(source, options.encoding)) as blocks:
                yield _from_text(source.name, blocks, options, is_text_column, ledger)
    except (InputError, *_UNREADABLE) as error:
        if isinstance(error, InputError) and error.place:
            raise
        name = source if isinstance(source, Path) else "the DataFrame"
        raise InputError(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def as_column(series: pd.Series[Any], decimal: str | None) -> pa.ChunkedArray:
    if series.dtype.kind in "iuf":
        array = pa.array(series.to_numpy(float, na_value=float("nan")))
    elif series.dtype.kind in "mM":
        array = pa.array(series)
    elif isinstance(series.dtype, pd.ArrowDtype) or _is_list_series(series):
        array = format_lists(pa.table([pa.array(series)], names=[""]).column(0).combine_chunks())
    else:
        if series.dtype == object and pd.api.types.infer_dtype(series) != "string":
            series = series.map(partial(_format_cell, decimal=decimal), na_action="ignore")
        array = pa.array(series.astype("string"))
    return pa.table([array], names=[""]).column(0)


def _format_cell(cell: object, decimal: str | None) -> str:
    if isinstance(cell, bytes):
        return decoded(cell)
    return str(cell).replace(".", decimal or ".") if isinstance(cell, Number) else str(cell)


def _is_list_series(series: pd.Series[Any]) -> bool:
    """NumPy's text for an array would drop digits, so arrays of numbers are converted as lists."""
    if series.dtype != object or (cells := series.dropna()).empty:
        return False
    return all(
        isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype.kind in "iuf"
        for cell in cells
    )


def _open_parquet(path: Path) -> pa.parquet.ParquetFile:
    metadata = pa.parquet.read_metadata(path)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    validate_expansion(sum(group.total_byte_size for group in row_groups), path.stat().st_size)
    # As dictionaries, repeated strings take no more memory than they do in the file.
    strings = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
    return pa.parquet.ParquetFile(
        path, metadata=metadata, read_dictionary=strings, pre_buffer=False
    )


def _from_frame(frame: pd.DataFrame, options: DataOptions) -> Sheet:
    header = _distinct(map(str, frame.columns))

    def to_arrow(start: int) -> pa.Table:
        columns = (column for _, column in frame.iloc[start : start + _BLOCK_ROWS].items())
        return pa.table([as_column(column, options.decimal) for column in columns], names=header)

    chunks = map(to_arrow, range(0, len(frame), _BLOCK_ROWS))
    return Sheet(FRAME, header, chunks, options.decimal)


def _from_text(
    name: str,
    blocks: Iterator[bytes],
    options: DataOptions,
    is_text_column: Callable[[str], bool],
    ledger: Ledger,
) -> Sheet:
    first_block = b""
    while len(first_block) < _HEAD and (block := next(blocks, None)):
        first_block += block
    head = first_block[: first_block.find(b"\n", _HEAD) + 1 or None].splitlines(keepends=True)
    lines = list(map(decoded, head))
    if not "".join(lines).strip():
        raise InputError("the file is empty.")
    dialect = sniff(lines, options.decimal)
    header = _distinct(dialect.header)
    parse = partial(parse_block, header, dialect, list(filter(is_text_column, header)))

    def chunks() -> Iterator[pa.Table]:
        first_rows = first_block[sum(map(len, head[: dialect.lines_above])) :]
        multiline_cell_count = 0
        for parsed in threaded(parse, filter(None, chain([first_rows], blocks))):
            ledger.rows_read += parsed.remark_count
            ledger.drop_rows("a line of text, not a flow", parsed.remark_count)
            multiline_cell_count += parsed.multiline_cell_count
            yield parsed.table
        if multiline_cell_count:
            ledger.notes.append(
                f"{name} has {multiline_cell_count:,} quoted cells that span several lines."
            )

    return Sheet(name, header, chunks(), dialect.decimal)


def _distinct(header: Iterable[str]) -> list[str]:
    """Name blank and repeated columns as pandas does, so that a file it saved reads the same."""
    names: dict[str, str] = {}
    for position, written in enumerate(header):
        if position == MOST_COLUMNS:
            raise InputError(f"it has over {MOST_COLUMNS:,} columns, the limit. Is it transposed?")
        name = base = tidy(written).strip('"') or f"Unnamed: {position}"
        copies = 0
        while folded(name) in names:
            copies += 1
            name = f"{base}.{copies}"
        names[folded(name)] = name
    return list(names.values())
