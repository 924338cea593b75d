"""A centre and a scale for each series, from its own train rows."""

import warnings

import numpy as np

from batchloom.core.kernels import moments
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.rows import dense
from batchloom.storage.arrays import Array
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.table.fields import series_ids
from batchloom.tasks.table.statistics import TILES_HELD_BY_A_TASK, Tile, read_tile, tiles_of


def series_statistics(context: Context, rows: Readable, slots: Index) -> dict[str, Values]:
    """The statistics of some slots, each as (series, slots)."""
    shared = rows, slots, context.catalog.array("series"), series_ids(context)
    tiles = tiles_of(context, rows, Examples(context).train_rows())
    task_bytes = 2 * TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    found = moments.finish(context.executor.reduce("measuring", _measure, moments.combine, shared, tiles, task_bytes))
    count, tables = len(context.catalog.array("series_names/offsets")) - 1, {}
    for name in found.keys() - {"columns"}:
        tables[name] = np.full((count, len(slots)), 0.0 if name == "count" else np.nan)
        tables[name].flat[found["columns"]] = found[name]
    return tables


def with_median(table: Values, otherwise: float) -> Values:
    """The table with a last row for the series that train never saw."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of a column without any value
        return np.vstack([table, np.nan_to_num(np.nanmedian(table, axis=0), nan=otherwise)])


def _measure(shared: tuple[Readable, Index, Array, Values], tile: Tile) -> moments.Moments:
    source, slots, series, ids = shared
    return moments.measure_groups(dense(read_tile(source, tile))[:, slots], ids[dense(read_tile(series, tile))])
