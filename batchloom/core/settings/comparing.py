"""How the settings of two versions differ, and whether that is more than a change of the data."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import derived
from batchloom.core.settings.derived import holdout_by
from batchloom.core.urls import is_url, map_texts, without_any_secrets

Tables = Mapping[str, Any]

_DOWNSTREAM = (
    "accept",
    "split_by_label*",
    "shuffle*",
    "partition*",
    "balance*",
    "normalize*",
    "fit*",
    "compress*",
    "output*",
)
_OF_THE_DATA = (
    "*.path",
    *(f"source.{key}" for key in ("query", "database*", "storage_options*", "format", "on_bad_row")),
)
KEEPING_NUMBERS = (*_DOWNSTREAM, *_OF_THE_DATA, "source.on_repeat", "source.weight", "columns.*.scale", "columns.*.per")
"""The settings that may change while classes, codes and columns keep their numbers."""
KEEPING_SUBSETS = (
    *KEEPING_NUMBERS,
    *(f"source.{key}" for key in ("missing", "encoding", "decimal", "time_format", "century_start")),
    *(f"columns.*.{key}" for key in ("min_count", "max_size", "buckets", "clip", "apply", "flag_missing", "type")),
)
"""The settings that may change while rows keep their subsets: also what mends a night, or is fitted later."""


@derived
def as_recorded(pipeline: Pipeline) -> dict[str, Any]:
    """The settings as a version records them."""
    tables = pipeline.model_dump(mode="json", exclude={"run", "schedule", "check"}, exclude_none=True)
    return dict(without_any_secrets(tables))


def differing_settings(a: Tables, b: Tables) -> dict[str, list[Any]]:
    """Both values of each setting that differs, by its dotted key. None stands for a setting that is not set."""
    return _differing(*(dict(_flattened(_with_defaults(tables))) for tables in (a, b)))


def changed_settings(recorded: Tables, pipeline: Pipeline, allowed: tuple[str, ...]) -> list[str]:
    """The dotted keys of the settings that differ and are not `allowed` to. Where a file lies is no difference."""
    sides = (_with_defaults(tables, effective=True) for tables in (recorded, as_recorded(pipeline)))
    keys = _differing(*(dict(_flattened(map_texts(tables, _without_location))) for tables in sides))
    return [key for key in keys if not any(fnmatchcase(key, pattern) for pattern in allowed)]


def _differing(a: Tables, b: Tables) -> dict[str, list[Any]]:
    return {key: [a.get(key), b.get(key)] for key in {**a, **b} if a.get(key) != b.get(key)}


def _with_defaults(tables: Tables, effective: bool = False) -> Tables:
    """Treat defaults alike, so that a setting which came with a later release is no difference.

    With `effective`, a setting that only spells out what would apply anyway is none either.
    """
    with suppress(InputError):
        pipeline = Pipeline(**tables)
        tables = pipeline.model_dump(mode="json", exclude_none=True, exclude_defaults=effective)
        if effective and pipeline.holdout:
            tables["holdout"]["by"] = holdout_by(pipeline)
    return tables


def _without_location(text: str) -> str:
    return "/" if text.startswith("/") or is_url(text) else text


def _flattened(tables: Tables, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tables.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        elif value != {} or not prefix:  # an empty table, such as [shuffle], asks for a stage
            yield prefix + key, value
