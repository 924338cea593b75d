"""Many small text tables with one header. Detecting a dialect, and calling Arrow, cost more than their few rows."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import groupby, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.kinds import NUMBERS
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, offsets_of, ranges
from batchloom.core.settings import Source
from batchloom.storage.sources.reader import Input, Part, Scan
from batchloom.storage.sources.tables import hive_values, with_hive_columns
from batchloom.storage.sources.text.delimited import Parser, open_input, parser_of
from batchloom.storage.sources.text.dialect import detect_dialect
from batchloom.storage.sources.text.header import is_figure
from batchloom.storage.sources.text.pieces import Piece, TextFile
from batchloom.storage.sources.text.records import count_lines

_MOST_BYTES = 128 << 10  # of a file, decompressed
_MOST_GROWTH = 32  # of text when it is parsed, with room to spare
_USUAL_GROWTH = 4


class _Clean(NamedTuple):
    """A file that needs no closer look so far."""

    table: ArrowTable
    lines: Index


def scan_each(inputs: Sequence[Input], source: Source, block_bytes: int) -> Iterator[Scan]:
    """Scan each file. Those that follow one with the same first line take its dialect, if they read cleanly with it."""
    waiting = deque(inputs)
    while waiting:
        first = waiting.popleft()
        dialect = detect_dialect(first, source)
        parser = parser_of(dialect, first, source) if dialect else None
        yield Scan.of(parser.opened(dialect.body, first) if dialect and parser else None, block_bytes)
        if dialect and parser and _is_plain(dialect.body, parser):
            for run in _runs(dialect.body, parser, list(waiting), block_bytes):
                inputs, block = [waiting.popleft() for _ in run], _shared_block(parser, run)
                for at, (input, file) in enumerate(zip(inputs, run, strict=True)):
                    if block is None or file is None:
                        yield Scan.of(open_input(input, source), block_bytes)
                    else:
                        parts: list[Part] = [] if at else [partial(iter, [block])]
                        yield Scan(parser.convert.layout, parts, shared_rows=len(file.table))


def _is_plain(body: TextFile, parser: Parser) -> bool:
    """Whether the same first line, above rows of plain numbers, would be detected in the same way."""
    has_names = body.line == 2 and not parser.convert.source.names and not any(map(is_figure, parser.names))
    has_usual_mark = (parser.delimiter.written == ";") == (parser.convert.source.decimal == ",")
    may_have_numbers = bool(parser.numbers or parser.convert.layout.in_file)
    return has_names and has_usual_mark and may_have_numbers and not parser.padding


def _runs(body: TextFile, parser: Parser, inputs: list[Input], block_bytes: int) -> Iterator[list[_Clean | None]]:
    """The first inputs, as far as they are alike, in runs that may share a block. None needs a closer look."""
    most_bytes = min(_MOST_BYTES, block_bytes // _MOST_GROWTH)
    with body.open(0) as stream:
        header = stream.read(body.start)
    alike = takewhile(lambda input: list(hive_values(input)) == list(parser.convert.hive_values), inputs)
    found = (_only_piece(replace(body, location=input.location), header, most_bytes) for input in alike)
    pieces = [piece for piece in takewhile(bool, found) if piece]
    files: list[_Clean | None] = []
    for input, piece, table in zip(inputs, pieces, _tables(parser, pieces), strict=False):
        lines = None if table is None else parser.lines_if_clean(piece, table)
        files.append(None if lines is None else _Clean(with_hive_columns(table, hive_values(input)), lines))
    places = offsets_of([len(piece.text) for piece in pieces]) // max(1, block_bytes // _USUAL_GROWTH)
    for _, run in groupby(zip(files, places, strict=False), lambda each: (each[0] is None, each[1])):
        yield [file for file, _ in run]


def _shared_block(parser: Parser, run: list[_Clean | None]) -> Block | None:
    """One block of all the files' rows, or None if a row is bad or in doubt, or no column has numbers."""
    if files := [file for file in run if file]:
        faults = Faults(parser.file, "line", partial(np.concatenate, [file.lines for file in files]))
        with suppress(InputError):
            block = parser.convert(pa.concat_tables([file.table for file in files]).combine_chunks(), faults)
            # The columns that an entry reads are parsed as text, so only the block shows whether they are numbers.
            has_numbers = parser.numbers or any(block.tallies[name].kind in NUMBERS for name in block.typed)
            return block if has_numbers and not (block.skipped or block.remarks) else None
    return None


def _only_piece(body: TextFile, header: bytes, most_bytes: int) -> Piece | None:
    with suppress(InputError):
        with body.open(0) as stream:
            content = stream.read(most_bytes)
        if len(content) < most_bytes and content.startswith(header):
            if b'"' in content:
                return next(body.pieces(most_bytes), None)
            rows = content[len(header) :]
            return Piece(body.decode(rows, body.line), body.line, is_last=True) if rows else None
    return None


def _tables(parser: Parser, pieces: list[Piece]) -> list[ArrowTable | None]:
    """The table of each piece in which every line is a regular row, from as few calls of Arrow as can be."""
    texts = [parser.delimiter.tidied(piece.text).rstrip(b"\r\n") + b"\n" for piece in pieces]
    offsets = offsets_of([count_lines(text) for text in texts])
    table = parser.parse_regular(b"".join(texts)) if pieces else None
    # No piece has more rows than lines, so if the totals agree, all do.
    if table is not None and len(table) == offsets[-1]:
        return [table.slice(start, stop - start) for start, stop in ranges(offsets)]
    if len(pieces) < 2:
        return [None] * len(pieces)
    return _tables(parser, pieces[: len(pieces) // 2]) + _tables(parser, pieces[len(pieces) // 2 :])
