"""A JSON file as pieces of text with one record a line, also where it is an array, is indented or is one value."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import Block
from batchloom.core.columns.roles import distinct_names
from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_LINE_BYTES
from batchloom.core.settings import Source
from batchloom.core.wording import listed, quoted
from batchloom.storage.sources.files import damaged
from batchloom.storage.sources.reader import Input, Part
from batchloom.storage.sources.text.header import is_figure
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
    may_be_one_value: bool
    """Whether a lone value holds the records. In JSON Lines it is one."""

    @classmethod
    def detect(cls, input: Input, source: Source) -> "JsonFile":
        text = TextFile.detect(input.location, source.encoding)
        with text.open(text.start) as stream:
            start = stream.read(_READ_BYTES).lstrip()
        is_array = re.match(rb"\[(?!\s*\[)", start) is not None
        # Its first line is whole, and another follows.
        has_lines = re.match(rb"\{[^\r\n]*[^\s{\[,:][ \t]*[\r\n]\s*\S", start) is not None
        is_whole = input.format == "json" and not is_array and not has_lines
        is_laid_out = start.startswith(b"[") or re.match(rb"\{[ \t]*[\r\n]", start)
        return cls(text, is_array, "record" if is_laid_out or is_whole else "line", is_whole)

    def head(self, size: int) -> Piece:
        if self.unit == "record":
            return next(self._pieces(size), Piece(b"", 1))
        return Piece(self.text.decode(self.text.head(size, 1)[0], 1), 1)

    def parts(self, parse: Parse, size: int) -> Iterable[Part]:
        return [partial(self._parse_all, parse, size)] if self.unit == "record" else self.text.parts(parse, size)

    def _parse_all(self, parse: Parse, size: int) -> Iterator[Block]:
        return map(parse, self._pieces(size))

    def _pieces(self, size: int) -> Iterator[Piece]:
        pieces = self._values(size)
        first = list(islice(pieces, 2 * self.may_be_one_value))
        if len(first) != 1 or first[0].text.count(b"\n") > 1:
            yield from chain(first, pieces)
            return
        try:
            records = _records_in(json.loads(first[0].text.decode()), self.text.name)
            lines, number = io.BytesIO(b"".join(json.dumps(record).encode() + b"\n" for record in records)), 1
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise damaged(self.text.name, f"it is not valid JSON ({getattr(error, 'msg', error)})") from None
        while some := lines.readlines(size):
            yield Piece(b"".join(some), number)
            number += len(some)

    def _values(self, size: int) -> Iterator[Piece]:
        pending, number = b"", 1
        with self.text.open(self.text.start) as stream:
            while fresh := stream.read(max(size, min(len(pending), _READ_BYTES))):
                lines, pending = _whole_records(pending + fresh.translate(_ON_ONE_LINE), self.is_array)
                longest = lines.find(b"\n") if lines else len(pending)  # the others are no longer than one read
                if lines and longest <= MAX_LINE_BYTES:
                    yield Piece(self.text.decode(lines, number, self.unit), number)
                    number += lines.count(b"\n")
                if longest > MAX_LINE_BYTES:
                    raise InputError(
                        f"{self.text.name}, record {number:,} does not end within the limit of {MAX_LINE_BYTES >> 20} "
                        "MiB.\nSave the records one a line, or as one list. Check that quotes and brackets match."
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
    ends = brackets[(_DEPTH_CHANGE[characters[brackets]] < 0) & (depths == is_array)] + 1
    if not len(ends):
        return b"", text
    lines = np.insert(np.frombuffer(text, np.uint8)[: ends[-1]], ends, ord("\n")).tobytes()
    if not is_array:
        return lines, text[ends[-1] :]
    return re.sub(rb"\n\s*,", b"\n", re.sub(rb"\A\s*\[\s*,?", b"", lines)), b"[" + text[ends[-1] :]


def _records_in(document: Any, file: str) -> Iterable[Any]:
    """The records of a file that is one value: an answer of a web service, or one of pandas' layouts."""
    if isinstance(document, list):
        return _of_rows(document)
    values = list(document.values())
    if not any(isinstance(value, dict | list) for value in values):
        return [document]
    if _is_list_of(list, document.get("data")) and _is_list_of(str | int, document.get("columns")):
        return _of_rows(document["data"], document["columns"])
    if len(lists := _lists_of_records(document)) == 1:
        return next(iter(lists.values()))
    if _is_list_of(list, document.get("data")) and not lists and len(document) == 1:
        return _of_rows(document["data"])
    if _is_list_of(list, values) and not lists and len(set(map(len, values))) == 1:
        return _of_rows(list(map(list, zip(*values, strict=True))), list(document))
    if _is_list_of(dict, values):
        # The rows are numbered or dated, and the columns have names.
        inner = dict.fromkeys(key for value in values for key in value)
        if all(map(is_figure, document)) != (are_columns := all(map(is_figure, inner))):
            return (
                ({key: cells.get(row) for key, cells in document.items()} for row in inner) if are_columns else values
            )
    found = f"has records under {listed(list(map(quoted, lists)))}" if lists else "is not a list of records"
    raise InputError(
        f"{file} is one JSON object, which {found}.\nSave one table as [{{...}}, {{...}}] (in pandas, "
        'orient="records"). For a single record, set source.format = "jsonl".'
    )


def _of_rows(rows: list[Any], names: list[Any] | None = None) -> Iterable[Any]:
    """Records from rows that are lists. A row of another length stays a list, and so becomes a bad row."""
    first, below = (row if isinstance(row, list) else [] for row in [*rows[:2], None, None][:2])
    if names is None and all(map(_is_word, first)) and not all(map(_is_word, below)):
        names, rows = first, rows[1:]
    keys = distinct_names(list(map(str, range(len(first)) if names is None else names)))
    return (
        dict(zip(keys, row, strict=True)) if isinstance(row, list) and len(row) == len(keys) else row for row in rows
    )


def _lists_of_records(document: dict[str, Any]) -> dict[str, list[Any]]:
    """The lists of records by their keys. Nested ones count only where the top level has none."""
    return {key: value for key, value in document.items() if _is_list_of(dict, value)} or {
        f"{key}.{below}": records
        for key, value in document.items()
        if isinstance(value, dict)
        for below, records in _lists_of_records(value).items()
    }


def _is_list_of(kind: Any, value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, kind) for item in value)


def _is_word(value: Any) -> bool:
    return isinstance(value, str) and not is_figure(value)
