"""Several steps ahead: the rows that are yet to come are laid out first, and then get their targets in turn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, column_keys, find_column, find_columns
from batchloom.core.columns.values import read_as, to_numpy, without_given_markers
from batchloom.core.errors import InputError
from batchloom.core.expressions.engine import enclosed, in_quotes
from batchloom.core.expressions.serving import lacks_column
from batchloom.core.history.columns import add_history, with_given
from batchloom.core.kernels.clock import ticks_of, to_local
from batchloom.core.kernels.grid import Clock, Grid
from batchloom.core.kernels.indexing import Index, Mask, Values, changes
from batchloom.core.settings.derived import span_of
from batchloom.core.wording import quoted
from batchloom.plans.timeline import lower_medians
from batchloom.reading.serving import FittedTransform
from batchloom.reading.serving.given import named_table, time_column, with_columns
from batchloom.reading.serving.new_rows import PlacedRows, place, placing
from batchloom.storage.recipe import Recipe

Predict = Callable[[dict[str, Any]], Any]

_IS_PAST = "(has its target)"  # a column for `where` to read, which is null in the rows ahead


@dataclass
class _Ahead:
    """The given rows and, after each series' last target, a row for each step ahead."""

    table: ArrowTable
    names: list[str]
    """The names of the series."""
    series: Values
    """For each row, its place among the `names`, or -1."""
    times: Values
    rows: Index
    """The row of each series and step ahead, as (series, steps)."""
    predicted: Values
    """The predictions so far, as (rows, targets), in the targets' units."""

    def starts(self) -> Values:
        """For each row, the tick of its series' first step. A series without a target has no past."""
        ticks = ticks_of(self.times)
        starts = np.full(len(self.names), ticks.min())
        starts[self.series[self.rows[:, 0]]] = ticks[self.rows[:, 0]]
        return np.asarray(starts[self.series])

    def steps(self) -> Index:
        """For each row, its step ahead, or -1 for the past. Any other later row counts as after the last step."""
        steps = np.where((self.series < 0) | (ticks_of(self.times) >= self.starts()), self.rows.shape[1], -1)
        steps[self.rows] = np.arange(self.rows.shape[1])
        return steps

    def answered(self, rows: Index, recipe: Recipe) -> tuple[ArrowTable, dict[str, ArrowArray]]:
        """Some rows with the predictions so far, and those predictions by name, for targets that an entry makes."""
        table, given = self.table.take(arrow.from_numpy(rows)), {}
        for name, values in zip(recipe.layout.targets, self.predicted[rows].T, strict=True):
            is_whole = name in _counts(recipe)
            column = arrow.from_numpy(values.round() if is_whole else values, np.isnan(values))
            given[name] = column.cast(pa.int64(), safe=False) if is_whole else column
            if (at := find_columns([name], table.column_names)[0]) is not None:
                table = table.set_column(at, name, with_given(arrow.whole(table.column(at)), column))
        return table, given


def forecast_of(transform: FittedTransform, predict: Predict, data: Any, steps: int) -> ArrowTable:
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
    transform, table = _keeping_rows_ahead(transform, table)
    if recipe.resample:
        # The new steps are given as rows too, so that the entries compute their columns.
        of_steps = _lay_out(transform._steps(table)[0], transform._of_steps._recipe, count)
        table = transform._steps(_with_steps(table, transform._recipe, of_steps))[0]
        transform = transform._of_steps
    transform = _taking_fractions(transform)
    ahead = _lay_out(table, transform._recipe, count)
    (_by_windows if window else _by_rows)(transform, predict, ahead, steps)
    rows = ahead.rows[:, :steps].ravel()
    columns = _placing_columns(ahead.table.take(arrow.from_numpy(rows)), transform._recipe)
    columns[layout.time_key] = time_column(ahead.times[rows], recipe.grid.zone)
    return pa.table(columns | dict(zip(layout.targets, map(arrow.from_numpy, ahead.predicted[rows].T), strict=True)))


def _keeping_rows_ahead(transform: FittedTransform, table: ArrowTable) -> tuple[FittedTransform, ArrowTable]:
    """Let no `where` leave out a row ahead for want of a value, such as the price or the target itself."""
    recipe = transform._recipe
    if not (entries := recipe.preprocessing) or not any(step.entry.where for step in entries.server.steps):
        return transform, table
    lenient = list(entries.saved["entries"])
    for step in (step for step in entries.server.steps if step.entry.where and step.reads):
        is_unknown = " or ".join(f"{in_quotes(name)} is null" for name in step.reads)
        condition = f"{enclosed(str(step.entry.where))}::boolean or {in_quotes(_IS_PAST)} is null and ({is_unknown})"
        lenient[step.position] = {"where": condition}
    saved = entries.saved | {"entries": lenient, "columns": [*entries.saved["columns"], [_IS_PAST, "flag"]]}
    is_past = _with_answers_read(table, recipe)[1]
    table = table.append_column(_IS_PAST, arrow.from_numpy(is_past, ~is_past))
    return FittedTransform(replace(recipe, preprocessing=replace(entries, saved=saved))), table


def _taking_fractions(transform: FittedTransform) -> FittedTransform:
    """Let the entries take counts as fractions, as predictions are. A count that `//` divides is still rounded."""
    recipe = transform._recipe
    if not (entries := recipe.preprocessing):
        return transform
    expressions = [step.expression for step in entries.server.steps if step.expression]
    expressions += [each for entry in (transform._past.entries if recipe.history else ()) for each in entry.expressions]
    divided = {column_key(name) for each in expressions if "//" in each.text for name in each.columns}
    if not (widened := [name for name in _counts(recipe) if column_key(name) not in divided]):
        return transform

    def wider(kinds: dict[str, Kind]) -> dict[str, Kind]:
        return {name: "number" if name in widened else kind for name, kind in kinds.items()}

    saved = entries.saved | {"columns": list(wider(entries.server.kinds).items())}
    if history := recipe.history:
        saved["history"] = history | {"kinds": wider(history["kinds"]), "made": wider(history["made"])}
    return FittedTransform(replace(recipe, preprocessing=replace(entries, saved=saved)))


def _counts(recipe: Recipe) -> list[str]:
    """The targets that the entries take for whole numbers."""
    kinds = recipe.preprocessing.server.kinds if recipe.preprocessing else {}
    kinds = kinds | recipe.history.get("kinds", {}) | recipe.history.get("made", {})
    return [name for name in recipe.layout.targets if kinds.get(name) == "integer"]


def _by_rows(transform: FittedTransform, predict: Predict, ahead: _Ahead, count: int) -> None:
    """Predict one step at a time, each from its row and the history of the predictions so far."""
    recipe, steps = transform._recipe, ahead.steps()
    targets, past = recipe.layout.targets, recipe.history and transform._past
    is_needed = _within_reach(transform, ahead, count) if past else steps >= 0
    for step, rows in enumerate(ahead.rows[:, :count].T):
        used = np.flatnonzero((is_needed | recipe.fills_forward) & (steps <= step))
        served = used if recipe.fills_forward else rows  # a value may come from any earlier row
        table = ahead.table.take(arrow.from_numpy(served))
        if past:
            earlier, given = ahead.answered(used, recipe)
            timed = past.read(earlier)
            for name in given.keys() & past.kinds.keys():
                timed.rows.put(name, with_given(timed.rows.values(name), given[name]))
            add_history(past.entries, *timed, given)
            table = past.beside(table, timed.take(used.searchsorted(served)).rows)
        places = used.searchsorted(rows) if recipe.fills_forward else slice(None)
        batch = {name: values[places] for name, values in transform._examples(table, dense=True)[0].items()}
        batch["time"] = ticks_of(ahead.times[rows])
        values = transform.inverse_target(predict(batch))
        if values.size != len(rows) * len(targets):
            raise InputError(f"`predict` gives shape {values.shape} for {len(rows):,} rows.\nGive each row's targets.")
        ahead.predicted[rows] = values.reshape(len(rows), -1)


def _within_reach(transform: FittedTransform, ahead: _Ahead, count: int) -> Mask:
    """The rows that a step's windows may hold. Refuses a feature that would need what no prediction gives."""
    past, recipe, ticks = transform._past, transform._recipe, ticks_of(ahead.times)
    firsts, lasts = ticks[ahead.rows[:, 0]], ticks[ahead.rows[:, count - 1]]
    targets, inputs = column_keys(recipe.layout.targets), set(recipe.columns)
    for entry in past.entries if not targets <= column_keys(past.given_answers) else ():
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


def _by_windows(transform: FittedTransform, predict: Predict, ahead: _Ahead, count: int) -> None:
    """Predict a window's targets at a time, each from the window that ends with the predictions so far."""
    recipe, steps = transform._recipe, ahead.steps()
    targets, is_left = recipe.layout.targets, np.ones(len(ahead.rows), bool)
    places = {ahead.names[code]: at for at, code in enumerate(ahead.series[ahead.rows[:, 0]].tolist())}
    assert recipe.window is not None
    length = recipe.window.target_length
    if count > length and not column_keys(targets) <= column_keys(_given_answers(recipe)):
        raise InputError(f"An entry makes the target, so it cannot be fed back.\nAsk for at most {length:,} steps.")
    for step in range(0, count, length):
        rows = np.flatnonzero(steps < step + length * bool(recipe.layout.future))
        batch = transform.latest(ahead.answered(rows, recipe)[0])
        frame = transform.to_frame(batch, predict(batch))
        names = [*recipe.series_names, *getattr(batch, "new_series", ())]
        predicted = [places[names[at]] if names else 0 for at in batch["series"].tolist()]
        values = np.column_stack([frame[name].to_numpy() for name in targets])
        ahead.predicted[ahead.rows[predicted, step : step + length].ravel()] = values
        is_left &= np.isin(np.arange(len(is_left)), predicted)
    ahead.rows = ahead.rows[is_left]  # `latest` has told of the others


def _lay_out(table: ArrowTable, recipe: Recipe, count: int) -> _Ahead:
    """Find or add the rows of `count` steps after each series' last target."""
    placed, series, times = _placed(table, recipe)
    table, is_answered = _with_answers_read(table, recipe)
    order = np.lexsort((times, series))
    order = order[series[order] >= 0]
    if not len(answered := order[is_answered[order]]):
        raise InputError("No row has its target.\nGive each series' past rows.")
    lasts = answered[np.roll(changes(series[answered]), -1)]
    names, ticks = placed.names or [""], ticks_of(times)
    clock = _clock(recipe, series[order], times[order], len(names))
    wanted = clock.later(ticks[lasts, None], series[lasts, None], np.arange(1, count + 1)).ravel()
    templates = np.repeat(lasts, count)
    rows = _find(np.where(is_answered, -1, series), ticks, series[templates], wanted)
    is_new = rows < 0
    rows[is_new] = len(table) + np.arange(is_new.sum())
    times, series = np.append(times, wanted[is_new].view(times.dtype)), np.append(series, series[templates[is_new]])
    table = _continued(table, recipe, placed, templates[is_new], times)
    table = _with_constants(table, recipe, series, answered)
    predicted = np.full((len(table), len(recipe.layout.targets)), np.nan)
    return _Ahead(table, names, series, times, rows.reshape(-1, count), predicted)


def _with_answers_read(table: ArrowTable, recipe: Recipe) -> tuple[ArrowTable, Mask]:
    """The table with its targets as numbers, and the rows that have one."""
    is_answered = np.zeros(len(table), bool)
    for name in _given_answers(recipe):
        at = _place_of(name, table, "whose last value tells a series' past from its future")
        source = recipe.preprocessing.server.source if recipe.preprocessing else recipe.source
        values, unfit = read_as(without_given_markers(arrow.whole(table.column(at)), source), "number", source)
        is_answered |= np.isfinite(to_numpy(values, np.dtype(float))) | unfit
        table = table if unfit.any() else table.set_column(at, table.column_names[at], values)
    return table, is_answered


def _with_steps(table: ArrowTable, recipe: Recipe, steps: _Ahead) -> ArrowTable:
    """The table with a row in each of the steps ahead that has none."""
    placed, series, times = _placed(table, recipe)
    codes, wanted = {name: at for at, name in enumerate(placed.names or [""])}, steps.rows.ravel()
    owners = np.array([codes[name] for name in steps.names])[steps.series[wanted]]
    lasts = np.zeros(len(codes), int)
    lasts[series[placed.kept]] = np.flatnonzero(placed.kept)
    is_new = _find(series, recipe.grid.numbers(times), owners, recipe.grid.numbers(steps.times[wanted])) < 0
    answered = np.flatnonzero(_with_answers_read(table, recipe)[1] & placed.kept)
    table = _continued(table, recipe, placed, lasts[owners[is_new]], np.append(times, steps.times[wanted[is_new]]))
    return _with_constants(table, recipe, np.append(series, owners[is_new]), answered)


def _with_constants(table: ArrowTable, recipe: Recipe, series: Values, past: Index) -> ArrowTable:
    """Fills each source column that never changes within a series in the rows `past`, such as a shop's state."""
    templates = np.full(series.max() + 2, -1)  # the last is for the rows of no series
    templates[series[past]] = past
    if (templates >= 0).sum() == len(past):  # one row of each series shows nothing
        return table
    given = recipe.preprocessing.server.kinds if recipe.preprocessing else recipe.columns
    changing = [
        _IS_PAST,
        *_given_answers(recipe),
        *recipe.layout.time,
        *recipe.history.get("future", recipe.layout.future),
    ]
    keys = column_keys(given) - column_keys(changing)
    rows, past_rows = arrow.from_numpy(templates[series], templates[series] < 0), arrow.from_numpy(past)
    for at, name in enumerate(table.column_names):
        column = arrow.whole(table.column(at))
        if column_key(name) in keys and 0 < column.null_count < len(column):
            column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
            constant = column.take(rows)
            if constant.take(past_rows).equals(column.take(past_rows)):
                table = table.set_column(at, name, pc.coalesce(column, constant))
    return table


def _find(series: Values, ticks: Values, wanted_series: Values, wanted_ticks: Values) -> Index:
    """The last row that has each wanted series and tick, or -1."""
    rows = np.flatnonzero((series >= 0) & (ticks >= wanted_ticks.min()))
    found = dict(zip(zip(series[rows].tolist(), ticks[rows].tolist(), strict=True), rows.tolist(), strict=True))
    return np.array([found.get(pair, -1) for pair in zip(wanted_series.tolist(), wanted_ticks.tolist(), strict=True)])


def _placed(table: ArrowTable, recipe: Recipe) -> tuple[PlacedRows, Values, Values]:
    """The placed rows, each one's series or -1 where it lacks a series or a time, and each one's time."""
    columns = _placing_columns(table, recipe)
    series = tuple(name for name in recipe.layout.series_columns if name in columns)
    placed = place(pa.table(columns), placing(series, recipe), recipe)
    assert placed.time is not None
    return placed, np.where(placed.kept, placed.series, -1), placed.time


def _placing_columns(table: ArrowTable, recipe: Recipe) -> dict[str, ArrowArray]:
    """The columns of the series and the time, under the store's names. Rows that name no file are one series."""
    layout, are_files = recipe.layout, recipe.saved["input"].get("series_are_files")
    if made := _made([*(() if are_files else layout.series_columns), *layout.time], recipe):
        assert recipe.preprocessing is not None
        table = with_columns(table, recipe.preprocessing.server(table, placing=made)[0])
    series = () if are_files and layout.series not in table.column_names else layout.series_columns
    roles = dict.fromkeys(series, "which tells the series apart") | {layout.time_key: "for the times"}
    return {name: table.column(_place_of(name, table, role)) for name, role in roles.items()}


def _made(names: Sequence[str], recipe: Recipe) -> list[str]:
    """Which of the named columns the source lacks, so that an entry of `[[preprocess]]` makes them."""
    return [name for name in names if recipe.preprocessing and not find_column(name, recipe.preprocessing.server.kinds)]


def _continued(table: ArrowTable, recipe: Recipe, placed: PlacedRows, templates: Index, times: Values) -> ArrowTable:
    """Add a row for each of `templates`, which copies what is constant in a series. `times` are all the rows'."""
    if not len(templates):
        return table
    layout, history, zone = recipe.layout, recipe.history, recipe.grid.zone
    same = [*layout.series_columns, *layout.static, *history.get("static", ())]
    same += [name for entry in history.get("entries", ()) for name in entry["by"]]
    if recipe.preprocessing:
        same += [name for step in recipe.preprocessing.server.needed(same, False) for name in step.reads]
    keys, rows = column_keys(same), arrow.from_numpy(templates)
    more = [
        column.take(rows) if column_key(name) in keys else pa.nulls(len(templates), column.type)
        for name, column in zip(table.column_names, table.columns, strict=True)
    ]
    table = pa.concat_tables([table, pa.table(more, schema=table.schema)])
    columns = recipe.computed.as_keys(times)
    if not columns or any(column.null_count for column in columns.values()):
        if _made(layout.time, recipe):
            raise InputError(
                f"An entry makes the time {quoted(layout.time_key)}, and no joined table has a row for each step "
                "ahead.\nExtend the calendar, give those rows with empty targets, or predict fewer steps."
            )
        is_zoned = layout.time_key in placed.block.offsets
        time = time_column(times, zone or "UTC") if is_zoned else time_column(to_local(times, zone), None)
        columns = {layout.time_key: time}
    for name, column in columns.items():
        column = arrow.with_nulls(column, np.append(~placed.kept, np.zeros(len(templates), bool)))
        table = table.set_column(_place_of(name, table, "for the times"), name, column)
    return table


def _clock(recipe: Recipe, series: Values, times: Values, count: int) -> Clock:
    """The store's grid, or else the one that these rows lie on. They must be sorted by series and time."""
    if recipe.grid.step:
        return Clock(recipe.grid, np.array([float(recipe.grid.step)]))
    grid = recipe.grid if recipe.window else Grid.of(times, recipe.grid.zone)
    apart = np.diff(grid.even(ticks_of(times)))
    counts = (np.diff(series) == 0) & (apart > 0)
    if not counts.any() and not recipe.window:
        raise InputError("No series has two times, so the step between them is unknown.\nGive more of the past.")
    usual, sizes = np.full(count, np.nan), np.bincount(series[1:][counts], minlength=count)
    usual[sizes > 0] = lower_medians(apart[counts], sizes[sizes > 0])
    return Clock.of(grid, usual) if counts.any() else Clock(grid, recipe.clock.intervals[-1:])


def _given_answers(recipe: Recipe) -> list[str]:
    """The source's columns that are targets, or that those are made from."""
    targets, entries = list(recipe.layout.targets), recipe.preprocessing
    if not entries:
        return targets
    read = [*targets, *(name for step in entries.server.needed(targets, False) for name in step.reads)]
    keys = column_keys(read) | set(recipe.history.get("answers", ()) if recipe.of_history & {*targets} else ())
    return [name for name in entries.server.kinds if column_key(name) in keys]


def _place_of(name: str, table: ArrowTable, purpose: str) -> int:
    if (at := find_columns([name], table.column_names)[0]) is None:
        raise lacks_column(name, table, purpose)
    return at
