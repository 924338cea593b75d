"""Cut windows from a stored timeline, of which only a part may be in memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from batchloom.core.indexing import Index, Values, changes, ranges, stable_order
from batchloom.core.timeline import cut_windows
from batchloom.reading.version import Version
from batchloom.storage.arrays import Array


@dataclass(frozen=True)
class Windows:
    timeline: Array
    length: int
    step: int
    memory: int

    @classmethod
    def of(cls, version: Version, memory: int) -> "Windows | None":
        if "timeline" not in version.group or (window := version.window) is None:
            return None
        return cls(version.group.array("timeline"), window.length, window.step, memory)

    @property
    def most_cut_at_once(self) -> int:
        return self.memory // (2 * self.length * self.timeline.row_bytes)

    def hold(self, starts: Index) -> Callable[[Index], Values] | None:
        """Read the chunks under these windows, if they fit. The result cuts the windows at given places of `starts`."""
        timeline, size = self.timeline, self.timeline.chunk_rows
        first = starts // size
        edges = timeline.chunk_count + 1
        opened = np.bincount(first, minlength=edges) - np.bincount(self._last_rows(starts) // size + 1, minlength=edges)
        needed = np.flatnonzero(opened.cumsum())
        if len(needed) * size * timeline.row_bytes > self.memory:
            return None
        # Every step-th row lies next to the one before, so that a window is one stretch of memory.
        per_phase = -(-len(needed) * size // self.step)
        rows = np.empty((self.step * per_phase, *timeline.shape[1:]), timeline.dtype)

        def place(positions: Index) -> Index:
            return positions % self.step * per_phase + positions // self.step

        def read(slot: int) -> None:
            start = int(needed[slot]) * size
            chunk = timeline.read(start, min(start + size, len(timeline)))
            rows[place(slot * size + np.arange(len(chunk)))] = chunk

        timeline.folder.overlapping(read, range(len(needed)))
        # The chunks of one window are neighbours here too.
        shifts = np.zeros(edges, np.int64)
        shifts[needed] = (needed - np.arange(len(needed))) * size
        moved = place(starts - shifts[first])
        windows = np.moveaxis(sliding_window_view(rows, self.length, axis=0), -1, 1)
        return lambda places: windows[moved.take(places)]

    def cut(self, starts: Index) -> Values:
        """The windows themselves, read a chunk of starts at a time."""
        windows = np.empty((len(starts), self.length, *self.timeline.shape[1:]), self.timeline.dtype)
        order = stable_order(starts)

        def cut_near(bounds: tuple[int, int]) -> None:
            places = order[slice(*bounds)]
            own = starts[places]
            rows = self.timeline.read(own[0], self._last_rows(own)[-1] + 1)
            windows[places] = cut_windows(rows, own - own[0], self.length, self.step)

        firsts = np.flatnonzero(changes(starts[order] // self.timeline.chunk_rows))
        self.timeline.folder.overlapping(cut_near, ranges(np.append(firsts, len(starts))))
        return windows

    def _last_rows(self, starts: Index) -> Index:
        return starts + (self.length - 1) * self.step
