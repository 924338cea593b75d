"""Text encodings: UTF-16 and UTF-32 by their marks, and otherwise UTF-8 in which any other byte is Windows-1252."""

import codecs
import io
from typing import Any, BinaryIO

from batchloom.core.errors import InputError
from batchloom.core.wording import quoted

_STEP = 1 << 18
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF32_BE: "utf-32", b"\xff\xfe": "utf-16", b"\xfe\xff": "utf-16"}
_WINDOWS_1252 = [bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256)]


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return _WINDOWS_1252[error.object[error.start]], error.start + 1


codecs.register_error("batchloom.windows-1252", _as_windows_1252)


def encoding_of(head: bytes, given: str | None = None) -> str | None:
    """That of a file which starts with `head`. None is the default: UTF-8, or else Windows-1252."""
    marked = next((name for mark, name in _MARKS.items() if head.startswith(mark)), None)
    if given is None:
        return marked or _unmarked_utf16(head)
    try:
        "".encode(given)
        encoding = codecs.lookup(given).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise InputError(
            f'source.encoding = {quoted(given)} is not an encoding.\nGive one such as "utf-8" or "latin-1".'
        ) from None
    return marked if marked and encoding.startswith(marked) else encoding


def decode(text: bytes, encoding: str | None, errors: str = "strict") -> str:
    return text.decode("utf-8", "batchloom.windows-1252") if encoding is None else text.decode(encoding, errors)


def extends_ascii(encoding: str | None) -> bool:
    """Whether line breaks and delimiters can be found in the bytes as they are stored."""
    return encoding is None or encoding.startswith(("utf-8", "iso8859", "cp125", "ascii"))


def misencoded(place: str, encoding: str | None) -> InputError:
    return InputError(f"{place} is not valid {encoding}, or is cut short.\nSet source.encoding to the file's own.")


class AsUtf8(io.RawIOBase):
    def __init__(self, stream: BinaryIO, encoding: str, name: str) -> None:
        self._text = io.TextIOWrapper(stream, encoding, newline="")
        self._name = name
        self._pending = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self._pending = self._pending or self._text.read(_STEP).encode()
        except UnicodeError:
            raise misencoded(self._name, self._text.encoding) from None
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count


def _unmarked_utf16(head: bytes) -> str | None:
    for encoding, high, low in (("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])):
        if high.count(0) > len(high) // 2 and low.count(0) <= len(low) // 50:
            return encoding
    return None
