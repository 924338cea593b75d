"""Predictions as a table, beside the columns that say whose they are: the series and the time, or the carried ones."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.blocks import ITEM_SEPARATOR
from batchloom.core.columns.kinds import NUMBERS, dtype_for
from batchloom.core.columns.values import read_as
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source
from batchloom.reading.serving import FittedTransform, as_array
from batchloom.storage.recipe import Recipe

KIND_OF_DTYPE = {dtype_for(kind): kind for kind in (*NUMBERS, "time")}


def forecast_frame(transform: FittedTransform, batch: Mapping[str, Any], predictions: Values) -> ArrowTable:
    """The predictions of a forecast as a table, with a row for each window and step."""
    recipe = transform._recipe
    window, timing, targets = recipe.window, recipe.timing, recipe.encodings["target"].features
    assert window is not None
    if not {"series", "time"} <= batch.keys():
        raise InputError("The batch lacks `series` and `time`.\nTake it from `latest`, or from loader(…, ids=True).")
    series, times, steps = as_array(batch["series"], np.int64), as_array(batch["time"]), window.target_length
    shape = len(series), steps, len(targets)
    if predictions.squeeze().shape != tuple(size for size in shape if size != 1):
        raise InputError(
            f"The predictions have shape {predictions.shape}, and the batch's (examples, steps, targets) are {shape}.\n"
            "Give them in the shape of a batch's `target`."
        )
    values = transform.inverse_target(predictions.reshape(shape), series).reshape(-1, len(targets))
    if steps > 1 and not (timing["is_even"] or window.events):
        warnings.warn(
            "The source's rows are not evenly spaced, and all but each window's first time assume that they are. "
            "[resample] puts each series on a regular grid.",
            stacklevel=3,
        )
    ticks = recipe.clock.later(times[:, None], series[:, None], np.arange(steps) * window.step).ravel()
    return pa.table(_ids(recipe, batch, series, ticks, steps) | _columns(targets, values))


def scores_frame(transform: FittedTransform, batch: Mapping[str, Any], predictions: Values) -> ArrowTable:
    """Class scores or predicted targets as a table, with a row for each example."""
    recipe, classes = transform._recipe, transform.classes
    targets = recipe.encodings["target"].features if "target" in recipe.encodings else []
    if classes and (not targets or predictions.shape[1:] == (len(classes),) != (len(targets),)):
        answers = _class_scores(predictions, classes, str(recipe.layout.label))
    else:
        answers = _columns(targets, transform.inverse_target(predictions).reshape(-1, len(targets)))
    ids = {"row": arrow.from_numpy(as_array(batch["row"]))} if "row" in batch else {}
    if "series" in batch and any(field.kind == "id" for field in recipe.fields):
        ids |= _ids(recipe, batch, as_array(batch["series"], np.int64), as_array(batch["time"]))
    for field in (field for field in recipe.fields if field.kind == "carried" and field.name in batch):
        ids[field.name] = arrow.from_numpy(as_array(batch[field.name]))
    if (found := len(next(iter(answers.values())))) != (count := batch["x"].shape[0]):
        raise InputError(f"There are {found:,} predictions, and the batch has {count:,} examples.\nGive one for each.")
    return pa.table(ids | {f"{name} (predicted)" if name in ids else name: answers[name] for name in answers})


def stored_time_column(recipe: Recipe, ticks: Values) -> ArrowArray:
    time = arrow.from_numpy(ticks)
    return time.cast(pa.timestamp("us", recipe.grid.zone)) if recipe.timing["is_dated"] else time


def series_columns(recipe: Recipe, names: list[str], series: Values) -> dict[str, ArrowArray]:
    if not recipe.layout.series_columns:
        return {}
    if series.max(initial=0) >= len(names):
        raise InputError("The batch has a series that the store lacks.\nGive the very dict that `latest` returned.")
    used, places = np.unique(series, return_inverse=True)
    parts, columns = pc.split_pattern(arrow.strings([names[at] for at in used]), ITEM_SEPARATOR), {}
    for at, (name, dtype) in enumerate(zip(recipe.layout.series_columns, recipe.timing["series_types"], strict=True)):
        column = pc.list_element(parts, at)
        typed, unfit = read_as(column, KIND_OF_DTYPE.get(dtype, "other"), Source())
        column = column if unfit.any() else typed  # a new series may not fit the others' type
        columns[name] = column.take(arrow.from_numpy(places))
    return columns


def _ids(
    recipe: Recipe, batch: Mapping[str, Any], series: Values, ticks: Values, steps: int = 1
) -> dict[str, ArrowArray]:
    """The columns of the series and of the time, with a row for each of an example's `steps`."""
    columns = series_columns(
        recipe, [*recipe.series_names, *getattr(batch, "new_series", ())], np.repeat(series, steps)
    )
    names, time = recipe.layout.time, stored_time_column(recipe, ticks)
    if recipe.window and recipe.window.events:  # which follow no clock: only a stored example's own time is known
        time = arrow.with_nulls(time, (np.arange(len(time)) % steps > 0) | ("row" not in batch))
    return columns | {names[0] if len(names) == 1 else "time": time}


def _class_scores(values: Values, classes: list[str], label: str) -> dict[str, ArrowArray]:
    """The columns for a score of each class, for the second class's score alone, or for the chosen class's index."""
    if values.shape[1:] == (len(classes),):
        return _columns(classes, values)
    if values.ndim and values.shape[1:] in ((), (1,)):
        values = values.ravel()
        if values.dtype.kind in "biu" and ((values >= 0) & (values < len(classes))).all():
            return {label: arrow.strings(classes).take(arrow.from_numpy(values.astype("int64")))}
        if values.dtype.kind == "f" and len(classes) == 2:
            return {classes[1]: arrow.from_numpy(values)}
    raise InputError(
        f"The predictions are {values.dtype} of shape {values.shape}, and there are {len(classes):,} classes.\n"
        "Give a score for each class, the index of one class as a whole number, or of two classes the second's score."
    )


def _columns(names: list[str], rows: Values) -> dict[str, ArrowArray]:
    return dict(zip(names, map(arrow.from_numpy, rows.T), strict=True))
