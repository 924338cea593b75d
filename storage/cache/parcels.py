"""Arrays in transit between tasks: one scratch object each, with a checksum that travels with its description."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Values, offsets_of, ranges
from batchloom.storage.arrays import bytes_of
from batchloom.storage.fs.base import Folder


@dataclass(frozen=True)
class Parcel:
    folder: Folder
    name: str
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype[Any], ...]
    size: int
    checksum: int


def pack(folder: Folder, name: str, arrays: Sequence[Values]) -> Parcel:
    buffers = [bytes_of(np.ascontiguousarray(array)) for array in arrays]
    folder.write(name, *buffers)
    shapes, dtypes = tuple(array.shape for array in arrays), tuple(array.dtype for array in arrays)
    return Parcel(folder, name, shapes, dtypes, sum(map(len, buffers)), _checksum(buffers))


def unpack(*parcels: Parcel) -> list[Values]:
    """The parcels' first arrays joined end to end, then their second ones, and so on."""
    joined, places = [], []
    for position, (shape, dtype) in enumerate(zip(parcels[0].shapes, parcels[0].dtypes, strict=True)):
        offsets = offsets_of([parcel.shapes[position][0] for parcel in parcels])
        joined.append(np.empty((offsets[-1], *shape[1:]), dtype))
        places.append([bytes_of(joined[-1][start:stop]) for start, stop in ranges(offsets)])
    for parcel, buffers in zip(parcels, zip(*places, strict=True), strict=True):
        try:
            sound = parcel.folder.read_into(parcel.name, buffers) and _checksum(buffers) == parcel.checksum
        except FileNotFoundError:
            sound = False
        if not sound:
            raise DamagedError(str(parcel.folder / parcel.name), "is missing or damaged")
    return joined


def _checksum(buffers: Sequence[memoryview]) -> int:
    state = xxhash.xxh3_64()
    for buffer in buffers:
        state.update(buffer)
    return state.intdigest()
