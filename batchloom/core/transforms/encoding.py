"""From parsed columns to the feature matrix: column order and one-hot encoding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, changes, offsets_of
from batchloom.core.tables.blocks import Layout
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.vocabulary import MISSING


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

    def __call__(
        self, x: Values, target: Values | None, codes: Mapping[str, Values], out: Values | None = None
    ) -> Values:
        """`codes` index each column's vocabulary. A `MISSING` category becomes NaNs, and an `UNSEEN` one zeros."""
        if self.changes_nothing and out is None:
            return x
        if out is None:
            dtype = np.result_type(x, np.float32) if codes else x.dtype
            out = np.empty((len(x), self.encoding.offsets[-1]), np.float64 if self.needs_target else dtype)
        for feature, source, count in self._stretches:
            in_target = source - self.number_count
            columns = x[:, source:] if target is None or in_target < 0 else target[:, in_target:]
            out[:, feature : feature + count] = columns[:, :count]
        for name, column in codes.items():
            position = self.encoding.columns.index(name)
            one_hot = out[:, self.encoding.offsets[position] : self.encoding.offsets[position + 1]]
            one_hot[:] = 0
            known = np.flatnonzero(column >= 0)
            one_hot[known, column[known]] = 1
            one_hot[column == MISSING] = np.nan
        return out

    @cached_property
    def _stretches(self) -> list[tuple[int, int, int]]:
        """Columns that stay side by side, and so are copied at once: the first feature, its source, and how many."""
        features = np.flatnonzero(~self.encoding.one_hot)
        steps_apart = np.arange(len(features))
        is_first = changes(features - steps_apart) | changes(self.sources - steps_apart)
        firsts = np.flatnonzero(is_first | (self.sources == self.number_count))
        counts = np.diff(firsts, append=len(features))
        return list(zip(features[firsts].tolist(), self.sources[firsts].tolist(), counts.tolist(), strict=True))
