"""What a reader hands over: parsed rows of one file, which know nothing of other files."""

from dataclasses import dataclass, field
from typing import Any, Literal

from batchloom.core.doubts import Remark
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Rows

COUNTER = "counter"  # the reading of a time column that holds plain numbers
ITEM_SEPARATOR = "\x1f"  # between the items of a list, or the parts of a key, once it is spelt out

Kind = Literal["text", "flag", "integer", "float32", "float64", "time"]


@dataclass(frozen=True)
class Layout:
    """The columns of one file that the pipeline uses. Without a header, a column's name is its position as text."""

    columns: tuple[str, ...] = ()
    """Features and targets together: in the order of `source.features` where that is set, else the file's."""
    numbers: tuple[str, ...] = ()
    """The columns of `Block.x`. Empty for arrays and sparse rows, whose features have no names."""
    categorical: tuple[str, ...] = ()
    """The columns of `Block.categories`: all that are encoded from their text."""
    targets: tuple[str, ...] = ()
    """The columns of `Block.target`. A target is in `numbers` too only where `source.features` lists it."""
    label: str | None = None
    series: str | None = None
    time: tuple[str, ...] = ()
    index_base_varies: bool = False
    """Sparse indices are as written, and their base and width are only known from all files together."""
    encoded_targets: tuple[str, ...] = ()
    """Those of `categorical` that are predicted."""
    dates: tuple[str, ...] = ()
    """The columns of `Block.dates`."""
    carried: tuple[str, ...] = ()
    """The columns of `Block.carried`."""
    weight: str | None = None
    more_series: tuple[str, ...] = ()
    """With `series`, the columns that together name a series."""
    future: tuple[str, ...] = ()
    static: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    """Columns that would be features, had the label or a target not been made from the same values."""

    @property
    def series_columns(self) -> tuple[str, ...]:
        return () if self.series is None else (self.series, *self.more_series)

    empty_lists: tuple[str, ...] = ()
    """Columns of lists that give no features, since no row of the file shows their length."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Layout":
        values: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**{key: values[key] for key in values.keys() & cls.__dataclass_fields__})


@dataclass(frozen=True)
class Coded:
    """A text column as codes into its own distinct values, which are trimmed and otherwise as written.

    The code -1 is a null, an empty field or one of `source.missing`. Whether a value such as `NA` is missing depends
    on the whole column, so it is still a value here.
    """

    codes: Values  # int32
    values: Any  # a pyarrow string array
    kind: str = "text"
    """What the values were before they were spelt out: a `Kind`, or for a key of several columns one for each."""


@dataclass(frozen=True)
class SkippedRow:
    position: int  # within the block
    line: int  # within the file, from 1
    reason: str
    file: str | None = None
    """Where each row is a file of its own: its path below the input."""


@dataclass(frozen=True)
class Block:
    """Consecutive data rows. A skipped row keeps its place, with any values, so that it keeps its row number."""

    x: Rows
    """In the source's precision, with NaN where a value is missing. Dense rows are C-contiguous, of any shape."""
    target: Values | None = None
    """float64, (rows, targets)."""
    label: Coded | None = None
    series: Coded | None = None
    categories: tuple[Coded, ...] = ()
    times: dict[str, Values] = field(default_factory=dict)
    """Every reading of the time column that fits all of this block, by the `time_format` that would select it.

    Dates are datetime64[us], in UTC where they have an offset, with NaT for a missing one. `COUNTER` is int64, or
    float64 with NaN. Empty where no row of the block has a time.
    """
    skipped: tuple[SkippedRow, ...] = ()
    has_short_years: bool = False
    """Whether some of its dates have a year of two digits."""
    uses_index_zero: bool = False
    """For `Layout.index_base_varies`; `x.width` is then the highest index written, plus 1."""
    dates: tuple[dict[str, Values], ...] = ()
    """For each column whose calendar parts are features, its readings, as in `times`."""
    carried: tuple[Coded, ...] = ()
    weight: Values | None = None
    remarks: tuple[Remark, ...] = ()
    """Each is told after the file's name."""

    def __len__(self) -> int:
        return len(self.x)


def series_text(name: str) -> str:
    """For people to read, also where several columns name a series."""
    return name.replace(ITEM_SEPARATOR, ", ")
