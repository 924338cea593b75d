"""The mover's unit of work: a bucket is some chunks of the output, which one task gathers from pieces of a source."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, cut_by_weight, distinct, distinct_and_places, offsets_of
from batchloom.core.kernels.resident import Take
from batchloom.core.kernels.rows import Rows, concatenate, from_arrays, take
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.fs.base import Folder
from batchloom.tasks.mover.chunks import Chunk, Place
from batchloom.tasks.mover.rows import Readable, opened
from batchloom.tasks.mover.writing import write_chunks
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.runtime.resources import mappable_bytes

COPIES_PER_TASK = 4  # an open piece, the rows taken from it, those taken before, and all of them joined
TASKS_PER_THREAD = 4

Bucket = list[Chunk]


@dataclass(frozen=True)
class Means:
    """All that the mover works with."""

    executor: Executor
    scratch: Folder
    chunk_bytes: int
    fan_out: int
    """The most groups of buckets that one pass scatters to."""
    mappable_bytes: int = field(default_factory=mappable_bytes)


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
    return np.concatenate([chunk.ids for chunk in bucket])


def write_buckets(executor: Executor, source: Readable, jobs: list[Job], task_bytes: int, scratch: Folder) -> int:
    """Write every bucket. Gives how many chunks are shared with the last version."""
    buckets = [(job, bucket) for job in jobs for bucket in job.buckets]
    if executor is executor.here:
        return sum(executor.map("writing", lambda _, each: _gather(source, _plan(*each)), None, buckets, task_bytes))
    # A cluster's workers get the ids by way of `scratch`, which keeps them out of the graph.
    tasks = executor.here.map("planning", _packed_plan, scratch, list(enumerate(buckets)))
    return sum(executor.map("writing", _gather, source, tasks, task_bytes))


@dataclass(frozen=True)
class _Gather:
    scattered: Scattered | None
    is_last_reader: bool
    plan: list[Index] | Parcel
    """The ids, how many of them each place takes, and the bounds of the source's pieces."""
    places: list[Place]


def _plan(job: Job, bucket: Bucket, parcel: tuple[Folder, str] | None = None) -> _Gather:
    plan = [ids_of(bucket), np.array([len(chunk.ids) for chunk in bucket]), job.bounds]
    places = [chunk.place for chunk in bucket]
    return _Gather(job.scattered, len(job.buckets) == 1, pack(*parcel, plan) if parcel else plan, places)


def _packed_plan(folder: Folder, numbered: tuple[int, tuple[Job, Bucket]]) -> _Gather:
    number, (job, bucket) = numbered
    return _plan(job, bucket, (folder, str(number)))


def _gather(source: Readable, task: _Gather) -> int:
    ids, counts, bounds = unpack(task.plan) if isinstance(task.plan, Parcel) else task.plan
    needed, positions = distinct_and_places(ids)
    open_range = task.scattered.open if task.scattered else partial(opened, source)
    by_piece = np.split(needed, np.searchsorted(needed, _around(needed, bounds)[1:-1]))
    try:
        rows = concatenate([open_range(int(own[0]), int(own[-1]) + 1)(own) for own in by_piece if len(own)])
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
