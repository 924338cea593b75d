"""Fill missing values forward within each run, and keep the result in source order, as the catalog's `filled`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.filling import filled_forward, run_starts
from batchloom.core.kernels.indexing import Index, Mask, Values, distinct, offsets_of, ranges, steps
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, take
from batchloom.core.kernels.timeline import Timeline, arrange
from batchloom.storage.arrays import Array
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.groups import CsrArray, Draft
from batchloom.tasks.context import Context
from batchloom.tasks.mover import move
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import RowsOf
from batchloom.tasks.views.features import Features, Readable, observed_features


def write_filled(
    context: Context, draft: Draft, features: Features, usable: Mask, series: Values | None, time: Values | None
) -> None:
    window = context.pipeline.window
    timeline = arrange(usable, series, time, *((window.sort, window.max_gap) if window else ()))
    is_sparse = isinstance(context.inputs[0].blocks[0].x, CsrArray)
    (_write_sparse if is_sparse else _write_dense)(context, draft, features, timeline)


def filled_features(context: Context) -> Readable:
    """With missing values filled forward, where that is asked for."""
    catalog = context.catalog
    if "filled" not in catalog:
        return observed_features(context)
    if catalog.facts["sparse"]:
        return _WithValues(observed_features(context), catalog.array("filled"), catalog.array("indptr"))
    return catalog.array("filled")


@dataclass(frozen=True)
class _WithValues:
    """Sparse rows with other values in their entries."""

    rows: Readable
    values: Array
    indptr: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.rows.dtype

    @property
    def chunk_starts(self) -> Index:
        return self.indptr.chunk_starts

    def read(self, start: int, stop: int) -> Csr:
        rows, first = cast(Csr, self.rows.read(start, stop)), int(self.indptr.read(start, start + 1)[0])
        return replace(rows, data=self.values.read(first, first + len(rows.data)))


def _write_dense(context: Context, draft: Draft, features: Features, timeline: Timeline) -> None:
    shape = (len(timeline.order), *features.shape[1:])
    ordered = Draft(context.scratch, context.sizes.chunk_bytes).array("ordered", shape, features.dtype)
    move(context, RowsOf(features), dense_chunks(ordered, timeline.order))

    context.pool.map("filling", _fill_in_place, ordered, [pack(context.scratch, "runs", [run_starts(timeline.runs)])])

    # A row that is left out has no position, and is never read.
    positions: Index = np.zeros(features.shape[0], np.int64)
    positions[timeline.order] = np.arange(len(timeline.order))
    move(context, RowsOf(ordered), dense_chunks(draft.array("filled", features.shape, features.dtype), positions))


def _write_sparse(context: Context, draft: Draft, features: Features, timeline: Timeline) -> None:
    """Sparse rows have no columns for a series or a time, so their timeline is in source order."""
    blocks = [cast(CsrArray, block.x) for parsed in context.inputs for block in parsed.blocks]
    starts_run = np.ones(features.shape[0], bool)
    starts_run[timeline.order] = run_starts(timeline.runs)
    filled = draft.array("filled", (sum(len(block.data) for block in blocks),), features.dtype)
    plan = pack(context.scratch, "runs", [starts_run, distinct(offsets_of(list(map(len, blocks))))])
    context.pool.map("filling", _fill_entries, (features, filled), [plan])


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
