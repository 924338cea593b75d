"""Cut batches from a pool in memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from batchloom.core.kernels.indexing import Index, Values

Batch: TypeAlias = dict[str, Any]
Cut: TypeAlias = Callable[[list[int]], list[Any]]
"""From the edges of consecutive batches to one field of each, in memory that is never used again."""

_LARGEST_NUMBER_BYTES, _LARGEST_ITEM_BYTES = 8, 64


@dataclass(frozen=True)
class Gather:
    """A `Cut` whose example i is the memory of `rows` from row `firsts[i]` on: that row, or a window."""

    rows: Values
    firsts: Index
    shape: tuple[int, ...]
    """Of one example."""

    def __call__(self, edges: list[int]) -> list[Values]:
        rows, shape = self.rows, self.shape
        if not shape and rows.itemsize <= _LARGEST_NUMBER_BYTES:
            return [self._in_order[low:high].copy() for low, high in pairwise(edges)]
        batches = [self.firsts[low:high] for low, high in pairwise(edges)]
        if not rows.size:
            return [np.empty((len(firsts), *shape), rows.dtype) for firsts in batches]
        if shape == rows.shape[1:]:
            return [rows.take(firsts, axis=0) for firsts in batches]
        size, stride = math.prod(shape) * rows.itemsize, rows.strides[0]
        count = (rows.nbytes - size) // stride + 1
        # NumPy copies a window faster as one opaque item, but keeps the GIL, which stalls the other cutter.
        if size <= _LARGEST_ITEM_BYTES:
            windows = np.ndarray((count,), (np.void, size), rows, strides=(stride,))
        else:
            windows = np.ndarray((count, size), np.uint8, rows, strides=(stride, 1))
        return [np.ndarray((len(firsts), *shape), rows.dtype, windows[firsts]) for firsts in batches]

    @cached_property
    def _in_order(self) -> Values:
        """Single numbers are mixed for a whole pool at once. A batch at a time, each would miss the CPU's cache."""
        return self.rows.reshape(-1).take(self.firsts)


class Host:
    """The place where batches are cut as NumPy arrays. batchloom.torch has the places that give tensors."""

    run_bytes = 8 << 20
    """So much is cut at once: enough to pay for handing it over, and little enough to stay in the CPU's cache."""

    def enter_thread(self) -> None:
        """Each thread that will call the next three methods calls this first."""

    def buffer(self, size: int) -> Values:
        """Bytes for one pool after another to be read into."""
        return np.empty(size, np.uint8)

    def hold(self, cuts: dict[str, Cut], buffer: Values) -> dict[str, Cut]:
        """Bring a pool here. `buffer` is the part of it that a `Gather` may lie in."""
        return cuts

    def finish(self, batches: list[Batch]) -> list[Batch]:
        return batches

    def hand_over(self, batch: Batch) -> Batch:
        """The last step, and the only one on the training thread."""
        return batch
