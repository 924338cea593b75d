"""Text files as pieces of whole records, in UTF-8 and with their line numbers."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask
from batchloom.core.limits import MAX_LINE_BYTES
from batchloom.core.tables.blocks import Block
from batchloom.core.urls import without_secrets
from batchloom.storage.sources.files import is_packed, move_to, open_unpacked
from batchloom.storage.sources.reader import Part
from batchloom.storage.sources.text import charset
from batchloom.storage.sources.text.quoting import one_of, outside, quote_bounds

_READ_BYTES = 1 << 20  # stays in the CPU's cache while it is searched
_NOT_TEXT = {
    b"PK\x03\x04": "a ZIP archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"BZh91AY": "packed with bzip2",
    b"\xfd7zXZ": "packed with xz",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard",
    b"\x89HDF": "an HDF5 file",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF-": "a PDF document",
    b"PAR1\x15": "a Parquet file",
    **{bytes([0x80, protocol]): "a pickle, which could run any code" for protocol in range(2, 6)},
}
# A fourteenth of random bytes are among these. The other control characters serve as delimiters now and then.
_NEVER_IN_TEXT = bytes([0, *range(4, 9), *range(14, 26)])


@dataclass(frozen=True)
class Piece:
    text: bytes
    line: int
    """The number of its first line."""
    is_last: bool = False


Parse = Callable[[Piece], Block]


@dataclass(frozen=True)
class TextFile:
    location: str
    encoding: str | None
    start: int = 0
    line: int = 1
    """Where reading starts: the offset in the stream that `open` gives, and the line's number."""
    separators: bytes = b""
    """The bytes after which a quote opens a field. Empty for a format without quoting."""

    @classmethod
    def detect(cls, location: str, given: str | None = None) -> "TextFile":
        """`given` is `source.encoding`."""
        with open_unpacked(location) as file:
            head = file.read(1024)
        if given is None and (kind := next((kind for mark, kind in _NOT_TEXT.items() if head.startswith(mark)), None)):
            raise _not_text(location, kind)
        encoding = charset.encoding_of(head, given)
        if encoding is None and len(head) - len(head.translate(None, _NEVER_IN_TEXT)) > len(head) // 50:
            raise _not_text(location, "binary")
        skips_mark = head.startswith(codecs.BOM_UTF8) and encoding in (None, "utf-8")
        return cls(location, encoding, start=len(codecs.BOM_UTF8) if skips_mark else 0)

    @property
    def name(self) -> str:
        return without_secrets(self.location)

    def head(self, size: int, lines: int) -> tuple[bytes, bool]:
        """At least so many bytes and lines, not yet decoded, and whether that is all there is."""
        text = b""
        with self._open(self.start) as stream:
            while fresh := stream.read(max(size, min(len(text), 8 * _READ_BYTES))):
                text += fresh
                whole_lines = text[: max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1]
                if len(text) - len(whole_lines) > MAX_LINE_BYTES:
                    raise self._too_long(self.line + count_lines(whole_lines))
                if len(text) >= size and (count_lines(text) >= lines or len(whole_lines) > MAX_LINE_BYTES // 4):
                    return (whole_lines, False) if stream.read(1) else (text, True)
        return text, True

    def decode(self, text: bytes, line: int) -> bytes:
        """Whole records of the stream, in UTF-8."""
        if self._is_recoded or text.isascii():
            return text
        try:
            return charset.decode(text, self.encoding).encode()
        except UnicodeDecodeError as error:
            place = f"{self.name}, line {line + count_lines(text[: error.start]):,}"
            raise charset.misencoded(place, self.encoding) from None

    def parts(self, parse: Parse, size: int) -> list[Part]:
        """A part for each `size` bytes, or one for all where the file can only be read from its start."""
        if self._is_recoded or is_packed(self.location):
            return [partial(self._parse_all, parse, size)]
        # One quick pass: only what came before tells whether a line break is inside quotes, and which line it ends.
        parts: list[Part] = []
        start = self.start
        for pieces in self._runs(size):
            length = sum(len(piece.text) for piece in pieces)
            parts.append(partial(self._parse_range, parse, start, length, pieces[0].line, pieces[-1].is_last))
            start += length
        return parts

    @property
    def _is_recoded(self) -> bool:
        return not charset.extends_ascii(self.encoding)

    @contextmanager
    def _open(self, offset: int) -> Iterator[BinaryIO]:
        with open_unpacked(self.location) as stream:
            if self._is_recoded:
                stream = io.BufferedReader(charset.AsUtf8(stream, str(self.encoding), self.name))
            move_to(stream, offset)
            yield stream

    def _parse_range(self, parse: Parse, start: int, length: int, line: int, is_last: bool) -> Iterator[Block]:
        with self._open(start) as stream:
            block = parse(Piece(self.decode(stream.read(length), line), line, is_last))
        if len(block):
            yield block

    def _parse_all(self, parse: Parse, size: int) -> Iterator[Block]:
        for pieces in self._runs(size):
            text = self.decode(b"".join(piece.text for piece in pieces), pieces[0].line)
            if len(block := parse(Piece(text, pieces[0].line, pieces[-1].is_last))):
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
        with self._open(self.start) as stream:
            fresh = stream.read(size)
            while fresh:
                text, fresh = pending + fresh, stream.read(max(size, min(len(pending), 8 * _READ_BYTES)))
                if end := self._last_record_end(text, line):
                    yield (piece := Piece(text[:end], line, is_last=not fresh and end == len(text)))
                    line += count_lines(piece.text)
                pending = text[end:]
                if len(pending) > MAX_LINE_BYTES:
                    raise self._open_quote(line) if count_lines(pending) > 1 else self._too_long(line)
        if len(quote_bounds(pending, self.separators)) % 2:
            raise self._open_quote(line)
        if pending:
            self._last_record_end(pending + b"\n", line)
            yield Piece(pending, line, is_last=True)

    def _last_record_end(self, text: bytes, line: int) -> int:
        bounds = quote_bounds(text, self.separators)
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
            raise self._open_quote(line + count_lines(text[: bounds[stray[0] - 1]]))
        ends = outside(breaks, bounds)
        return int(ends[-1]) + 1 if len(ends) else 0

    def _open_quote(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line:,}: a quote opens a field and does not close it.\n"
            'Close it or remove it. Inside a quoted field, a quote is written twice: "".'
        )

    def _too_long(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line:,} is longer than the limit of {MAX_LINE_BYTES >> 20} MiB.\n"
            "Check that it is a text table. Save rows this wide as an array (.npy, Zarr)."
        )


def line_breaks(text: bytes) -> Index:
    """The last byte of each line break: LF, CRLF or a lone CR."""
    return np.flatnonzero(_ends_line(text))


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(_ends_line(text)))


def _ends_line(text: bytes) -> Mask:
    characters = np.frombuffer(text, np.uint8)
    ends: Mask = characters == ord("\n")
    if b"\r" in text:
        returns = characters == ord("\r")
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


def _not_text(location: str, kind: str) -> InputError:
    return InputError(
        f"{without_secrets(location)} is not a text table: it is {kind}.\n"
        "Save it as CSV, Parquet, LibSVM, .npy, .npz, IDX or Zarr, with the usual ending. Text may be packed with gzip."
    )
