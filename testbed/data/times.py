"""Parse the time column of `split: time`, without guessing the order of day and month."""

import re
from datetime import datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from testbed.data import cells
from testbed.data.known import KnownData
from testbed.data.names import MISSING
from testbed.errors import InputError

_MIXED = "mixed"  # pandas' name for inferring each value's format
_FIRST_MORNING_HOUR = 8
_HOUR = 3600
_EXAMPLE_FORMATS = '"%d/%m/%Y %H:%M:%S", or a list of formats to try in turn'


def parse_times(
    column: pa.ChunkedArray, formats: list[str], decimal: str | None
) -> NDArray[np.float64]:
    """Return numbers that sort as the times do, with NaN where there is none."""
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return _to_seconds(pd.to_datetime(column.to_pandas(), utc=True))
    if not formats and cells.is_numeric(column):
        return np.asarray(column.cast(pa.float64(), safe=False).to_numpy())
    values, indices = cells.distinct(column)
    texts = values.to_pandas().str.strip()
    seconds = cells.parse_numbers(values, decimal)
    is_set = ~texts.str.lower().isin(MISSING).to_numpy()
    if np.isnan(seconds[is_set]).any() or any("%" in each for each in formats):
        seconds = np.full(len(texts), np.nan)
    for time_format in formats or ["ISO8601"]:
        if (is_unread := is_set & np.isnan(seconds)).any():
            seconds[is_unread] = _parse_with_format(texts[is_unread], time_format)
    if len(unread := texts[is_set & np.isnan(seconds)]):
        raise InputError(
            f"cannot read the time {unread.iloc[0]!r} without guessing. "
            f"Set data.time_format, for example to {_EXAMPLE_FORMATS}."
        )
    return np.asarray(seconds[indices])


def correct_twelve_hour_clock(
    seconds: NDArray[np.float64], formats: list[str], known: type[KnownData]
) -> int:
    """Move afternoon times that were written without PM, in place. Return how many there were."""
    hours = seconds // _HOUR % 24
    if any("%p" in each for each in formats) or ((hours < 1) | (hours > 12)).any():
        return 0
    if year := known.twelve_hour_clock_year:
        start, stop = (pd.Timestamp(y, 1, 1).timestamp() for y in (year, year + 1))
        if not ((seconds < start) | (seconds >= stop)).any():
            seconds[is_afternoon := hours < _FIRST_MORNING_HOUR] += 12 * _HOUR
            return int(is_afternoon.sum())
    is_iso = all(each.startswith(("ISO8601", "%Y-%m-%d")) for each in formats)
    if not is_iso and (hours == 1).any() and (hours == 12).any() and (np.diff(seconds) < 0).any():
        raise InputError(
            "the hours run from 1 to 12, as on a 12-hour clock without AM or PM, so their order is "
            "ambiguous. Write the times in ISO 8601, and remove this key.",
            ("time_format",),
        )
    return 0


def _parse_with_format(texts: pd.Series[str], time_format: str) -> NDArray[np.float64]:
    if time_format == _MIXED:
        return _parse_mixed(texts)
    if re.fullmatch("(%[YymdjHMS])+", time_format):  # a numeric column has lost its leading zero
        width = len(datetime(2000, 1, 1).strftime(time_format))
        texts = texts.where(texts.str.len() != width - 1, "0" + texts)
    return _convert_to_seconds(texts, time_format)


def _parse_mixed(texts: pd.Series[str]) -> NDArray[np.float64]:
    seconds = _convert_to_seconds(texts, _MIXED)
    is_year_first = texts.str.match(r"\d{4}").to_numpy()
    differs = np.abs(seconds - _convert_to_seconds(texts, _MIXED, dayfirst=True)) > 0
    if len(ambiguous := texts[differs & ~is_year_first]):
        raise InputError(
            f"the time {ambiguous.iloc[0]!r} is ambiguous: the day or the month may come first. "
            f"Set data.time_format, for example to {_EXAMPLE_FORMATS}."
        )
    return seconds


def _convert_to_seconds(
    texts: pd.Series[str], time_format: str, dayfirst: bool = False
) -> NDArray[np.float64]:
    try:
        return _to_seconds(
            pd.to_datetime(texts, format=time_format, dayfirst=dayfirst, errors="coerce", utc=True)
        )
    except (ValueError, re.error) as error:
        raise InputError(f"{error}.", ("time_format",)) from None


def _to_seconds(times: pd.Series[Any]) -> NDArray[np.float64]:
    return np.array((times - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), np.float64)
