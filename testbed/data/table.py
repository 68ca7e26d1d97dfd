"""Parsed rows, column by column."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from testbed.data.cells import NO_WORD
from testbed.data.threads import threaded

_BLOCK_ROWS = 2**16
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Table:
    """Its operations work in place, a column at a time, so that memory never holds two copies."""

    numbers: dict[str, NDArray[np.float32]]
    """Every feature column, in a fixed order. NaN where a cell is missing or a word."""
    words: dict[str, NDArray[np.uint32]]
    """The columns that have words."""
    tags: dict[str, NDArray[Any]]
    """What else is known of each row: `label`, `site`, `tested`, `flow_count`, perhaps `time`."""

    def __len__(self) -> int:
        return len(self.tags["label"])

    @classmethod
    def join(cls, tables: list[Table]) -> Table:
        """Empties the tables that it is given."""

        def join(parts: list[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
            def column(name: str) -> NDArray[Any]:
                return np.concatenate(
                    [
                        part.pop(name) if name in part else np.full(size, NO_WORD, np.uint32)
                        for part, size in zip(parts, sizes, strict=True)
                    ]
                )

            names = list(dict.fromkeys(name for part in parts for name in part))
            return dict(zip(names, threaded(column, names), strict=True))

        sizes = list(map(len, tables))
        return cls(*map(join, map(list, zip(*(table._parts for table in tables), strict=True))))

    def keep(self, rows: NDArray[Any]) -> int:
        """Keep these rows, chosen by a mask or by positions. Returns how many went."""
        before = len(self)
        if rows.dtype != bool or not rows.all():
            for part in self._parts:
                for name in part:
                    part[name] = part[name][rows]
        return before - len(self)

    def drop(self, column: str) -> None:
        del self.numbers[column]
        self.words.pop(column, None)

    def cells(self, column: str, rows: slice = slice(None)) -> NDArray[np.uint32]:
        """One integer for each different cell, whether number or word."""
        bits = self.numbers[column][rows].view(np.uint32)
        if (words := self.words.get(column)) is None:
            return bits
        return np.where(words[rows] == NO_WORD, bits, words[rows])

    def distinct_words(self, column: str, vocabulary: dict[int, str]) -> list[str]:
        return [vocabulary[key] for key in np.unique(self.words[column]).tolist() if key != NO_WORD]

    def hashes(self) -> NDArray[np.uint64]:
        """Equal for rows with equal features, and in an order that has nothing to do with them."""

        def get_columns(rows: slice) -> Iterator[NDArray[Any]]:
            return (self.cells(column, rows) for column in self.numbers)

        return hash_rows(get_columns, len(self))

    @property
    def _parts(self) -> tuple[dict[str, NDArray[Any]], ...]:
        return self.numbers, self.words, self.tags


def hash_rows(
    get_columns: Callable[[slice], Iterable[NDArray[Any]]], row_count: int
) -> NDArray[np.uint64]:
    """Hash each row. `get_columns` returns a range of rows as unsigned or boolean columns."""

    def hash_block(start: int) -> NDArray[np.uint64]:
        hashes = np.full(min(_BLOCK_ROWS, row_count - start), _MIXER)
        for column in get_columns(slice(start, start + _BLOCK_ROWS)):
            hashes ^= column
            hashes *= _MIXER
            hashes ^= hashes >> np.uint64(29)
        return hashes * _MIXER

    return np.concatenate(list(threaded(hash_block, range(0, row_count, _BLOCK_ROWS))))
