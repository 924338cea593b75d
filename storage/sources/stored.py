"""An array in a file, dense or sparse, that is read a range of rows at a time."""

import math
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any, Protocol

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, cut_by_weight
from batchloom.core.kernels.rows import Csr, Rows, dense, index_dtype
from batchloom.core.limits import MAX_EXAMPLE_BYTES
from batchloom.core.wording import byte_size
from batchloom.storage.sources.files import damaged, move_to, open_archive, open_raw, open_unpacked


class Stored(Protocol):
    @property
    def name(self) -> str:
        """The array's name in messages."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def stride(self) -> int:
        """Reading can start cheaply at every multiple of so many rows."""

    def read(self, bounds: Sequence[int]) -> Iterator[Rows]:
        """The rows between each bound and the next."""


def row_bytes(array: Stored) -> int:
    size = math.prod(array.shape[1:]) * array.dtype.itemsize
    if size > MAX_EXAMPLE_BYTES:
        raise InputError(
            f"{array.name} has examples of {byte_size(size)} each, and the limit is {MAX_EXAMPLE_BYTES >> 20} MiB.\n"
            f"Its shape is {array.shape}: the first axis must count the examples."
        )
    return size


def read_whole(array: Stored) -> Values:
    return dense(next(array.read([0, array.shape[0]])))


@dataclass(frozen=True)
class RawArray:
    """Values that lie end to end from an offset on: in a file, compressed or not, or in a member of a ZIP archive."""

    name: str
    location: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    compressed: bool
    member: str | None = None
    column_major: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stride(self) -> int:
        return max(1, self.shape[0]) if self.compressed else 1

    def read(self, bounds: Sequence[int]) -> Iterator[Rows]:
        if self.dtype.hasobject:
            raise InputError(
                f"{self.name} holds Python objects as a pickle, which could run any code and is never loaded.\n"
                "Save it again as numbers, or as text with .astype(str)."
            )
        with self._open() as stream:
            yield from (self._columns if self.column_major and len(self.shape) > 1 else self._rows)(stream, bounds)
            # A checksum comes after the last byte.
            if self.compressed and bounds[-1] == self.shape[0] and stream.read(1):
                raise damaged(self.name, "it holds more than its header says")

    def _rows(self, stream: IO[bytes], bounds: Sequence[int]) -> Iterator[Values]:
        move_to(stream, self.offset + bounds[0] * row_bytes(self))
        for start, stop in pairwise(bounds):
            rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
            self._fill(stream, rows)
            yield rows

    def _columns(self, stream: IO[bytes], bounds: Sequence[int]) -> Iterator[Values]:
        with _seekable(stream, self.compressed) as file:
            for start, stop in pairwise(bounds):
                columns = np.empty((math.prod(self.shape[1:]), stop - start), self.dtype)
                for number, column in enumerate(columns):
                    file.seek(self.offset + (number * self.shape[0] + start) * self.dtype.itemsize)
                    self._fill(file, column)
                yield np.ascontiguousarray(columns.reshape(*self.shape[:0:-1], stop - start).T)

    def _fill(self, stream: Any, values: Values) -> None:
        space = values.reshape(-1).view(np.uint8).data
        while len(space):
            if not (count := stream.readinto(space)):
                raise damaged(self.name, "it holds fewer values than its header says")
            space = space[count:]

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self.member is None:
            with (open_unpacked if self.compressed else open_raw)(self.location) as stream:
                yield stream
        else:
            with open_archive(self.location, self.name) as archive, archive.open(self.member) as member:
                yield member


@dataclass(frozen=True)
class SparseArray:
    name: str
    shape: tuple[int, ...]
    data: Stored
    indices: Stored
    indptr: Stored

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    @property
    def stride(self) -> int:
        return max(1, self.shape[0]) if self.data.stride >= self.data.shape[0] > 1 else 1

    def bounds(self, block_bytes: int) -> list[int]:
        """The rows at which to cut the array, so that its blocks have about equal numbers of entries."""
        indptr = read_whole(self.indptr)
        entries = min(self.data.shape[0], self.indices.shape[0])
        is_sound = indptr.dtype.kind in "iu" and indptr.shape == (self.shape[0] + 1,)
        if not is_sound or indptr[0] != 0 or indptr[-1] > entries or (indptr[1:] < indptr[:-1]).any():
            raise damaged(self.name, "its indptr does not fit its shape and its data")
        sizes = indptr.astype(np.int64) * (self.dtype.itemsize + self.indices.dtype.itemsize)
        return list(map(int, cut_by_weight(sizes + 16 * np.arange(len(sizes)), block_bytes)))

    def read(self, bounds: Sequence[int]) -> Iterator[Rows]:
        from scipy.sparse import csr_array

        indptr = dense(next(self.indptr.read([bounds[0], bounds[-1] + 1]))).astype(np.int64)
        places = [bound - bounds[0] for bound in bounds]
        entries, width = indptr[places].tolist(), self.shape[1]
        for (start, stop), data, indices in zip(
            pairwise(places), self.data.read(entries), self.indices.read(entries), strict=True
        ):
            if len(indices) and not 0 <= dense(indices).min() <= dense(indices).max() < width:
                raise damaged(self.name, "an index is outside its shape")
            rows = csr_array((data, indices, indptr[start : stop + 1] - indptr[start]), shape=(stop - start, width))
            rows.sum_duplicates()
            yield Csr(rows.data, rows.indices.astype(index_dtype(width)), rows.indptr.astype(np.int64), width)


@contextmanager
def _seekable(stream: IO[bytes], compressed: bool) -> Iterator[IO[bytes]]:
    if not compressed:
        yield stream
        return
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        yield copy
