"""Where each kind of field comes from."""

import math
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.columns.kinds import Kind
from batchloom.core.kernels.calendar import calendar_features
from batchloom.core.kernels.clock import ticks_of, to_local
from batchloom.core.kernels.indexing import Index, Values, steps
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import Source
from batchloom.core.settings.derived import first_target, padding_of
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.transform import Transform
from batchloom.plans.ordering import mark, take
from batchloom.plans.plan import Held, Plan
from batchloom.storage.arrays import Array
from batchloom.storage.cache.matrix import Matrix
from batchloom.storage.cache.table import Cells
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.rows import Derived, Readable
from batchloom.tasks.table.fields import Fields, filled_rows, series_ids, unfilled_rows
from batchloom.tasks.table.placing import first_source_rows
from batchloom.tasks.table.statistics import Tile, read_tile, tiles_of

Convert = Callable[[Plan], Plan]


def from_the_plan(context: Context, fields: Fields, examples: Examples, field: Field) -> Convert | None:
    """What makes a field of the examples' ids alone. None for a field whose rows must be moved."""
    if field.alignment == "series":
        table, window = _by_series(context, fields, field), context.pipeline.window
        assert window is not None
        later = padding_of(window) - first_target(window)  # the first position that is sure to be no padding
        return lambda ids: examples.of("series", ids, later).through(table)
    if field.kind == "row" and "resample" in context.entries:
        rows = first_source_rows(context)
        return lambda ids: take(context.planner, rows, examples.rows(ids))
    if field.kind == "row":
        return examples.rows
    if field.kind == "label":
        return lambda ids: examples.labels(ids).having(np.asarray, np.int64)
    if field.kind == "weight" and not field.columns:
        weights = _balanced(examples.class_counts_in("train")).astype(field.dtype)
        return lambda ids: examples.labels(ids).through(weights)
    return None


def rows_of(context: Context, fields: Fields, field: Field) -> tuple[Readable, tuple[int, ...]]:
    """A field's values by source row, and the shape of one row's."""
    catalog, window = context.catalog, context.pipeline.window
    if field.kind == "carried":
        return _carried(context, field), ()
    if field.kind == "weight":
        return Derived(Transform(field.dtype), context.table.numbers(field.columns), dtype=field.dtype), ()
    if field.kind == "mask":
        return catalog.array("usable"), ()  # true in every row of the timeline
    if field.name == "series" and "series" in catalog:
        return Derived(series_ids(context).take, catalog.array("series"), dtype=field.dtype), ()
    if field.name == "time" and "time" in catalog:
        return Derived(ticks_of, catalog.array("time"), dtype=field.dtype), ()
    if field.kind == "id":
        return _Counted((context.schema.rows,), np.dtype(field.dtype), step=field.name == "time"), ()
    if field.kind == "known":
        source, shape = _transformed(context, fields, replace(field, name="target", kind="targets", dtype="float64"))
        return Derived(_is_known, source, dtype=bool), shape
    source, shape = _transformed(context, fields, field)
    is_masked = field.kind == "targets" and window is not None and window.missing_targets == "mask"
    return Derived(_zero_where_missing, source) if is_masked else source, shape


def _transformed(context: Context, fields: Fields, field: Field) -> tuple[Readable, tuple[int, ...]]:
    rows, transform, names = filled_rows(context, fields, field), fields.transform(field), fields.names(field)
    if fields.has_calendar(field):
        with_calendar = partial(_with_calendar, context.schema.grid.zone)
        rows = Derived(with_calendar, rows, context.catalog.array("time"), dtype=np.float64, width=rows.shape[1] + 2)
    series = [context.catalog.array("series")] if transform.by_series else []
    width = transform.most_values(math.prod(rows.shape[1:])) * (1 if transform.threshold is None else 2)  # and indices
    shape = rows.shape[1:] if names is None else (len(names),)
    return Derived(transform, rows, *series, dtype=transform.dtype, width=width), shape


def _with_calendar(zone: str | None, rows: Values, time: Values) -> Values:
    return np.hstack([rows, calendar_features(to_local(time, zone))])


def _is_known(values: Values) -> Values:
    return np.asarray(~np.isnan(values))


def _zero_where_missing(values: Values) -> Values:
    return np.where(np.isnan(values), values.dtype.type(0), values)


@dataclass(frozen=True)
class _Counted:
    """Row i is i times `step`: the time where there is no column for it, or with 0 the only series."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    step: int

    @property
    def chunk_starts(self) -> Index:
        return np.zeros(1, np.int64)

    def read(self, start: int, stop: int) -> Values:
        return (np.arange(start, stop) * self.step).astype(self.dtype)


def _by_series(context: Context, fields: Fields, field: Field) -> Values:
    """A static field's values. Each column's are those of the row that the catalog has found them in.

    A series whose rows are all left out has zeros.
    """
    rows, encoding, layout = unfilled_rows(context, fields, field), fields.encoding(field), context.schema.layout
    assert encoding is not None
    chosen = context.catalog.read("static_rows")[:, [layout.static.index(name) for name in field.columns]]
    has_rows = chosen[:, 0] >= 0
    chosen = chosen[has_rows]
    is_wanted = mark(context.planner, Held(wanted := np.unique(chosen)), context.schema.rows)
    tiles, task_bytes = tiles_of(context, rows, is_wanted), 2 * context.sizes.block_bytes
    found = np.concatenate(context.executor.map("reading", _copied, rows, tiles, task_bytes))
    # The slots of a column reach to those of the next, its flag included.
    widths = np.diff([slot.start for slot in encoding.slots.values()], append=encoding.slot_count)
    slots = np.take_along_axis(found, np.repeat(np.searchsorted(wanted, chosen), widths, axis=1), axis=0)
    values = dense(fields.transform(field)(slots))
    table = np.zeros((len(has_rows), *values.shape[1:]), values.dtype)
    table[has_rows] = values
    return table


def _copied(rows: Readable, tile: Tile) -> Values:
    """A view would keep all of the tile in memory."""
    return dense(read_tile(rows, tile)).copy()


def _balanced(counts: Index) -> Values:
    """A class that train lacks weighs 1."""
    return np.where(counts > 0, counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)), 1)


def _carried(context: Context, field: Field) -> Readable:
    """Numbers are moved from where they lie. All else goes by way of scratch, since a block's text is read whole."""
    dtype, blocks = np.dtype(field.dtype), context.table.cells(field.name)
    arrays = context.table.exact_numbers(field.name) if dtype.kind in "biuf" else []
    if arrays and all(np.can_cast(array.dtype, dtype) for array in arrays):
        return Matrix.joined(arrays, dtype)
    scratch = Draft(context.scratch / secrets.token_hex(4), context.sizes.chunk_bytes)
    arrays = [
        scratch.array(str(cells.start), (len(cells),), dtype, "zstd" if dtype.kind == "U" else "none")
        for cells in blocks
    ]
    tasks, task_bytes = list(zip(blocks, arrays, strict=True)), 4 * context.sizes.block_bytes
    context.executor.map("carrying", _write_typed, context.table.kind(field.name), tasks, task_bytes)
    return Matrix.joined(arrays)


def _write_typed(kind: Kind, task: tuple[Cells, Array]) -> None:
    from batchloom.core.columns import arrow
    from batchloom.core.columns.values import read_as, to_numpy

    block, array = task
    if array.dtype.kind != "U":
        source, kind = Source(decimal=block.block.facts.get("decimal")), "integer" if array.dtype == "i8" else kind
        array.write(to_numpy(read_as(block.exact(), kind, source)[0], array.dtype))
        return
    cells = block.read()
    for start, stop in steps(len(array), array.chunk_rows):
        used, places = np.unique(cells.codes[start:stop], return_inverse=True)
        values = np.array([*cells.values.take(arrow.from_numpy(used[used >= 0])).to_pylist(), ""], array.dtype)
        array.write(values.take(places - (used[0] < 0)), start)
