"""Predictions as a table, with the series and the time of each."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.kinds import NUMBERS, dtype_for
from batchloom.core.columns.values import read_as
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source
from batchloom.storage.recipe import Recipe

_KINDS = {dtype_for(kind): kind for kind in (*NUMBERS, "time")}


def frame_of(recipe: Recipe, batch: Mapping[str, Any], series: Values, times: Values, values: Values) -> Any:
    """`values`: (examples, steps, targets), in the targets' own units."""
    assert recipe.window is not None
    timing, steps = recipe.timing, values.shape[1]
    if steps > 1 and not timing["is_even"]:
        warnings.warn(
            "The source's rows are not evenly spaced, and all but each window's first time assume that they are. "
            "[resample] puts each series on a regular grid.",
            stacklevel=3,
        )
    ticks = recipe.clock.later(times[:, None], series[:, None], np.arange(steps) * recipe.window.step).ravel()
    columns = ids_of(recipe, batch, np.repeat(series, steps), ticks)
    for at, name in enumerate(recipe.encodings["target"].features):
        columns[name] = arrow.from_numpy(values[..., at].ravel())
    return pa.table(list(columns.values()), names=list(columns))


def ids_of(recipe: Recipe, batch: Mapping[str, Any], series: Values, ticks: Values) -> dict[str, Any]:
    """The columns of the series and of the time."""
    columns = series_columns(recipe, [*recipe.series_names, *getattr(batch, "new_series", ())], series)
    names = recipe.layout.time
    return columns | {names[0] if len(names) == 1 else "time": time_column(recipe, ticks)}


def time_column(recipe: Recipe, ticks: Values) -> Any:
    time = arrow.from_numpy(ticks)
    return time.cast(pa.timestamp("us", recipe.grid.zone)) if recipe.timing["is_dated"] else time


def series_columns(recipe: Recipe, names: list[str], series: Values) -> dict[str, Any]:
    if not recipe.layout.series_columns:
        return {}
    if series.max(initial=0) >= len(names):
        raise InputError("The batch has a series that the store lacks.\nGive the very dict that `latest` returned.")
    used, places = np.unique(series, return_inverse=True)
    parts, columns = pc.split_pattern(arrow.strings([names[at] for at in used]), ITEM_SEPARATOR), {}
    for at, (name, dtype) in enumerate(zip(recipe.layout.series_columns, recipe.timing["series_types"], strict=True)):
        column = pc.list_element(parts, at)
        typed, unfit = read_as(column, _KINDS.get(dtype, "other"), Source())
        column = column if unfit.any() else typed  # a new series may not fit the others' type
        columns[name] = column.take(arrow.from_numpy(places))
    return columns
