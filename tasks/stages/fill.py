"""Fill missing values forward within each run, and keep the result in source order."""

import operator
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.kernels.filling import filled_forward
from batchloom.core.kernels.indexing import Index, distinct, offsets_of, ranges, steps
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, take
from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import ordering, ways_with_missing
from batchloom.plans.ordering import spread
from batchloom.plans.plan import Plan, counting
from batchloom.plans.timeline import Timeline, arrange
from batchloom.storage.arrays import Array
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.fields import Fields, unfilled_rows


def fill(context: Context, draft: Draft) -> None:
    """Stores an array for each field that has something to fill."""
    if not (context.schema.missing or "ahead" in context.catalog):
        return
    pipeline, usable = context.pipeline, context.plan("catalog", "usable")
    series, time, repeats = (context.plan_if_present("catalog", name) for name in ("series", "time", "repeated"))
    timeline = arrange(context.planner, usable, series, time, *ordering(pipeline.window), context.schema.grid, repeats)
    fields = Fields(context)
    for field in (field for field in fields.all if field.is_input and field.alignment != "series"):
        rows, encoding = unfilled_rows(context, fields, field), fields.encoding(field)
        if context.schema.sparse:
            _write_sparse(context, draft, rows, timeline)
        elif encoding is None or context.schema.missing.keys() & field.columns or field.alignment == "future":
            untouched = encoding.slots_unless(["forward"], context.pipeline.source.on_missing) if encoding else None
            _write_dense(context, draft.array(field.name, rows.shape, rows.dtype), rows, timeline, untouched)


def _write_dense(context: Context, out: Array, features: Readable, timeline: Timeline, untouched: Index | None) -> None:
    ordered = context.scratch_array((len(timeline.order), *features.shape[1:]), features.dtype)
    context.move(features, dense_chunks(ordered, timeline.order))

    def fill_in_place(starts_run: Array) -> None:
        for start, rows in _filled_pieces(ordered, steps(len(ordered), ordered.chunk_rows), starts_run, untouched):
            ordered.write(dense(rows), start)

    _in_one_task(context, fill_in_place, timeline.starts_run)

    # A row that is left out has no position, and is never read.
    positions = spread(context.planner, timeline.order, counting(len(timeline.order)), features.shape[0])
    context.move(ordered, dense_chunks(out, positions))


def _write_sparse(context: Context, draft: Draft, features: Readable, timeline: Timeline) -> None:
    """Sparse rows have no columns for a series or a time, so their timeline is in source order."""
    blocks = context.table.examples()
    starts_run = ~spread(context.planner, timeline.order, ~timeline.starts_run, features.shape[0])
    filled = draft.array("x", (sum(len(block.data) for block in blocks),), features.dtype)
    bounds = distinct(offsets_of(list(map(len, blocks))))

    def fill_entries(starts_run: Array) -> None:
        written, waiting = 0, np.empty(0, filled.dtype)
        for _, rows in _filled_pieces(features, ranges(bounds), starts_run):
            waiting = np.concatenate([waiting, cast(Csr, rows).data])
            whole_chunks = len(waiting) - len(waiting) % filled.chunk_rows
            filled.write(waiting[:whole_chunks], written)
            written, waiting = written + whole_chunks, waiting[whole_chunks:]
        filled.write(waiting, written)

    _in_one_task(context, fill_entries, starts_run)


def _in_one_task(context: Context, task: Callable[[Array], None], starts_run: Plan) -> None:
    """Filling is sequential. The mask goes through scratch, since the task may run on any worker."""
    context.write(stored := context.scratch_array((len(starts_run),), bool), starts_run)
    context.executor.map("filling", operator.call, task, [stored])


def _filled_pieces(
    source: Readable, pieces: list[tuple[int, int]], starts_run: Array, untouched: Index | None = None
) -> Iterator[tuple[int, Rows]]:
    """Each piece's start and its filled rows. A piece is filled from the last row of the one before."""
    last = source.read(0, 1)
    for start, stop in pieces:
        stop_if_cancelled()
        rows = filled_forward(
            concatenate([last, source.read(start, stop)]), np.append(True, starts_run.read(start, stop)), untouched
        )
        yield start, take(rows, np.arange(1, len(rows)))
        last = take(rows, np.array([len(rows) - 1]))


def _needs(estimate: Estimate, pipeline: Pipeline) -> None:
    estimate.cache_bytes += estimate.parsed_bytes
    estimate.scratch_bytes = max(estimate.scratch_bytes, estimate.parsed_bytes)


STAGE = Stage(
    name="fill",
    compute=fill,
    reads=("catalog", "encode"),
    wanted=lambda pipeline: "forward" in ways_with_missing(pipeline),
    settings=("window.sort", "window.max_gap", "window.events", "window.min_length"),
    needs=_needs,
)
