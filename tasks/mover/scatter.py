"""One pass that sends the rows of a source to the groups of buckets that need them, by way of scratch files."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from batchloom.core.kernels.indexing import Index, cut_by_weight, distinct, offsets_of, ranges
from batchloom.core.kernels.rows import take, to_arrays
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.space import free_bytes, refuse_past
from batchloom.tasks.mover.buckets import COPIES_PER_TASK, TASKS_PER_THREAD, Bucket, Job, Means, ids_of
from batchloom.tasks.mover.rows import Fragment, RowSource, Scattered


@dataclass(frozen=True)
class _Scatter:
    scattered: Scattered | None
    route: Parcel
    """The ids that each group needs of one piece, group after group, and how many those are."""
    folder: Folder


def scatter_pass(means: Means, source: RowSource, jobs: list[Job], limit: int, folder: Folder) -> list[Job]:
    """Split each job's buckets into groups, and give each group a source of its own."""
    children = []
    # Jobs go in waves: enough at once for every thread, and few enough that scratch holds few rows twice.
    pieces = offsets_of([len(job.bounds) - 1 for job in jobs])
    for start, stop in ranges(cut_by_weight(pieces, TASKS_PER_THREAD * means.executor.threads)):
        plans = [_plan_scatter(means, jobs[number], folder / number) for number in range(start, stop)]
        tasks = [task for _, own in plans for task in own]
        sent = iter(means.executor.map("scattering", _scatter, source, tasks, COPIES_PER_TASK * limit))
        for job, (groups, own) in zip(jobs[start:stop], plans, strict=True):
            if job.scattered:
                job.scattered.discard()
            for group, fragments in zip(groups, zip(*islice(sent, len(own)), strict=True), strict=True):
                scattered = Scattered([fragment for fragment in fragments if fragment])
                # What a single bucket needs is no larger than the bucket, and is read in one go.
                bounds, _ = scattered.pieces(limit if len(group) > 1 else 2**62)
                children.append(Job(group, bounds, scattered))
    return children


def _plan_scatter(means: Means, job: Job, folder: Folder) -> tuple[list[list[Bucket]], list[_Scatter]]:
    """The groups, and a task for each piece that any of them needs."""
    count = min(len(job.buckets), means.fan_out)
    groups = [job.buckets[start:stop] for start, stop in ranges(np.arange(count + 1) * len(job.buckets) // count)]
    needs = means.executor.here.map("planning", _needs, job.bounds, groups)
    if not job.scattered:
        check_scratch(folder, int(sum(map(_scattered_bytes, groups, needs))))
    pieces = [piece for piece in enumerate(zip(*needs, strict=True)) if any(map(len, piece[1]))]
    routes = means.executor.here.map("planning", _plan_route, folder, pieces)
    return groups, [_Scatter(job.scattered, route, folder) for route in routes]


def _needs(bounds: Index, group: list[Bucket]) -> list[Index]:
    ids = distinct(ids_of([chunk for bucket in group for chunk in bucket]))
    return np.split(ids, np.searchsorted(ids, bounds[1:-1]))


def _scattered_bytes(group: list[Bucket], needs: list[Index]) -> float:
    """Each row that a group needs is sent to it once, with its id."""
    chunks = [chunk for bucket in group for chunk in bucket]
    return sum(map(len, needs)) * (8 + sum(chunk.size for chunk in chunks) / sum(len(chunk.ids) for chunk in chunks))


def _plan_route(folder: Folder, piece: tuple[int, tuple[Index, ...]]) -> Parcel:
    number, needs = piece
    return pack(folder, str(number), [np.concatenate(needs), np.array([len(ids) for ids in needs])])


def _scatter(source: RowSource, task: _Scatter) -> list[Fragment | None]:
    route, counts = unpack(task.route)
    take_rows = (task.scattered or source).open(int(route.min()), int(route.max()) + 1)

    def send(group: int, ids: Index) -> Fragment:
        rows = take_rows(ids)
        parcel = pack(task.folder / f"to{group}", task.route.name, [ids, *to_arrays(rows)])
        return Fragment(parcel, int(ids[0]), int(ids[-1]), like=take(rows, ids[:0]))

    return [send(group, ids) if len(ids) else None for group, ids in enumerate(np.split(route, counts.cumsum()[:-1]))]


def check_scratch(scratch: Folder, needed: int) -> None:
    if (free := free_bytes(scratch)) is not None:
        refuse_past(free, needed, False, "Scratch for putting the rows in order", "run.cache")
