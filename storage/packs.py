"""A pack is one object of the cache that holds several arrays end to end, such as all those of a parsed block.

Their rows lie in one piece, so that a pack can be mapped. The chunks' checksums are in the group's manifest.
They have 64 bits, so that they can also stand for the values.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from fastcrc import crc64

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Values, steps
from batchloom.storage.arrays import Array, bytes_of, chunk_rows_for
from batchloom.storage.fs.base import Buffer, Folder, Purpose

END_MARK = b"\xff" * 4  # a mapped file reads as zeros from where it is cut, which its last bytes then show


@dataclass(frozen=True, kw_only=True)
class PackedArray(Array):
    """Its `folder` is the group's. It is written once, by `write_pack`."""

    pack: str
    offset: int
    checksums: tuple[int, ...]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"pack": self.pack, "offset": self.offset, "checksums": self.checksums}

    @classmethod
    def described(cls, folder: Folder, fields: dict[str, Any]) -> "PackedArray":
        layout = tuple(fields["shape"]), np.dtype(fields["dtype"]), fields["chunk_rows"]
        return cls(folder, *layout, pack=fields["pack"], offset=fields["offset"], checksums=tuple(fields["checksums"]))

    def objects(self) -> Sequence[str]:
        return [self.pack]

    def rows_in(self, number: int, content: Values) -> Values:
        end = self.offset + len(self) * self.row_bytes
        if len(content) <= end:
            raise DamagedError(str(self.folder / self.pack), "is damaged: it is cut short")
        self._check(content[self.offset : end].data)
        return content[self.offset : end].view(self.dtype).reshape(self.shape)

    def _check(self, content: memoryview, first: int = 0) -> None:
        """`content` holds whole chunks, from the `first` on."""
        for number, (start, stop) in enumerate(steps(len(content), max(1, self.chunk_rows * self.row_bytes)), first):
            if crc64.xz(content[start:stop]) != self.checksums[number]:
                raise DamagedError(str(self.folder / self.pack), "is damaged: it fails its checksum")

    def _rows_stored_in(self, number: int) -> int:
        return min(self.chunk_rows, len(self) - number * self.chunk_rows)

    def _read_chunk(self, number: int, out: Values) -> None:
        start, content = number * self.chunk_rows, bytes_of(out)
        try:
            is_whole = self.folder.read_at(self.pack, self.offset + start * self.row_bytes, content)
        except FileNotFoundError:
            raise DamagedError(str(self.folder / self.pack), "is missing") from None
        if not is_whole:
            raise DamagedError(str(self.folder / self.pack), "is damaged: it is cut short")
        self._check(content, number)


def write_pack(
    folder: Folder,
    name: str,
    arrays: Mapping[str, Values],
    chunk_bytes: int,
    purpose: Purpose = "cache",
) -> dict[str, PackedArray]:
    pieces: list[Buffer] = []
    packed, end = {}, 0
    for path, given in arrays.items():
        values = np.ascontiguousarray(given, given.dtype.newbyteorder("="))
        chunk_rows = chunk_rows_for(values.shape, values.dtype, chunk_bytes)
        chunks = steps(len(values) if values.size else 0, chunk_rows)
        checksums = tuple(crc64.xz(bytes_of(values[start:stop])) for start, stop in chunks)
        padding = -end % values.dtype.alignment
        packed[path] = PackedArray(
            folder, values.shape, values.dtype, chunk_rows, pack=name, offset=end + padding, checksums=checksums
        )
        pieces += [bytes(padding), bytes_of(values)]
        end += padding + values.nbytes
    folder.write(name, *pieces, END_MARK, purpose=purpose)
    return packed
