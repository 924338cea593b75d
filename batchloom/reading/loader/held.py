"""What the loader's reading thread hands to the caller's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from batchloom.core.kernels.indexing import Index, Values

Batch: TypeAlias = dict[str, Any]
Take: TypeAlias = Callable[[Index], Any]
"""From places in a pool to fresh memory that holds those examples."""

POOLS_HELD = 2  # one is handed out while the next is read


@dataclass(frozen=True)
class Held:
    """Steps that can be taken without reading any more."""

    steps: range
    columns: dict[str, Take]
    places: list[Index]
    """For each step."""

    def batches(self) -> Iterator[Batch]:
        for places in self.places:
            yield {name: take(places) for name, take in self.columns.items()}


def takers(arrays: dict[str, Values]) -> dict[str, Take]:
    # `take` is the faster for rows, but it lets go of the GIL, and for a few labels the wait to get it back costs more.
    return {name: own.__getitem__ if own.ndim == 1 else partial(own.take, axis=0) for name, own in arrays.items()}
