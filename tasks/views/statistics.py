"""Statistics of the train rows, in tiles and a merge order that follow from the data alone."""

from typing import cast

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels import moments
from batchloom.core.kernels.indexing import Index, Mask, Values, steps
from batchloom.core.kernels.rows import Csr, Rows, dense, take
from batchloom.core.wording import counted
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.views.features import observed_features, targets_of, tiles

_TILES_HELD_BY_A_TASK = 5
_SPARSE_TILES_PER_TASK = 16  # a result has a line for each column, which can cost more than one tile does

Tile = tuple[int, int, Parcel | None]
"""A range of rows, and unless all of them count, which do."""


def feature_statistics(context: Context) -> dict[str, Values]:
    """By column, or for examples of more dimensions by channel."""
    features = observed_features(context)
    axis = channel_axis(context, len(features.shape) - 1)
    return _measure(context, features, axis, context.catalog.read_if_present("indptr"))


def target_statistics(context: Context) -> dict[str, Values]:
    return _measure(context, targets_of(context.inputs), 0, None)


def channel_axis(context: Context, dimensions: int) -> int | None:
    """The axis of an example whose entries each have statistics of their own."""
    axis = context.pipeline.normalize.channel_axis if context.pipeline.normalize else -1
    if axis == -1:
        return None if dimensions == 2 else dimensions - 1
    if dimensions == 1 or not -dimensions <= axis < dimensions:
        raise InputError(
            f"normalize.channel_axis = {axis}, and an example has {counted(dimensions, 'dimension')}.\n"
            + ("Remove it: each column is scaled by itself." if dimensions == 1 else "Count them from 0.")
        )
    return axis % dimensions


def _measure(context: Context, rows: Readable, axis: int | None, indptr: Index | None) -> dict[str, Values]:
    chosen: Mask = Examples(context).train_rows()
    wanted = [
        (start, stop, None if chosen[start:stop].all() else pack(context.scratch, f"tile{start}", [chosen[start:stop]]))
        for start, stop in tiles(context, rows, indptr)
        if chosen[start:stop].any()
    ]
    task_bytes = _TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    if indptr is None:
        result = context.executor.reduce("measuring", _measure_dense, moments.combine, (rows, axis), wanted, task_bytes)
    else:
        tasks = [wanted[start:stop] for start, stop in steps(len(wanted), _SPARSE_TILES_PER_TASK)]
        task_bytes += min(rows.shape[1], moments.WIDEST_TALLY) * moments.TALLY_BYTES_PER_COLUMN
        result = context.executor.reduce("measuring", _measure_sparse, moments.combine, rows, tasks, task_bytes)
    return moments.finish(result)


def _measure_dense(shared: tuple[Readable, int | None], tile: Tile) -> moments.Moments:
    source, axis = shared
    rows = dense(_read(source, tile))
    if axis is None:
        return moments.measure_dense(rows.reshape(-1, 1))
    return moments.measure_dense(np.moveaxis(rows, axis + 1, -1).reshape(-1, rows.shape[axis + 1]))


def _measure_sparse(source: Readable, own: list[Tile]) -> moments.Moments:
    return moments.measure_sparse((cast(Csr, _read(source, tile)) for tile in own), source.shape[1])


def _read(source: Readable, tile: Tile) -> Rows:
    start, stop, chosen = tile
    rows = source.read(start, stop)
    return take(rows, np.flatnonzero(unpack(chosen)[0])) if chosen else rows
