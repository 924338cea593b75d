"""The batches of a share after the world size has changed."""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, TypeAlias

import numpy as np

from batchloom.reading.loader.epoch import Epoch
from batchloom.reading.loader.held import Batch
from batchloom.reading.loader.prefetch import Batches
from batchloom.reading.loader.share import Share

Read: TypeAlias = Callable[[Epoch, range], Batches]


def after_a_stop(share: Share, steps: range, read: Read) -> Batches:
    """The batches that the epoch's first ranks would have had, cut anew."""
    with closing(_pieces(share, steps, read)) as pieces:
        # Where a step is one unit, such as a balanced batch, it stays whole.
        yield from pieces if share.epoch.units_per_step == 1 else _of_size(pieces, share.epoch.units_per_step)


def _pieces(share: Share, steps: range, read: Read) -> Batches:
    size = share.epoch.units_per_step
    for source, low, high in share.sources(steps):
        with closing(read(source, range(low // size, -(-high // size)))) as batches:
            for step, batch in enumerate(batches, low // size):
                yield batch if size == 1 else _rows(batch, slice(max(0, low - step * size), high - step * size))


def _of_size(pieces: Iterator[Batch], size: int) -> Iterator[Batch]:
    """No piece is larger than `size`."""
    waiting: list[Batch] = []
    room = size
    for piece in pieces:
        count = piece["x"].shape[0]
        waiting.append(_rows(piece, slice(room)))
        if count >= room:
            yield _joined(waiting)
            waiting = [_rows(piece, slice(room, None))] if count > room else []
            room += size
        room -= count
    if waiting:
        yield _joined(waiting)


def _rows(batch: Batch, rows: slice) -> Batch:
    return {name: values[rows] for name, values in batch.items()}


def _joined(pieces: list[Batch]) -> Batch:
    return {name: _stacked([piece[name] for piece in pieces]) for name in pieces[0]}


def _stacked(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    from scipy.sparse import vstack

    return vstack(arrays, format="csr")
