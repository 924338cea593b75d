"""Arrays of a local cache, mapped. Checksums are checked once, and a file that is cut or changed later is noticed."""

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
    is_plain = all(isinstance(array.folder, LocalFolder) and array.codec == "none" for array in arrays)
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
    """batchloom never writes to a file in place. Another program might, and a mapping shows that at once."""

    def __init__(self, files: Sequence[MappedFile]) -> None:
        self._files = files
        self._ends = [file.content[-_END_BYTES:].data for file in files]
        self._expected = b"".join(file.end for file in files)

    def changed(self) -> str | None:
        """The path of a file that was written to in place. Too slow to ask for every chunk."""
        for file in self._files:
            if file.stamp and (now := _stamp(file.path)) and now[0] == file.stamp[0] and now != file.stamp:
                return file.path
        return None

    def check(self) -> None:
        """Between taking rows and writing them: the rest of the page at which a file was cut reads as zeros."""
        if b"".join(self._ends) != self._expected:
            raise DamagedError(self.changed() or "A mapped file", "is damaged: it was changed while it was being read")
