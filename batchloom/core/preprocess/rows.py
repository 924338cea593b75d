"""A table on its way through the entries. No row is ever removed, so each keeps its number."""

from collections.abc import MutableMapping
from dataclasses import dataclass, field

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.preprocess.kinds import Kind
from batchloom.core.preprocess.values import TYPES, kind_of, read_as
from batchloom.core.settings import Source
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.names import find_columns

_NOUNS = {"flag": "true or false", "integer": "a whole number", "float32": "a number", "number": "a number"}


@dataclass
class Rows:
    columns: MutableMapping[str, ArrowArray]
    kinds: dict[str, Kind]
    """Of the columns that are still as the source wrote them."""
    parsed: MutableMapping[str, ArrowArray]
    """What the text of some of those stands for, where that is known already."""
    source: Source
    faults: Faults
    kept: Mask
    """The rows that are neither bad nor left out."""
    failed: Values = field(init=False)
    """The entry, counted from 1, of the `where` that has left a row out, or 0."""
    counts: dict[int, int] = field(default_factory=dict)
    """By entry: the rows that a `where` left out, or that found no match in a `join`."""
    met: dict[int, int] = field(default_factory=dict)
    """By entry: the rows that a `join` looked up."""
    unmatched: dict[int, str] = field(default_factory=dict)
    """By entry: the first key without a match."""

    def __post_init__(self) -> None:
        self.failed = np.zeros(len(self), np.uint8)

    def __len__(self) -> int:
        return len(self.kept)

    @property
    def filtered(self) -> Mask:
        return self.failed > 0

    def find(self, name: str) -> str | None:
        if name in self.columns:
            return name
        names = list(self.columns)
        return None if (position := find_columns([name], names)[0]) is None else names[position]

    def kind(self, name: str) -> Kind:
        return self.kinds.get(name) or kind_of(self.columns[name].type)

    def values(self, name: str, kind: Kind | None = None) -> ArrowArray:
        """As an entry sees them. One that is not of the kind makes its row a bad one."""
        kind = kind or self.kind(name)
        if name in self.parsed and self.parsed[name].type == TYPES.get(kind):
            return self.parsed[name]
        column = self.columns[name]
        if name not in self.kinds and kind == "text" and column.type == TYPES[kind]:
            return column  # an entry made it, so nothing in it is a marker
        values, unfit = read_as(column, kind, self.source)
        if (unfit & self.kept).any():
            noun = _NOUNS.get(kind, "text" if kind == "text" else "a date such as 2024-06-30")
            self.faults.add_values(
                unfit & self.kept, name, column, f"is not {noun}", "Fix the value, add it to source.missing"
            )
            self.kept = self.kept & ~unfit
        return values

    def put(self, name: str, values: ArrowArray) -> None:
        """A column that is replaced keeps its place and its spelling."""
        name = self.find(name) or name
        self.columns[name] = values
        self.kinds.pop(name, None)
        self.parsed.pop(name, None)

    def leave_out(self, position: int, rows: Mask) -> None:
        self.counts[position] = int(np.count_nonzero(rows & self.kept))
        self.failed = self.failed.astype(np.min_scalar_type(position + 1), copy=False)
        self.failed[rows & self.kept] = position + 1
        self.kept = self.kept & ~rows
