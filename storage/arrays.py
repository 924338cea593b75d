"""Zarr v3 arrays that are chunked along their first axis, read and written a whole chunk at a time.

The chunks do not pass through the zarr library, whose copies cost more than the I/O and which reads a missing chunk as
zeros. Tests show that it reads every array the same.
"""

import math
import sys
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from fastcrc import crc32
from numpy.typing import DTypeLike

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.narrowing import can_hold, packed, unpack
from batchloom.storage.fs.base import Buffer, Folder, Purpose
from batchloom.storage.fs.local import LocalFolder

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 1 << 20

Codec = Literal["none", "zstd", "narrow"]
"""How a chunk is stored. "narrow" is the form of `kernels.narrowing`, which Zarr lacks, so only the cache has it."""

_ZSTD_LEVEL = 1
_CHECKSUM_BYTES = 4
_TIME_UNITS = {
    "D": "days",
    "h": "hours",
    "m": "minutes",
    "s": "seconds",
    "ms": "milliseconds",
    "us": "microseconds",
    "ns": "nanoseconds",
}
_BY_COLUMN = {"center", "scale", "fill", "columns", "count", "mean", "std", "min", "max"}


def chunk_rows_for(shape: tuple[int, ...], dtype: DTypeLike, chunk_bytes: int) -> int:
    """Equal chunks of at most about `chunk_bytes`, since Zarr pads the last one to full size."""
    most = max(1, chunk_bytes // max(1, math.prod(shape[1:]) * np.dtype(dtype).itemsize))
    chunks = max(1, -(-shape[0] // most))
    return max(1, -(-shape[0] // chunks))


def shrunk_share(sample: Values) -> float:
    return len(zstd.compress(bytes_of(np.ascontiguousarray(sample)), _ZSTD_LEVEL)) / max(1, sample.nbytes)


def bytes_of(values: Values) -> memoryview:
    """The memory of a C-contiguous array."""
    return values.reshape(-1).view(np.uint8).data


@dataclass(frozen=True)
class Array:
    folder: Folder
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunk_rows: int
    codec: Codec = "none"
    purpose: Purpose = "cache"
    dimension_names: tuple[str, ...] = ()
    """Empty in the cache, and in stores of format 1."""
    twin: Folder | None = None
    """An earlier array in the same store or cache. A chunk that is the same there, byte for byte, is not written."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def chunk_count(self) -> int:
        return -(-len(self) // self.chunk_rows) if self.row_bytes else 0

    @property
    def chunk_starts(self) -> Index:
        return np.arange(0, len(self), self.chunk_rows)

    def chunks_of(self, start: int, stop: int) -> range:
        if start >= stop or not self.row_bytes:
            return range(0)
        return range(start // self.chunk_rows, -(-stop // self.chunk_rows))

    def chunk_name(self, number: int) -> str:
        # Dots keep all the chunks in one directory, where slashes would make a directory for each.
        return f"c.{number}" + ".0" * (len(self.shape) - 1)

    def read(self, start: int = 0, stop: int | None = None, out: Values | None = None) -> Values:
        """Rows start:stop, checksums checked. `out` must be C-contiguous and of this array's type."""
        stop = len(self) if stop is None else stop
        rows = np.empty((stop - start, *self.shape[1:]), self.dtype) if out is None else out
        for number in self.chunks_of(start, stop):
            first = number * self.chunk_rows
            low, high = max(start, first), min(stop, first + self.chunk_rows)
            if high - low == self._rows_stored_in(number):
                self._read_chunk(number, rows[low - start : high - start])
            else:
                rows[low - start : high - start] = self._chunk(number)[low - first : high - first]
        return rows

    def write(self, rows: Values, start: int = 0) -> int:
        """Write whole chunks: the rows start at a chunk's edge, and end at one or at the array's end.

        Gives how many of them are shared with the twin.
        """
        stop, shared = start + len(rows), 0
        assert start % self.chunk_rows == 0
        assert stop % self.chunk_rows == 0 or stop == len(self)
        assert rows.shape[1:] == self.shape[1:]
        for number in self.chunks_of(start, stop):
            first = number * self.chunk_rows - start
            chunk = np.ascontiguousarray(rows[first : first + self.chunk_rows], self.dtype)
            pieces: list[Buffer] = [bytes_of(chunk), bytes((self.chunk_rows - len(chunk)) * self.row_bytes)]
            if self.codec == "narrow":
                pieces = [packed(chunk).data]
            elif self.codec == "zstd":
                pieces = [zstd.compress(b"".join(pieces), _ZSTD_LEVEL)]
            name, pieces = self.chunk_name(number), [*pieces, _checksum(*pieces)]
            if self.twin and self.folder.share(name, self.twin, *pieces):
                shared += 1
            else:
                self.folder.write(name, *pieces, purpose=self.purpose)
        return shared

    def take_over(self, start: int) -> bool:
        """Share the twin's chunk that starts at this row, if that is sound. The caller knows that it has the values."""

        def is_sound(content: memoryview) -> bool:
            body = content[:-_CHECKSUM_BYTES]
            is_whole = len(body) == self.chunk_rows * self.row_bytes if self.codec == "none" else len(body) > 0
            return is_whole and _checksum(body) == content[len(body) :]

        assert isinstance(self.folder, LocalFolder)
        assert isinstance(self.twin, LocalFolder)
        return self.folder.share_if(self.chunk_name(start // self.chunk_rows), self.twin, is_sound)

    def holds(self, start: int, stop: int) -> bool:
        """Whether the chunks of these rows are there and sound."""
        try:
            for number in self.chunks_of(start, stop):
                self._chunk(number)
        except DamagedError:
            return False
        return True

    def objects(self) -> Sequence[str]:
        """The names of the objects that hold its rows, in order."""
        return self._chunk_names

    def rows_in(self, number: int, content: Values) -> Values:
        """As a view of the bytes of one of its `objects`, checksums checked. The array has no codec."""
        body = content[:-_CHECKSUM_BYTES]
        if len(body) != self.chunk_rows * self.row_bytes or _checksum(body.data) != content[len(body) :].tobytes():
            raise DamagedError(str(self.folder / self.chunk_name(number)), "is damaged: it fails its checksum")
        return body.view(self.dtype).reshape(-1, *self.shape[1:])[: len(self) - number * self.chunk_rows]

    def describe(self) -> dict[str, Any]:
        layout = {"shape": self.shape, "dtype": str(self.dtype), "chunk_rows": self.chunk_rows}
        codec = {"zstd": self.codec == "zstd"} | ({"narrow": True} if self.codec == "narrow" else {})
        return layout | codec | self._named_axes()

    @classmethod
    def described(cls, folder: Folder, fields: dict[str, Any]) -> "Array":
        shape, dtype, names = tuple(fields["shape"]), np.dtype(fields["dtype"]), fields.get("dimension_names", ())
        codec: Codec = "narrow" if "narrow" in fields else "zstd" if fields["zstd"] else "none"
        return cls(folder, shape, dtype, fields["chunk_rows"], codec, dimension_names=tuple(names))

    def zarr_metadata(self) -> dict[str, Any]:
        zstd = [{"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}]
        chunk_shape = [self.chunk_rows, *(max(1, size) for size in self.shape[1:])]
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            **_zarr_type(self.dtype),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "codecs": [
                {"name": "bytes", "configuration": {"endian": "little"}},
                *(zstd if self.codec == "zstd" else []),
                {"name": "crc32c"},
            ],
            **self._named_axes(),
        }

    @cached_property
    def _chunk_names(self) -> list[str]:
        return list(map(self.chunk_name, range(self.chunk_count)))

    def _rows_stored_in(self, number: int) -> int:
        """Zarr pads the last chunk."""
        return min(self.chunk_rows, len(self) - number * self.chunk_rows) if self.codec == "narrow" else self.chunk_rows

    def _named_axes(self) -> dict[str, list[str]]:
        return {"dimension_names": list(self.dimension_names)} if self.dimension_names else {}

    def _chunk(self, number: int) -> Values:
        self._read_chunk(number, chunk := np.empty((self._rows_stored_in(number), *self.shape[1:]), self.dtype))
        return chunk

    def _read_chunk(self, number: int, out: Values) -> None:
        """`out` has as many rows as the chunk stores."""
        name = self.chunk_name(number)
        try:
            if self.codec == "none":
                body, checksum = bytes_of(out), memoryview(bytearray(_CHECKSUM_BYTES))
                complete = self.folder.read_into(name, [body, checksum])
            else:
                content = memoryview(self.folder.read(name))
                body, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
                # The CRC-32C of ff ff ff ff is ff ff ff ff, so flags that are cut short can pass their checksum.
                complete = can_hold(len(body), out) if self.codec == "narrow" else len(body) > 0
        except FileNotFoundError:
            raise DamagedError(str(self.folder / name), "is missing") from None
        if not complete or _checksum(body) != checksum:
            raise DamagedError(str(self.folder / name), "is damaged: it fails its checksum")
        if self.codec == "narrow":
            unpack(np.frombuffer(body, np.uint8), out)
        elif self.codec == "zstd":
            # It needs no copy, but is slow to import, so that a small run does without it.
            from numcodecs.zstd import Zstd

            Zstd().decode(body, out=bytes_of(out))


def _zarr_type(dtype: np.dtype[Any]) -> dict[str, Any]:
    if dtype.kind == "U":
        text = {"name": "fixed_length_utf32", "configuration": {"length_bytes": dtype.itemsize}}
        return {"data_type": text, "fill_value": "", "attributes": {}}
    if dtype.kind == "M":
        # Every reader takes integers, and those that know the CF conventions show them as dates.
        units = f"{_TIME_UNITS[np.datetime_data(dtype)[0]]} since 1970-01-01"
        return {
            "data_type": "int64",
            "fill_value": 0,
            "attributes": {"units": units, "calendar": "proleptic_gregorian"},
        }
    return {"data_type": dtype.name, "fill_value": False if dtype.kind == "b" else 0, "attributes": {}}


def _checksum(*pieces: Buffer) -> bytes:
    """CRC-32C, by a library that releases the GIL, which the one that zarr uses does not."""
    crc = None
    for piece in pieces:
        crc = crc32.iscsi(piece, crc)
    assert crc is not None
    return crc.to_bytes(_CHECKSUM_BYTES, "little")


def dimension_names(path: str, axes: int, arrays: Container[str]) -> tuple[str, ...]:
    """The names of an array's axes, without which xarray opens no group. `arrays` has the paths of the whole version.

    xarray requires axes of one name to be of one size, within a group and all the groups below it. So an axis that is
    not known to be shared is named after its array.
    """
    group, _, name = path.rpartition("/")
    names = [f"{name}_{axis}" for axis in range(axes)]
    if f"{group}/row" in arrays and name != "offsets":
        names[0] = "example"
    elif f"{group}/indptr" in arrays and name != "indptr":
        names[0] = "entry"
    elif name in _BY_COLUMN and axes == 1:
        names[0] = "column"
    if name in ("x", "timeline") and axes > 1:
        names[-1] = "feature"
    if not group and f"folds/0/{path}" in arrays:  # the folds lie below it, and may have other one-hot columns
        names = [f"version_{name}" for name in names]
    return tuple(names)
