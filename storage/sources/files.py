"""Source files, local or at a URL: what they are, and their bytes."""

import io
import json
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, BinaryIO, Self

import xxhash

from batchloom.core.errors import InputError
from batchloom.core.urls import is_url, without_secrets
from batchloom.storage.fs.remote import file_system, open_url, requests_to
from batchloom.storage.sources import packing
from batchloom.storage.sources.packing import check_decompressed_size as check_decompressed_size
from batchloom.storage.sources.packing import damaged as damaged
from batchloom.storage.sources.reader import File

_ESTIMATE_BYTES = 4 << 20
_CONTENT_TAGS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "generation", "mtime", "LastModified", "created")


class Converted(str):
    """A file's location, which opens as what the file was converted to. Messages still name the file."""

    content: bytes

    @classmethod
    def of(cls, location: str, content: bytes) -> Self:
        converted = cls(location)
        converted.content = content
        return converted


def stat_file(location: str) -> File:
    with _explained(location):
        if is_url(location):
            with requests_to(location):
                files, path = file_system(location)
                facts = files.info(path)
            tag = next((facts[key] for key in _CONTENT_TAGS if facts.get(key)), None)
            return File(location, facts.get("size") or 0, f"{facts.get('size')}:{tag}" if tag else "")
        if not stat.S_ISREG(os.stat(location).st_mode):
            raise InputError(f"{location} is not a regular file, and a source is read more than once.\nSave it to one.")
        # Opening makes NFS ask its server, where it would else report the times that it remembers.
        with open(location, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"
    return File(location, status.st_size, stamp, status.st_ctime)


def restat(file: File) -> File:
    """The file as it is now, to notice one that changed while it was read."""
    return stat_together([each.location for each in file.members]) if file.members else stat_file(file.location)


def stat_together(locations: Sequence[str]) -> File:
    files = tuple(map(stat_file, locations))
    stamps = json.dumps([(without_secrets(file.location), file.stamp) for file in files])
    stamp = xxhash.xxh3_128_hexdigest(stamps.encode()) if all(file.stamp for file in files) else ""
    return File(locations[0], sum(file.size for file in files), stamp, max(file.changed_at for file in files), files)


def open_raw(location: str) -> BinaryIO:
    """The bytes as they are stored."""
    if isinstance(location, Converted):
        return io.BytesIO(location.content)
    with _explained(location):
        return open_url(location) if is_url(location) else open(location, "rb")


def is_compressed(location: str) -> bool:
    with open_raw(location) as file:
        return packing.opener_for(file.read(packing.MARK_BYTES)) is not None


@contextmanager
def open_decompressed(location: str) -> Iterator[BinaryIO]:
    """The content. That of a packed file can only be read from the start."""
    with open_raw(location) as file:
        yield unpacked(file, location)


def unpacked(file: BinaryIO, location: str) -> BinaryIO:
    opener = packing.opener_for(file.read(packing.MARK_BYTES))
    file.seek(0)
    return io.BufferedReader(packing.Unpacked(file, without_secrets(location), opener)) if opener else file


def decompressed_size(file: File) -> float:
    """For a packed file, an estimate from its start."""
    with open_raw(file.location) as raw:
        head = unpacked(raw, file.location).read(_ESTIMATE_BYTES)
        return len(head) * file.size / max(1, raw.tell()) if len(head) == _ESTIMATE_BYTES else len(head)


def refuse_compressed(location: str) -> None:
    """For a format that is not read from its start to its end."""
    if is_compressed(location):
        raise InputError(f"{without_secrets(location)} is packed, and its format cannot be read so.\nUnpack it first.")


def move_to(stream: IO[bytes], offset: int) -> None:
    """Go to an offset in a stream that has just been opened."""
    if stream.seekable():
        stream.seek(offset)
        return
    while offset and (passed := stream.read(min(offset, 1 << 20))):
        offset -= len(passed)


def check_stored_size(location: str, declared: int) -> None:
    """Refuse at once a file that cannot hold as many bytes as its header declares."""
    name, size = without_secrets(location), stat_file(location).size
    if is_compressed(location):
        check_decompressed_size(declared, size, name)
    elif size != declared:
        raise damaged(name, f"it has {size:,} bytes, and its header says {declared:,}")


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Faults that no retry mends. The library's own words are dropped, since they may hold a URL's secret."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{without_secrets(location)} does not exist.\nCheck the path.") from None
    except PermissionError:
        raise InputError(f"{without_secrets(location)} may not be read.\nCheck its permissions.") from None
