"""Source files, local or at a URL: what they are, and their bytes."""

import gzip
import io
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, BinaryIO

from batchloom.core.errors import InputError
from batchloom.core.limits import ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import byte_size
from batchloom.storage.fs.remote import file_system, open_url, requests_to
from batchloom.storage.sources.reader import File

_GZIP = b"\x1f\x8b"
_CONTENT_TAGS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "generation", "mtime", "LastModified", "created")


def stat_file(location: str) -> File:
    with _explained(location):
        if is_url(location):
            with requests_to(location):
                files, path = file_system(location)
                facts = files.info(path)
            tag = next((facts[key] for key in _CONTENT_TAGS if facts.get(key)), None)
            return File(location, facts.get("size") or 0, f"{facts.get('size')}:{tag}" if tag else "")
        status = os.stat(location)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{location} is not a regular file, and a source is read more than once.\nSave it to one.")
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return File(location, status.st_size, stamp, status.st_ctime)


def restat(file: File) -> File:
    """The file as it is now, to notice one that changed while it was read."""
    return stat_file(file.location)


def open_raw(location: str) -> BinaryIO:
    """The bytes as they are stored."""
    with _explained(location):
        return open_url(location) if is_url(location) else open(location, "rb")


def is_packed(location: str) -> bool:
    with open_raw(location) as file:
        return file.read(len(_GZIP)) == _GZIP


@contextmanager
def open_unpacked(location: str) -> Iterator[BinaryIO]:
    """The content. That of a gzip file can only be read from the start."""
    with open_raw(location) as file:
        packed = file.read(len(_GZIP)) == _GZIP
        file.seek(0)
        yield io.BufferedReader(_Gunzipped(file, without_secrets(location))) if packed else file


def move_to(stream: IO[bytes], offset: int) -> None:
    """Go to an offset in a stream that has just been opened."""
    if stream.seekable():
        stream.seek(offset)
        return
    while offset and (passed := stream.read(min(offset, 1 << 20))):
        offset -= len(passed)


def check_unpacked_size(unpacked: int, packed: int, name: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO * packed):
        raise InputError(
            f"{name} unpacks {byte_size(packed)} to {byte_size(unpacked)}, "
            f"and the limit is {MAX_UNPACKING_RATIO} times the packed size.\nIf that is right, unpack it first."
        )


def check_stored_size(location: str, declared: int) -> None:
    """Refuse at once a file that cannot hold as many bytes as its header declares."""
    name, size = without_secrets(location), stat_file(location).size
    if is_packed(location):
        check_unpacked_size(declared, size, name)
    elif size != declared:
        raise damaged(name, f"it has {size:,} bytes, and its header says {declared:,}")


def damaged(name: str, fault: object) -> InputError:
    return InputError(f"{name} is cut short or damaged: {str(fault).rstrip('. ')}.\nCopy or save it again.")


class _Gunzipped(io.RawIOBase):
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._content = gzip.GzipFile(fileobj=file)
        self._unpacked = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._unpacked

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._content.readinto(memoryview(buffer)[: 1 << 20])
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise damaged(self._name, error) from None
        self._unpacked += count
        check_unpacked_size(self._unpacked, self._file.tell(), self._name)
        return count


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Faults that no retry mends. The library's own words are dropped, since they may hold a URL's secret."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{without_secrets(location)} does not exist.\nCheck the path.") from None
    except PermissionError:
        raise InputError(f"{without_secrets(location)} may not be read.\nCheck its permissions.") from None
