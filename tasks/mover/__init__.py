"""The one mover: it gathers rows into their planned order, within the budget, using a disk only in sequence.

Where the cache's files can be mapped, each chunk is gathered straight from them. Otherwise the output is cut into
buckets, and where the plan is nearly sequential one task reads what each needs. Next comes a copy of the needed rows,
in memory or mapped. Past that, and on a cluster, the rows are first scattered to the buckets that need them; where
there are more buckets than the fan-out, to groups of buckets, which are then scattered in turn.
"""

import secrets
from itertools import zip_longest

import numpy as np

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import cut_by_weight, offsets_of, ranges
from batchloom.tasks.mover.buckets import COPIES_PER_TASK, TASKS_PER_THREAD, Job, Means, gather
from batchloom.tasks.mover.chunks import Chunk, Place
from batchloom.tasks.mover.resident import InMemory, copied, mapped
from batchloom.tasks.mover.rows import BOOKKEEPING_BYTES, RowSource
from batchloom.tasks.mover.scatter import scatter_pass

_PREFERRED_BYTES = 64 << 20  # of a bucket or a piece: larger ones are no faster
_STREAMED_CHUNKS = 12  # in a bucket that needs no reordering: so few that its memory is used again
_NEARLY_ONCE = 1.5
_TOLERATED_READS = 3  # scattering reads, writes and reads again, so reading this often costs no more


def move(means: Means, source: RowSource, chunks: list[Chunk], resume: bool = False) -> int:
    """Gives how many chunks were not written: the last version had them, or with `resume` an earlier attempt."""
    kept = means.executor.map("checking", _is_written, None, [chunk.place for chunk in chunks]) if resume else []
    wanted = [chunk for chunk, done in zip_longest(chunks, kept) if not done]
    return sum(kept) + (_Mover(means, source, wanted).write() if wanted else 0)


class _Mover:
    def __init__(self, means: Means, source: RowSource, chunks: list[Chunk]) -> None:
        self._means, self._source, self._chunks = means, source, chunks
        self._scratch = means.scratch / secrets.token_hex(4)
        self._weights = offsets_of([chunk.size + chunk.count * BOOKKEEPING_BYTES for chunk in chunks])
        self._limit = _task_limit(means, int(self._weights[-1]))
        self._bounds, self._source_bytes = source.pieces(self._limit)
        # Reading a small source again and again costs little beside writing a large output.
        self._growth = max(1, sum(chunk.size for chunk in chunks) / max(1, self._source_bytes))
        self._least_share = min(1, means.chunk_bytes / self._limit)

    def write(self) -> int:
        """By the cheapest way that applies."""
        means, source, chunks = self._means, self._source, self._chunks
        if means.executor is not means.executor.here:
            return self._scatter_and_gather()
        if rows := mapped(means, source, self._source_bytes, int(self._bounds[-1])):
            return self._write_from(rows)
        if job := self._sequential_job():
            return self._gather([job])
        if not (rows := copied(means, source, chunks, self._scratch)):
            return self._scatter_and_gather()
        shared = self._write_from(rows)
        del rows  # NFS keeps a removed file for as long as it is mapped, and so its folder
        self._scratch.remove()
        return shared

    def _write_from(self, rows: InMemory) -> int:
        try:
            return rows.write(self._means, self._chunks)
        finally:
            if path := rows.watch.changed():
                # Any chunk may hold the changed rows under a sound checksum, and the next attempt would keep it.
                for chunk in self._chunks:
                    _remove(chunk.place)
                raise DamagedError(path, "is damaged: it was changed while it was being read")

    def _sequential_job(self) -> Job | None:
        job = self._job(min(self._limit, _STREAMED_CHUNKS * self._means.chunk_bytes))
        return None if job.reads_more_than(_NEARLY_ONCE, self._least_share) else job

    def _scatter_and_gather(self) -> int:
        jobs, tolerated = [self._job(self._limit)], _TOLERATED_READS * self._growth
        while any(verdicts := [job.reads_more_than(tolerated, self._least_share) for job in jobs]):
            settled = [job for job, scatter in zip(jobs, verdicts, strict=True) if not scatter]
            unsettled = [job for job, scatter in zip(jobs, verdicts, strict=True) if scatter]
            folder = self._scratch / secrets.token_hex(4)
            jobs = settled + scatter_pass(self._means, self._source, unsettled, self._limit, folder)
            tolerated = _TOLERATED_READS
        shared = self._gather(jobs)
        self._scratch.remove()
        return shared

    def _job(self, limit: int) -> Job:
        return Job(
            [self._chunks[start:stop] for start, stop in ranges(cut_by_weight(self._weights, limit))], self._bounds
        )

    def _gather(self, jobs: list[Job]) -> int:
        task_bytes = COPIES_PER_TASK * max(self._limit, int(np.diff(self._weights).max()))
        return gather(self._means.executor, self._source, jobs, task_bytes, self._scratch)


def _task_limit(means: Means, output_bytes: int) -> int:
    """Bytes in a bucket or a piece: enough tasks for the threads, few enough for one pass, and within the budget."""
    threads = means.executor.threads
    for_threads = min(_PREFERRED_BYTES, max(output_bytes // (TASKS_PER_THREAD * threads), 4 * means.chunk_bytes))
    for_one_pass = output_bytes // means.fan_out + 1
    return max(1, min(max(for_threads, for_one_pass), means.executor.memory // (COPIES_PER_TASK * threads)))


def _remove(place: Place) -> None:
    for array in place.arrays:
        for number in array.chunks_of(place.start, place.stop):
            array.folder.remove(array.chunk_name(number))


def _is_written(_: None, place: Place) -> bool:
    return place.is_written()
