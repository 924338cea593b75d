"""All that preprocessing needs of a kept matrix, from one pass in which each chunk stays in the CPU's cache."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values, steps
from batchloom.storage.arrays import Array

_EXACT_IN_FLOAT32 = 2**24


class Scanned(NamedTuple):
    columns: dict[int, Values]
    unknown: Mask | None
    """Its NaNs, if it has any."""
    largest: Values
    """A bound on each column's magnitude, which is exact where float32 may round whole numbers. 0 if it cannot."""


def scan(matrix: Array, wanted: Sequence[int]) -> Scanned:
    (rows, width), sources = matrix.shape, np.array(wanted, np.intp)
    room = np.empty((min(rows, matrix.chunk_rows), width), matrix.dtype)
    columns, unknown, largest = np.empty((len(wanted), rows), matrix.dtype), None, np.zeros(width)
    for start, stop in steps(rows, matrix.chunk_rows):
        chunk = matrix.read(start, stop, room[: stop - start])
        columns[:, start:stop] = chunk[:, sources].T
        if np.isnan(least := chunk.min()):
            unknown = np.zeros(matrix.shape, bool) if unknown is None else unknown
            np.isnan(chunk, out=unknown[start:stop])
            least = np.fmin.reduce(chunk, axis=None)
        if not np.can_cast(matrix.dtype, np.float32):
            largest = np.fmax(largest, _magnitudes(chunk, float(least)))
    return Scanned(dict(zip(wanted, columns, strict=True)), unknown, largest)


def _magnitudes(chunk: Values, least: float) -> Values | float:
    # Column by column takes three times as long.
    if (of_all := max(-least, float(np.fmax.reduce(chunk, axis=None)))) <= _EXACT_IN_FLOAT32:
        return of_all
    return np.asarray(np.fmax(-np.fmin.reduce(chunk, axis=0).astype(np.float64), np.fmax.reduce(chunk, axis=0)))
