"""Cells that hold several numbers: NFStream's fixed-length lists, and tshark's repeated fields."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from testbed.data.cells import distinct
from testbed.data.names import MISSING
from testbed.data.roles import is_hop_limit

MAX_LIST_LENGTH = 1000
IRREGULAR_LISTS = f"lists of varying length, or of over {MAX_LIST_LENGTH:,} values"

_NUMBER = r"(-?[\d.]+(e[-+]?\d+)?|0x[0-9a-f]+|nan|none|null|-?inf)"
_LIST = re.compile(rf"\[ *({_NUMBER}( *, *{_NUMBER})*)? *\]", re.IGNORECASE)
_REPEATED_FIELD = rf'(?i)^[\s"]*{_NUMBER}(, ?{_NUMBER})+[\s"]*$'
_GROUPED_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+")


def format_lists(array: pa.Array) -> pa.Array:
    """Convert an Arrow list of numbers to text such as `[1,2]`. Return any other array as it is."""
    element_type = (
        getattr(array.type, "value_type", None) if pa.types.is_nested(array.type) else None
    )
    if not element_type or not (
        pa.types.is_integer(element_type) or pa.types.is_floating(element_type)
    ):
        return array
    lists = array.cast(pa.list_(pa.string()))
    filled = pa.ListArray.from_arrays(lists.offsets, lists.values.fill_null("nan"))
    text = pc.binary_join_element_wise("[", pc.binary_join(filled, ","), "]", "")
    return pc.if_else(lists.is_null(), None, text)


def find_list_lengths(cells: Iterable[str]) -> set[int]:
    """Return the lengths of the non-empty lists in `cells`, if all are lists of numbers."""
    lengths = set()
    for cell in map(str.strip, cells):
        if cell.casefold() not in MISSING:
            if not (match := _LIST.fullmatch(cell)):
                return set()
            lengths.add(cell.count(",") + 1 if match[1] else 0)
    return lengths - {0}


def split_lists(column: pa.ChunkedArray, length: int) -> tuple[list[pa.ChunkedArray], bool]:
    """Return one text column for each element, and whether any list has another length.

    Such a list, an empty one and an empty cell give missing values.
    """
    values, indices = distinct(column)
    texts = pc.utf8_trim(values, "[] ")
    is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(MISSING))
    lists = pc.split_pattern(pc.if_else(is_missing, None, texts), ",")
    is_irregular = pc.not_equal(pc.list_value_length(lists), length)
    lists = pc.if_else(is_irregular, None, lists)
    columns = [pa.chunked_array([pc.list_element(lists, n).take(indices)]) for n in range(length)]
    return columns, bool(is_irregular.true_count)


def take_first_values(name: str, column: pa.ChunkedArray) -> tuple[pa.ChunkedArray, int]:
    """Cut cells such as `64,128` to their first value. Also return how many there were."""
    values, indices = distinct(column)
    is_repeated = pc.match_substring_regex(values, _REPEATED_FIELD)
    if not is_repeated.true_count or _has_grouped_thousands(name, values, is_repeated):
        return column, 0
    firsts = pc.if_else(is_repeated, pc.replace_substring_regex(values, ",.*", ""), values)
    return pa.chunked_array([firsts.take(indices)]), is_repeated.take(indices).true_count


def _has_grouped_thousands(name: str, values: pa.Array, has_comma: pa.Array) -> bool:
    """Tell a spreadsheet's `1,514` from tshark's `374,346`, by the range of a header field."""
    if pc.match_substring_regex(values, r",0\d\d").true_count:  # no field has a leading zero
        return True
    if pc.match_substring_regex(values, r"\d{4}").true_count:
        return False
    cells = [cell.strip(' "') for cell in values.filter(has_comma).to_pylist()]
    if not all(map(_GROUPED_THOUSANDS.fullmatch, cells)):
        return False
    if is_hop_limit(name):
        return any(int(part) >= 2**8 for cell in cells for part in cell.split(","))
    return name.startswith("frame.") or all(int(cell.replace(",", "")) < 2**16 for cell in cells)
