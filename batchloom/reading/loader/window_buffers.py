"""Give each pool its windows, holding no more of the timeline than its share of the loader's memory."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from batchloom.core.kernels.indexing import Index, offsets_of, steps
from batchloom.reading.loader.held import POOLS_HELD, Held, takers
from batchloom.reading.windows import Cut, Windows

_SHARE_FOR_THE_TIMELINE = 2


class WindowPools:
    """For one pass."""

    def __init__(self, windows: Windows, memory: int) -> None:
        self._windows, self._memory = windows, memory // _SHARE_FOR_THE_TIMELINE
        self._whole_bytes = windows.timeline.chunk_count * windows.chunk_bytes
        self._whole: Cut | None = None
        self._has_warned = False

    def with_windows(self, held: Held, starts: Index) -> Iterator[Held]:
        if cut := self._whole or self._hold(starts):
            yield replace(held, columns={"x": lambda places: cut(starts.take(places)), **held.columns})
        else:
            self._warn()
            yield from self._a_few_steps_at_a_time(held, starts)

    def _hold(self, starts: Index) -> Cut | None:
        windows, chunks = self._windows, self._windows.chunks_under(starts)
        by_the_pool = POOLS_HELD * len(chunks) * windows.chunk_bytes
        # Windows that the pipeline has scattered need most of the timeline in every pool, so one copy serves them all.
        if self._whole_bytes <= min(by_the_pool, self._memory):
            self._whole = windows.hold(np.arange(windows.timeline.chunk_count))
            return self._whole
        return windows.hold(chunks) if by_the_pool <= self._memory else None

    def _a_few_steps_at_a_time(self, held: Held, starts: Index) -> Iterator[Held]:
        at_once = self._memory // (POOLS_HELD * 2 * self._windows.window_bytes)  # cutting makes a copy
        for low, high in steps(len(held.steps), max(1, at_once // len(held.places[0]))):
            places = np.concatenate(held.places[low:high])
            others = {name: take(places) for name, take in held.columns.items()}
            edges = offsets_of([len(own) for own in held.places[low:high]])
            columns = takers({"x": self._windows.cut(starts[places]), **others})
            yield Held(held.steps[low:high], columns, np.split(np.arange(len(places)), edges[1:-1]))

    def _warn(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            megabytes = -(-_SHARE_FOR_THE_TIMELINE * self._whole_bytes // 10**6)
            warnings.warn(
                "The windows lie over more of the timeline than the loader may hold, so it reads the same chunks again "
                f'and again, which is slow. Give it memory="{megabytes}MB", or store the windows in order: '
                'no [shuffle] or [balance], and partition.scheme = "disjoint-contiguous".',
                stacklevel=1,
            )
