"""New rows as examples: filled, scaled, and under [window] cut into windows."""

from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.filling import filled_forward, run_starts
from batchloom.core.kernels.indexing import Index
from batchloom.core.kernels.rows import Csr, Rows, dense, take
from batchloom.core.kernels.timeline import Timeline, arrange, calendar_features, cut_windows, window_starts
from batchloom.core.settings import Window
from batchloom.core.wording import counted
from batchloom.reading.serving.new_rows import NewRows, read_new_rows, warn
from batchloom.storage.recipe import Recipe


def examples_of(data: Any, recipe: Recipe) -> tuple[dict[str, Rows], Index]:
    """The input fields, and for each example its row of `data`, or for a window its last row."""
    new = read_new_rows(data, recipe)
    return _windows(new, new.recipe, recipe.window) if recipe.window else _rows(new, new.recipe)


def _rows(new: NewRows, recipe: Recipe) -> tuple[dict[str, Rows], Index]:
    """No row is dropped, whatever training did, so that predictions stay beside their rows."""
    _check_missing(new, "error", "keep", "drop")
    slots = dict(new.slots)
    usable = new.placed & ~new.missing["drop"]  # as in training, such a row ends its run
    if recipe.fills_forward and usable.any():
        timeline = arrange(usable, new.series, new.time)
        for name, filled in _in_order(new, recipe, timeline).items():
            if isinstance(filled, Csr):
                slots[name] = filled  # sparse rows have neither series nor time, so they stay in their order
            else:
                dense(slots[name])[timeline.order] = filled
    return {name: recipe.transforms[name](rows) for name, rows in slots.items()}, np.arange(len(new.placed))


def _windows(new: NewRows, recipe: Recipe, window: Window) -> tuple[dict[str, Rows], Index]:
    _check_missing(new, "error", "keep")
    usable = new.placed & ~new.missing["drop"]
    if left_out := int(np.count_nonzero(~usable)):
        warn(f"Left out {counted(left_out, 'row')} with missing values, which no window crosses.")
    span = (window.length - 1) * window.step + 1
    timeline = arrange(usable, new.series, new.time, window.sort, window.max_gap) if usable.any() else None
    lengths = np.diff(timeline.runs) if timeline else np.zeros(1, np.int64)
    if timeline is None or lengths.max() < span:
        raise InputError(
            f"A window needs {counted(span, 'row')} in one run, and the longest run given has {lengths.max():,}.\n"
            "Give more history. A run ends at a new series, a gap, or a time that does not advance."
        )
    if short := int(np.count_nonzero(lengths < span)):
        warn(f"No window comes from {counted(short, 'run')} shorter than the {span:,} rows that one needs.")

    slots = _in_order(new, recipe, timeline)
    if window.calendar:
        if new.time is None or new.time.dtype.kind != "M":
            raise InputError("The calendar features need dates.\nGive the time column as it was in the source.")
        slots["x"] = np.hstack([dense(slots["x"]), calendar_features(new.time[timeline.order])])
    starts = window_starts(timeline.runs, span)
    scaled = {name: dense(recipe.transforms[name](rows)) for name, rows in slots.items()}
    windows: dict[str, Rows] = {
        name: cut_windows(rows, starts, window.length, window.step) for name, rows in scaled.items()
    }
    return windows, timeline.order[starts + span - 1]


def _in_order(new: NewRows, recipe: Recipe, timeline: Timeline) -> dict[str, Rows]:
    """Each field's slots along the timeline, filled forward where that is asked for."""
    ordered = {name: take(rows, timeline.order) for name, rows in new.slots.items()}
    for name, rows in ordered.items() if recipe.fills_forward else ():
        untouched = recipe.encodings[name].slots_unless(["forward"], recipe.on_missing) if recipe.columns else None
        ordered[name] = filled_forward(rows, run_starts(timeline.runs), untouched)
    return ordered


def _check_missing(new: NewRows, *policies: str) -> None:
    for policy in policies:
        if (incomplete := new.missing[policy]).any():
            found = (
                f"Values are missing in {counted(int(incomplete.sum()), 'row')}, first in row {incomplete.argmax():,}"
            )
            if policy == "error":
                raise InputError(f'{found}, and the store was made with on_missing = "error".\nFill them in.')
            warn(f'{found}. They stay NaN, since the store was made with on_missing = "{policy}".')
