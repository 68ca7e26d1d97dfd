"""Parse a source's columns into features. Training and prediction share this code."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from testbed.data import cells
from testbed.data.lists import split_lists, take_first_values
from testbed.data.roles import is_dissector_field, is_hop_limit
from testbed.data.table import Table
from testbed.errors import InputError


@dataclass
class FeatureParser:
    list_lengths: Mapping[str, int]
    """By column of fixed-length lists."""
    vocabulary: dict[int, str] = field(default_factory=dict)
    """The strings seen so far, by their code in `Table.words`."""
    repeated_field_counts: Counter[str] = field(default_factory=Counter)
    """By column, the cells that were cut to the first of several values."""
    irregular_lists: set[str] = field(default_factory=set)
    """The columns of `list_lengths` that had a list of another length."""

    def parse_column(
        self, name: str, column: pa.ChunkedArray, decimal: str | None, table: Table
    ) -> None:
        """Add the column's feature to `table`, or one feature for each element of its lists."""
        try:
            features = {name: column}
            if length := self.list_lengths.get(name):
                elements, is_irregular = split_lists(column, length)
                features = dict(zip(get_element_names(name, length), elements, strict=True))
                decimal = "."
                if is_irregular:
                    self.irregular_lists.add(name)
            elif decimal != "," and not cells.is_numeric(column) and _may_repeat(name):
                features[name], cell_count = take_first_values(name, column)
                self.repeated_field_counts += Counter({name: cell_count})
            for feature, values in features.items():
                table.numbers[feature], words = cells.parse(values, decimal, self.vocabulary)
                if words is not None:
                    table.words[feature] = words
        except InputError as error:
            raise InputError(f"column {name!r}: {error}") from None


def get_element_names(column: str, length: int) -> list[str]:
    return [f"{column}[{index}]" for index in range(length)]


def _may_repeat(name: str) -> bool:
    return is_dissector_field(name) or is_hop_limit(name)
