"""The one mover: it gathers rows into their planned order, within the budget, reading and writing only in sequence.

The output is cut into buckets, and where the plan is nearly sequential one task gathers each straight from the source.
Otherwise, where a few sweeps of the source will do, each keeps in memory what one stretch of the output needs. Past
that, and on a cluster, the rows are first scattered to the buckets that need them; where there are more buckets than
the fan-out, to groups of buckets, which are then scattered in turn.
"""

import secrets
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.indexing import Index, cut_by_weight, distinct, distinct_and_places, offsets_of, ranges
from batchloom.core.rows import concatenate, take, to_arrays
from batchloom.storage.folders import Folder
from batchloom.storage.parcels import Parcel, pack, unpack
from batchloom.tasks import disk
from batchloom.tasks.chunks import Chunk, Place
from batchloom.tasks.context import Context
from batchloom.tasks.row_sources import BOOKKEEPING_BYTES, Fragment, Scattered, Source
from batchloom.tasks.sweep import held_copies, sweep

MOST_SWEEPS = 4  # a sweep costs less than a bucket's own read: all threads share it, and it takes no fresh memory
SWEPT_SHARE = 2 / 3  # of the budget holds what a sweep keeps; the rest is for the pieces and the allocator

_PREFERRED_BYTES = 64 << 20  # of a bucket or a piece: larger ones are no faster
_COPIES_PER_TASK = 4  # an open piece, the rows taken from it, those taken before, and all of them joined
_SWEPT_PIECE_BYTES = 16 << 20  # small enough that its memory is used again, from the CPU's cache
_TASKS_PER_THREAD = 4
_NEARLY_ONCE = 1.5
_TOLERATED_READS = 3  # scattering reads, writes and reads again, so reading this often costs no more

Bucket = list[Chunk]


@dataclass(frozen=True)
class _Job:
    """Buckets, and where their rows are: `scattered`, or else still in the original source."""

    buckets: list[Bucket]
    bounds: Index
    scattered: Scattered | None = None


def move(context: Context, source: Source, chunks: list[Chunk], resume: bool = False) -> None:
    """With `resume`, chunks that an earlier attempt left whole are kept."""
    pool, scratch = context.pool, context.scratch / secrets.token_hex(4)
    context.notes.blocks += len(chunks)
    if resume:
        written = pool.map("checking", _is_written, None, [chunk.place for chunk in chunks])
        context.notes.blocks_reused += sum(written)
        chunks = [chunk for chunk, done in zip(chunks, written, strict=True) if not done]
    if not chunks:
        return

    weights = offsets_of([chunk.size + len(chunk.ids) * BOOKKEEPING_BYTES for chunk in chunks])
    limit = _task_limit(context, int(weights[-1]))
    task_bytes = _COPIES_PER_TASK * max(limit, int(np.diff(weights).max()))
    bounds, source_bytes = source.pieces(limit)
    jobs = [_Job(_cut(chunks, weights, limit), bounds)]
    # Reading a small source again and again costs little beside writing a large output.
    growth = max(1, sum(chunk.size for chunk in chunks) / max(1, source_bytes))
    reads_more_than = partial(_reads_more_than, least_share=min(1, context.sizes.chunk_bytes / limit))

    if pool is pool.here and reads_more_than(_NEARLY_ONCE, jobs[0]):
        piece_bytes = min(_SWEPT_PIECE_BYTES, limit // _COPIES_PER_TASK + 1)
        room = int(SWEPT_SHARE * pool.memory)
        stretches = _cut(chunks, weights, _even_share(int(weights[-1]), room // held_copies(chunks[0])))
        if not reads_more_than(MOST_SWEEPS * growth, _Job(stretches, bounds)):
            sweep(pool, source, source.pieces(piece_bytes)[0], stretches)
            return

    while any(verdicts := [reads_more_than(_TOLERATED_READS * growth, job) for job in jobs]):
        settled = [job for job, scatter in zip(jobs, verdicts, strict=True) if not scatter]
        unsettled = [job for job, scatter in zip(jobs, verdicts, strict=True) if scatter]
        jobs = settled + _scatter_pass(context, source, unsettled, limit, scratch / secrets.token_hex(4))
        growth = 1

    plans = list(enumerate((job, bucket) for job in jobs for bucket in job.buckets))
    pool.map("writing", _gather, source, pool.here.map("planning", _plan_gather, scratch, plans), task_bytes)
    scratch.remove()


def _task_limit(context: Context, output_bytes: int) -> int:
    """Bytes in a bucket or a piece: enough tasks for the threads, few enough for one pass, and within the budget."""
    threads = context.pool.threads
    for_threads = min(
        _PREFERRED_BYTES, max(output_bytes // (_TASKS_PER_THREAD * threads), 4 * context.sizes.chunk_bytes)
    )
    for_one_pass = output_bytes // context.sizes.fan_out + 1
    return max(1, min(max(for_threads, for_one_pass), context.pool.memory // (_COPIES_PER_TASK * threads)))


def _is_written(_: None, place: Place) -> bool:
    return place.is_written()


def _cut(chunks: list[Chunk], weights: Index, limit: int) -> list[Bucket]:
    return [chunks[start:stop] for start, stop in ranges(cut_by_weight(weights, limit))]


def _even_share(total: int, most: int) -> int:
    parts = -(-total // max(1, most))
    return -(-total // parts)


def _ids_of(bucket: Bucket) -> Index:
    return np.concatenate([chunk.ids for chunk in bucket])


def _reads_more_than(times: float, job: _Job, least_share: float) -> bool:
    """Whether gathering each bucket straight from the job's source would read it more than this many times over.

    Even one row of a piece costs `least_share` of it, since chunks are read whole.
    """
    if len(job.buckets) <= times:
        return False
    allowed, least = times * (job.bounds[-1] - job.bounds[0]), np.diff(job.bounds) * least_share
    for bucket in job.buckets:
        by_piece = zip(_by_piece(distinct(_ids_of(bucket)), job.bounds), least, strict=True)
        allowed -= sum(max(ids[-1] - ids[0] + 1, rows) for ids, rows in by_piece if len(ids))
        if allowed < 0:
            return True
    return False


def _by_piece(ids: Index, bounds: Index) -> list[Index]:
    """Rising ids, split at the bounds."""
    return np.split(ids, np.searchsorted(ids, bounds[1:-1]))


@dataclass(frozen=True)
class _Scatter:
    scattered: Scattered | None
    route: Parcel
    """The ids that each group needs of one piece, group after group, and how many those are."""
    folder: Folder


def _scatter_pass(context: Context, source: Source, jobs: list[_Job], limit: int, folder: Folder) -> list[_Job]:
    """Split each job's buckets into groups, and give each group a source of its own."""
    children = []
    # Jobs go in waves: enough at once for every thread, and few enough that scratch holds few rows twice.
    pieces = offsets_of([len(job.bounds) - 1 for job in jobs])
    for start, stop in ranges(cut_by_weight(pieces, _TASKS_PER_THREAD * context.pool.threads)):
        plans = [_plan_scatter(context, jobs[number], folder / number) for number in range(start, stop)]
        tasks = [task for _, own in plans for task in own]
        sent = iter(context.pool.map("scattering", _scatter, source, tasks, _COPIES_PER_TASK * limit))
        for job, (groups, own) in zip(jobs[start:stop], plans, strict=True):
            if job.scattered:
                job.scattered.discard()
            for group, fragments in zip(groups, zip(*islice(sent, len(own)), strict=True), strict=True):
                scattered = Scattered([fragment for fragment in fragments if fragment])
                # What a single bucket needs is no larger than the bucket, and is read in one go.
                bounds, _ = scattered.pieces(limit if len(group) > 1 else 2**62)
                children.append(_Job(group, bounds, scattered))
    return children


def _plan_scatter(context: Context, job: _Job, folder: Folder) -> tuple[list[list[Bucket]], list[_Scatter]]:
    """The groups, and a task for each piece that any of them needs."""
    count = min(len(job.buckets), context.sizes.fan_out)
    groups = [job.buckets[start:stop] for start, stop in ranges(np.arange(count + 1) * len(job.buckets) // count)]
    needs = context.pool.here.map("planning", _needs, job.bounds, groups)
    if not job.scattered:
        disk.check_scratch(folder, int(sum(map(_scattered_bytes, groups, needs))))
    pieces = [piece for piece in enumerate(zip(*needs, strict=True)) if any(map(len, piece[1]))]
    routes = context.pool.here.map("planning", _plan_route, folder, pieces)
    return groups, [_Scatter(job.scattered, route, folder) for route in routes]


def _needs(bounds: Index, group: list[Bucket]) -> list[Index]:
    return _by_piece(distinct(_ids_of([chunk for bucket in group for chunk in bucket])), bounds)


def _scattered_bytes(group: list[Bucket], needs: list[Index]) -> float:
    """Each row that a group needs is sent to it once, with its id."""
    chunks = [chunk for bucket in group for chunk in bucket]
    return sum(map(len, needs)) * (8 + sum(chunk.size for chunk in chunks) / sum(len(chunk.ids) for chunk in chunks))


def _plan_route(folder: Folder, piece: tuple[int, tuple[Index, ...]]) -> Parcel:
    number, needs = piece
    return pack(folder, str(number), [np.concatenate(needs), np.array([len(ids) for ids in needs])])


def _scatter(source: Source, task: _Scatter) -> list[Fragment | None]:
    route, counts = unpack(task.route)
    take_rows = (task.scattered or source).open(int(route.min()), int(route.max()) + 1)

    def send(group: int, ids: Index) -> Fragment:
        rows = take_rows(ids)
        parcel = pack(task.folder / f"to{group}", task.route.name, [ids, *to_arrays(rows)])
        return Fragment(parcel, int(ids[0]), int(ids[-1]), like=take(rows, ids[:0]))

    return [send(group, ids) if len(ids) else None for group, ids in enumerate(np.split(route, counts.cumsum()[:-1]))]


@dataclass(frozen=True)
class _Gather:
    scattered: Scattered | None
    is_last_reader: bool
    plan: Parcel
    """The ids, how many of them each place takes, and the bounds of the source's pieces."""
    places: list[Place]


def _plan_gather(folder: Folder, numbered: tuple[int, tuple[_Job, Bucket]]) -> _Gather:
    number, (job, bucket) = numbered
    plan = pack(folder, str(number), [_ids_of(bucket), np.array([len(chunk.ids) for chunk in bucket]), job.bounds])
    return _Gather(job.scattered, len(job.buckets) == 1, plan, [chunk.place for chunk in bucket])


def _gather(source: Source, task: _Gather) -> None:
    ids, counts, bounds = unpack(task.plan)
    needed, positions = distinct_and_places(ids)
    source = task.scattered or source
    try:
        rows = concatenate(
            [source.open(int(own[0]), int(own[-1]) + 1)(own) for own in _by_piece(needed, bounds) if len(own)]
        )
    except DamagedError:
        # Dask runs a task again if its worker dies before reporting, and by then it may have discarded its rows.
        if task.scattered and all(place.is_written() for place in task.places):
            return
        raise
    for place, (start, stop) in zip(task.places, ranges(offsets_of(counts)), strict=True):
        place.write(take(rows, positions[start:stop]))
    if task.scattered and task.is_last_reader:
        # Removed this early, most of it never reaches the disk.
        task.scattered.discard()
