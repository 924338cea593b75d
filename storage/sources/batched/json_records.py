"""A JSON file as pieces of text with one record a line, also where it is an array or its records are indented."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_LINE_BYTES
from batchloom.core.tables.blocks import Block
from batchloom.storage.sources.files import damaged
from batchloom.storage.sources.reader import Part
from batchloom.storage.sources.text.pieces import Parse, Piece, TextFile

_READ_BYTES = 1 << 20
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


@dataclass(frozen=True)
class JsonFile:
    text: TextFile
    is_array: bool
    unit: str
    """What a bad row is counted in: "line" where each has a record, else "record"."""

    @classmethod
    def detect(cls, location: str, encoding: str | None) -> "JsonFile":
        text = TextFile.detect(location, encoding)
        with text.open(text.start) as stream:
            start = stream.read(_READ_BYTES).lstrip()
        is_array = start.startswith(b"[")
        return cls(text, is_array, "record" if is_array or re.match(rb"\{[ \t]*[\r\n]", start) else "line")

    def head(self, size: int) -> Piece:
        if self.unit == "record":
            return next(self._pieces(size), Piece(b"", 1))
        return Piece(self.text.decode(self.text.head(size, 1)[0], 1), 1)

    def parts(self, parse: Parse, size: int) -> list[Part]:
        return [partial(self._parse_all, parse, size)] if self.unit == "record" else self.text.parts(parse, size)

    def _parse_all(self, parse: Parse, size: int) -> Iterator[Block]:
        return map(parse, self._pieces(size))

    def _pieces(self, size: int) -> Iterator[Piece]:
        pending, number = b"", 1
        with self.text.open(self.text.start) as stream:
            while fresh := stream.read(max(size, min(len(pending), _READ_BYTES))):
                lines, pending = _whole_records(pending + fresh.translate(_ON_ONE_LINE), self.is_array)
                if lines:
                    yield Piece(self.text.decode(lines, number, self.unit), number)
                    number += lines.count(b"\n")
                if len(pending) > MAX_LINE_BYTES:
                    raise InputError(
                        f"{self.text.name}, record {number:,} does not end within the limit of {MAX_LINE_BYTES >> 20} "
                        "MiB.\nCheck that the file is a list of records, and that its quotes and brackets match."
                    )
        if not re.fullmatch(rb"\s*\[\s*,?\s*\]\s*" if self.is_array else rb"\s*", pending):
            raise damaged(self.text.name, f"from record {number:,} on, it is not a list such as [{{...}}, {{...}}]")


def _whole_records(text: bytes, is_array: bool) -> tuple[bytes, bytes]:
    """The records that end in `text`, one a line, and the rest, which starts as `text` does."""
    characters = np.frombuffer(re.sub(rb"\\.", b"__", text), np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    brackets = np.flatnonzero(_DEPTH_CHANGE[characters])
    brackets = brackets[np.searchsorted(quotes, brackets) % 2 == 0]
    depths = np.cumsum(_DEPTH_CHANGE[characters[brackets]])
    ends = brackets[(characters[brackets] == ord("}")) & (depths == is_array)] + 1
    if not len(ends):
        return b"", text
    lines = np.insert(np.frombuffer(text, np.uint8)[: ends[-1]], ends, ord("\n")).tobytes()
    if not is_array:
        return lines, text[ends[-1] :]
    return re.sub(rb"\n\s*,", b"\n", re.sub(rb"\A\s*\[\s*,?", b"", lines)), b"[" + text[ends[-1] :]
