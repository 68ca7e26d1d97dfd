"""Turn a column of cells into numbers and words."""

import re
from math import sumprod
from typing import Any
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from testbed.data.dialect import ambiguous_number
from testbed.data.names import MISSING, decoded, tidy

NO_WORD = 0

_WORDS_FOR_NUMBERS = {"true": 1.0, "false": 0.0, "inf": np.inf, "infinity": np.inf}
_WORDS_FOR_NUMBERS |= {"+inf": np.inf, "-inf": -np.inf, "-infinity": -np.inf}
_HEX = re.compile(r"0x[0-9a-f]{1,16}")
_CLOCK = re.compile(r"(?:(-?\d{1,6}) days?,? \+?)?(\d{1,9}):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_CLOCK_SECONDS = (86_400, 3600, 60, 1)
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_WITH_COMMA = re.compile(r"[-+]?\d[\d.]*,\d+")
_GROUPING = {".": ", '", ",": ". '", None: " '"}


def parse(
    column: pa.ChunkedArray, decimal: str | None, vocabulary: dict[int, str]
) -> tuple[NDArray[np.float32], NDArray[np.uint32] | None]:
    """Each cell's number, or NaN; and each cell's word as a key of `vocabulary`, if there are any.

    `0` and `0.0` are the same number even in a column of words, where the difference could tell
    which file a row came from.
    """
    if pa.types.is_duration(column.type):
        ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
        column = pc.divide(ticks, _TICKS_PER_SECOND[column.type.unit])
    if is_numeric(column):
        return _as_float32(column.cast(pa.float32(), safe=False).to_numpy()), None
    values, positions = distinct(column)
    numbers = parse_numbers(values, decimal)
    words = np.full(len(values), NO_WORD, np.uint32)
    others = np.flatnonzero(np.isnan(numbers))
    texts = [tidy(value).strip('"').removesuffix(".") for value in values.take(others).to_pylist()]
    numbers[others] = parse_numbers(pa.array(texts, pa.string()), decimal)
    for position, text in zip(others, texts, strict=True):
        lower = text.casefold()
        if lower in _WORDS_FOR_NUMBERS:
            numbers[position] = _WORDS_FOR_NUMBERS[lower]
        elif _HEX.fullmatch(lower):
            numbers[position] = int(text, 16)
        elif clock := _CLOCK.fullmatch(text):
            numbers[position] = sumprod(map(float, clock.groups("0")), _CLOCK_SECONDS)
        elif lower not in MISSING and np.isnan(numbers[position]):
            if decimal is None and _WITH_COMMA.fullmatch(text):
                raise ambiguous_number(text)
            # In flags such as `S` and `ShADad`, unlike in `TCP` and `Tcp`, case has a meaning.
            word = lower if len(text) > 2 and (text.isupper() or text.istitle()) else text
            words[position] = key = get_word_code(word)
            vocabulary[key] = word
    return _as_float32(numbers)[positions], words[positions] if words.any() else None


def get_word_code(word: str) -> int:
    return crc32(word.encode()) | 1


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """The column's different cells as text, and each row's position among them."""
    if pa.types.is_dictionary(column.type):
        array = column.combine_chunks()
        used = array.indices.dictionary_encode(null_encoding="encode")
        values, positions = distinct(pa.chunked_array([array.dictionary.take(used.dictionary)]))
        return values, positions[used.indices.to_numpy()]
    is_bytes = pa.types.is_binary(column.type)
    cells = (column if is_bytes else column.cast(pa.string())).fill_null("")
    encoded = cells.combine_chunks().dictionary_encode()
    values = encoded.dictionary
    if is_bytes:
        values = pa.array(map(decoded, values.to_pylist()), pa.string())
    return values, encoded.indices.to_numpy()


def is_numeric(column: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return any(kind(column.type) for kind in (*kinds, pa.types.is_duration))


def parse_numbers(texts: pa.Array, decimal: str | None) -> NDArray[np.float64]:
    """NaN where a text is not a number. Thousands may be grouped, in threes."""
    mark, grouping = f"[{decimal or '.'}]", f"[{_GROUPING[decimal]}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({grouping}\d{{3}})+)"
    pattern = rf"^[-+]?({whole}({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?$"
    texts = pc.utf8_trim_whitespace(texts)
    texts = pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
    for separator in _GROUPING[decimal]:
        texts = pc.replace_substring(texts, separator, "")
    numbers = pc.replace_substring(texts, ",", ".").cast(pa.float64())
    return np.array(numbers.to_numpy(zero_copy_only=False))


def _as_float32(numbers: NDArray[np.floating[Any]]) -> NDArray[np.float32]:
    """With one pattern of bits for zero and one for NaN, since rows are compared by their bits."""
    with np.errstate(over="ignore"):
        rounded = numbers.astype(np.float32, copy=False) + np.float32(0)
    rounded[np.isnan(rounded)] = np.nan
    return rounded
