"""A fitted encoding, as a model file stores it, applied to new flows."""

from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from testbed.data.dataset import NumericFeature, Schema
from testbed.data.encoding import MISSING_CODE, NONE_CODE, get_input_name, impute_values
from testbed.data.features import FeatureParser, get_element_names
from testbed.data.names import NameIndex, tidy
from testbed.data.roles import is_protocol_field
from testbed.data.sheets import as_column
from testbed.data.table import Table
from testbed.errors import InputError


@dataclass(frozen=True)
class Encoder:
    features: list[str]
    """The columns that it reads."""
    inputs: list[str]
    """A categorical feature has `feature=value`, or `feature=#digest` for a private value."""
    numeric: dict[str, NumericFeature]
    list_lengths: dict[str, int]
    decimal: str | None
    salt: str

    @classmethod
    def from_schema(cls, schema: Schema, salt: str) -> Self:
        columns = {
            element: column
            for column, length in schema.list_lengths.items()
            for element in get_element_names(column, length)
        }
        private = find_private_inputs(schema)
        return cls(
            features=list(dict.fromkeys(columns.get(name, name) for name in schema.features)),
            inputs=[_hash_input(private[n], n, salt) if n in private else n for n in schema.inputs],
            numeric={  # of the percentiles, only those that impute values
                name: replace(feature, percentiles=feature.percentiles[::50])
                for name, feature in schema.numeric.items()
            },
            list_lengths=schema.list_lengths,
            decimal=schema.decimal,
            salt=salt,
        )

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        numeric = {name: NumericFeature(**fitted) for name, fitted in fields["numeric"].items()}
        return replace(cls(**fields), numeric=numeric)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def encode(self, flows: pd.DataFrame) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return the model's inputs, and whether each row has a value in any feature."""
        matrix = np.zeros((len(flows), len(self.inputs)), np.float32)
        has_value = np.zeros(len(flows), bool)
        input_indices = {name: index for index, name in enumerate(self.inputs)}
        table, vocabulary = self._parse_features(flows)
        for name, numbers in table.numbers.items():
            if feature := self.numeric.get(name):
                _validate_numeric(name, table, vocabulary)
                matrix[:, feature.position] = feature.encode(
                    impute_values(numbers, feature.percentiles)
                )
                has_value |= ~np.isnan(numbers)
                continue
            codes = table.cells(name)
            for code in np.unique(codes):
                is_missing = code in (MISSING_CODE, NONE_CODE)
                aliases = [code, MISSING_CODE, NONE_CODE] if is_missing else [code]
                names = [get_input_name(name, alias, vocabulary) for alias in aliases]
                names += [_hash_input(name, plain, self.salt) for plain in names]
                if indices := [input_indices[n] for n in names if n in input_indices]:
                    matrix[rows := codes == code, indices[0]] = 1
                    has_value |= rows & (not is_missing and names[0] != f"{name}=-")
        return matrix, has_value

    def _parse_features(self, flows: pd.DataFrame) -> tuple[Table, dict[int, str]]:
        headers = [tidy(str(header)) for header in flows.columns]
        columns, table = NameIndex(headers), Table({}, {}, {})
        parser = FeatureParser(self.list_lengths, vocabulary={int(NONE_CODE): "none"})
        for name in self.features:
            if (header := columns.find(name)) is None:
                raise InputError(f"the model reads {name!r}, and the rows have no one such column.")
            column = as_column(flows.iloc[:, headers.index(header)], self.decimal)
            parser.parse_column(name, column, self.decimal, table)
            if name in parser.irregular_lists:
                raise InputError(f"{name} must hold lists of {self.list_lengths[name]} numbers.")
        return table, parser.vocabulary


def find_private_inputs(schema: Schema) -> dict[str, str]:
    """Map each input whose name holds a cell's value, such as a host name, to its feature."""
    categorical = [name for name in schema.features if name not in schema.numeric]
    return {
        name: feature
        for feature in sorted(categorical, key=len)
        if not is_protocol_field(feature)
        for name in schema.inputs
        if name.startswith(f"{feature}=") and name not in schema.numeric
    }


def _hash_input(feature: str, name: str, salt: str) -> str:
    return f"{feature}=#{sha256((salt + name).encode()).hexdigest()[:16]}"


def _validate_numeric(name: str, table: Table, vocabulary: dict[int, str]) -> None:
    codes = table.words[name].tolist() if name in table.words else []
    texts = [vocabulary[c] for c in codes if c not in (0, NONE_CODE) and vocabulary[c].strip("-")]
    if len(texts) > len(codes) / 2:
        raise InputError(f"{name} should hold numbers, not text such as {texts[0]!r}.")
