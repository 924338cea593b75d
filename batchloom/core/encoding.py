"""From parsed columns to the feature matrix: column order and one-hot encoding."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.core.blocks import Layout
from batchloom.core.indexing import Index, Mask, Values, offsets_of

MISSING = -1
UNSEEN = -2


def column_key(name: str) -> str:
    """Names that differ only in spaces, letter case or Unicode form are the same column."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """The position of each wanted column among `names`. An exact match comes before a loose one."""
    exact = {name: position for position, name in enumerate(names)}
    loose = {column_key(name): position for position, name in enumerate(names)}
    return [exact[name] if name in exact else loose.get(column_key(name)) for name in wanted]


@dataclass(frozen=True)
class Encoding:
    """The feature columns, in order. A categorical one becomes a feature for each value of its vocabulary."""

    columns: tuple[str, ...]
    vocabularies: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def features(self) -> list[str]:
        return [
            feature
            for name in self.columns
            for feature in (
                [f"{name}={value}" for value in self.vocabularies[name]] if name in self.vocabularies else [name]
            )
        ]

    @cached_property
    def offsets(self) -> Index:
        """Column i becomes the features offsets[i]:offsets[i + 1]."""
        return offsets_of([len(self.vocabularies[name]) if name in self.vocabularies else 1 for name in self.columns])

    @cached_property
    def one_hot(self) -> Mask:
        return np.repeat([name in self.vocabularies for name in self.columns], np.diff(self.offsets))

    def encoder(self, layout: Layout) -> "Encoder":
        """For one file, which must have every column."""
        numbers = [name for name in self.columns if name not in self.vocabularies]
        sources = np.array(find_columns(numbers, layout.numbers + layout.targets), np.int64)
        return Encoder(self, sources, len(layout.numbers))

    def to_json(self) -> dict[str, Any]:
        return {"columns": list(self.columns), "vocabularies": {k: list(v) for k, v in self.vocabularies.items()}}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Encoding":
        return cls(tuple(fields["columns"]), fields["vocabularies"])


@dataclass(frozen=True)
class Encoder:
    encoding: Encoding
    sources: Index  # for each number feature, its place among the file's numbers and then its targets
    number_count: int

    @cached_property
    def needs_target(self) -> bool:
        return bool((self.sources >= self.number_count).any())

    @cached_property
    def changes_nothing(self) -> bool:
        return not self.encoding.vocabularies and np.array_equal(self.sources, np.arange(self.number_count))

    def __call__(self, x: Values, target: Values | None, codes: Mapping[str, Values]) -> Values:
        """`codes` index each column's vocabulary. A `MISSING` category becomes NaNs, and an `UNSEEN` one zeros."""
        if self.changes_nothing:
            return x
        columns = np.hstack([x, target]) if self.needs_target and target is not None else x
        numbers = columns.take(self.sources, axis=1)
        if not self.encoding.vocabularies:
            return numbers
        features = np.zeros((len(x), self.encoding.offsets[-1]), np.result_type(numbers, np.float32))
        features[:, ~self.encoding.one_hot] = numbers
        for name, column in codes.items():
            position = self.encoding.columns.index(name)
            one_hot = features[:, self.encoding.offsets[position] : self.encoding.offsets[position + 1]]
            known = np.flatnonzero(column >= 0)
            one_hot[known, column[known]] = 1
            one_hot[column == MISSING] = np.nan
        return features
