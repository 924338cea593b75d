"""Arrays of a local cache, mapped. Checksums are checked once, and a file that is cut or changed later is noticed."""

import errno
import os
from collections.abc import Sequence
from typing import NamedTuple

from batchloom.core.errors import DamagedError
from batchloom.core.kernels.indexing import Values
from batchloom.storage.arrays import Array
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.fs.mapping import map_file

MOST_FILES = 4096  # the end of each is looked at for every chunk that is written

_END_BYTES = 4


class MappedFile(NamedTuple):
    path: str
    content: Values
    end: bytes
    """As it was before the checksums were checked."""
    stamp: tuple[int, int, int] | None


def can_map(arrays: Sequence[Array]) -> bool:
    is_plain = all(isinstance(array.folder, LocalFolder) and not array.compressed for array in arrays)
    return is_plain and sum(len(array.objects()) for array in arrays) <= MOST_FILES


def map_object(array: Array, number: int) -> tuple[Values, MappedFile]:
    """The rows in one of the array's `objects`."""
    path = (array.folder / array.objects()[number]).location
    stamp = _stamp(path)
    try:
        content = map_file(path)
    except FileNotFoundError:
        raise DamagedError(path, "is missing") from None
    file = MappedFile(path, content, content[-_END_BYTES:].tobytes(), stamp)
    return array.rows_in(number, content), file


def _stamp(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class Watch:
    """A file reads as zeros from where it was cut. Before that it ends in a mark or a checksum."""

    def __init__(self, files: Sequence[MappedFile]) -> None:
        self._files = files
        self._ends = [file.content[-_END_BYTES:].data for file in files]
        self._expected = b"".join(file.end for file in files)

    def overwritten(self) -> str | None:
        """A file that was written to in place, which a mapping shows at once. Too slow to ask for every chunk."""
        for file in self._files:
            now = _stamp(file.path)
            if file.stamp and now and now[:2] == file.stamp[:2] and now != file.stamp:
                return file.path
        return None

    def check(self) -> None:
        """Between taking rows and using them."""
        if b"".join(self._ends) == self._expected:
            return
        for path, content, *_ in self._files:
            if os.path.exists(path) and os.path.getsize(path) < len(content):
                raise DamagedError(path, "is damaged: it was cut short while it was being read")
        raise OSError(
            errno.EIO, "A mapped file could not be read", os.path.commonpath([file.path for file in self._files])
        )
