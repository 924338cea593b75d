"""Give each pool its windows, with no more of the timeline in memory than its share of the loader's."""

import fcntl
import glob
import hashlib
import math
import mmap
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Lock
from typing import TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.reading.loader.cutting import Cut, Gather
from batchloom.reading.windows import Windows

Read: TypeAlias = Callable[[], object]
"""Fills a part of an array. Reads may run in any order, on any threads."""
Start: TypeAlias = Callable[[Iterable[Read]], Iterator[object]]
"""Sets reads going. They have ended once its result is exhausted."""
Chunks: TypeAlias = dict[str, Index]
"""For each field, chunks of its timeline."""

_SHARE_OF_THE_FREE_DISK = 2


class Timelines:
    """For one pass. A pool has the chunks under its windows in its buffer, until one needs too many."""

    def __init__(self, windows: dict[str, Windows], memory: int, pools: int, start: Start) -> None:
        self._windows, self._memory, self._pools, self._start = windows, memory, pools, start
        self._all = {name: np.arange(field.chunk_count) for name, field in windows.items()}
        self._size = self._bytes_of(self._all)
        self._whole: dict[str, Values] = {}
        self._lock = Lock()
        self.is_on_disk = False
        """Whether there was no room for a copy, so that windows are read from the store as they are cut."""

    def chunks_for(self, starts: Index) -> Chunks:
        """The chunks that the pool of these windows is to hold itself."""
        if self._whole or self.is_on_disk:
            return {}
        chunks = {name: field.chunks_under(starts) for name, field in self._windows.items()}
        if self._pools * self._bytes_of(chunks) <= min(self._memory, self._size):
            return chunks
        # Windows that the pipeline has scattered need most of the timeline in every pool, so one copy serves them all.
        with self._lock:
            if not (self._whole or self.is_on_disk):
                self._hold_all()
        return {}

    def cuts(
        self, chunks: Chunks, arrays: dict[str, Values], starts: Index, order: Index, room: list[Index]
    ) -> dict[str, Cut]:
        """`room` has an array for each field, which is filled with its windows' first rows."""
        starts = starts.take(order) if self._windows else starts
        if not (chunks or self._whole):
            return {name: partial(_from_the_store, field, starts) for name, field in self._windows.items()}
        cuts: dict[str, Cut] = {}
        for (name, field), firsts in zip(self._windows.items(), room, strict=True):
            field.find_firsts((chunks or self._all)[name], starts, firsts)
            gather = Gather((arrays if chunks else self._whole)[name], firsts, field.shape)
            # A device is sent the rows of a Gather, and a mapped timeline is too large for that.
            cuts[name] = gather if chunks or self._size <= self._memory else gather.__call__
        return cuts

    def _hold_all(self) -> None:
        whole = {}
        for name, field in self._windows.items():
            fill = partial(self._fill, name)
            if self._size <= self._memory or not field.window_bytes:
                fill(rows := np.empty(*field.layout(self._all[name])))
            # The store's chunks may be compressed or remote, and a window may lie in two. So a copy is mapped.
            elif (copy := _shared_copy(field, self._all[name], fill)) is not None:
                rows = copy
            else:
                self.is_on_disk = True
                warnings.warn(
                    "The windows lie over more of the timeline than the loader may hold, and the temporary folder has "
                    "no room for it. So the same chunks are read again and again, which is slow. Set TMPDIR to a "
                    f'larger disk, or give the loader memory="{-(-2 * self._size // 10**6)}MB".',
                    stacklevel=1,
                )
                return
            whole[name] = rows
        self._whole = whole

    def _fill(self, name: str, rows: Values) -> None:
        list(self._start(self._windows[name].reads(self._all[name], rows)))

    def _bytes_of(self, chunks: Chunks) -> int:
        return sum(len(chunks[name]) * self._windows[name].chunk_bytes for name in chunks)


def _from_the_store(windows: Windows, starts: Index, edges: list[int]) -> list[Values]:
    together = windows.cut(starts[edges[0] : edges[-1]])
    return [batch.copy() for batch in np.split(together, np.subtract(edges[1:-1], edges[0]).astype(np.int64))]


def _shared_copy(windows: Windows, chunks: Index, fill: Callable[[Values], None]) -> Values | None:
    """The timeline in a temporary file, which one user's processes on a machine share. None where there is no room.

    The file has no name, so nothing can cut it short, and it goes with the last process that maps it, also after a
    kill. Linux shows it among that process's open files, where the others find it. It ends in its key once complete.
    """
    shape, dtype = windows.layout(chunks)
    key = hashlib.sha256(f"{os.getuid()} {windows.timeline.folder} {windows.step} {shape} {dtype}".encode()).digest()
    size = math.prod(shape) * dtype.itemsize + len(key)
    with _one_at_a_time(key):
        if memory := _found(key, size):
            return np.ndarray(shape, dtype, memory)
        if not (memory := _made(size)):
            return None
        fill(rows := np.ndarray(shape, dtype, memory))
        memory[-len(key) :] = key
        return rows


@contextmanager
def _one_at_a_time(key: bytes) -> Iterator[None]:
    """Without the lock, the worst that happens is a second copy."""
    path, descriptor = os.path.join(tempfile.gettempdir(), f"batchloom-{key.hex()}.lock"), None
    with suppress(OSError):
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        if os.fstat(descriptor).st_uid == os.getuid():
            fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough, if a worker was forked meanwhile
                os.unlink(path)
            os.close(descriptor)


def _found(key: bytes, size: int) -> mmap.mmap | None:
    folder = os.path.realpath(tempfile.gettempdir())
    for path in glob.iglob("/proc/[0-9]*/fd/*"):
        with suppress(OSError, ValueError):
            if os.path.dirname(os.readlink(path)) != folder:
                continue
            facts = os.stat(path)
            if (facts.st_uid, facts.st_nlink, facts.st_size) == (os.getuid(), 0, size):
                with open(path, "rb") as file:
                    memory = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)
                if memory[-len(key) :] == key:
                    return memory
    return None


def _made(size: int) -> mmap.mmap | None:
    with suppress(OSError), tempfile.TemporaryFile() as file:
        if _SHARE_OF_THE_FREE_DISK * size <= shutil.disk_usage(tempfile.gettempdir()).free:
            file.truncate(size)
            # Writing to a page for which the disk has no room would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            return mmap.mmap(file.fileno(), size)
    return None
