"""How a delimited file is written: its separator, its header's place, and its decimal mark."""

import csv
import re
from _csv import Reader
from collections import Counter
from dataclasses import dataclass
from typing import Any

from testbed.data.known import recognise_headerless
from testbed.data.names import squashed
from testbed.data.roles import LABEL_NAMES, is_dissector_field
from testbed.errors import InputError

_SEPARATORS = "\t;|,"  # a comma is the last choice, since it also turns up inside numbers
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 or 1,234: either reading fits


@dataclass(frozen=True)
class Dialect:
    separator: str
    header: list[str]
    lines_above: int
    """How many lines come before the first row of data."""
    decimal: str | None
    """None if nothing in the first lines shows it."""
    is_quoted: bool
    """False for Zeek's logs, in which a quote is an ordinary character."""


def sniff(lines: list[str], decimal: str | None) -> Dialect:
    """`lines` are the file's first ones. `decimal` is the user's word, if they gave it."""
    if "\x00" in lines[0]:
        raise InputError(
            "this is not UTF-8 text. If it is UTF-16, set data.encoding to utf-16; "
            "if it is a spreadsheet or an archive, save or unpack it as CSV."
        )
    is_quoted = not any(line.startswith("#fields") for line in lines)

    def read_rows(separator: str) -> Reader:
        quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
        return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting)

    separator = max(_SEPARATORS, key=lambda separator: _shape(read_rows(separator))[0])
    _, width = _shape(read_rows(separator))
    if width < 2:
        raise InputError("found one column only. Separate columns by commas, semicolons or tabs.")
    reader = read_rows(separator)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    first = next((n for n, (row, _) in enumerate(rows) if _is_data(row, width)), len(rows))

    # Titles, group names and units repeat themselves or leave gaps; column names do neither.
    header, above = max(rows[:first], key=lambda row: len(set(row[0]) - {""}), default=([], 0))
    if 2 * len(set(header)) <= width:
        if first == len(rows) or (known := recognise_headerless(rows[first][0])) is None:
            raise InputError("found no header. Put the columns' names on the first line.")
        header, above = list(known.columns[:width]), rows[first][1] - 1
    if header[:1] == ["#fields"]:  # as Zeek writes it
        header = header[1:]
    cells = [cell for row, _ in rows[first:] for cell in row]
    padded = header + [""] * (width - len(header))
    decimal = decimal or _decimal_mark(cells, separator, any(map(is_dissector_field, header)))
    return Dialect(separator, padded, above, decimal, is_quoted)


def _shape(rows: Reader) -> tuple[int, int]:
    """How many rows have the commonest width above one, and that width."""
    widths = Counter(map(len, rows))
    return max(((rows, width) for width, rows in widths.items() if width > 1), default=(0, 1))


def _is_data(row: list[str], width: int) -> bool:
    if 2 * sum(map(bool, row)) <= width or LABEL_NAMES.intersection(map(squashed, row)):
        return False
    return any(map(_NUMBER.fullmatch, row))


def _decimal_mark(cells: list[str], separator: str, is_from_tshark: bool) -> str | None:
    numbers = [cell for cell in cells if ("." in cell or "," in cell) and _NUMBER.fullmatch(cell)]
    votes = Counter(_vote(number) for number in numbers if not _GROUPED.fullmatch(number))
    if is_from_tshark and votes[","]:  # it joins a packet's repeated fields with commas
        fraction = "," if separator == ";" else r",0\d"
        if not votes["."] and (cell := next((n for n in numbers if re.search(fraction, n)), None)):
            raise ambiguous_number(cell)
        return "."
    if votes["."] or votes[","]:
        return max(".,", key=votes.__getitem__)
    if separator == ";" and (unclear := next(filter(_GROUPED.fullmatch, numbers), None)):
        raise ambiguous_number(unclear)
    return None


def _vote(number: str) -> str | None:
    """The last mark is the decimal one, unless it repeats: 1,234,567 has a decimal point."""
    last = number[max(number.rfind("."), number.rfind(","))]
    if number.count(last) == 1:
        return last
    return "." if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+", number) else None


def ambiguous_number(cell: str) -> InputError:
    return InputError(
        f"cannot tell whether the mark in {cell!r} is a decimal one. "
        'Set data.decimal to "." or ",".'
    )
