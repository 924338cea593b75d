"""The window that ends at each series' last target, with the `future` that needs no rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.columns import arrow
from batchloom.core.columns.blocks import Coded, series_text
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import to_local
from batchloom.core.kernels.filling import filled_forward
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import dense
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.computed import CONSTANTS
from batchloom.core.transforms.resampling import Resampler
from batchloom.core.wording import listed, quoted
from batchloom.plans.latest import Forecast, latest_windows, warning_of
from batchloom.plans.plan import Held
from batchloom.plans.planner import IN_MEMORY
from batchloom.reading.serving.examples import RowsInTime
from batchloom.reading.serving.new_rows import read_new_rows, scales_by_series, warn
from batchloom.reading.serving.slots import slots_of
from batchloom.storage.recipe import Recipe


class LatestBatch(dict[str, Any]):
    new_series: list[str]
    """The names of the series that the store lacks. The batch's `series` numbers them after the store's."""


def latest_of(data: Any, recipe: Recipe, whole: Recipe) -> LatestBatch:
    """`whole` has the `[resample]` that `recipe` lacks where the data are steps already."""
    clock, window, layout = recipe.clock, recipe.window, recipe.layout
    assert window is not None
    line = RowsInTime(read_new_rows(data, recipe), recipe, window)
    if line.answered is None and layout.future:
        answer = next(iter(layout.targets), recipe.text_answer)
        raise InputError(
            f"The data has no column {quoted(answer) if answer else 'with a target'}, "
            "whose last value tells a series' past from its future.\nAdd it, and leave it empty in the later rows."
        )
    answered, name = line.rows.kept if line.answered is None else line.answered, partial(_name, line.names)
    goes_on = bool(whole.resample and Resampler(whole.resample, whole.layout, whole.source.is_of_format_2).goes_on)
    forecast = Forecast(
        window, clock, bool(layout.future), recipe.timing.get("horizon_joins") is not None, goes_on, name
    )
    found = latest_windows(IN_MEMORY, line.timeline, Held(answered[line.order]), line.ids, forecast)
    for warning in found.warnings:
        warn(warning)
    if (new := range(len(recipe.series_names), len(line.names))) and scales_by_series(recipe):
        warn(
            f"Training never saw these series, which get the median of the others' scales: {listed([*map(name, new)])}."
        )
    fields = line.cut(found.starts, found.late, not found.is_computed)
    fields |= {"series": found.series.astype(np.int32), "time": found.times}
    batch = LatestBatch(with_future(fields, line.names, recipe) if found.is_computed else fields)
    batch.new_series = line.names[new.start :]
    if lacking := [field for field in ("x", "future") if field in batch and np.isnan(batch[field]).any()]:
        warn(f"Values are missing in {' and '.join(lacking)}, and stay NaN.")
    return batch


def with_future(batch: dict[str, Values], names: Sequence[str], recipe: Recipe) -> dict[str, Values]:
    """Add `future` to a batch, and leave out the series that a joined table has nothing for.

    The batch's `series` indexes `names`.
    """
    window, layout, series = recipe.window, recipe.layout, batch["series"]
    assert window is not None
    # From a window's length before, for what is filled forward.
    steps = np.arange(-window.length, (window.target_length - 1) * window.step + 1)
    time = recipe.clock.later(batch["time"][:, None], series[:, None], steps).ravel()
    time, step_series = time.view("M8[us]") if recipe.timing["is_dated"] else time, np.repeat(series, len(steps))
    wanted = [name for name in layout.future if name not in layout.time or name in layout.numbers]
    constants = recipe.computed.lookups.get(CONSTANTS)
    ahead, unmatched = replace(recipe.computed, constants=constants and constants.table)(
        Coded(step_series, arrow.strings(names)) if names else None, time, wanted, recipe.zones
    )
    starts = np.tile(steps == steps[0], len(series))
    ahead = Resampler(recipe.resample or Resample(every=1), layout).filled(ahead, starts)
    dates = ahead.dates | {name: to_local(time, recipe.grid.zone) for name in layout.time if name in layout.dates}
    slots, recipe = slots_of(ahead.block, dates, recipe, [each for each in recipe.inputs if each.alignment == "future"])
    for name, rows in slots.items():
        untouched = recipe.encodings[name].slots_unless(["forward"], recipe.on_missing)
        scaled = dense(recipe.transforms[name](filled_forward(rows, starts, untouched), step_series))
        batch[name] = scaled.reshape(len(series), len(steps), scaled.shape[1])[:, window.length :: window.step]

    lacking = np.zeros(len(series), bool)
    for position in unmatched.keys() & recipe.timing["horizon_joins"]:
        lacking |= unmatched[position][len(steps) - 1 :: len(steps)]
    if lacking.any():
        what = "Left out {} for which a joined table has no row for the last step ahead"
        warn(warning_of(series[lacking], what, partial(_name, names)))
    return {name: values[~lacking] for name, values in batch.items()}


def _name(names: Sequence[str], number: int) -> str:
    return quoted(series_text(names[number])) if names else "the only one"
