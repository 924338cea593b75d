"""Give each pool its windows, with no more of the timeline in memory than its share of the loader's."""

import math
import mmap
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, steps
from batchloom.reading.loader.held import POOLS_HELD, Held, Take, takers
from batchloom.reading.windows import Cut, Windows

_SHARE_FOR_THE_TIMELINE = 2
_SHARE_OF_THE_FREE_DISK = 2


class WindowPools:
    """For one pass."""

    def __init__(self, windows: dict[str, Windows], memory: int) -> None:
        self._windows, self._memory = windows, memory // _SHARE_FOR_THE_TIMELINE
        self._all_chunks = {name: np.arange(own.chunk_count) for name, own in windows.items()}
        self._whole_bytes = self._bytes_of(self._all_chunks)
        self._whole: dict[str, Cut] | None = None
        self._has_warned = False

    def with_windows(self, held: Held, starts: Index) -> Iterator[Held]:
        def taker(cut: Cut) -> Take:
            return lambda places: cut(starts.take(places))

        if cuts := self._whole or self._hold(starts):
            yield replace(held, columns={name: taker(cut) for name, cut in cuts.items()} | held.columns)
        else:
            self._warn()
            yield from self._a_few_steps_at_a_time(held, starts)

    def _hold(self, starts: Index) -> dict[str, Cut] | None:
        chunks = {name: own.chunks_under(starts) for name, own in self._windows.items()}
        by_the_pool = POOLS_HELD * self._bytes_of(chunks)
        # Windows that the pipeline has scattered need most of the timeline in every pool, so one copy serves them all.
        if self._whole_bytes <= min(by_the_pool, self._memory):
            self._whole = self._read(self._all_chunks)
            return self._whole
        if by_the_pool <= self._memory:
            return self._read(chunks)
        self._whole = None if self._has_warned else self._map()
        return self._whole

    def _map(self) -> dict[str, Cut] | None:
        """The store's chunks may be packed or remote, and a window may lie in two. So what is mapped is a copy."""
        try:
            return {name: self._windows[name].hold(own, _mapped) for name, own in self._all_chunks.items()}
        except _NoRoomError:
            return None

    def _read(self, chunks: dict[str, Index]) -> dict[str, Cut]:
        return {name: self._windows[name].hold(own) for name, own in chunks.items()}

    def _bytes_of(self, chunks: dict[str, Index]) -> int:
        return sum(len(own) * self._windows[name].chunk_bytes for name, own in chunks.items())

    def _a_few_steps_at_a_time(self, held: Held, starts: Index) -> Iterator[Held]:
        window_bytes = sum(own.window_bytes for own in self._windows.values())
        at_once = self._memory // (POOLS_HELD * 2 * window_bytes)  # cutting makes a copy
        for low, high in steps(len(held.steps), max(1, at_once // len(held.places[0]))):
            places = np.concatenate(held.places[low:high])
            others = {name: take(places) for name, take in held.columns.items()}
            edges = offsets_of([len(own) for own in held.places[low:high]])
            columns = takers({name: own.cut(starts[places]) for name, own in self._windows.items()} | others)
            yield Held(held.steps[low:high], columns, np.split(np.arange(len(places)), edges[1:-1]))

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            megabytes = -(-_SHARE_FOR_THE_TIMELINE * self._whole_bytes // 10**6)
            warnings.warn(
                "The windows lie over more of the timeline than the loader may hold, and the temporary folder has no "
                "room for it. So the same chunks are read again and again, which is slow. Set TMPDIR to a larger disk, "
                f'or give the loader memory="{megabytes}MB".',
                stacklevel=1,
            )


class _NoRoomError(Exception):
    pass


def _mapped(shape: tuple[int, ...], dtype: Any) -> Values:
    """On a file without a name, which nothing can cut short and which goes with the array, also after a kill."""
    if not (size := math.prod(shape) * np.dtype(dtype).itemsize):
        return np.empty(shape, dtype)
    try:
        if _SHARE_OF_THE_FREE_DISK * size > shutil.disk_usage(tempfile.gettempdir()).free:
            raise _NoRoomError
        with tempfile.TemporaryFile() as file:
            file.truncate(size)
            # Writing to a page for which the disk has no room would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))
    except OSError as error:
        raise _NoRoomError from error
