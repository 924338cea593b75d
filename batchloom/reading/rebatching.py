"""Batches of any sizes, cut anew."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np


def of_size(pieces: Iterable[dict[str, Any]], size: int) -> Iterator[dict[str, Any]]:
    """Batches of `size` examples, but for the last, from pieces of any sizes."""
    waiting: list[dict[str, Any]] = []
    room = size
    for piece in pieces:
        start, count = 0, piece["x"].shape[0]
        while start < count:
            stop = min(start + room, count)
            waiting.append(rows_of(piece, slice(start, stop)))
            start, room = stop, room - (stop - start)
            if not room:
                yield _joined(waiting)
                waiting, room = [], size
    if waiting:
        yield _joined(waiting)


def rows_of(batch: dict[str, Any], rows: slice) -> dict[str, Any]:
    return {name: values[rows] for name, values in batch.items()}


def stacked(arrays: list[Any]) -> Any:
    if isinstance(arrays[0], np.ndarray):
        return np.concatenate(arrays)
    from scipy.sparse import vstack

    return vstack(arrays, format="csr")


def _joined(pieces: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: stacked([piece[name] for piece in pieces]) for name in pieces[0]}
