"""Batches cut to another size, and a subset in large ones, for a reader that goes through it once."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from batchloom.reading.fields import describe_fields
from batchloom.reading.version import Version
from batchloom.storage.groups import CsrArray

if TYPE_CHECKING:
    from batchloom.reading.dataset import Dataset

_VALUES_IN_A_BATCH = 1 << 22
_FEWEST_SPARSE_ROWS = 1 << 14


class OfSparseRows(dict[str, Any]):
    """One example with a dense `x`, from a store whose `x` is sparse. To XGBoost a zero is not an absent entry."""


def as_one(fields: dict[str, Any], is_sparse: bool) -> dict[str, Any]:
    return OfSparseRows(fields) if is_sparse else fields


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


def large_batches(
    data: "Dataset", subset: str, limit: int | None = None, ids: bool = False
) -> Iterator[dict[str, Any]]:
    """Read a subset in its stored order, with a balanced train set's repeats. No batch is larger than `limit`."""
    version = data._version
    size = _VALUES_IN_A_BATCH // sum(math.prod(field["shape"]) for field in describe_fields(version).values())
    size = max(size, _FEWEST_SPARSE_ROWS if is_sparse(version) else 1)
    size = min(size, limit or size)
    stored = version.facts["batch_size"] if subset == "train" else None
    batches = data.loader(subset, batch_size=stored or size, shuffle=False, ids=ids)
    yield from of_size(batches, size) if stored else batches


def is_sparse(version: Version) -> bool:
    return isinstance(version.parts("train")[0].features, CsrArray)
