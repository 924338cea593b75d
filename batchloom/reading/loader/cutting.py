"""A pool in memory, and the place where batches are cut from it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Index, Values

Batch: TypeAlias = dict[str, Any]
Column: TypeAlias = Callable[[list[int]], list[Any]]
"""From the edges of consecutive batches to one field of each, in memory that is never used again."""


@dataclass(frozen=True)
class Gather:
    """A column whose example i is the memory of `rows` from row `firsts[i]` on: that row, or a window."""

    rows: Values
    firsts: Index
    shape: tuple[int, ...]
    """Of one example."""

    def __call__(self, edges: list[int]) -> list[Values]:
        rows, places = self.rows, [self.firsts[low:high] for low, high in pairwise(edges)]
        if not rows.size:
            return [np.empty((len(firsts), *self.shape), rows.dtype) for firsts in places]
        # `take` is the faster for rows, but it lets go of the GIL, and for a few labels getting it back costs more.
        if rows.ndim == 1 and not self.shape:
            return [rows[firsts] for firsts in places]
        if self.shape == rows.shape[1:]:
            return [rows.take(firsts, axis=0) for firsts in places]
        example = np.empty(self.shape, rows.dtype)
        count = len(rows) - example.size // rows[0].size + 1
        windows = np.ndarray((count, *self.shape), rows.dtype, rows, strides=(rows[0].nbytes, *example.strides))
        return [windows[firsts] for firsts in places]


@dataclass(frozen=True)
class Held:
    """Batches that can be cut without reading any more."""

    columns: dict[str, Column]
    edges: list[int]
    examples_at_once: int


class Host:
    """Gives NumPy arrays. batchloom.torch has the places that give tensors."""

    run_bytes = 8 << 20
    """So much is cut at once: enough to pay for handing it over, and little enough to stay in the CPU's cache."""

    def enter_thread(self) -> None:
        """Each thread that will call the next three methods calls this first."""

    def buffer(self, size: int) -> Values:
        """Bytes for one pool after another to be read into."""
        return np.empty(size, np.uint8)

    def hold(self, columns: dict[str, Column], buffer: Values) -> dict[str, Column]:
        """The columns that batches will be cut from. `buffer` is the part of a pool that a `Gather` may lie in."""
        return columns

    def finish(self, batches: list[Batch]) -> list[Batch]:
        return batches

    def hand_over(self, batch: Batch) -> Batch:
        """Called on the training thread."""
        return batch
