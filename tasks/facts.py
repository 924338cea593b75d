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

Kind = TypeVar("Kind")

OUTSIDE_RANGE = "rows outside the time range"  # a reason to be left out
TOO_YOUNG = "rows whose label is not known yet"  # another, by source.label_delay
FAILS_WHERE = "rows that fail where"  # the start of another
REPEATED = "rows of a repeated"  # and of two more: file, and id


@dataclass(frozen=True)
class Schema:
    """Of `catalog`: what all the files together hold."""

    rows: int
    subsets: dict[str, tuple[int, int]]
    """The rows of the source, under `train`, and of each subset that comes as files."""
    layout: Layout
    sparse: bool
    shape: tuple[int, ...]
    """Of one row's parsed numbers."""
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
    """Under [window]: of each column that names a series."""
    time_dtype: str
    coded_label: str | None
    """The label's column, where its codes stand in for classes."""
    grid: Grid


@dataclass(frozen=True)
class TextColumn:
    number: int
    """Its vocabulary is under `vocabularies/<number>`."""
    size: int
    """Its values or buckets."""
    unknown: dict[str, float]
    """By subset, the share of its values that the vocabulary lacks."""


@dataclass(frozen=True)
class Vocabularies:
    """Of `encode`."""

    hot: dict[str, list[str]]
    """The values of the one-hot and multi-hot columns. All vocabularies are arrays too."""
    columns: dict[str, TextColumn]
    pieces: list[int]
    """The rows at which the arrays of codes start, and where the last one ends."""


@dataclass(frozen=True)
class WindowCount:
    windows: int
    is_even: bool
    """Whether no window skips a step."""
    is_regular: bool
    """Whether most rows are one step after the last, so that serving can tell rows of another step."""
    horizon_joins: list[int] | None
    """Not None where `future` can be computed."""
    computes_future: bool
    """Whether the store's `latest` needs that."""
    latest_warnings: list[str]


@dataclass(frozen=True)
class Resampled:
    steps: Facts
    """Their blocks, as ingest describes its own."""
    subsets: dict[str, tuple[int, int]]
    """The blocks of each."""
    grid: Grid


@dataclass(frozen=True)
class SubsetSizes:
    examples: dict[str, int]


@dataclass(frozen=True)
class Mix:
    mix: list[float] | None
    """Each class's share of a batch, under a strategy that resamples."""


@dataclass(frozen=True)
class Checked:
    findings: list[Finding]
    against: str | None = None
    """The version that `new_rows` are new to."""
    new_rows: Arrivals | None = None


def facts_of(entry: Group, kind: type[Kind]) -> Kind:
    typed: Kind = _adapter(kind).validate_python(entry.facts)
    return typed


def as_json(facts: object) -> Facts:
    dumped: Facts = facts if isinstance(facts, dict) else _adapter(type(facts)).dump_python(facts, mode="json")
    return dumped or {}


_adapter: Any = cache(TypeAdapter)
