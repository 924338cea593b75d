"""The batches of a share after the world size has changed."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeAlias

from batchloom.reading.loader.epoch import Epoch
from batchloom.reading.loader.prefetch import Batches
from batchloom.reading.loader.share import Share
from batchloom.reading.rebatching import of_size, rows_of

Read: TypeAlias = Callable[[Epoch, range], Batches]


def after_a_stop(share: Share, steps: range, read: Read) -> Batches:
    """The batches that the epoch's first ranks would have had, cut anew."""
    with closing(_pieces(share, steps, read)) as pieces:
        # Where a step is one unit, such as a balanced batch, it stays whole.
        yield from pieces if share.epoch.units_per_step == 1 else of_size(pieces, share.epoch.units_per_step)


def _pieces(share: Share, steps: range, read: Read) -> Batches:
    size = share.epoch.units_per_step
    for source, low, high in share.sources(steps):
        with closing(read(source, range(low // size, -(-high // size)))) as batches:
            for step, batch in enumerate(batches, low // size):
                yield batch if size == 1 else rows_of(batch, slice(max(0, low - step * size), high - step * size))
