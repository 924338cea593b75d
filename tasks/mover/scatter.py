"""Send the rows of a source to the buckets that need them, by way of scratch files.

A bucket is some chunks of the output, which one task gathers. Where there are more buckets than the fan-out, the rows
go to groups of buckets, which are then scattered in turn. A plan that is nearly sequential needs no pass: each bucket
reads its rows from the source.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, cut_by_weight, distinct, distinct_and_places, offsets_of, ranges
from batchloom.core.kernels.resident import Take
from batchloom.core.kernels.rows import Rows, concatenate, from_arrays, take, to_arrays
from batchloom.plans.plan import Plan
from batchloom.plans.planner import Planner
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.space import free_bytes, refuse_past
from batchloom.tasks.mover.chunks import Chunk, Means, Place, ids_of_each, write_chunks
from batchloom.tasks.mover.rows import BOOKKEEPING_BYTES, Readable, opened, pieces_of
from batchloom.tasks.runtime.executor import Executor

_COPIES_PER_TASK = 4  # an open piece, the rows taken from it, those taken before, and all of them joined
_TASKS_PER_THREAD = 4
_PREFERRED_BYTES = 64 << 20  # of a bucket or a piece: larger ones are no faster
_TOLERATED_READS = 3  # scattering reads, writes and reads again, so reading this often costs no more
_LEAN = 4  # sorting ids takes a quarter of what work on a range of a plan may


Bucket = list[Chunk]


@dataclass(frozen=True)
class Fragment:
    """Some rows of one piece, after their ids, which rise from `first` to `last`."""

    parcel: Parcel
    first: int
    last: int
    like: Rows


@dataclass(frozen=True)
class Scattered:
    """The rows that one group of buckets needs, each once, as a pass of the mover left them."""

    fragments: list[Fragment]

    def pieces(self, limit: int) -> Index:
        weights = offsets_of([fragment.parcel.size for fragment in self.fragments])
        edges = np.array([*(fragment.first for fragment in self.fragments), self.fragments[-1].last + 1])
        return edges[cut_by_weight(weights, limit)]

    def open(self, start: int, stop: int) -> Take:
        parcels = [each.parcel for each in self.fragments if each.first < stop and each.last >= start]
        held, *arrays = unpack(*parcels)
        rows = from_arrays(arrays, like=self.fragments[0].like)
        return lambda ids: rows if np.array_equal(ids, held) else take(rows, np.searchsorted(held, ids))

    def discard(self) -> None:
        """The fragments have a folder to themselves, which object storage removes in two requests."""
        self.fragments[0].parcel.folder.remove()


@dataclass(frozen=True)
class Job:
    """Buckets, and where their rows are: `scattered`, or else still in the original source."""

    buckets: list[Bucket]
    bounds: Index
    """Of the pieces in which those rows are read."""
    scattered: Scattered | None = None

    def reads_more_than(self, times: float, least_share: float) -> bool:
        """Whether gathering each bucket would read the rows more than this many times over.

        Even one row of a piece costs `least_share` of it, since chunks are read whole.
        """
        if len(self.buckets) <= times:
            return False
        allowed = times * (self.bounds[-1] - self.bounds[0])
        for bucket in self.buckets:
            ids = distinct(ids_of(bucket))
            bounds = _around(ids, self.bounds)
            cuts = np.searchsorted(ids, bounds)
            used = np.flatnonzero(np.diff(cuts))
            spans = ids[cuts[used + 1] - 1] - ids[cuts[used]] + 1
            allowed -= np.maximum(spans, np.diff(bounds)[used] * least_share).sum()
            if allowed < 0:
                return True
        return False


def ids_of(bucket: Bucket) -> Index:
    return np.concatenate(list(ids_of_each(bucket)))


def write_buckets(executor: Executor, source: Readable, jobs: list[Job], task_bytes: int, scratch: Folder) -> int:
    """Write every bucket. Gives how many chunks are shared with the last version."""
    buckets = [(job, bucket) for job in jobs for bucket in job.buckets]
    if executor is executor.here:
        return sum(executor.map("writing", lambda _, each: _gather(source, _plan(*each)), None, buckets, task_bytes))
    # A cluster's workers get the ids by way of `scratch`, which keeps them out of the graph.
    tasks = executor.here.map("planning", _plan_in_scratch, scratch, list(enumerate(buckets)))
    return sum(executor.map("writing", _gather, source, tasks, task_bytes))


@dataclass(frozen=True)
class _Gather:
    scattered: Scattered | None
    is_last_reader: bool
    plan: list[Index] | Parcel
    """The ids, how many of them each place takes, and the bounds of the source's pieces."""
    places: list[Place]


def _plan(job: Job, bucket: Bucket, parcel: tuple[Folder, str] | None = None) -> _Gather:
    plan = [ids_of(bucket), np.array([chunk.count for chunk in bucket]), job.bounds]
    places = [chunk.place for chunk in bucket]
    return _Gather(job.scattered, len(job.buckets) == 1, pack(*parcel, plan) if parcel else plan, places)


def _plan_in_scratch(folder: Folder, numbered: tuple[int, tuple[Job, Bucket]]) -> _Gather:
    number, (job, bucket) = numbered
    return _plan(job, bucket, (folder, str(number)))


def _gather(source: Readable, task: _Gather) -> int:
    ids, counts, bounds = unpack(task.plan) if isinstance(task.plan, Parcel) else task.plan
    needed, positions = distinct_and_places(ids)
    open_range = task.scattered.open if task.scattered else partial(opened, source)
    by_piece = np.split(needed, np.searchsorted(needed, _around(needed, bounds)[1:-1]))
    try:
        rows = concatenate([open_range(int(part[0]), int(part[-1]) + 1)(part) for part in by_piece if len(part)])
    except DamagedError:
        # Dask runs a task again if its worker dies before reporting, and by then it may have discarded its rows.
        if task.scattered and all(place.is_written() for place in task.places):
            return 0
        raise
    shared = write_chunks(task.places, np.split(positions, counts.cumsum()[:-1]), partial(take, rows))
    if task.scattered and task.is_last_reader:
        # Removed this early, most of it never reaches the disk.
        task.scattered.discard()
    return shared


def _around(ids: Index, bounds: Index) -> Index:
    """The bounds of the pieces from that of the first of the rising ids to that of the last."""
    first, last = np.searchsorted(bounds, ids[[0, -1]], side="right")
    return bounds[first - 1 : last + 1]


@dataclass(frozen=True)
class _Scatter:
    scattered: Scattered | None
    route: Parcel
    """The ids that each group needs of one piece, group after group, and how many those are."""
    folder: Folder


def scatter_and_write(means: Means, source: Readable, chunks: list[Chunk]) -> int:
    """Gives how many chunks are shared with the last version."""
    scratch = means.scratch / secrets.token_hex(4)
    weights = offsets_of([chunk.size + chunk.count * BOOKKEEPING_BYTES for chunk in chunks])
    limit = _task_limit(means, int(weights[-1]))
    bounds, source_bytes = pieces_of(source, limit)
    jobs = [Job([chunks[start:stop] for start, stop in ranges(cut_by_weight(weights, limit))], bounds)]
    # Reading a small source again and again costs little beside writing a large output.
    tolerated = _TOLERATED_READS * max(1, sum(chunk.size for chunk in chunks) / max(1, source_bytes))
    while any(verdicts := [job.reads_more_than(tolerated, min(1, means.chunk_bytes / limit)) for job in jobs]):
        settled = [job for job, verdict in zip(jobs, verdicts, strict=True) if not verdict]
        unsettled = [job for job, verdict in zip(jobs, verdicts, strict=True) if verdict]
        jobs = settled + scatter_pass(means, source, unsettled, limit, scratch / secrets.token_hex(4))
        tolerated = _TOLERATED_READS
    task_bytes = _COPIES_PER_TASK * max(limit, int(np.diff(weights).max()))
    shared = write_buckets(means.executor, source, jobs, task_bytes, scratch)
    scratch.remove()
    return shared


def _task_limit(means: Means, output_bytes: int) -> int:
    """Bytes in a bucket or a piece: enough tasks for the threads, few enough for one pass, and within the budget."""
    threads = means.executor.threads
    for_threads = min(_PREFERRED_BYTES, max(output_bytes // (_TASKS_PER_THREAD * threads), 4 * means.chunk_bytes))
    for_one_pass = output_bytes // means.fan_out + 1
    return max(1, min(max(for_threads, for_one_pass), means.executor.memory // (_COPIES_PER_TASK * threads)))


def scatter_pass(means: Means, source: Readable, jobs: list[Job], limit: int, folder: Folder) -> list[Job]:
    """Split each job's buckets into groups, and give each group a source of its own."""
    children = []
    # Jobs go in waves: enough at once for every thread, and few enough that scratch holds few rows twice.
    pieces = offsets_of([len(job.bounds) - 1 for job in jobs])
    for start, stop in ranges(cut_by_weight(pieces, _TASKS_PER_THREAD * means.executor.threads)):
        plans = [_plan_scatter(means, jobs[number], folder / number) for number in range(start, stop)]
        tasks = [task for _, sends in plans for task in sends]
        sent = iter(means.executor.map("scattering", _scatter, source, tasks, _COPIES_PER_TASK * limit))
        for job, (groups, sends) in zip(jobs[start:stop], plans, strict=True):
            if job.scattered:
                job.scattered.discard()
            for group, fragments in zip(groups, zip(*islice(sent, len(sends)), strict=True), strict=True):
                scattered = Scattered([fragment for fragment in fragments if fragment])
                # What a single bucket needs is no larger than the bucket, and is read in one go.
                bounds = scattered.pieces(limit if len(group) > 1 else 2**62)
                children.append(Job(group, bounds, scattered))
    return children


def _plan_scatter(means: Means, job: Job, folder: Folder) -> tuple[list[list[Bucket]], list[_Scatter]]:
    """The groups, and a task for each piece that any of them needs."""
    count = min(len(job.buckets), means.fan_out)
    groups = [job.buckets[start:stop] for start, stop in ranges(np.arange(count + 1) * len(job.buckets) // count)]
    of_groups = [[chunk for bucket in group for chunk in bucket] for group in groups]
    wanted = [sum(chunk.count for chunk in chunks) for chunks in of_groups]
    planner = Planner(means.executor.here, folder, means.chunk_bytes, sum(wanted))
    fragments = len(planner.ranges(sum(wanted)))
    needs, cuts = planner.pieces(partial(_needs, job.bounds), of_groups, max(wanted) // _LEAN, fragments)
    if not job.scattered:
        check_scratch(folder, int(sum(map(_scattered_bytes, of_groups, wanted, map(len, needs)))))
    offsets = np.array(folder.overlapping(Plan.read, cuts))
    waves = ranges(cut_by_weight(offsets.sum(axis=0), planner.step))
    routes = planner.run(partial(_plan_routes, folder, needs, offsets), waves)
    planner.discard(needs[0])
    return groups, [_Scatter(job.scattered, route, folder) for wave in routes for route in wave]


def _needs(bounds: Index, chunks: list[Chunk]) -> list[Index]:
    """The ids, and where those of each piece start."""
    ids = distinct(ids_of(chunks))
    return [ids, np.searchsorted(ids, bounds)]


def _scattered_bytes(chunks: list[Chunk], wanted: int, needed: int) -> float:
    """Each row that a group needs is sent to it once, with its id."""
    return needed * (8 + sum(chunk.size for chunk in chunks) / wanted)


def _plan_routes(folder: Folder, needs: Sequence[Plan], offsets: Index, pieces: tuple[int, int]) -> list[Parcel]:
    """`offsets`: by group and piece. Several pieces at once, so that a group's ids are read in few requests."""
    bounds = offsets[:, pieces[0] : pieces[1] + 1]
    found = folder.overlapping(lambda group: needs[group].read(*bounds[group, [0, -1]].tolist()), range(len(needs)))
    by_group = [np.split(ids, cuts[1:-1] - cuts[0]) for ids, cuts in zip(found, bounds, strict=True)]
    return [
        pack(folder, str(number), [np.concatenate(ids), np.array(list(map(len, ids)))])
        for number, ids in enumerate(zip(*by_group, strict=True), pieces[0])
        if any(map(len, ids))
    ]


def _scatter(source: Readable, task: _Scatter) -> list[Fragment | None]:
    route, counts = unpack(task.route)
    open_range = task.scattered.open if task.scattered else partial(opened, source)
    take_rows = open_range(int(route.min()), int(route.max()) + 1)

    def send(group: int, ids: Index) -> Fragment:
        rows = take_rows(ids)
        parcel = pack(task.folder / f"to{group}", task.route.name, [ids, *to_arrays(rows)])
        return Fragment(parcel, int(ids[0]), int(ids[-1]), like=take(rows, ids[:0]))

    return [send(group, ids) if len(ids) else None for group, ids in enumerate(np.split(route, counts.cumsum()[:-1]))]


def check_scratch(scratch: Folder, needed: int) -> None:
    if (free := free_bytes(scratch)) is not None:
        refuse_past(free, needed, False, "Scratch for putting the rows in order", "run.cache")
