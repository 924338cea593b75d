"""New rows as examples: filled, scaled, and under [window] cut into windows."""

from dataclasses import replace
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of, to_local
from batchloom.core.kernels.filling import filled_forward, run_starts
from batchloom.core.kernels.indexing import Index, Values, positions_within
from batchloom.core.kernels.rows import Csr, Rows, dense, take
from batchloom.core.kernels.timeline import (
    Timeline,
    arrange,
    calendar_features,
    cut_windows,
    padded,
    padded_starts,
)
from batchloom.core.settings import Window
from batchloom.core.settings.derived import ordering, padding_of, span_of
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import rows_under
from batchloom.core.transforms.latest import Forecast, latest_windows, rows_ahead
from batchloom.core.transforms.resampling import goes_on
from batchloom.core.wording import counted, listed, quoted
from batchloom.reading.serving.horizon import with_future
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


def latest_of(data: Any, recipe: Recipe) -> "LatestBatch":
    clock = recipe.clock
    assert recipe.window is not None
    line = _Line(read_new_rows(data, recipe), recipe.window)
    new, names = line.new, [*recipe.series_names, *line.new_series]
    if new.answered is None and recipe.layout.future:
        answer = next(iter(recipe.layout.targets), recipe.text_answer)
        raise InputError(
            f"The data has no column {quoted(answer) if answer else 'with a target'}, "
            "whose last value tells a series' past from its future.\nAdd it, and leave it empty in the later rows."
        )

    def name(number: int) -> str:
        return quoted(series_text(names[number])) if names else "the only one"

    answered = new.placed if new.answered is None else new.answered
    is_slow = goes_on(recipe.resample, recipe.layout) and not recipe.source.is_of_format_2
    computes = recipe.timing.get("horizon_joins") is not None
    forecast = Forecast(recipe.window, clock, bool(recipe.layout.future), computes, is_slow, name)
    found = latest_windows(line.timeline, forecast, answered, line.ids, line.ticks)
    for warning in found.warnings:
        warn(warning)
    if line.new_series and any(transform.by_series for transform in recipe.transforms.values()):
        unseen = listed([name(number) for number in range(len(recipe.series_names), len(names))])
        warn(f"Training never saw these series, which get the median of the others' scales: {unseen}.")
    fields = line.cut(found.starts, found.late, not found.is_computed) | {
        "series": found.series.astype(np.int32),
        "time": found.times,
    }
    batch = LatestBatch(with_future(fields, names, recipe) if found.is_computed else fields)
    batch.new_series = line.new_series
    if lacking := [field for field in ("x", "future") if field in batch and np.isnan(batch[field]).any()]:
        warn(f"Values are missing in {' and '.join(lacking)}, and stay NaN.")
    return batch


class LatestBatch(dict[str, Any]):
    new_series: list[str]
    """The names of the series that the store lacks. `series` counts on along them."""


def _windows(new: NewRows, recipe: Recipe, window: Window) -> tuple[dict[str, Rows], Index]:
    line, reach, padding = _Line(new, window), (window.length - 1) * window.step, padding_of(window)
    _check_missing(line.new, "keep")
    span, timeline = span_of(window) if recipe.layout.future else reach + 1, line.timeline
    lengths, needed = np.diff(timeline.runs), span - padding
    if lengths.max() < needed:
        raise InputError(_too_short(needed, int(lengths.max())))
    if short := int(np.count_nonzero(lengths < needed)):
        warn(f"No window comes from {counted(short, 'run')} shorter than the {needed:,} rows that one needs.")
    within = positions_within(counts := np.maximum(lengths - needed + 1, 0))
    starts = np.repeat(timeline.runs[:-1], counts) + within - padding
    late = (within > 0) * int(window.min_length == 0)  # see `Latest.late`. All padding goes by the row after it.
    rows = timeline.order[starts - late + max(reach, padding)]
    is_past = ~line.is_ahead[rows]
    starts, late, rows = starts[is_past], late[is_past], rows[is_past]
    return dict(line.cut(starts - late, late)), rows if new.rows is None else new.rows[rows]


def _too_short(needed: int, longest: int) -> str:
    return (
        f"A window needs {counted(needed, 'row')} in one run, and the longest run given has {longest:,}.\n"
        "Give more history. A run ends at a new series, a gap, or a time that does not advance, "
        "unless the store was made with window.events = true."
    )


class _Line:
    """New rows along their timeline."""

    def __init__(self, new: NewRows, window: Window) -> None:
        recipe, count = new.recipe, len(new.placed)
        self.window, self.ticks = window, np.arange(count) if new.time is None else ticks_of(new.time)
        self.is_ahead = np.zeros(count, bool)
        if recipe.layout.future and new.answered is not None:
            self.is_ahead = rows_ahead(new.answered & new.placed, new.series, self.ticks)
        self.new = new = replace(new, missing={policy: rows & ~self.is_ahead for policy, rows in new.missing.items()})
        _check_missing(new, "error")
        usable = new.placed & ~new.missing["drop"]
        if not window.events and (left_out := int(np.count_nonzero(~usable))):
            warn(f"Left out {counted(left_out, 'row')} with missing values, which no window crosses.")
        if not usable.any():
            raise InputError(_too_short((window.length - 1) * window.step + 1 - padding_of(window), 0))
        sort, max_gap, events = ordering(window)
        # In order of time, unless the given order makes fewer runs, as it does where a counter starts anew.
        sorts = [sort] if sort or recipe.source.is_of_format_2 else [True, False]
        timelines = (arrange(usable, new.series, new.time, own, max_gap, events, recipe.grid) for own in sorts)
        self.timeline = min(timelines, key=lambda own: len(own.runs))

        places = {name: at for at, name in enumerate(recipe.series_names)}
        self.new_series = [name for name in dict.fromkeys(new.names or ()) if name not in places]
        places |= {name: at for at, name in enumerate(self.new_series, len(places))}
        self.ids = np.zeros(count, np.int64)
        if new.series is not None and new.names:
            self.ids = np.array([places[name] for name in new.names])[new.series]
        if (recipe.saved.get("timing") or {}).get("is_regular"):
            self._check_step()

    def _check_step(self) -> None:
        """Rows of another step would make windows that mean something else."""
        new, clock = self.new, self.new.recipe.clock
        is_given = np.ones(len(self.ids), bool) if new.rows is None else new.rows >= 0
        order = self.timeline.order[is_given[self.timeline.order]]
        ids, elapsed = self.ids[order], np.diff(self.ticks[order])
        is_known = (
            (ids[1:] == ids[:-1])
            & (elapsed > 0)
            & ((ids[1:] < len(clock.intervals) - 1) | (np.ptp(clock.intervals) == 0))
        )
        steps = (np.diff(clock.grid.even(self.ticks[order])) / clock.intervals.take(ids[1:], mode="clip"))[is_known]
        if new.time is not None and len(steps) > 1 and (steps.min() > 1.5 or np.median(steps) < 0.6):
            raise InputError(
                f"The rows come at another step than the source's: {np.median(steps):.3g} of its steps apart.\n"
                "Give rows at the step that the store was made with."
            )

    def cut(self, starts: Index, late: Values | int = 0, with_rows_ahead: bool = True) -> dict[str, Values]:
        new, recipe, window, timeline = self.new, self.new.recipe, self.window, self.timeline
        slots, ids, padding = _in_order(new, recipe, timeline), self.ids[timeline.order], padding_of(window)
        if window.calendar:
            if new.time is None or new.time.dtype.kind != "M":
                raise InputError("The calendar features need dates.\nGive the time column as it was in the source.")
            slots["x"] = np.hstack(
                [dense(slots["x"]), calendar_features(to_local(new.time[timeline.order], recipe.grid.zone))]
            )
        positions = padded(np.arange(len(ids)), timeline.runs, padding, nothing=len(ids))
        fields = {}
        for field in (field for field in recipe.fields if field.is_input or field.kind == "mask"):
            if field.alignment == "future" and not with_rows_ahead:
                continue
            if field.alignment == "series":
                table = _by_series(
                    dense(slots[field.name]), ids, recipe.encodings[field.name], recipe.source.is_of_format_2
                )
                owners = np.searchsorted(np.unique(ids), ids[starts + padding])
                fields[field.name] = dense(recipe.transforms[field.name](table))[owners]
                continue
            rows = (
                np.ones(len(ids), bool)
                if field.kind == "mask"
                else dense(recipe.transforms[field.name](slots[field.name], ids))
            )
            rows = np.concatenate([rows, np.zeros_like(rows[:1])])[positions] if padding else rows
            first, length = rows_under(window, field)
            fields[field.name] = cut_windows(
                rows, padded_starts(starts, timeline.runs, padding) + late + first, length or 1, window.step
            )
        return fields


def _by_series(slots: Values, ids: Values, encoding: Encoding, is_strict: bool) -> Values:
    """A row for each series, in rising order, with each column from the last row that has a value."""
    _, firsts, owners = np.unique(ids, return_index=True, return_inverse=True)
    table = slots[firsts]
    ends = [*(own.start for own in encoding.slots.values()), encoding.slot_count][1:]
    for (name, own), end in zip(encoding.slots.items(), ends, strict=True):
        values = slots[:, own.start : end]
        is_hot = name in encoding.hot
        rows = np.flatnonzero(values[:, 0] >= 0 if is_hot else ~np.isnan(values[:, 0]))
        table[owners[rows], own.start : end] = values[rows]
        if is_strict and (table[owners[rows], own.start : end] != values[rows]).any():
            raise InputError(f"Column {quoted(name)} is in source.static, and a series has two values.\nMend the data.")
    return table


def _in_order(new: NewRows, recipe: Recipe, timeline: Timeline) -> dict[str, Rows]:
    """Each field's slots along the timeline, filled forward where that is asked for."""
    ordered = {name: take(rows, timeline.order) for name, rows in new.slots.items()}
    for name in (field.name for field in recipe.inputs if recipe.fills_forward and field.alignment != "series"):
        untouched = recipe.encodings[name].slots_unless(["forward"], recipe.on_missing) if recipe.columns else None
        ordered[name] = filled_forward(ordered[name], run_starts(timeline.runs), untouched)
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
