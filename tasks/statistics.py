"""Statistics of the train rows, in tiles and a merge order that follow from the data alone."""

import numpy as np

from batchloom.core import moments
from batchloom.core.errors import InputError
from batchloom.core.indexing import Index, Mask, Values
from batchloom.core.rows import Csr, take
from batchloom.storage.parcels import Parcel, pack, unpack
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.features import Readable, observed_features, targets_of, tiles

_TILES_HELD_BY_A_TASK = 5


def feature_statistics(context: Context) -> dict[str, Values]:
    """By column; for examples of 2 dimensions as one channel, and for more by channel."""
    features = observed_features(context)
    axis = channel_axis(context, len(features.shape) - 1)
    return _measure(context, features, axis, context.catalog.read_if_present("indptr"))


def target_statistics(context: Context) -> dict[str, Values]:
    return _measure(context, targets_of(context.inputs), 0, None)


def channel_axis(context: Context, dimensions: int) -> int | None:
    """The axis of an example whose entries each have statistics of their own."""
    axis = context.pipeline.normalize.channel_axis if context.pipeline.normalize else -1
    if dimensions < 3 and axis != -1:
        raise InputError(
            f"normalize.channel_axis = {axis} is for examples of 3 dimensions, and these have {dimensions}.\nRemove it."
        )
    return None if dimensions == 2 else axis % dimensions


def _measure(context: Context, rows: Readable, axis: int | None, indptr: Index | None) -> dict[str, Values]:
    chosen: Mask = Examples(context).train_rows()
    tasks = [
        (start, stop, None if chosen[start:stop].all() else pack(context.scratch, f"tile{start}", [chosen[start:stop]]))
        for start, stop in tiles(context, rows, indptr)
        if chosen[start:stop].any()
    ]
    task_bytes = _TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    return moments.finish(
        context.pool.reduce("measuring", _measure_tile, moments.combine, (rows, axis), tasks, task_bytes)
    )


def _measure_tile(shared: tuple[Readable, int | None], task: tuple[int, int, Parcel | None]) -> moments.Moments:
    (source, axis), (start, stop, chosen) = shared, task
    rows = source.read(start, stop)
    if chosen:
        rows = take(rows, np.flatnonzero(unpack(chosen)[0]))
    if isinstance(rows, Csr):
        return moments.measure_sparse(rows)
    if axis is None:
        return moments.measure_dense(rows.reshape(-1, 1))
    return moments.measure_dense(np.moveaxis(rows, axis + 1, -1).reshape(-1, rows.shape[axis + 1]))
