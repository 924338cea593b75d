"""Text encodings: a byte-order mark names one, else `source.encoding` does, else it is UTF-8."""

import codecs
import io
from typing import Any, BinaryIO

import webencodings

from batchloom.core.errors import InputError
from batchloom.core.wording import quoted

_STEP = 1 << 18


class EncodingError(InputError):
    sample: bytes
    """The bytes around the fault, for `init` to guess from."""

    @classmethod
    def of(cls, place: str, encoding: str, sample: bytes) -> "EncodingError":
        error = cls(
            f"{place} is not valid {encoding}, or is cut short.\n"
            'Set source.encoding to the encoding of the file, such as "cp1252". batchloom init guesses it.'
        )
        error.sample = sample[:_STEP]
        return error


def encoding_of(head: bytes, given: str | None) -> str:
    """That of a file which starts with `head`, by Python's name for it."""
    try:
        "".encode(name := given or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f'source.encoding = {quoted(given)} is not an encoding.\nGive one such as "utf-8" or "cp1252".'
        ) from None
    _, encoding = webencodings.decode(head, webencodings.Encoding(name, codecs.lookup(name)))
    return str(encoding.codec_info.name).removesuffix("-sig")


def extends_ascii(encoding: str) -> bool:
    """Whether line breaks and delimiters can be found in the bytes as they are stored."""
    return encoding.startswith(("utf-8", "iso8859", "cp125", "ascii"))


class AsUtf8(io.RawIOBase):
    def __init__(self, stream: BinaryIO, encoding: str, name: str) -> None:
        self._stream, self._encoding, self._name = stream, encoding, name
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._pending, self._line = b"", 1

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._pending:
            stored = self._stream.read(_STEP)
            try:
                self._pending = self._decoder.decode(stored, final=len(stored) < _STEP).encode()
            except UnicodeError as error:
                valid = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
                line = self._line + valid.decode(self._encoding, "replace").count("\n")
                raise EncodingError.of(f"{self._name}, line {line:,}", self._encoding, b"") from None
            self._line += self._pending.count(b"\n")
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count
