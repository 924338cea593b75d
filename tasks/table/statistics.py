"""Statistics of the train rows, in tiles and a merge order that follow from the data alone."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels import moments
from batchloom.core.kernels.compiler import COMPILER, FLOATS
from batchloom.core.kernels.indexing import Values, steps
from batchloom.core.kernels.rows import Csr, Rows, dense, take
from batchloom.core.settings.derived import fills
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import counted, quoted
from batchloom.plans.plan import Plan
from batchloom.storage.arrays import Array
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.lineage import Lineage
from batchloom.tasks.mover.rows import Readable, bytes_per_row
from batchloom.tasks.table.fields import Fields, indptr_of, tile_ranges, unfilled_rows

TILES_HELD_BY_A_TASK = 5
_MEMO_SHARE = 1 / 16  # of the budget, for all the fields and folds together
_SPARSE_TILES_PER_TASK = 16  # a result has a line for each column, which can cost more than one tile does

Tile = tuple[int, int, Plan | None]
"""A range of rows, and a mask of those that count, or None where all do."""
_Dense = tuple[Readable, int | None, Encoding | None]
"""Dense rows, the axis of their channels, and their encoding if it has hot columns."""


def statistics_of(context: Context, fields: Fields, field: Field, chosen: Plan | None = None) -> dict[str, Values]:
    """Measure the train rows, or the `chosen` ones: by feature, or by channel for examples of more dimensions."""
    rows, encoding = unfilled_rows(context, fields, field), fields.encoding(field)
    axis = channel_axis(context, len(rows.shape) - 1) if field.name == "x" else 0
    indptr = indptr_of(context, field)
    ranges = tiles_of(context, rows, Examples(context).train_rows() if chosen is None else chosen, indptr)
    task_bytes = TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    if indptr is None:
        shared = rows, axis, encoding if encoding and encoding.hot else None
        tiles = _remembered(context, field, shared, ranges) if chosen is None else None
        if tiles is None:
            _expect(rows, ranges)
            result = context.executor.reduce("measuring", _measure_dense, moments.combine, shared, ranges, task_bytes)
        else:
            result = context.executor.here.reduce("measuring", lambda _, tile: tile, moments.combine, None, tiles)
    else:
        tasks = [ranges[start:stop] for start, stop in steps(len(ranges), _SPARSE_TILES_PER_TASK)]
        task_bytes += min(rows.shape[1], moments.WIDEST_TALLY) * moments.TALLY_BYTES_PER_COLUMN
        result = context.executor.reduce("measuring", _measure_sparse, moments.combine, rows, tasks, task_bytes)
    return moments.finish(result)


def _remembered(context: Context, field: Field, shared: _Dense, tiles: list[Tile]) -> list[moments.Moments] | None:
    """Each tile's moments: from the last run's memo where the tile is unchanged. None where there can be no memo."""
    (rows, axis, with_hot), memo, block_bytes = shared, context.memo, context.sizes.block_bytes
    width = len(with_hot.features) if with_hot else 1 if axis is None else rows.shape[axis + 1]
    size = len(tiles) * width * moments.BYTES_PER_COLUMN
    if not (memo and size) or memo.size + size > _MEMO_SHARE * context.executor.memory:
        return None
    if not (lineage := Lineage.of(rows, context.executor, block_bytes, [axis, with_hot])):
        return None
    lineages = [
        lineage.of_rows(start, stop, np.empty(0) if mask is None else mask.read()) for start, stop, mask in tiles
    ]
    key = [field.name, context.fold]
    before = memo.recall(key)
    known = dict(zip(before.pop("lineages").tolist(), moments.unstacked(before), strict=True)) if before else {}
    new = {each: tile for each, tile in zip(lineages, tiles, strict=True) if each not in known}
    _expect(rows, [*new.values()])
    found = context.executor.map(
        "measuring", _measure_dense, shared, [*new.values()], TILES_HELD_BY_A_TASK * block_bytes
    )
    known |= zip(new, found, strict=True)
    found = [known[each] for each in lineages]
    memo.keep(key, lineages=np.array(lineages, np.uint64), **moments.stacked(found))
    return found


def tiles_of(context: Context, rows: Readable, chosen: Plan, indptr: Array | None = None) -> list[Tile]:
    masks = ((start, stop, chosen.read(start, stop)) for start, stop in tile_ranges(context, rows, indptr))
    return [
        (start, stop, None if mask.all() else context.planner.put(mask)) for start, stop, mask in masks if mask.any()
    ]


def channel_axis(context: Context, dimensions: int) -> int | None:
    """The axis of an example whose entries each have statistics of their own."""
    axis = context.pipeline.normalize.channel_axis if context.pipeline.normalize else None
    if dimensions > 1 and context.pipeline.normalize is None and fills(context.pipeline):
        # Nothing is scaled, so a grey image loses nothing by a mean for each column. Sensors need one each.
        if context.schema.missing and context.schema.shape[-1] > min(context.schema.shape):
            raise unclear_axis(context.schema.shape, "fill")
        return dimensions - 1
    if axis == "none" and dimensions > 1:
        return None
    if axis is None or (axis, dimensions) == (-1, 1):
        return None if dimensions == 2 else dimensions - 1
    if dimensions == 1 or axis == "none" or not -dimensions <= axis < dimensions:
        raise InputError(
            f"normalize.channel_axis = {quoted(axis)}, and an example has {counted(dimensions, 'dimension')}.\n"
            + ("Remove it: each column is scaled by itself." if dimensions == 1 else "Count them from 0.")
        )
    return axis % dimensions


def unclear_axis(shape: Sequence[int], verb: str) -> InputError:
    return InputError(
        f"An example has the shape {shape}, and it is unclear which axis has the channels to {verb} apart.\n"
        "Set normalize.channel_axis: -1 for (steps, sensors), 0 for (channels, height, width), "
        'or "none" for all alike, as for grey images.'
    )


def _expect(rows: Readable, tiles: list[Tile]) -> None:
    COMPILER.expect_numbers(
        sum(stop - start for start, stop, _ in tiles) * bytes_per_row(rows) * (rows.dtype in FLOATS)
    )


def _measure_dense(shared: _Dense, tile: Tile) -> moments.Moments:
    source, axis, with_hot = shared
    rows = dense(read_tile(source, tile))
    if with_hot:
        return _measure_slots(rows, with_hot)
    if axis is None:
        return moments.measure_dense(rows.reshape(-1, 1))
    by_channel = np.moveaxis(rows, axis + 1, -1).reshape(-1, rows.shape[axis + 1]) if rows.ndim > 2 else rows
    return moments.measure_dense(by_channel)


def _measure_slots(slots: Values, encoding: Encoding) -> moments.Moments:
    """The moments of rows with one-hot or multi-hot columns, whose features follow from counting their codes."""
    (kept, places), width = encoding.kept_slots, len(encoding.features)
    ones, known = np.zeros(width, np.int64), np.zeros(width, np.int64)
    for name in encoding.hot:
        codes, features = slots[:, encoding.slots[name]], encoding.places(name)
        ones[features] = np.bincount(codes[codes >= 0].astype(np.int64), minlength=len(features))
        known[features] = np.count_nonzero(~np.isnan(codes[:, 0]))
    sums = moments.of_flags(ones, known, len(slots))
    for of_all, of_kept in zip(sums, moments.measure_dense(slots.take(kept, axis=1)).sums, strict=True):
        of_all[places] = of_kept
    return moments.Moments(len(slots), sums)


def _measure_sparse(source: Readable, ranges: list[Tile]) -> moments.Moments:
    return moments.measure_sparse((cast(Csr, read_tile(source, tile)) for tile in ranges), source.shape[1])


def read_tile(source: Readable, tile: Tile) -> Rows:
    start, stop, chosen = tile
    rows = source.read(start, stop)
    return take(rows, np.flatnonzero(chosen.read())) if chosen is not None else rows
