"""New data in the slots of a store's input fields."""

import datetime
import sys
import traceback
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow, zones
from batchloom.core.columns.bad_rows import BadRowError
from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR, Block, Coded, Layout
from batchloom.core.columns.coding import lost_zeros, to_coded
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.frames import to_table
from batchloom.core.columns.kinds import NUMBERS
from batchloom.core.columns.matrix import is_list
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.numbers import with_missing, without_mask
from batchloom.core.columns.unpivoting import unpivoted
from batchloom.core.columns.vocabulary import MISSING, meaning, means_missing
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import from_local, to_local
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of
from batchloom.core.kernels.rows import Csr, Rows, index_dtype
from batchloom.core.settings import BY_FILE, Source
from batchloom.core.transforms.codes import look_up
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import listed, quoted
from batchloom.reading.serving.on_grid import on_grid, steps_of
from batchloom.storage.groups import Facts
from batchloom.storage.recipe import Recipe

_NOT_FILLING = ("keep", "drop", "error")
_MISSING_TO_PANDAS = ("None", "NA", "N/A", "n/a", "#N/A", "<NA>")


@dataclass(frozen=True)
class NewRows:
    recipe: Recipe
    """With slots for the largest set among these rows."""
    slots: dict[str, Rows]
    """Of each input field."""
    missing: dict[str, Mask]
    """For each `on_missing` that fills nothing, the rows that lack a value under it."""
    placed: Mask
    """The rows that have their series and their time, where those matter, and that no `where` leaves out."""
    series: Values | None = None
    time: Values | None = None
    names: list[str] | None = None
    """What `series` counts along."""
    answered: Mask | None = None
    """Under [window], the rows that have their targets, where the data has those columns."""
    rows: Index | None = None
    """Of the data: under [resample] each step's first, or -1."""


def read_new_rows(data: Any, recipe: Recipe) -> NewRows:
    if recipe.preprocessing and not _has_names(data := _as_columns(data, recipe.columns)):
        raise InputError("[[preprocess]] finds its columns by name, and an array has none.\nGive a frame or dicts.")
    if not recipe.columns:
        if recipe.preprocessing:
            data = recipe.preprocessing.server.examples(to_table(data), recipe.saved["input"]["shape"], warn)
        x = _unnamed(data, recipe.saved["input"], recipe.source)
        missing = {policy: _incomplete(x) & (policy == recipe.on_missing) for policy in _NOT_FILLING}
        return NewRows(recipe, {"x": x}, missing, np.ones(len(x), bool))

    table, layout, kept = _as_table(data, recipe)
    block = to_block(table, layout, recipe.source)
    if (answer := recipe.text_answer) and (place := find_columns([answer], table.column_names)[0]) is not None:
        block.texts.setdefault(answer, _presence(arrow.whole(table.column(place)), recipe.source))
    dates = {name: local_dates(block, name, recipe) for name in layout.dates}
    (series, names, time, kept), rows = placed(block, layout, kept, recipe), np.arange(len(block))
    if recipe.resample and time is not None and kept.any():
        steps, order = steps_of(
            block, np.zeros(len(kept), np.int8) if series is None else series, time, rows[kept], recipe
        )
        block, dates = on_grid(block, dates, layout, steps, order, time, names, recipe)
        series = None if series is None else steps.series
        time, rows, kept = steps.time, steps.first_of(order), np.ones(len(block), bool)

    (slots, recipe), answered = slots_of(block, dates, recipe, recipe.inputs), None
    if recipe.window and layout.targets and {*layout.targets} <= {name for own in block.numbers for name in own.names}:
        enough = 1 if recipe.window.missing_targets == "mask" else len(layout.targets)
        answered = np.count_nonzero(~np.isnan(block.matrix(layout.targets)), axis=1) >= enough
    elif answer and answer in block.texts:
        answered = _is_known(block.texts[answer])
    return NewRows(recipe, dict(slots), _missing(slots, recipe), kept, series, time, names, answered, rows)


def local_dates(block: Block, name: str, recipe: Recipe) -> Values:
    dates = _time(block.times[name], len(block), ISO).astype("datetime64[us]")
    return to_local(dates, recipe.rules[name].zone) if name in block.offsets else dates


def _from_clocks(time: Values, zone: str, series: Values | None) -> Values:
    time = from_local(time, zone)
    if (rows := zones.in_repeated_hour(zone, time)).any():
        owners = np.zeros(len(time), np.int8) if series is None else series
        time[rows] = zones.told_apart(zone, time[rows], owners[rows], zones.are_newest_first(time))
    return time


def named_table(data: Any, recipe: Recipe) -> arrow.ArrowTable:
    if not _has_names(data := _as_columns(data, recipe.columns)):
        raise InputError("The columns are found by name, and an array has none.\nGive a frame or dicts.")
    table, wide = _flattened(to_table(data), recipe), recipe.source.unpivot
    is_wide = wide and find_columns([wide.name, wide.value], table.column_names) == [None, None]
    return unpivoted(table, recipe.source, "the data") if is_wide else table


def placed(
    block: Block, layout: Layout, kept: Mask, recipe: Recipe
) -> tuple[Values | None, list[str] | None, Values | None, Mask]:
    """The series with their names, and the times. Also the rows that are kept, and have both."""
    series, names, time = None, None, None
    if layout.series and (keys := block.texts.get(layout.series_key)):
        known = _is_known(keys)
        series, names, kept = carried(keys.codes, known).clip(min=0), _names(keys, recipe), kept & known
    if layout.time:
        time = _time(block.times[layout.time_key], len(block), recipe.saved["input"]["time_format"])
        time, kept = carried(time, ~np.isnan(time)), kept & ~np.isnan(time)
        if (zone := recipe.grid.zone) and time.dtype.kind == "M" and layout.time_key not in block.offsets:
            time = _from_clocks(time, zone, series)
    return series, names, time, kept


def _is_known(cells: Coded) -> Mask:
    return ~np.append(means_missing(cells.values), True)[cells.codes]


def _presence(column: arrow.ArrowArray, source: Source) -> Coded:
    """One value for all the rows that have any."""
    is_known = ~arrow.is_null(column) if is_list(column.type) else _is_known(to_coded(column, source))
    return Coded(np.where(is_known, 0, MISSING).astype(np.int32), arrow.strings(["known"]))


def _names(series: Coded, recipe: Recipe) -> list[str]:
    """As the store spells them, where the caller's parser has turned an id such as 007 into a number."""
    names: list[str] = series.values.to_pylist()
    known = dict.fromkeys(recipe.series_names)
    if set(series.kind.split(ITEM_SEPARATOR)) == {"text"} or known.keys() >= set(names):
        return names
    meant = {name: tuple(map(meaning, name.split(ITEM_SEPARATOR))) for name in (*known, *names)}
    by_meaning = {meant[name]: name for name in known}
    return [name if name in known else by_meaning.get(meant[name], name) for name in names]


def warn(message: str) -> None:
    """Warn at the line of the user's program that called batchloom."""
    frames = enumerate((frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())), 1)
    warnings.warn(message, stacklevel=next((level for level, name in frames if not name.startswith("batchloom.")), 1))


def _as_table(data: Any, recipe: Recipe) -> tuple[arrow.ArrowTable, Layout, Mask]:
    """Preprocessed. With the layout that reads what the inputs need of it, and the rows that no `where` leaves out."""
    columns, rules = recipe.columns, recipe.rules
    encodings = {name: rules[name].encode if name in rules else None for name in columns}
    layout = Layout(
        numbers=tuple(name for name in columns if encodings[name] is None),
        categorical=tuple(name for name in columns if encodings[name] not in (None, "calendar")),
        dates=tuple(name for name in columns if encodings[name] == "calendar"),
    )
    data = _as_columns(data, columns)
    if not _has_names(data):
        if recipe.resample or any(transform.by_series for transform in recipe.transforms.values()):
            raise InputError("The store needs the series and the time of each row.\nGive a frame, not an array.")
        table = to_table(_named(data, columns))
        return table, layout, np.ones(len(table), bool)  # an array has neither series nor time: its rows are one run
    table = named_table(data, recipe)
    kept = np.ones(len(table), bool)
    if recipe.window or (recipe.fills_forward and len(table) > 1):
        known = recipe.layout
        layout = replace(layout, series=known.series, more_series=known.more_series, time=known.time)
        layout = replace(layout, targets=known.targets) if recipe.window else layout
    files = _files(table, recipe) if layout.series and recipe.saved["input"].get("series_are_files") else None
    if recipe.preprocessing:
        placing = [*(layout.series_columns if files is None else ()), *layout.time]
        answers = [*layout.targets, *filter(None, [recipe.text_answer])]
        table, kept = recipe.preprocessing.server(table, columns, placing, bool(recipe.window), warn, answers)
    if files is not None and BY_FILE not in table.column_names:
        table = table.append_column(BY_FILE, files)
    for name, place in zip(layout.series_columns, find_columns(layout.series_columns, table.column_names), strict=True):
        if place is None:
            raise InputError(f"the data has no column {quoted(name)}.\nAdd it: it tells the series apart.")
    return table, layout, kept


def _files(table: arrow.ArrowTable, recipe: Recipe) -> Any:
    """Rows that name no file are one recording, unless its scales go by its name."""
    if BY_FILE in table.column_names:
        return table.column(BY_FILE)
    if not any(transform.by_series for transform in recipe.transforms.values()):
        return arrow.strings(["the data"]).take(arrow.from_numpy(np.zeros(len(table), np.int8)))
    return None


def _flattened(table: arrow.ArrowTable, recipe: Recipe) -> arrow.ArrowTable:
    """The keys of a nested record are columns such as `shop.size`, unless an entry reads it whole."""
    whole = recipe.preprocessing.server.kinds if recipe.preprocessing else {}
    while nested := [own.name for own in table.schema if pa.types.is_struct(own.type) and own.name not in whole]:
        flat = table.select(nested).flatten()
        table = pa.table({name: own[name] for own in (table.drop_columns(nested), flat) for name in own.column_names})
    return table


def _has_names(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def _as_columns(data: Any, columns: tuple[str, ...]) -> Any:
    """A list of dicts, or one dict of plain values, as a dict of columns. Anything else stays as it is."""
    if isinstance(data, Mapping) and any(
        isinstance(value, str) or not hasattr(value, "__len__") for value in data.values()
    ):
        data = [data]
    if not isinstance(data, list | tuple) or not all(isinstance(record, Mapping) for record in data):
        return data
    names = dict.fromkeys(chain.from_iterable(data)) if data else columns
    return {str(name): _column_of([record.get(name) for record in data]) for name in names}


def _column_of(values: list[Any]) -> arrow.ArrowArray:
    """The values that several records have for one key. Each means what it would mean alone."""
    types = set(map(type, values)) - {type(None)}
    # Arrow would cut a text among lists into its letters, and a time among dates down to its day.
    if len(types) < 2 or not types & {str, datetime.date}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array(map(_as_text, values), pa.string())


def _as_text(value: Any) -> str:
    """A value as the parser spells one of its type. Empty text is a missing value."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | np.ndarray):
        return ITEM_SEPARATOR.join(map(_as_text, value))
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return "" if (text := str(value)) in ("None", "nan", "NaT", "<NA>") else text


def slots_of(
    block: Block, dates: dict[str, Values], recipe: Recipe, fields: Sequence[Field]
) -> tuple[dict[str, Values], Recipe]:
    """The slots of these fields, and a recipe that has room for the block's largest set."""
    rules, wanted = recipe.rules, {name for field in fields for name in field.columns}
    columns = [name for name in recipe.columns if name in wanted]
    numbers = [name for name in columns if name not in rules or rules[name].encode is None]
    codes = {
        name: _codes(name, block.texts[name], recipe)
        for name in columns
        if name in rules and rules[name].encode not in (None, "calendar")
    }
    recipe, x = recipe.with_room_for({name: own.shape[1] for name, own in codes.items()}), block.matrix(numbers)
    for at, name in enumerate(numbers):
        if name in rules and rules[name].apply and (outside := rules[name].outside_domain(x[:, at])).any():
            error = rules[name].domain_error(f"the data, row {outside.argmax() + 1:,}", name, x[outside.argmax(), at])
            cause, rows = f"{rules[name].apply} is not defined for", np.flatnonzero(outside).tolist()
            raise BadRowError(str(error), {row: (name, f"{cause} {x[row, at]:g}", "Fix the value") for row in rows})

    slots = {}
    for field in fields:
        encoding = recipe.encodings[field.name]
        out = slots[field.name] = np.empty((len(block), encoding.slot_count), encoding.slot_dtype(x.dtype))
        out[:, encoding.number_slots] = block.matrix(encoding.numbers)
        encoding.finish(out, codes, dates)
    return slots, recipe


def _missing(slots: dict[str, Values], recipe: Recipe) -> dict[str, Mask]:
    missing = {policy: np.zeros(len(slots["x"]), bool) for policy in _NOT_FILLING}
    for field in (field for field in recipe.inputs if field.alignment == "past"):
        unknown = np.isnan(slots[field.name])
        # Code 0 is no NaN, so nothing need be said of it.
        for policy in _NOT_FILLING[field.kind == "codes" :] if unknown.any() else ():
            encoding = recipe.encodings[field.name]
            others = [*encoding.slots_unless([policy], recipe.on_missing)]
            others += [
                encoding.slots[name].start for name in recipe.of_history & encoding.slots.keys() if policy == "keep"
            ]
            missing[policy] |= np.delete(unknown, others, axis=1).any(axis=1)
    return missing


def _incomplete(x: Rows) -> Mask:
    if isinstance(x, Csr):
        return np.diff(offsets_of(np.isnan(x.data))[x.indptr]) > 0
    return np.asarray(np.isnan(x).any(axis=tuple(range(1, x.ndim))))


def _named(data: Any, columns: tuple[str, ...]) -> dict[str, Any]:
    values = _as_array(data)
    if values.ndim == 1 and len(columns) == 1:
        values = values[:, None]
    if values.shape[1:] != (len(columns),):
        raise InputError(
            f"The data has shape {values.shape}, and the store needs (rows, {len(columns)}).\n"
            f"Give a frame, or an array of these columns in this order: {listed([quoted(name) for name in columns])}."
        )
    if values.dtype.kind == "O":
        values = np.where(np.equal(values, np.array(None)), "", values).astype(str)
    return {name: arrow.from_numpy(values[:, position]) for position, name in enumerate(columns)}


def _unnamed(data: Any, stored: Facts, source: Source) -> Rows:
    shape, is_sparse = tuple(stored["shape"]), stored["sparse"] and hasattr(data, "tocsr")
    values = data if is_sparse else _as_array(data)
    # A LibSVM file is only as wide as its highest index.
    narrower = is_sparse and values.ndim == 2 and values.shape[1] < shape[0]
    if (values.shape[1:] != shape and not narrower) or values.dtype.kind not in "biuf":
        raise InputError(
            f"The data is {values.dtype} of shape {values.shape}, and the store's examples have shape {shape}.\n"
            f"Give numbers of shape (rows, {', '.join(map(str, shape))})."
        )
    if not stored["sparse"]:
        return with_missing(values.copy(), source)
    from scipy import sparse

    rows = sparse.csr_array(values, copy=True)
    rows.sum_duplicates()
    indices = rows.indices.astype(index_dtype(shape[0]), copy=False)
    return Csr(with_missing(rows.data, source), indices, rows.indptr.astype(np.int64), shape[0])


def _as_array(data: Any) -> Values:
    try:
        return without_mask(data.toarray() if hasattr(data, "toarray") else data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not an array: {error}\nGive a frame, or rows of one length.") from None


def _codes(name: str, cells: Coded, recipe: Recipe) -> Values:
    rule, vocabulary = recipe.rules[name], recipe.vocabularies.get(name)
    is_spelt = cells.kind not in NUMBERS  # pandas reads a file's 250.10 and 007 as the numbers 250.1 and 7
    if rule.encode == "hash" and not is_spelt and len(cells.values) and recipe.source.kinds.get(name) == "digits":
        raise lost_zeros(name)
    is_as_written = name in recipe.spelt or recipe.source.kinds.get(name) not in ("flag", "integer")
    may_differ = vocabulary is not None and not is_spelt and is_as_written
    if may_differ and ((spellings := recipe.spellings(name)) or cells.kind == "flag"):
        meant = [(meaning(text), text) for text in cells.values.to_pylist()]
        spelt = [spellings.get(value, str(value) if cells.kind == "flag" else text) for value, text in meant]
        cells = replace(cells, values=arrow.strings(spelt))
    codes = look_up(cells, rule, vocabulary)
    lost = [quoted(word) for word in _MISSING_TO_PANDAS if word in recipe.hot.get(name, ())]
    if lost and (codes == MISSING).any():
        warn(
            f"Column {quoted(name)} has missing values, and training knew {listed(lost)} as a category. "
            "If pandas has taken it for missing, read the file with keep_default_na=False."
        )
    return codes


def _time(times: dict[str, Values], count: int, stored_reading: str) -> Values:
    """Read as the source was: a few new dates often cannot tell the day from the month."""
    if stored_reading in times:
        return times[stored_reading]
    if not times:
        return np.full(count, np.nan)
    dates = [own for reading, own in times.items() if reading != COUNTER]
    if stored_reading == COUNTER or not dates or (stored_reading != ISO and ISO not in times):
        raise InputError(
            f"The times fit {quoted(next(iter(times)))}, and the source's were read as {quoted(stored_reading)}."
            "\nWrite them as the source does."
        )
    if not all(np.array_equal(dates[0], other, equal_nan=True) for other in dates[1:]):
        raise InputError("The dates can be read in two ways.\nWrite them as the source does, or as 2024-06-30.")
    return dates[0]
