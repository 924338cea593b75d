"""Given rows as a block, each with its series and its time, and under `[resample]` as steps."""

import sys
import traceback
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.columns import arrow, zones
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR, Block, Coded, Layout, Numbers
from batchloom.core.columns.coding import to_coded
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.frames import to_table
from batchloom.core.columns.matrix import is_list
from batchloom.core.columns.names import find_column
from batchloom.core.columns.numbers import present
from batchloom.core.columns.values import TYPES, cast_if_all_fit, kind_of
from batchloom.core.columns.vocabulary import MISSING, meaning, means_missing
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import from_local, to_local
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.settings import BY_FILE, Source
from batchloom.core.transforms.resampling import Resampler, StepColumns, horizon_of
from batchloom.core.wording import quoted
from batchloom.plans.plan import Held
from batchloom.plans.planner import IN_MEMORY
from batchloom.plans.steps import finished, in_steps
from batchloom.reading.serving.given import named_table, table_of_array, unnamed_rows, with_names
from batchloom.storage.recipe import Recipe


@dataclass(frozen=True)
class PlacedRows:
    """The rows that a caller gives, parsed, and each with its series and its time."""

    layout: Layout
    block: Block
    dates: dict[str, Values]
    """The columns whose calendar parts are features, as local clocks show them."""
    kept: Mask
    """The rows that have their series and their time, where those matter, and that no `where` leaves out."""
    series: Values
    names: list[str]
    """The names that `series` indexes. Empty where all the rows are of one series."""
    time: Values | None
    origins: Index
    """Each row's position in the data. For a step it is that of its first row, or -1."""

    def count_known(self, names: tuple[str, ...]) -> Index | None:
        """For each row, how many of these columns of numbers it has a value in. None if the block lacks any."""
        if not names or not {*names} <= {name for matrix in self.block.numbers for name in matrix.names}:
            return None
        return np.asarray(np.count_nonzero(~np.isnan(self.block.matrix(names)), axis=1))


def read_new_rows(data: Any, recipe: Recipe, *, has_past: bool = False, is_past: bool = False) -> PlacedRows:
    """Beside a past, even one row needs its series and its time. Each `where` applies to the past itself."""
    named = with_names(data, recipe) if recipe.columns or recipe.preprocessing else None
    if recipe.preprocessing and named is None:
        raise InputError("[[preprocess]] finds its columns by name, and an array has none.\nGive a frame or dicts.")
    if not recipe.columns:
        if recipe.preprocessing:
            data = recipe.preprocessing.server.examples(to_table(named), recipe.saved["input"]["shape"], warn)
        x = unnamed_rows(data, recipe.saved["input"], recipe.source)
        return _placed(Block(x), Layout(), np.ones(len(x), bool), recipe)

    encodings = {name: recipe.rules[name].encode if name in recipe.rules else None for name in recipe.columns}
    layout = Layout(
        numbers=tuple(name for name, encode in encodings.items() if encode is None),
        categorical=tuple(name for name, encode in encodings.items() if encode not in (None, "calendar")),
        dates=tuple(name for name, encode in encodings.items() if encode == "calendar"),
    )
    if named is None:  # an array has neither series nor time: its rows are one run
        if recipe.resample or scales_by_series(recipe):
            raise InputError("The store needs the series and the time of each row.\nGive a frame, not an array.")
        table, kept = table_of_array(data, recipe.columns), None
    else:
        table, layout, kept = _preprocessed(named_table(named, recipe), layout, recipe, has_past, is_past)
    rows = place(table, layout, recipe, kept)
    if (answer := recipe.text_answer) and (spelling := find_column(answer, table.column_names)):
        rows.block.texts.setdefault(answer, _presence(arrow.whole(table[spelling]), recipe.source))
    return (
        on_grid(rows, recipe.layout, recipe) if recipe.resample and rows.time is not None and rows.kept.any() else rows
    )


def place(table: ArrowTable, layout: Layout, recipe: Recipe, kept: Mask | None = None) -> PlacedRows:
    """Parse the layout's columns, and find each row's series and time. The table has been through the entries."""
    kept = np.ones(len(table), bool) if kept is None else kept
    return _placed(to_block(_with_iso_read(table, recipe), layout, recipe.source), layout, kept, recipe)


def _with_iso_read(table: ArrowTable, recipe: Recipe) -> ArrowTable:
    """A time with calendar parts may be given in ISO whatever the source's format, unless that looks like ISO."""
    name, time_format = find_column(recipe.layout.time_key, table.column_names), recipe.source.time_format
    is_feature = recipe.layout.time_key in recipe.layout.dates
    if name and is_feature and time_format and "%Y-%d" not in time_format and kind_of(table[name].type) == "text":
        for kind in ("time", "zoned"):
            if (times := cast_if_all_fit(present(arrow.whole(table[name]), recipe.source), TYPES[kind])) is not None:
                return table.set_column(table.column_names.index(name), name, times)
    return table


def placing(series: tuple[str, ...], recipe: Recipe) -> Layout:
    """A layout with only these columns of the series, and the time."""
    return Layout(time=recipe.layout.time, series=next(iter(series), None), more_series=series[1:])


def on_grid(rows: PlacedRows, roles: Layout, recipe: Recipe) -> PlacedRows:
    """Resample rows to steps. `roles` are those that the columns had when the store's steps were made."""
    assert recipe.resample is not None
    assert rows.time is not None
    resampler, block, grid = Resampler(recipe.resample, roles, recipe.source.is_of_format_2), rows.block, recipe.grid
    numbers, time = tuple(name for matrix in block.numbers for name in matrix.names), Held(rows.time)
    known = rows.count_known(tuple(name for name in roles.targets if name in numbers))
    answered = rows.kept if known is None else rows.kept & (known > 0)
    found = finished(IN_MEMORY, resampler, grid, time, Held(rows.kept), Held(answered), [(0, len(time))])
    stepped = in_steps(IN_MEMORY, resampler, grid, horizon_of(recipe.window), Held(rows.series), time, found)
    order = stepped.rows.read()
    steps = stepped.steps((0, len(order)), 0, stepped.count)

    texts = {name: block.texts[name] for name in (*rows.layout.categorical, recipe.text_answer) if name in block.texts}
    of_rows = StepColumns(
        Numbers(numbers, block.matrix(numbers)[order]),
        {name: replace(text, codes=text.codes[order]) for name, text in texts.items()},
        {name: dates[order] for name, dates in rows.dates.items() if rows.layout.time != (name,)},
    )
    made, _ = resampler(of_rows, steps)
    if recipe.preprocessing and not recipe.source.is_of_format_2:
        computed, names = replace(recipe.computed, layout=roles), arrow.strings(rows.names) if rows.names else None
        computed.put(made, recipe.resample, steps, rows.time[order], names, recipe.zones)
    dates = {name: made.dates[name] if name in made.dates else to_local(steps.time, grid.zone) for name in rows.dates}
    kept, origins = np.ones(stepped.count, bool), np.full(stepped.count, -1)
    origins[~steps.is_added] = steps.first_rows(order)
    return PlacedRows(rows.layout, made.block, dates, kept, steps.series, rows.names, steps.time, origins)


def scales_by_series(recipe: Recipe) -> bool:
    return any(transform.by_series for transform in recipe.transforms.values())


def has_value(text: Coded) -> Mask:
    return np.asarray(~np.append(means_missing(text.values), True)[text.codes])


def warn(message: str) -> None:
    """Warn at the line of the user's program that called batchloom."""
    frames = enumerate((frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())), 1)
    warnings.warn(message, stacklevel=next((level for level, name in frames if not name.startswith("batchloom.")), 1))


def _preprocessed(
    table: ArrowTable, layout: Layout, recipe: Recipe, has_past: bool, is_past: bool
) -> tuple[ArrowTable, Layout, Mask | None]:
    """The table after `[[preprocess]]`, the layout with any series and time, and the rows that `where` keeps."""
    known, kept, files = recipe.layout, None, None
    if recipe.window or (recipe.fills_forward and len(table) > 1) or has_past or is_past:
        layout = replace(layout, series=known.series, more_series=known.more_series, time=known.time)
        layout = replace(layout, targets=known.targets) if recipe.window else layout
    if layout.series and recipe.saved["input"].get("series_are_files"):
        if BY_FILE in table.column_names:
            files = table.column(BY_FILE)
        elif not scales_by_series(recipe):  # rows that name no file are then one recording
            files = arrow.strings(["the data"]).take(arrow.from_numpy(np.zeros(len(table), np.int8)))
    if recipe.preprocessing:
        places = [*(layout.series_columns if files is None else ()), *layout.time]
        answers = [*layout.targets, *filter(None, [recipe.text_answer])]
        table, kept = recipe.preprocessing.server(
            table, recipe.columns, placing=places, answers=answers, filters=bool(recipe.window) or is_past, warn=warn
        )
    if files is not None and BY_FILE not in table.column_names:
        table = table.append_column(BY_FILE, files)
    for name in layout.series_columns:
        if not find_column(name, table.column_names):
            raise InputError(f"the data has no column {quoted(name)}.\nAdd it: it tells the series apart.")
    return table, layout, kept


def _placed(block: Block, layout: Layout, kept: Mask, recipe: Recipe) -> PlacedRows:
    series, names, time, dates = np.zeros(len(block), np.int8), [], None, {}
    for name in layout.dates:
        read = _time(block.times[name], len(block), ISO).astype("datetime64[us]")
        dates[name] = to_local(read, recipe.rules[name].zone) if name in block.offsets else read
    if layout.series and (keys := block.texts.get(layout.series_key)):
        known = has_value(keys)
        series, names, kept = carried(keys.codes, known).clip(min=0), _names(keys, recipe), kept & known
    if layout.time:
        time = _time(block.times[layout.time_key], len(block), recipe.saved["input"]["time_format"])
        time, kept = carried(time, ~np.isnan(time)), kept & ~np.isnan(time)
        if (zone := recipe.grid.zone) and time.dtype.kind == "M" and layout.time_key not in block.offsets:
            time = from_local(time, zone)
            if (twice := zones.in_repeated_hour(zone, time)).any():
                time[twice] = zones.told_apart(zone, time[twice], series[twice], zones.are_newest_first(time))
    return PlacedRows(layout, block, dates, kept, series, names, time, np.arange(len(block)))


def _presence(column: arrow.ArrowArray, source: Source) -> Coded:
    """A column that says only whether each row has a value."""
    is_known = ~arrow.is_null(column) if is_list(column.type) else has_value(to_coded(column, source))
    return Coded(np.where(is_known, 0, MISSING).astype(np.int32), arrow.strings(["known"]))


def _names(series: Coded, recipe: Recipe) -> list[str]:
    """The series as the store spells them, also where the caller's parser has turned an id such as 007 into 7."""
    names: list[str] = series.values.to_pylist()
    if set(series.kind.split(ITEM_SEPARATOR)) == {"text"} or set(names) <= (known := set(recipe.series_names)):
        return names
    by_meaning = {_meaning(name): name for name in recipe.series_names}
    return [name if name in known else by_meaning.get(_meaning(name), name) for name in names]


def _meaning(series: str) -> tuple[object, ...]:
    return tuple(map(meaning, series.split(ITEM_SEPARATOR)))


def _time(times: dict[str, Values], count: int, stored_reading: str) -> Values:
    """Choose the reading that the source's times had: a few new dates often cannot tell the day from the month."""
    if stored_reading in times:
        return times[stored_reading]
    if not times:
        return np.full(count, np.nan)
    dates = [read for reading, read in times.items() if reading != COUNTER]
    if stored_reading == COUNTER or not dates or (stored_reading != ISO and ISO not in times):
        raise InputError(
            f"The times fit {quoted(next(iter(times)))}, and the source's were read as {quoted(stored_reading)}."
            "\nWrite them as the source does."
        )
    if not all(np.array_equal(dates[0], other, equal_nan=True) for other in dates[1:]):
        raise InputError("The dates can be read in two ways.\nWrite them as the source does, or as 2024-06-30.")
    return dates[0]
