"""A table on its way through the entries. No row is ever removed, so each keeps its number."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.coding import by_value
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import find_column
from batchloom.core.columns.numbers import is_of_format_2
from batchloom.core.columns.values import kind_of, noun_for, read_as
from batchloom.core.errors import EntryError
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.settings import Source
from batchloom.core.wording import nearest, quoted


@dataclass
class EntryRows:
    columns: dict[str, ArrowArray]
    """Text and joined columns may be dictionary arrays, which are decoded only where an entry reads them."""
    kinds: dict[str, Kind]
    """The kinds of the columns that are still as a file wrote them."""
    source: Source
    faults: Faults
    kept: Mask
    """The rows that are neither bad nor left out."""
    left_out_by: Values = field(init=False)
    """For each row, the number of the entry whose `where` left it out, counted from 1, or else 0."""
    made: set[str] = field(default_factory=set)
    """The columns that an entry has added or replaced."""
    overwriting: list[int] = field(default_factory=list)
    """The positions of the calls that have changed a column which they were given."""
    joins: dict[int, tuple[int, int, str | None]] = field(default_factory=dict)
    """By the position of a join: how many rows it looked up, how many found no match, and the first such key."""
    unmatched_keys: dict[int, list[str | None]] = field(default_factory=dict)
    """By the position of a join: the keys of a few rows without a match, evenly spread over those rows."""

    def __post_init__(self) -> None:
        self.left_out_by = np.zeros(len(self), np.uint16)

    @classmethod
    def of(
        cls, file: str, columns: dict[str, ArrowArray], kinds: dict[str, Kind], source: Source, count: int
    ) -> "EntryRows":
        """Wrap columns in memory, to which `source.missing` has been applied already. Every row is kept."""
        source = source.model_copy(update={"missing": ()})
        return cls(columns, kinds, source, Faults.of_rows(file, 0, count), np.ones(count, bool))

    def take(self, places: Index) -> "EntryRows":
        columns = {name: column.take(arrow.from_numpy(places)) for name, column in self.columns.items()}
        faults = Faults.of_rows(self.faults.file, 0, len(places))
        return EntryRows(columns, dict(self.kinds), self.source, faults, self.kept[places])

    def __len__(self) -> int:
        return len(self.kept)

    def find(self, name: str) -> str | None:
        return name if name in self.columns else find_column(name, self.columns)

    def require(self, name: str, place: str, purpose: str = "") -> str:
        """The table's spelling of a column that the entry `place` cannot do without."""
        if (found := self.find(name)) is None:
            fix = nearest(name, self.columns)
            raise EntryError(f"{place}: {self.faults.file} has no column {quoted(name)}{purpose}.\n{fix}")
        return found

    def kind(self, name: str) -> Kind:
        return self.kinds.get(name) or kind_of(self.columns[name].type)

    def values(self, name: str, kind: Kind | None = None) -> ArrowArray:
        """A column as an entry sees it. A value that is not of the kind makes its row a bad one."""
        kind, column = kind or self.kind(name), self.columns[name]
        if name not in self.kinds and kind == "text" and kind_of(column.type) == "text":
            return arrow.whole(column)  # an entry made it, so nothing in it is a marker
        values, unfit = read_as(column, kind, self.source)
        if (unfit & self.kept).any():
            fix = "Fix the value, add it to source.missing"
            self.faults.add_values(unfit & self.kept, name, column, f"is not {noun_for(kind)}", fix)
            self.kept = self.kept & ~unfit
        return values

    def key(self, name: str) -> ArrowArray:
        """A column as a join sees it. Fractions match as they are written, so 250.1 is not 250.10."""
        column, kind = self.columns[name], self.kind(name)
        if name not in self.kinds or kind_of(column.type) != "text" or is_of_format_2(self.source):
            return self.values(name)
        encoded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
        values, unfit = read_as(encoded.dictionary, "text" if kind == "number" else kind, self.source)
        if unfit.any():
            return self.values(name)
        values = by_value(values, kind, self.source) if kind == "number" else values
        return pa.DictionaryArray.from_arrays(encoded.indices, values, safe=False)

    def put(self, name: str, values: ArrowArray, kind: Kind | None = None) -> None:
        """Add a column, or replace one in its place and spelling. `kind` is only for values as a file wrote them."""
        name = self.find(name) or name
        self.columns[name] = values
        self.made.add(name)
        self.kinds.pop(name, None)
        self.kinds |= {name: kind} if kind else {}

    def leave_out(self, position: int, rows: Mask) -> None:
        self.left_out_by[rows & self.kept] = position + 1
        self.kept = self.kept & ~rows
