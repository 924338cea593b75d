"""What the stages tell later ones besides their arrays. An entry keeps it as JSON."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from batchloom.core.change import Arrivals
from batchloom.core.columns.blocks import Layout
from batchloom.core.errors import Finding
from batchloom.core.kernels.grid import Grid
from batchloom.core.transforms.column import Observed
from batchloom.storage.groups import Facts, Group

Typed = TypeVar("Typed")

# Reasons for which rows are left out. The last two are followed by the condition, and by "file" or "id".
OUTSIDE_RANGE = "rows outside the time range"
TOO_YOUNG = "rows whose label is not known yet"
FAILS_WHERE = "rows that fail where"
REPEATED = "rows of a repeated"


@dataclass(frozen=True)
class Schema:
    """The facts of `catalog`: what all the files together hold."""

    rows: int
    subsets: dict[str, tuple[int, int]]
    """The rows of the source, under `train`, and of each subset that comes as files."""
    layout: Layout
    sparse: bool
    shape: tuple[int, ...]
    """The shape of one row's parsed numbers."""
    dtype: str
    index_base: int
    time_format: str | None
    missing: dict[str, int]
    classes: list[str] | None
    features: tuple[str, ...]
    """The columns that a model is given, in order. Empty where the features have no names."""
    observed: dict[str, Observed]
    carried: dict[str, str]
    """Each carried column's type."""
    series_types: tuple[str, ...]
    """Under [window], the type of each column that names a series."""
    time_dtype: str
    coded_label: str | None
    """The label's column, where its codes stand in for classes."""
    grid: Grid


@dataclass(frozen=True)
class TextColumn:
    number: int
    """The column's number: its vocabulary is under `vocabularies/<number>`."""
    size: int
    """How many values or hash buckets it has."""
    unknown: dict[str, float]
    """By subset, the share of its values that the vocabulary lacks."""


@dataclass(frozen=True)
class Vocabularies:
    """The facts of `encode`."""

    hot: dict[str, list[str]]
    """The values of the one-hot and multi-hot columns. All vocabularies are arrays too."""
    columns: dict[str, TextColumn]
    pieces: list[int]
    """The rows at which the arrays of codes start, and where the last one ends."""


@dataclass(frozen=True)
class WindowCount:
    """The facts of `window`."""

    windows: int
    is_even: bool
    """Whether no window skips a step."""
    is_regular: bool
    """Whether most rows are one step after the last, so that serving can tell rows of another step."""
    horizon_joins: list[int] | None
    """None unless `future` can be computed. Then the positions of the joins that must match a row ahead."""
    computes_future: bool
    """Whether some series has no rows for the `future` of its latest window, which must then be computed."""
    latest_warnings: list[str]


@dataclass(frozen=True)
class Resampled:
    """The facts of `resample`."""

    steps: Facts
    """The blocks of the steps, described as `ingest` describes parsed blocks."""
    subsets: dict[str, tuple[int, int]]
    """Each subset's range of blocks."""
    grid: Grid


@dataclass(frozen=True)
class SubsetSizes:
    """The facts of `holdout`."""

    examples: dict[str, int]
    class_counts: dict[str, list[int]]


@dataclass(frozen=True)
class Mix:
    """The facts of `balance`."""

    mix: list[float] | None
    """Each class's share of a batch, under a strategy that resamples."""


@dataclass(frozen=True)
class Checked:
    """The facts of `check`."""

    findings: list[Finding]
    against: str | None = None
    """The version that `new_rows` are new to."""
    new_rows: Arrivals | None = None


def facts_of(entry: Group, of_type: type[Typed]) -> Typed:
    typed: Typed = _adapter(of_type).validate_python(entry.facts)
    return typed


def as_json(facts: object) -> Facts:
    dumped: Facts = facts if isinstance(facts, dict) else _adapter(type(facts)).dump_python(facts, mode="json")
    return dumped or {}


_adapter: Any = cache(TypeAdapter)
