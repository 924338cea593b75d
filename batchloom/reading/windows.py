"""Cut windows from a stored timeline, of which only a part may be in memory."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import TILE, Index, Values, changes, ranges, stable_order, steps
from batchloom.core.transforms.fields import example_shape, rows_under
from batchloom.reading.version import Version
from batchloom.storage.arrays import Array


def windows_of(version: Version, among: Collection[str] | None = None) -> dict[str, "Windows"]:
    """The fields that are cut on reading, by their names. With `among`, only the fields that it names."""
    window, found = version.window, {}
    for field in version.fields:
        path = version.facts.get("timelines", {}).get(field.name, field.timeline)
        if window and path in version.group and (among is None or field.name in among):
            timeline, (first, length) = version.group.array(path), rows_under(window, field)
            shape = example_shape(field, length, timeline.shape[1:])
            found[field.name] = Windows(timeline, first, length or 1, window.step, shape)
    return found


@dataclass(frozen=True)
class Windows:
    """The windows of one field."""

    timeline: Array
    first: int
    """The number of rows from a window's start to this field's first row."""
    length: int
    step: int
    shape: tuple[int, ...]
    """The shape of one example."""

    @property
    def window_bytes(self) -> int:
        return self.length * self.timeline.row_bytes

    @property
    def chunk_bytes(self) -> int:
        return self.timeline.chunk_rows * self.timeline.row_bytes

    @property
    def chunk_count(self) -> int:
        """The timeline's chunks. A field without columns has them too, though none is stored."""
        return -(-len(self.timeline) // self.timeline.chunk_rows)

    def chunks_under(self, starts: Index) -> Index:
        size, edges = self.timeline.chunk_rows, self.chunk_count + 1
        first, following = (starts + self.first) // size, self._last_rows(starts) // size + 1
        return np.flatnonzero((np.bincount(first, minlength=edges) - np.bincount(following, minlength=edges)).cumsum())

    def layout(self, chunks: Index) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and type of an array that holds these chunks."""
        return (self.step * self._rows_in_a_phase(chunks), *self.timeline.shape[1:]), self.timeline.dtype

    def reads(self, chunks: Index, rows: Values) -> list[Callable[[], None]]:
        """For each chunk, a function that reads it into `rows`, an array of that `layout`."""
        timeline, size = self.timeline, self.timeline.chunk_rows

        def read(slot: int) -> None:
            start = int(chunks[slot]) * size
            stop = min(start + size, len(timeline))
            if self.step == 1:
                timeline.read(start, stop, rows[slot * size : slot * size + stop - start])
            else:
                rows[self._places(chunks, slot * size + np.arange(stop - start))] = timeline.read(start, stop)

        return [partial(read, slot) for slot in range(len(chunks))]

    def find_firsts(self, chunks: Index, starts: Index, out: Index) -> None:
        """Where each window begins in an array of these chunks. Its other rows follow without a gap."""
        size, shifts = self.timeline.chunk_rows, np.zeros(self.chunk_count, np.int64)
        shifts[chunks] = (chunks - np.arange(len(chunks))) * size
        for low, high in steps(len(starts), TILE):
            firsts = starts[low:high] + self.first
            out[low:high] = self._places(chunks, firsts - shifts.take(firsts // size))

    def cut(self, starts: Index) -> Values:
        """Read the windows at `starts`, a chunk of the timeline at a time."""
        windows = np.empty((len(starts), self.length, *self.timeline.shape[1:]), self.timeline.dtype)
        order = stable_order(starts)

        def cut_near(bounds: tuple[int, int]) -> None:
            places = order[slice(*bounds)]
            near = starts[places]
            rows = self.timeline.read(near[0] + self.first, self._last_rows(near)[-1] + 1)
            windows[places] = cut_windows(rows, near - near[0], self.length, self.step)

        firsts = np.flatnonzero(changes(starts[order] // self.timeline.chunk_rows))
        self.timeline.folder.overlapping(cut_near, ranges(np.append(firsts, len(starts))))
        return windows.reshape(len(starts), *self.shape)

    def _rows_in_a_phase(self, chunks: Index) -> int:
        return -(-len(chunks) * self.timeline.chunk_rows // self.step)

    def _places(self, chunks: Index, rows: Index) -> Index:
        """Where rows lie in the array: every step-th next to the one before, so that a window is contiguous."""
        return rows if self.step == 1 else rows % self.step * self._rows_in_a_phase(chunks) + rows // self.step

    def _last_rows(self, starts: Index) -> Index:
        return starts + self.first + (self.length - 1) * self.step


def cut_windows(rows: Values, starts: Index, length: int, step: int) -> Values:
    """Cut (windows, length, …) from rows: window i is rows[starts[i] : starts[i] + length * step : step]."""
    return rows.take(starts[:, None] + np.arange(length) * step, axis=0)
