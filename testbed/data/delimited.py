"""Parse one block of a delimited file into an Arrow table, without losing a row silently."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from testbed.data.dialect import Dialect
from testbed.data.names import decoded
from testbed.data.streams import MAX_LINE_BYTES
from testbed.errors import InputError


class ParsedBlock(NamedTuple):
    table: pa.Table
    remark_count: int
    """Lines that are not rows, such as a footer."""
    multiline_cell_count: int


def parse_block(
    header: list[str], dialect: Dialect, text_columns: list[str], block: bytes
) -> ParsedBlock:
    """Arrow infers no type for `text_columns`, where 10.1 and 10.10 are different values."""
    ragged: list[pa.csv.InvalidRow] = []

    def record_ragged_row(row: pa.csv.InvalidRow) -> str:
        if row.text.strip(f" \t{dialect.separator}"):
            ragged.append(row)
        return "skip"

    has_quotes = dialect.is_quoted and b'"' in block
    table = pa.csv.read_csv(
        pa.py_buffer(block),
        pa.csv.ReadOptions(column_names=header, use_threads=False, block_size=MAX_LINE_BYTES),
        pa.csv.ParseOptions(
            delimiter=dialect.separator,
            quote_char=has_quotes and '"',
            newlines_in_values=has_quotes,
            invalid_row_handler=record_ragged_row,
        ),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(text_columns, pa.binary()),
            decimal_point=dialect.decimal or ".",
            null_values=[""],
        ),
    )
    _validate_ragged_rows(ragged, len(header))
    multiline_cell_count = _count_multiline_cells(table, dialect.separator) if has_quotes else 0
    return ParsedBlock(table, len(ragged), multiline_cell_count)


def _validate_ragged_rows(ragged: list[pa.csv.InvalidRow], column_count: int) -> None:
    if swallowing := [row.text for row in ragged if row.text.strip().splitlines()[1:]]:
        raise _make_quote_error(f"a row of other than {column_count} cells", swallowing[0])
    for row in ragged:
        if row.text.startswith("#"):
            continue
        if row.actual_columns == 1 and not row.text[0].isdigit():
            break  # a heading such as "Summary", and whatever stands under it
        raise InputError(
            f"a row has {row.actual_columns} cells where the header has {column_count}: "
            f"{row.text[:80]!r}. Mend or remove it."
        )


def _count_multiline_cells(table: pa.Table, separator: str) -> int:
    """Raise `InputError` for a cell whose lines have the shape of rows."""
    cell_count = 0
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.type not in (pa.string(), pa.binary()):
            continue
        multiline = column.filter(pc.match_substring_regex(column, "[\r\n]"))
        cell_count += len(multiline)
        for cell in map(decoded, multiline.cast(pa.binary()).to_pylist()):
            first, *others = (line.count(separator) for line in cell.splitlines())
            if table.num_columns - 1 in (*others, first + sum(others[-1:])):
                raise _make_quote_error(f"a cell of column {name!r}", cell)
    return cell_count


def _make_quote_error(subject: str, text: str) -> InputError:
    return InputError(
        f"{subject} spans {len(text.splitlines()):,} lines, starting with {text[:80]!r}. "
        'A stray " probably opens a quoted cell there. Remove or escape it.'
    )
