"""Fill missing values forward within each run, and keep the result in source order."""

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.indexing import Index, Mask, Values, steps
from batchloom.core.timeline import arrange, fill_forward
from batchloom.storage.arrays import Array
from batchloom.storage.groups import Draft
from batchloom.storage.parcels import Parcel, pack, unpack
from batchloom.tasks.chunks import dense_chunks
from batchloom.tasks.context import Context
from batchloom.tasks.features import Features
from batchloom.tasks.mover import move
from batchloom.tasks.row_sources import RowsOf


def write_filled(
    context: Context, draft: Draft, features: Features, usable: Mask, series: Values | None, time: Values | None
) -> None:
    window = context.pipeline.window
    timeline = arrange(usable, series, time, *((window.sort, window.max_gap) if window else ()))
    shape = (len(timeline.order), *features.shape[1:])
    ordered = Draft(context.scratch, context.sizes.chunk_bytes).array("ordered", shape, features.dtype)
    move(context, RowsOf(features), dense_chunks(ordered, timeline.order))

    context.pool.map("filling", _fill_in_place, ordered, [pack(context.scratch, "runs", [timeline.runs])])

    # A row that is left out has no position, and is never read.
    positions: Index = np.zeros(len(usable), np.int64)
    positions[timeline.order] = np.arange(len(timeline.order))
    move(context, RowsOf(ordered), dense_chunks(draft.array("filled", features.shape, features.dtype), positions))


def _fill_in_place(ordered: Array, runs: Parcel) -> None:
    """One task, since each chunk starts from the last row of the one before."""
    starts_run = np.zeros(len(ordered) + 1, bool)
    starts_run[unpack(runs)[0]] = True
    last = ordered.read(0, 1)
    for start, stop in steps(len(ordered), ordered.chunk_rows):
        stop_if_cancelled()
        rows = fill_forward(np.concatenate([last, ordered.read(start, stop)]), np.append(True, starts_run[start:stop]))
        ordered.write(rows[1:], start)
        last = rows[-1:]
