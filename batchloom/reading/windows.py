"""Cut windows from a stored timeline, of which only a part may be in memory."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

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
        rows = np.empty((len(needed) * size, *timeline.shape[1:]), timeline.dtype)

        def read(slot: int) -> None:
            start = int(needed[slot]) * size
            count = min(size, len(timeline) - start)
            timeline.read(start, start + count, rows[slot * size :][:count])

        timeline.folder.overlapping(read, range(len(needed)))
        # The chunks of one window are neighbours here too.
        shifts = np.zeros(edges, np.int64)
        shifts[needed] = (needed - np.arange(len(needed))) * size
        moved = starts - shifts[first]
        return lambda places: cut_windows(rows, moved.take(places), self.length, self.step)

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
