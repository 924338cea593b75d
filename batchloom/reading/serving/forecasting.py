"""Several steps ahead: the rows that are yet to come are laid out first, and then get their targets in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.names import column_key, find_columns
from batchloom.core.columns.values import read_as, to_numpy, without_given_markers
from batchloom.core.errors import InputError
from batchloom.core.history.columns import add_history, with_given
from batchloom.core.kernels.clock import ticks_of, to_local
from batchloom.core.kernels.grid import Clock, Grid
from batchloom.core.kernels.indexing import Index, Mask, Values, changes
from batchloom.core.settings.derived import span_of
from batchloom.core.wording import nearest, quoted
from batchloom.reading.serving.new_rows import named_table, placed
from batchloom.reading.serving.step_table import time_column
from batchloom.storage.recipe import Recipe

if TYPE_CHECKING:
    from batchloom.reading.serving import FittedTransform

Predict = Callable[[dict[str, Any]], Any]


@dataclass
class _Ahead:
    """The given rows, and after each series' last target a row for each step."""

    table: ArrowTable
    names: list[str]
    """Of the series."""
    series: Values
    """For each row, its place among them, or -1."""
    times: Values
    rows: Index
    """By series and step."""
    predicted: Values
    """By row and target, in the targets' units."""

    def starts(self) -> Values:
        """For each row, the tick of its series' first step. A series without a target has no past."""
        ticks = ticks_of(self.times)
        starts = np.full(len(self.names), ticks.min())
        starts[self.series[self.rows[:, 0]]] = ticks[self.rows[:, 0]]
        return np.asarray(starts[self.series])

    def steps(self) -> Index:
        """For each row the step that it is, with -1 for the past. Other rows after that come last."""
        steps = np.where((self.series < 0) | (ticks_of(self.times) >= self.starts()), self.rows.shape[1], -1)
        steps[self.rows] = np.arange(self.rows.shape[1])
        return steps

    def answered(self, rows: Index, targets: Sequence[str]) -> tuple[ArrowTable, dict[str, Any]]:
        """These rows, with what is predicted so far. Also that by itself, for targets that an entry makes."""
        table = self.table.take(arrow.from_numpy(rows))
        given = {
            name: arrow.from_numpy(own, np.isnan(own))
            for name, own in zip(targets, self.predicted[rows].T, strict=True)
        }
        for name, at in zip(targets, find_columns(targets, table.column_names), strict=True):
            if at is not None:
                table = table.set_column(at, name, with_given(arrow.whole(table.column(at)), given[name]))
        return table, given


def forecast_of(transform: "FittedTransform", predict: Predict, data: Any, steps: int) -> ArrowTable:
    recipe = transform._recipe
    layout, window = recipe.layout, recipe.window
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise InputError(f"steps is {steps!r}.\nGive a whole number from 1 on.")
    if not layout.targets or layout.encoded_targets or len(layout.time) != 1:
        raise InputError(
            "A forecast needs numbers to predict, and one column of times.\nSet source.target and source.time."
        )
    if window and (window.horizon, window.step) != (1, 1):
        raise InputError("A window's targets do not follow it directly, so they cannot be fed back.\nUse `latest`.")
    table, count = named_table(data, recipe), steps + (span_of(window) - window.length - 1 if window else 0)
    if recipe.resample:
        # The new steps are given as rows too, so that the entries compute their columns.
        of_steps = _lay_out(transform._steps(table)[0], transform._of_steps._recipe, count)
        table = transform._steps(_with_steps(table, recipe, of_steps))[0]
        transform = transform._of_steps
    ahead = _lay_out(table, transform._recipe, count)
    (_by_windows if window else _by_rows)(transform, predict, ahead, steps)
    rows = ahead.rows[:, :steps].ravel()
    columns = {
        name: ahead.table[own].take(arrow.from_numpy(rows))
        for name, own in _series_columns(ahead.table, recipe).items()
    }
    columns[layout.time_key] = time_column(ahead.times[rows], recipe.grid.zone)
    return pa.table(columns | dict(zip(layout.targets, map(arrow.from_numpy, ahead.predicted[rows].T), strict=True)))


def _by_rows(transform: "FittedTransform", predict: Predict, ahead: _Ahead, count: int) -> None:
    targets, steps, past = (
        transform._recipe.layout.targets,
        ahead.steps(),
        transform._recipe.history and transform._past,
    )
    is_needed = _within_reach(transform, ahead, count) if past else steps >= 0
    for step, rows in enumerate(ahead.rows[:, :count].T):
        table = ahead.table.take(arrow.from_numpy(rows))
        if past:
            used = np.flatnonzero(is_needed & (steps <= step))
            earlier, given = ahead.answered(used, targets)
            timed = past.read(earlier)
            for name in given.keys() & past.kinds.keys():
                timed.rows.put(name, with_given(timed.rows.values(name), given[name]))
            add_history(past.entries, *timed, given)
            table = past.beside(table, timed.take(used.searchsorted(rows)).rows)
        batch = transform._examples(table, dense=True)[0] | {"time": ticks_of(ahead.times[rows])}
        values = transform.inverse_target(predict(batch))
        if values.size != len(rows) * len(targets):
            raise InputError(f"`predict` gives shape {values.shape} for {len(rows):,} rows.\nGive each row's targets.")
        ahead.predicted[rows] = values.reshape(len(rows), -1)


def _within_reach(transform: "FittedTransform", ahead: _Ahead, count: int) -> Mask:
    """The rows that a step's windows may hold. Refuses a feature that would need what no prediction gives."""
    past, recipe, ticks = transform._past, transform._recipe, ticks_of(ahead.times)
    firsts, lasts = ticks[ahead.rows[:, 0]], ticks[ahead.rows[:, count - 1]]
    targets, inputs = set(map(column_key, recipe.layout.targets)), set(recipe.columns)
    for entry in past.entries if not targets <= set(map(column_key, past.given_answers)) else ():
        lost = [name for name in entry.sweeps if past.is_answer(name) and column_key(name) not in targets]
        is_reached = (lasts - firsts).max() >= max(1e-9, min(frame.delay for frame in entry.frames))
        if lost and is_reached and inputs & set(entry.makes):
            raise InputError(
                f"{entry.place} reads {quoted(lost[0])}, which the target is made from, and a prediction does not give "
                "that.\nAggregate the target itself, raise the delay, or predict fewer steps."
            )
    if not all(frame.over for entry in past.entries for frame in entry.frames):
        return np.ones(len(ticks), bool)
    reach = 1.1 * sum(max(frame.reach for frame in entry.frames) for entry in past.entries)  # a local day may be longer
    is_by_series = all(set(past.series) <= set(entry.by) for entry in past.entries)
    return np.asarray(ticks >= (ahead.starts() if is_by_series else firsts.min()) - reach)


def _by_windows(transform: "FittedTransform", predict: Predict, ahead: _Ahead, count: int) -> None:
    recipe, steps = transform._recipe, ahead.steps()
    targets, is_left = recipe.layout.targets, np.ones(len(ahead.rows), bool)
    places = {ahead.names[own]: at for at, own in enumerate(ahead.series[ahead.rows[:, 0]].tolist())}
    assert recipe.window is not None
    length = recipe.window.target_length
    if count > length and not set(map(column_key, targets)) <= set(map(column_key, _given_answers(recipe))):
        raise InputError(f"An entry makes the target, so it cannot be fed back.\nAsk for at most {length:,} steps.")
    for step in range(0, count, length):
        rows = np.flatnonzero(steps < step + length * bool(recipe.layout.future))
        batch = transform.latest(ahead.answered(rows, targets)[0])
        frame, names = (
            transform.to_frame(batch, predict(batch)),
            [*recipe.series_names, *getattr(batch, "new_series", ())],
        )
        owners = [places[names[at]] if names else 0 for at in batch["series"].tolist()]
        values = np.column_stack([frame[name].to_numpy() for name in targets])
        ahead.predicted[ahead.rows[owners, step : step + length].ravel()] = values
        is_left &= np.isin(np.arange(len(is_left)), owners)
    ahead.rows = ahead.rows[is_left]  # `latest` has told of the others


def _lay_out(table: ArrowTable, recipe: Recipe, count: int) -> _Ahead:
    series, names, times, is_zoned = _placed(table, recipe)
    is_answered = np.zeros(len(table), bool)
    for name in _given_answers(recipe):
        at = _place_of(name, table, "whose last value tells a series' past from its future")
        source = recipe.preprocessing.server.source if recipe.preprocessing else recipe.source
        values, unfit = read_as(without_given_markers(arrow.whole(table.column(at)), source), "number", source)
        is_answered |= np.isfinite(to_numpy(values, np.dtype(float))) | unfit
        table = table if unfit.any() else table.set_column(at, table.column_names[at], values)
    order = np.lexsort((times, series))
    order = order[series[order] >= 0]
    if not len(answered := order[is_answered[order]]):
        raise InputError("No row has its target.\nGive each series' past rows.")
    lasts = answered[np.roll(changes(series[answered]), -1)]
    clock, ticks = _clock(recipe, series[order], times[order], len(names)), ticks_of(times)
    wanted = clock.later(ticks[lasts, None], series[lasts, None], np.arange(1, count + 1))
    later = order[~is_answered[order]]
    given = dict(zip(zip(series[later].tolist(), ticks[later].tolist(), strict=True), later.tolist(), strict=True))
    models = np.repeat(lasts, count)
    rows = np.array(
        [given.get(pair, -1) for pair in zip(series[models].tolist(), wanted.ravel().tolist(), strict=True)]
    )
    is_new = rows < 0
    rows[is_new] = len(table) + np.arange(is_new.sum())
    times, series = (
        np.append(times, wanted.ravel()[is_new].view(times.dtype)),
        np.append(series, series[models[is_new]]),
    )
    table = _continued(table, recipe, models[is_new], times, is_zoned)
    return _Ahead(
        table, names, series, times, rows.reshape(-1, count), np.full((len(table), len(recipe.layout.targets)), np.nan)
    )


def _with_steps(table: ArrowTable, recipe: Recipe, steps: _Ahead) -> ArrowTable:
    """With a row in each of the steps ahead that has none."""
    series, names, times, is_zoned = _placed(table, recipe)
    rows = np.flatnonzero(series >= 0)
    taken = set(zip(series[rows].tolist(), recipe.grid.numbers(times[rows]).tolist(), strict=True))
    places, wanted = {name: at for at, name in enumerate(names)}, steps.rows.ravel()
    owners = np.array([places[name] for name in steps.names])[steps.series[wanted]]
    pairs = zip(owners.tolist(), recipe.grid.numbers(steps.times[wanted]).tolist(), strict=True)
    is_new, lasts = np.array([pair not in taken for pair in pairs]), np.zeros(len(names), np.int64)
    lasts[series[rows]] = rows
    return _continued(table, recipe, lasts[owners[is_new]], np.append(times, steps.times[wanted[is_new]]), is_zoned)


def _placed(table: ArrowTable, recipe: Recipe) -> tuple[Values, list[str], Values, bool]:
    """Each row's series or -1, the names of those, the times, and whether these are written with their offsets."""
    own = tuple(_series_columns(table, recipe))
    layout = Layout(time=recipe.layout.time, series=next(iter(own), None), more_series=own[1:])
    block = to_block(table, layout, recipe.source)
    series, names, times, kept = placed(block, layout, np.ones(len(table), bool), recipe)
    assert times is not None
    return np.where(kept, 0 if series is None else series, -1), names or [""], times, layout.time_key in block.offsets


def _continued(table: ArrowTable, recipe: Recipe, models: Index, times: Values, is_zoned: bool) -> ArrowTable:
    """With more rows, which have what stays the same of their `models`. `times`: of all the rows."""
    layout, history, zone = recipe.layout, recipe.history, recipe.grid.zone
    same = [*layout.series_columns, *layout.static, *history.get("static", ())]
    same += [name for entry in history.get("entries", ()) for name in entry["by"]]
    if recipe.preprocessing:
        same += [name for step in recipe.preprocessing.server.needed(same, False) for name in step.reads]
    keys, rows = set(map(column_key, same)), arrow.from_numpy(models)
    more = [
        own.take(rows) if column_key(name) in keys else pa.nulls(len(models), own.type)
        for name, own in zip(table.column_names, table.columns, strict=True)
    ]
    table = pa.concat_tables([table, pa.table(more, schema=table.schema)])
    time = time_column(times, zone or "UTC") if is_zoned else time_column(to_local(times, zone), None)
    return table.set_column(_place_of(layout.time_key, table, "for the times"), layout.time_key, time)


def _clock(recipe: Recipe, series: Values, times: Values, count: int) -> Clock:
    """The store's own grid, or else the one that these rows lie on. They are in the order of their series and time."""
    if recipe.grid.step:
        return Clock(recipe.grid, np.array([float(recipe.grid.step)]))
    grid = recipe.grid if recipe.window else Grid.of(times, recipe.grid.zone)
    apart = np.diff(grid.even(ticks_of(times)))
    counts = (np.diff(series) == 0) & (apart > 0)
    if not counts.any() and not recipe.window:
        raise InputError("No series has two times, so the step between them is unknown.\nGive more of the past.")
    owners, apart = series[1:][counts], apart[counts]
    order, sizes = np.lexsort((apart, owners)), np.bincount(owners, minlength=count)
    usual = np.full(count, np.nan)
    usual[sizes > 0] = apart[order][(np.cumsum(sizes) - sizes + (sizes - 1) // 2)[sizes > 0]]
    return Clock.of(grid, usual) if counts.any() else Clock(grid, recipe.clock.intervals[-1:])


def _given_answers(recipe: Recipe) -> list[str]:
    """The source's columns that are targets, or that those are made from."""
    targets, entries = list(recipe.layout.targets), recipe.preprocessing
    if not entries:
        return targets
    read = [*targets, *(name for step in entries.server.needed(targets, False) for name in step.reads)]
    keys = set(map(column_key, read)) | set(recipe.history.get("answers", ()) if recipe.of_history & {*targets} else ())
    return [name for name in entries.server.kinds if column_key(name) in keys]


def _series_columns(table: ArrowTable, recipe: Recipe) -> dict[str, str]:
    """As the store names them, and as the table does. Rows that name no file are one recording."""
    if recipe.saved["input"].get("series_are_files") and recipe.layout.series not in table.column_names:
        return {}
    return {
        name: table.column_names[_place_of(name, table, "which tells the series apart")]
        for name in recipe.layout.series_columns
    }


def _place_of(name: str, table: ArrowTable, what: str) -> int:
    if (at := find_columns([name], table.column_names)[0]) is None:
        raise InputError(f"the data has no column {quoted(name)}, {what}.\n{nearest(name, table.column_names)}")
    return at
