"""CSV, TSV and whitespace tables."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from batchloom.core.settings import Source
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowTable
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.blocks import Block, Layout
from batchloom.core.tables.numbers import text_markers
from batchloom.core.tables.roles import text_columns
from batchloom.core.wording import counted
from batchloom.storage.sources.reader import Input, Scan
from batchloom.storage.sources.tables import Converter, hive_values, with_hive_columns
from batchloom.storage.sources.text.dialect import Dialect, detect_decimal, detect_dialect
from batchloom.storage.sources.text.pieces import Piece
from batchloom.storage.sources.text.records import Delimiter, Records

_BATCH_BYTES = 1 << 20  # Arrow's own step through a piece: its fields are converted while they are in the CPU's cache
_FEWEST_BATCH_ROWS = 512
_TOTALS = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def peek(input: Input, source: Source) -> None:
    if dialect := detect_dialect(input, source):
        _parser(dialect, input, source)


def scan(input: Input, source: Source, block_bytes: int) -> Scan:
    dialect = detect_dialect(input, source)
    parser = _parser(dialect, input, source) if dialect else None
    if dialect is None or parser is None:
        return Scan(Layout(), [])
    # Short numbers grow when they are parsed.
    growth = max(1, 8 * len(parser.convert.layout.columns) / parser.row_bytes)
    return Scan(parser.convert.layout, dialect.body.parts(parser, max(1, int(block_bytes / growth))))


def sample(input: Input, source: Source) -> ArrowTable | None:
    dialect = detect_dialect(input, source)
    if dialect is None:
        return None
    table = _first_rows(dialect).drop_columns(list(dialect.header.padding))
    # Row names are blanked, not dropped, so that the other columns keep their positions.
    for name in dialect.header.row_names:
        table = table.set_column(0, name, pa.nulls(table.num_rows, pa.string()))
    return with_hive_columns(table, hive_values(input))


@dataclass(frozen=True)
class _Parser:
    file: str
    delimiter: Delimiter
    names: tuple[str, ...]
    numbers: tuple[str, ...]
    """The columns that Arrow converts as it parses."""
    texts: tuple[str, ...]
    padding: tuple[str, ...]
    row_bytes: int
    may_end_in_totals: bool
    """False where "Total" is an ordinary value of the first column."""
    convert: Converter

    def __call__(self, piece: Piece) -> Block:
        records = Records(self.delimiter.tidied(piece.text), self.delimiter.byte)
        faults = Faults(self.file, "line", lambda: piece.line + records.lines)
        table = self.parse_regular(records.text)
        if table is None or (self._may_hold_empty_rows(table) and records.has_empty_rows):
            table = self._parse_irregular(records, faults)
        for name in self.padding:
            values = pc.utf8_trim_whitespace(arrow.whole(table[name]))
            filled = arrow.to_numpy(pc.binary_length(values)) > 0
            fix = "Name the column in a header, list the columns in source.features"
            faults.add_values(filled, name, values, "is in a column that has no name and starts empty", fix)
        if piece.is_last and table.num_rows and self.may_end_in_totals and _ends_in_totals(records):
            faults.add(table.num_rows - 1, None, "the last row holds totals, not an example", "Remove it")
        return self.convert(table, faults)

    def parse_regular(self, text: bytes) -> ArrowTable | None:
        """The quick way, which fails on any row or value that needs a closer look."""
        batch_bytes = max(_BATCH_BYTES, _FEWEST_BATCH_ROWS * self.row_bytes)
        with suppress(pa.ArrowInvalid):
            return _read(text, self.delimiter, self.names, self._conversions, batch_bytes)
        return None

    def _parse_irregular(self, records: Records, faults: Faults) -> ArrowTable:
        width = len(self.names)
        for row in np.flatnonzero(records.widths != width).tolist():
            cause = f"the row has {counted(int(records.widths[row]), 'field')}, and the table has {width:,}"
            faults.add(row, None, cause, "Fix the row, pass over lines above the table with source.skip_rows")
        text = records.regular(width)
        table = None if text == records.text else self.parse_regular(text)
        if table is None:
            table = _read_as_text(text, self.delimiter, self.names, [*self.numbers, *self.texts, *self.padding])
        return table

    def _may_hold_empty_rows(self, table: ArrowTable) -> bool:
        """Arrow takes a row of bare delimiters for one of missing values."""
        return all(table.column(position).null_count for position in range(len(self.numbers)))

    @property
    def _conversions(self) -> csv.ConvertOptions:
        source = self.convert.source
        return csv.ConvertOptions(
            column_types=dict.fromkeys([*self.texts, *self.padding], pa.string()),
            default_column_type=pa.float64(),
            include_columns=[*self.numbers, *self.texts, *self.padding],
            null_values=text_markers(source),
            decimal_point=source.decimal or ".",
            check_utf8=False,  # a piece is decoded already
        )


def _parser(dialect: Dialect, input: Input, source: Source) -> _Parser | None:
    """None for a file that ends after its header."""
    header = dialect.header
    first_rows = _first_rows(dialect)
    if not first_rows.num_rows and dialect.body.head(1, 1) == (b"", True):
        return None
    convert = Converter.of(first_rows, input, source, spare=header.row_names + header.padding)
    in_file = set(header.names)
    texts = dict.fromkeys(name for name in text_columns(convert.layout) if name in in_file)
    numbers = [name for name in convert.layout.columns if name in in_file and name not in texts]

    if source.decimal is None:
        judged = [*numbers[:200], *convert.layout.time[:1]]
        columns = (pc.utf8_trim_whitespace(first_rows[name]).to_pylist() for name in judged if name in in_file)
        decimal = detect_decimal(columns, dialect.delimiter, input.name)
        convert = replace(convert, source=convert.source.model_copy(update={"decimal": decimal}))
    used = {*numbers, *texts}
    ignored = source.features is not None or any(str(column) in header.padding for column in source.ignore)
    padding = () if ignored else tuple(name for name in header.padding if name not in used)
    row_bytes = max(1, len(dialect.sample) // max(1, first_rows.num_rows))
    firsts = first_rows.column(0).to_pylist()
    may_end_in_totals = len(firsts) > 1 and not any(_TOTALS.fullmatch(value.strip()) for value in firsts[:-1])
    parser = _Parser(
        input.name,
        dialect.delimiter,
        header.names,
        tuple(numbers),
        tuple(texts),
        padding,
        row_bytes,
        may_end_in_totals,
        convert,
    )
    typed = parser.parse_regular(dialect.sample)
    convert.check(first_rows if typed is None else typed, input.name)
    return parser


def _ends_in_totals(records: Records) -> bool:
    tail = records.text[-_BATCH_BYTES:].rstrip(b" \t\r\n" + records.delimiter)
    first_field = tail[max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1 :].partition(records.delimiter)[0]
    return _TOTALS.fullmatch(first_field.strip(b'" ').decode(errors="replace")) is not None


def _first_rows(dialect: Dialect) -> ArrowTable:
    return _read_as_text(dialect.sample, dialect.delimiter, dialect.header.names, dialect.header.names)


def _read_as_text(text: bytes, delimiter: Delimiter, names: Sequence[str], wanted: Sequence[str]) -> ArrowTable:
    conversions = csv.ConvertOptions(default_column_type=pa.string(), include_columns=list(wanted))
    return _read(text, delimiter, names, conversions, len(text) + 2)


def _read(
    text: bytes, delimiter: Delimiter, names: Sequence[str], conversions: csv.ConvertOptions, batch_bytes: int
) -> ArrowTable:
    return csv.read_csv(
        pa.py_buffer(text or b"\n"),
        csv.ReadOptions(column_names=list(names), use_threads=False, block_size=min(batch_bytes, 1 << 30)),
        csv.ParseOptions(delimiter=delimiter.byte.decode(), newlines_in_values=b'"' in text),
        conversions,
    )
