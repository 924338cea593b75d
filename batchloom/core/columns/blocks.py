"""What a reader hands over: parsed rows of one file, which know nothing of other files."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.columns.kinds import Kind, Tally
from batchloom.core.columns.names import find_columns, list_of
from batchloom.core.doubts import Remark
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.rows import Rows

ISO = "iso"  # the reading of dates that can be read in only one way
COUNTER = "counter"  # the reading of a time column that holds plain numbers
ITEM_SEPARATOR = "\x1f"  # between the items of a list, or the parts of a key, once it is spelt out


@dataclass(frozen=True)
class Layout:
    """The columns of one file that the pipeline uses. Without a header, a column's name is its position as text."""

    columns: tuple[str, ...] = ()
    """Features and targets together: in the order of `source.features` where that is set, else the file's."""
    numbers: tuple[str, ...] = ()
    """The features that are numbers. Empty for arrays and sparse rows, whose features have no names."""
    categorical: tuple[str, ...] = ()
    """The columns that are encoded from their text."""
    targets: tuple[str, ...] = ()
    """The targets that are numbers. A target is in `numbers` too only where `source.features` lists it."""
    label: str | None = None
    series: str | None = None
    time: tuple[str, ...] = ()
    index_base_varies: bool = False
    """Whether sparse indices are as written, so that their base and width are known only from all the files."""
    encoded_targets: tuple[str, ...] = ()
    """The columns of `categorical` that are predicted."""
    dates: tuple[str, ...] = ()
    """The columns whose calendar parts are features."""
    carried: tuple[str, ...] = ()
    weight: str | None = None
    more_series: tuple[str, ...] = ()
    """The columns that name a series together with `series`."""
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    """Columns that would be features, had the label or a target not been made from the same values."""
    declared: tuple[str, ...] = ()
    """The `columns` that `[columns]` gives a type."""
    in_file: tuple[str, ...] = ()
    """All the file's columns, also those that are not parsed. It is set only before `[[preprocess]]`."""
    empty_lists: tuple[str, ...] = ()
    """Columns of lists that give no features, since no row of the file shows their length."""

    @property
    def series_columns(self) -> tuple[str, ...]:
        return () if self.series is None else (self.series, *self.more_series)

    @property
    def series_key(self) -> str:
        """The name of the one column that a block makes of the `series_columns`."""
        return ITEM_SEPARATOR.join(self.series_columns)

    @property
    def time_key(self) -> str:
        """The name of the one column that a block makes of those in `time`."""
        return ITEM_SEPARATOR.join(self.time)

    @property
    def named(self) -> tuple[str, ...]:
        """The columns whose values are names: of classes, series and categories."""
        return tuple(dict.fromkeys([*filter(None, [self.label]), *self.series_columns, *self.categorical]))

    @property
    def answers(self) -> tuple[str, ...]:
        """The columns that are predicted."""
        return tuple(dict.fromkeys([*filter(None, [self.label]), *map(list_of, self.targets), *self.encoded_targets]))

    def only(self, names: Collection[str], inverted: bool = False) -> "Layout":
        """A layout with only the named columns or, if `inverted`, with all the others."""
        changes: dict[str, Any] = {}
        for role, held in vars(self).items():
            if isinstance(held, tuple):
                changes[role] = tuple(name for name in held if (name in names) != inverted)
            elif isinstance(held, str) and (held in names) == inverted:
                changes[role] = None
        return replace(self, **changes)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layout":
        values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**{key: values[key] for key in values.keys() & cls.__dataclass_fields__})


@dataclass(frozen=True)
class Coded:
    """A text column as codes into its own distinct values, which are trimmed.

    The code -1 is a null, an empty field or one of `source.missing`. Whether a value such as `NA` is missing depends
    on the whole column, so it is still a value here.
    """

    codes: Values  # int32
    values: Any  # a pyarrow string array
    kind: Kind = "text"
    """What the values were before they were spelt out. A key of several columns has one for each."""


@dataclass(frozen=True)
class SkippedRow:
    position: int  # within the block
    line: int  # within the file, from 1
    reason: str
    file: str | None = None
    """The file's path below the input, where each row is a file of its own."""
    series: dict[str, str | None] | None = None
    """Its values in the columns of the series. The block has none, since a bad row must not decide a type."""


class Numbers(NamedTuple):
    """Columns of one type side by side, so that a row is one piece. NaN is a missing value."""

    names: tuple[str, ...]
    rows: Values


Readings = dict[str, Values]
"""Every reading of a column of times that fits all of a block, by the `time_format` that would select it.

Dates are datetime64[us], in UTC where they have an offset, with NaT for a missing one. `COUNTER` is int64, or float64
with NaN. Empty where no row of the block has a time.
"""

Offsets = str | list[list[int]]
"""What a block tells of the zone of times that are in UTC: its name, or some ticks, each with its offset in minutes."""


@dataclass(frozen=True)
class Block:
    """Consecutive rows, as named columns. A skipped row keeps its place, with any values, and so its number."""

    x: Rows
    """Examples without named columns: arrays of any shape, or sparse rows. A table has none in its rows."""
    numbers: tuple[Numbers, ...] = ()
    texts: dict[str, Coded] = field(default_factory=dict)
    times: dict[str, Readings] = field(default_factory=dict)
    typed: dict[str, Any] = field(default_factory=dict)
    """Arrow columns with their exact values: those that are carried, or that an entry reads."""
    tallies: dict[str, Tally] = field(default_factory=dict)
    """The tallies of the `texts` and the `typed` columns, and of numbers that had a unit."""
    skipped: tuple[SkippedRow, ...] = ()
    remarks: tuple[Remark, ...] = ()
    """Doubts and warnings, each of which is told after the file's name."""
    has_short_years: bool = False
    """Whether some of its dates have a year of two digits."""
    uses_index_zero: bool = False
    """Whether a sparse row has the index 0. Under `index_base_varies`, `x.width` is the highest index plus 1."""
    decimal: str | None = None
    """The decimal mark in those of its texts that stand for numbers."""
    has_unsure_points: bool = False
    """Whether it has a number such as 1.200, and nothing in its file shows that the point starts the decimals."""
    origin: "Origin | None" = None
    offsets: dict[str, Offsets] = field(default_factory=dict)
    """The zones or offsets of the columns of times that are not local."""

    def __len__(self) -> int:
        return len(self.x)

    def matrix(self, names: Sequence[str]) -> Values:
        """The named columns of numbers, side by side."""
        if exact := [part.rows for part in self.numbers if part.names == tuple(names)]:
            return exact[0]
        rows = np.hstack([part.rows for part in self.numbers] or [np.empty((len(self), 0))])
        return rows[:, np.array(find_columns(names, [name for part in self.numbers for name in part.names]), int)]


class Origin(NamedTuple):
    """Where a block's rows are in their file, so that the entries of `[[preprocess]]` can name a bad one."""

    lines: Index
    unit: str


def narrowed(numbers: Values) -> Values:
    """Numbers as float32 where nothing is lost, and else as float64. Past targets should not widen float32 features."""
    with np.errstate(over="ignore"):
        narrow = numbers.astype(np.float32, copy=False)
    return narrow if np.array_equal(narrow, numbers, equal_nan=True) else numbers.astype(np.float64, copy=False)


def without_examples(rows: int) -> Values:
    return np.empty((rows, 0))


def series_text(name: str) -> str:
    """A series' name for people to read, also where several columns make it."""
    return name.replace(ITEM_SEPARATOR, ", ")
