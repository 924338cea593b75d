"""Source files, local or at a URL: what they are, and their bytes. A compressed one is known by its first bytes."""

import bz2
import gzip
import io
import json
import lzma
import os
import re
import stat
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, Self

import xxhash

from batchloom.core.errors import InputError
from batchloom.core.limits import ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import byte_size, counted, listed, quoted
from batchloom.storage.fs.remote import file_system, open_url, requests_to
from batchloom.storage.sources.reader import File

_ESTIMATE_BYTES = 4 << 20
_CONTENT_TAGS = ("ETag", "etag", "md5Hash", "Content-MD5", "Digest", "generation", "mtime", "LastModified", "created")
if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DATABASE_FIX = 'Set source.database to its URL, such as "sqlite:///shop.db", and source.query to a select.'
COMPRESSED_SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?|zip)$")

_MARK_BYTES = 10
_BESIDE_THE_DATA = re.compile(r"__MACOSX/.*|(.*/)?(\..*|readme.*|licen[cs]e.*|.*\.(names|md|pdf|html)|)", re.IGNORECASE)
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, UnicodeDecodeError)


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
    if isinstance(location, Converted):
        return io.BytesIO(location.content)
    with _explained(location):
        return open_url(location) if is_url(location) else open(location, "rb")


def is_packed(location: str) -> bool:
    with open_raw(location) as file:
        return decompressed(file, location) is not file


@contextmanager
def open_unpacked(location: str) -> Iterator[BinaryIO]:
    """Open a file's content. That of a compressed file can only be read from the start."""
    with open_raw(location) as file:
        yield decompressed(file, location)


def decompressed(file: BinaryIO, location: str) -> BinaryIO:
    head = file.read(_MARK_BYTES)
    file.seek(0)
    opener = next((opener for mark, opener in _OPENERS.items() if re.match(mark, head)), None)
    return io.BufferedReader(_Decompressed(file, without_secrets(location), opener)) if opener else file


@contextmanager
def open_archive(location: str, name: str) -> Iterator[zipfile.ZipFile]:
    with open_raw(location) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise damaged(name, error) from None


def decompressed_size(file: File) -> float:
    """The size of a file's content, which for a large file is estimated from its start."""
    with open_raw(file.location) as raw:
        head = decompressed(raw, file.location).read(_ESTIMATE_BYTES)
        return len(head) * file.size / max(1, raw.tell()) if len(head) == _ESTIMATE_BYTES else len(head)


def refuse_compressed(location: str) -> None:
    """Refuse a compressed file of a format that is not read from its start to its end, as a stream would be."""
    if is_packed(location):
        raise InputError(f"{without_secrets(location)} is compressed, which its format cannot be.\nUnpack it first.")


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
    if is_packed(location):
        check_decompressed_size(declared, size, name)
    elif size != declared:
        raise damaged(name, f"it has {size:,} bytes, and its header says {declared:,}")


@contextmanager
def _explained(location: str) -> Iterator[None]:
    """Explain the faults that no retry mends, without the library's words, which may hold a URL's secret."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{without_secrets(location)} does not exist.\nCheck the path.") from None
    except PermissionError:
        raise InputError(f"{without_secrets(location)} may not be read.\nCheck its permissions.") from None


def _only_member(file: BinaryIO, name: str) -> Any:
    archive = zipfile.ZipFile(file)
    members = [member for member in archive.infolist() if not _BESIDE_THE_DATA.fullmatch(member.filename)]
    if len(members) != 1:
        names = listed([quoted(member.filename) for member in members], most=4)
        raise InputError(
            f"{name} holds {counted(len(members), 'data file')}{names and ': ' + names}, and a ZIP archive is read "
            "only if it holds one.\nUnpack it, and give the files or their folder."
        )
    if members[0].header_offset < 0:
        raise zipfile.BadZipFile("its list of files is wrong")
    try:
        return archive.open(members[0])
    except RuntimeError:
        raise InputError(f"{name} is encrypted, or compressed by an unusual method.\nUnpack it first.") from None


_Opener = Callable[[BinaryIO, str], Any]
_OPENERS: dict[bytes, _Opener] = {
    rb"\x1f\x8b": lambda file, _: gzip.GzipFile(fileobj=file),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": lambda file, _: bz2.BZ2File(file),
    rb"\xfd7zXZ\0": lambda file, _: lzma.LZMAFile(file),  # noqa: SIM115
    rb"\x28\xb5\x2f\xfd|P\*M\x18": lambda file, _: zstd.ZstdFile(file),
    rb"PK(\x03\x04|\x05\x06)": _only_member,
}


def check_decompressed_size(size: int, stored: int, name: str) -> None:
    if size > max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO * stored):
        raise InputError(
            f"{name} decompresses from {byte_size(stored)} to {byte_size(size)}, "
            f"and the limit is {MAX_UNPACKING_RATIO} times the compressed size.\nIf that is right, unpack it first."
        )


def damaged(name: str, fault: object) -> InputError:
    cause = str(fault).partition("\n")[0].rstrip(". ") or "it ends early"
    return InputError(f"{name} is cut short or damaged: {cause}.\nCopy or save it again.")


def is_about_content(error: OSError) -> bool:
    """Whether a library reports bad data. Its OSError has no number, and those of the system and network have one."""
    return error.errno is None and type(error) in (OSError, gzip.BadGzipFile)


class _Decompressed(io.RawIOBase):
    def __init__(self, file: BinaryIO, name: str, opener: _Opener) -> None:
        self._file, self._name, self._opener = file, name, opener
        self._content: Any = None
        self._position = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            self._content = self._content or self._opener(self._file, self._name)
            count: int = self._content.readinto(memoryview(buffer)[: 1 << 20])
        except (*_DAMAGE, NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and not is_about_content(error):
                raise
            raise damaged(self._name, error) from None
        self._position += count
        check_decompressed_size(self._position, self._file.tell(), self._name)
        return count
