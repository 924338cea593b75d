"""Text files as pieces of whole records, in UTF-8 and with their line numbers.

A byte-order mark names the encoding, else `source.encoding` does, else it is UTF-8.
"""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import webencodings

from batchloom.core.columns.blocks import Block
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.limits import MAX_LINE_BYTES
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.sources.files import DATABASE_FIX, is_packed, move_to, open_unpacked
from batchloom.storage.sources.reader import KnownPart, Part
from batchloom.storage.sources.text.records import USUAL_QUOTING, Quoting, count_lines, line_breaks, one_of, outside

QUOTING_FIX = "If quotes are ordinary characters in this file, set source.quoting = false"
ESCAPE_FIX = r"""If \" stands for a quote, set source.escape = '\'"""

_READ_BYTES = 1 << 20  # stays in the CPU's cache while it is searched
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF-": "a PDF document",
    b"\x04\x22\x4d\x18": "compressed with LZ4",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!\x1a": "a RAR archive",
    b"PAR1\x15": "a Parquet file",
    **{bytes([0x80, protocol]): "a pickle, which could run any code" for protocol in range(2, 6)},
}
# A fourteenth of random bytes are among these. The other control characters serve as delimiters now and then.
_NEVER_IN_TEXT = bytes([0, *range(4, 9), *range(14, 26)])
_STEP = 1 << 18


@dataclass(frozen=True)
class Piece:
    text: bytes
    line: int
    """The number of the piece's first line."""
    is_last: bool = False
    breaks: int | None = None
    """How many line breaks the text has, where they were counted already."""
    file: "TextFile | None" = None


Parse = Callable[[Piece], Block]


@dataclass(frozen=True)
class TextFile:
    location: str
    encoding: str
    start: int = 0
    line: int = 1
    """Where reading starts: the offset in the stream that `open` gives, and the line's number."""
    separators: bytes = b""
    """The bytes after which a quote opens a field. Empty for a format without quoting."""
    quoting: Quoting = USUAL_QUOTING

    @classmethod
    def detect(cls, location: str, given: str | None = None) -> "TextFile":
        """Detect a file's encoding, and refuse one that is no text. `given` is `source.encoding`."""
        with open_unpacked(location) as file:
            head = file.read(1024)
        if given is None and (kind := next((kind for mark, kind in _NOT_TEXT.items() if head.startswith(mark)), None)):
            raise _not_text(location, kind)
        if head.startswith(b"SQLite format 3\0"):
            raise InputError(f"{without_secrets(location)} is an SQLite database, not a text table.\n{DATABASE_FIX}")
        if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            raise InputError(f"{without_secrets(location)} is UTF-32, which is not read.\nSave it as UTF-8.")
        if head[257:263] in (b"ustar\0", b"ustar "):
            raise InputError(f"{without_secrets(location)} is a tar archive.\nUnpack it, and give the folder.")
        encoding = _encoding_of(head, given)
        controls = len(head) - len(head.translate(None, _NEVER_IN_TEXT))
        if given is None and encoding == "utf-8" and controls > len(head) // 50 and (controls > 3 or 0 in head):
            raise _not_text(location, 'binary, or needs a source.encoding such as "utf-16-le"')
        is_marked = head.decode(encoding, "replace").startswith("\ufeff")
        return cls(location, encoding, start=len(codecs.BOM_UTF8) if is_marked else 0)

    @property
    def name(self) -> str:
        return without_secrets(self.location)

    def head(self, size: int, lines: int) -> tuple[bytes, bool]:
        """Read at least so many bytes and lines, not yet decoded, and tell whether that is all there is."""
        text = b""
        with self.open(self.start) as stream:
            while fresh := stream.read(max(size, min(len(text), 8 * _READ_BYTES))):
                text += fresh
                whole_lines = text[: max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1]
                self._check_lines(text, self.line)
                if len(text) >= size and (count_lines(text) >= lines or len(whole_lines) > MAX_LINE_BYTES // 4):
                    return (whole_lines, False) if stream.read(1) else (text, True)
        return text, True

    def decode(self, text: bytes, line: int, unit: str = "line") -> bytes:
        """Convert whole records of the stream to UTF-8."""
        if self._is_recoded or text.isascii():
            return text
        try:
            return text.decode(self.encoding).encode()
        except UnicodeDecodeError as error:
            place = f"{self.name}, {unit} {line + count_lines(text[: error.start]):,}"
            raise EncodingError.of(place, self.encoding, text[max(0, error.start - 1024) :]) from None

    def parts(self, parse: Parse, size: int, before: Callable[[int], Parse] | None = None) -> Iterator[Part]:
        """A part for each `size` bytes, or one for all where the file can only be read from its start.

        `before` gives a `parse` for the lines before a number, which knows nothing of later ones.
        """
        if self._is_recoded or is_packed(self.location):
            yield partial(self._parse_all, parse, size)
            return
        # One quick pass: only what came before tells whether a line break is inside quotes, and which line it ends.
        start = self.start
        for pieces in self._runs(size):
            length, last = sum(len(piece.text) for piece in pieces), pieces[-1]
            end = last.line + count_lines(last.text)
            parse_part = before(end + 1) if before else parse
            part = partial(self._parse_range, parse_part, start, length, range(pieces[0].line, end), last.is_last)
            parser = [parse_part, self.encoding, pieces[0].line, last.is_last]
            yield KnownPart.of(part, parser, (piece.text for piece in pieces))
            start += length

    def pieces(self, size: int) -> Iterator[Piece]:
        """Read the file from its start, about `size` bytes at a time."""
        for run in self._runs(size):
            text = self.decode(b"".join(piece.text for piece in run), run[0].line)
            yield Piece(text, run[0].line, run[-1].is_last, file=self)

    def last_line_with_more_than(self, filling: bytes) -> int:
        """The number of the last line that has a character which is not in `filling`."""
        trimmed = ((piece.line, piece.text.rstrip(filling)) for piece in self._pieces(_READ_BYTES))
        return max((line + count_lines(text) for line, text in trimmed if text), default=0)

    @property
    def _is_recoded(self) -> bool:
        """Whether the stream is recoded, since delimiters are found in stored bytes only if they extend ASCII."""
        return not self.encoding.startswith(("utf-8", "iso8859", "cp125", "ascii"))

    @contextmanager
    def open(self, offset: int) -> Iterator[BinaryIO]:
        """The decompressed bytes from an offset on, in an encoding that extends ASCII."""
        with open_unpacked(self.location) as stream:
            if self._is_recoded:
                stream = io.BufferedReader(_AsUtf8(stream, self.encoding, self.name))
            move_to(stream, offset)
            yield stream

    def _parse_range(self, parse: Parse, start: int, length: int, lines: range, is_last: bool) -> Iterator[Block]:
        with self.open(start) as stream:
            block = parse(Piece(self.decode(stream.read(length), lines.start), lines.start, is_last, len(lines), self))
        if len(block):
            yield block

    def _parse_all(self, parse: Parse, size: int) -> Iterator[Block]:
        for piece in self.pieces(size):
            if len(block := parse(piece)):
                yield block

    def _runs(self, size: int) -> Iterator[list[Piece]]:
        run: list[Piece] = []
        length = 0
        step = -(-size // -(-size // _READ_BYTES))
        for piece in self._pieces(step):
            run.append(piece)
            length += len(piece.text)
            if length > size - step // 2:
                yield run
                run, length = [], 0
        if run:
            yield run

    def _pieces(self, size: int) -> Iterator[Piece]:
        pending, line = b"", self.line
        with self.open(self.start) as stream:
            fresh = stream.read(size)
            while fresh:
                text, fresh = pending + fresh, stream.read(max(size, min(len(pending), 8 * _READ_BYTES)))
                self._check_lines(text, line)
                end = self._last_record_end(text if fresh else text + b"\n", line)
                piece, pending = Piece(text[:end], line, is_last=not fresh), text[end:]
                line += count_lines(piece.text)
                if pending and not fresh:
                    raise self._open_quote(line, pending)
                if end:
                    yield piece
                if len(pending) > MAX_LINE_BYTES:
                    raise self._open_quote(line, pending)

    def _last_record_end(self, text: bytes, line: int) -> int:
        bounds = self.quoting.bounds(text, self.separators)
        if not len(bounds):
            # A final carriage return may be half a line break.
            end = text.rfind(b"\n")
            return max(end, text.rfind(b"\r", end + 1, -1)) + 1
        breaks = line_breaks(text.removesuffix(b"\r"))
        fields = np.searchsorted(bounds, breaks)
        # A stray quote would swallow the rows up to the next one, which then closes no field.
        broken = fields[(fields % 2 == 1) & (fields < len(bounds))]
        after = np.frombuffer(text, np.uint8).take(bounds[broken] + 1, mode="clip")
        if len(stray := broken[~one_of(self.separators + b'\r\n" ')[after]]):
            raise self._open_quote(line + count_lines(text[: bounds[stray[0] - 1]]), text)
        ends = outside(breaks, bounds)
        return int(ends[-1]) + 1 if len(ends) else 0

    def _open_quote(self, line: int, around: bytes) -> InputError:
        cause = f"{self.name}, line {line:,}: a quote opens a field and does not close it."
        if b'\\"' in around and not self.quoting.escape:
            return UnclearError(f"{cause}\n{ESCAPE_FIX}.", {"source.escape": "\\"})
        fix = f'{QUOTING_FIX}. Else close it, and write a quote inside a quoted field twice: "".'
        are_few = around.count(b'"') < count_lines(around)
        return UnclearError(f"{cause}\n{fix}", {"source.quoting": False} if are_few else None)

    def _check_lines(self, text: bytes, line: int) -> None:
        lengths = np.diff(line_breaks(text), prepend=0, append=len(text)) if len(text) > MAX_LINE_BYTES else np.zeros(1)
        if lengths.max() > MAX_LINE_BYTES:
            raise InputError(
                f"{self.name}, line {line + lengths.argmax():,} is longer than the limit of {MAX_LINE_BYTES >> 20} MiB."
                "\nCheck that it is a text table. Save rows this wide as an array (.npy, Zarr)."
            )


def _not_text(location: str, kind: str) -> InputError:
    return InputError(
        f"{without_secrets(location)} is not a text table: it is {kind}.\n"
        "Give it its format's usual ending, or set source.format. If no format fits, save it as CSV or Parquet."
    )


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


def _encoding_of(head: bytes, given: str | None) -> str:
    """Python's name for the encoding of a file that starts with `head`."""
    try:
        "".encode(name := given or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f'source.encoding = {quoted(given)} is not an encoding.\nGive one such as "utf-8" or "cp1252".'
        ) from None
    _, encoding = webencodings.decode(head, webencodings.Encoding(name, codecs.lookup(name)))
    return str(encoding.codec_info.name).removesuffix("-sig")


class _AsUtf8(io.RawIOBase):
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
