"""Packed files: how each kind is recognized by its first bytes, and unpacked as a stream."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from batchloom.core.errors import InputError
from batchloom.core.limits import ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO
from batchloom.core.wording import byte_size, counted, listed, quoted

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIX = re.compile(r"\.(gz|bz2|xz|zstd?|zip)$")
MARK_BYTES = 10

_BESIDE_THE_DATA = re.compile(r"__MACOSX/.*|(.*/)?(\..*|readme.*|licen[cs]e.*|.*\.(names|md|pdf|html)|)", re.IGNORECASE)
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile, UnicodeDecodeError)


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
        raise InputError(f"{name} is encrypted, or packed by an unusual method.\nUnpack it first.") from None


_Opener = Callable[[BinaryIO, str], Any]
_OPENERS: dict[bytes, _Opener] = {
    rb"\x1f\x8b": lambda file, _: gzip.GzipFile(fileobj=file),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": lambda file, _: bz2.BZ2File(file),
    rb"\xfd7zXZ\0": lambda file, _: lzma.LZMAFile(file),  # noqa: SIM115
    rb"\x28\xb5\x2f\xfd|P\*M\x18": lambda file, _: zstd.ZstdFile(file),
    rb"PK(\x03\x04|\x05\x06)": _only_member,
}


def opener_for(head: bytes) -> _Opener | None:
    return next((opener for mark, opener in _OPENERS.items() if re.match(mark, head)), None)


def check_decompressed_size(unpacked: int, packed: int, name: str) -> None:
    if unpacked > max(ALWAYS_UNPACKED_BYTES, MAX_UNPACKING_RATIO * packed):
        raise InputError(
            f"{name} unpacks {byte_size(packed)} to {byte_size(unpacked)}, "
            f"and the limit is {MAX_UNPACKING_RATIO} times the packed size.\nIf that is right, unpack it first."
        )


def damaged(name: str, fault: object) -> InputError:
    cause = str(fault).partition("\n")[0].rstrip(". ") or "it ends early"
    return InputError(f"{name} is cut short or damaged: {cause}.\nCopy or save it again.")


def is_about_content(error: OSError) -> bool:
    """Libraries report bad data as an OSError without a number. Those of the system and the network have one."""
    return error.errno is None and type(error) in (OSError, gzip.BadGzipFile)


class Unpacked(io.RawIOBase):
    def __init__(self, file: BinaryIO, name: str, opener: _Opener) -> None:
        self._file, self._name, self._opener = file, name, opener
        self._content: Any = None
        self._unpacked = 0

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._unpacked

    def readinto(self, buffer: Any) -> int:
        try:
            self._content = self._content or self._opener(self._file, self._name)
            count: int = self._content.readinto(memoryview(buffer)[: 1 << 20])
        except (*_DAMAGE, NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and not is_about_content(error):
                raise
            raise damaged(self._name, error) from None
        self._unpacked += count
        check_decompressed_size(self._unpacked, self._file.tell(), self._name)
        return count
