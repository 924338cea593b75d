"""Fill missing values forward within each run, and keep the result in source order."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.filling import filled_forward, run_starts
from batchloom.core.kernels.indexing import Index, Mask, distinct, offsets_of, ranges, steps
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, take
from batchloom.core.kernels.timeline import Timeline, arrange
from batchloom.core.settings import Pipeline
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.groups import CsrArray, Draft
from batchloom.tasks.context import Context
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable, RowsOf
from batchloom.tasks.stage import Stage
from batchloom.tasks.views.features import Features, observed_features


def settings(pipeline: Pipeline) -> object:
    return pipeline.window and [pipeline.window.sort, pipeline.window.max_gap]


def fill(context: Context, draft: Draft) -> None:
    """`x`, unless no value is missing."""
    if not context.schema.missing:
        return
    window, catalog = context.pipeline.window, context.catalog
    series, time = catalog.read_if_present("series"), catalog.read_if_present("time")
    timeline = arrange(catalog.read("usable"), series, time, *((window.sort, window.max_gap) if window else ()))
    (_write_sparse if context.schema.sparse else _write_dense)(context, draft, observed_features(context), timeline)


def _write_dense(context: Context, draft: Draft, features: Features, timeline: Timeline) -> None:
    shape = (len(timeline.order), *features.shape[1:])
    ordered = Draft(context.scratch, context.sizes.chunk_bytes).array("ordered", shape, features.dtype)
    context.move(RowsOf(features), dense_chunks(ordered, timeline.order))

    context.executor.map(
        "filling", _fill_in_place, ordered, [pack(context.scratch, "runs", [run_starts(timeline.runs)])]
    )

    # A row that is left out has no position, and is never read.
    positions: Index = np.zeros(features.shape[0], np.int64)
    positions[timeline.order] = np.arange(len(timeline.order))
    context.move(RowsOf(ordered), dense_chunks(draft.array("x", features.shape, features.dtype), positions))


def _write_sparse(context: Context, draft: Draft, features: Features, timeline: Timeline) -> None:
    """Sparse rows have no columns for a series or a time, so their timeline is in source order."""
    blocks = [cast(CsrArray, block.x) for parsed in context.inputs for block in parsed.blocks]
    starts_run = np.ones(features.shape[0], bool)
    starts_run[timeline.order] = run_starts(timeline.runs)
    filled = draft.array("x", (sum(len(block.data) for block in blocks),), features.dtype)
    plan = pack(context.scratch, "runs", [starts_run, distinct(offsets_of(list(map(len, blocks))))])
    context.executor.map("filling", _fill_entries, (features, filled), [plan])


def _fill_in_place(ordered: Array, runs: Parcel) -> None:
    for start, rows in _filled_pieces(ordered, steps(len(ordered), ordered.chunk_rows), unpack(runs)[0]):
        ordered.write(dense(rows), start)


def _fill_entries(shared: tuple[Features, Array], plan: Parcel) -> None:
    (features, filled), (starts_run, bounds) = shared, unpack(plan)
    written, waiting = 0, np.empty(0, filled.dtype)
    for _, rows in _filled_pieces(features, ranges(bounds), starts_run):
        waiting = np.concatenate([waiting, cast(Csr, rows).data])
        whole_chunks = len(waiting) - len(waiting) % filled.chunk_rows
        filled.write(waiting[:whole_chunks], written)
        written, waiting = written + whole_chunks, waiting[whole_chunks:]
    filled.write(waiting, written)


def _filled_pieces(source: Readable, pieces: list[tuple[int, int]], starts_run: Mask) -> Iterator[tuple[int, Rows]]:
    """In one task, since each piece starts from the last row of the one before."""
    last = source.read(0, 1)
    for start, stop in pieces:
        stop_if_cancelled()
        rows = filled_forward(concatenate([last, source.read(start, stop)]), np.append(True, starts_run[start:stop]))
        yield start, take(rows, np.arange(1, len(rows)))
        last = take(rows, np.array([len(rows) - 1]))


def _needs(estimate: Estimate, pipeline: Pipeline) -> None:
    estimate.cache_bytes += estimate.parsed_bytes
    estimate.scratch_bytes = max(estimate.scratch_bytes, estimate.parsed_bytes)


STAGE = Stage(
    name="fill",
    compute=fill,
    reads=("catalog",),
    wanted=lambda pipeline: pipeline.source.on_missing == "forward",
    settings=settings,
    needs=_needs,
)
