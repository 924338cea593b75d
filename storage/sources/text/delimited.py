"""CSV, TSV and whitespace tables."""

import codecs
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults, shown
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.numbers import USUAL_NO_VALUES, parse_numbers, text_markers, without_unit
from batchloom.core.columns.roles import text_columns
from batchloom.core.columns.values import read_as
from batchloom.core.columns.vocabulary import MARKERS
from batchloom.core.errors import UnclearError
from batchloom.core.kernels.indexing import Index
from batchloom.core.settings import Source
from batchloom.core.wording import counted, quoted
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Part
from batchloom.storage.sources.tables import Converter, hive_values, holds_dates, with_hive_columns
from batchloom.storage.sources.text import doubts
from batchloom.storage.sources.text.dialect import Dialect, detect_decimal, detect_dialect
from batchloom.storage.sources.text.pieces import ESCAPE_FIX, QUOTING_FIX, Piece, TextFile
from batchloom.storage.sources.text.records import BLANKS, Delimiter, Records, count_lines

_BATCH_BYTES = 1 << 20  # Arrow's step through a piece: its fields are converted while they are in the CPU's cache
_FEWEST_BATCH_ROWS = 512
_SUMMED_COLUMNS = 50
_ROUNDING_OF_SUMS = 1e-3  # a spreadsheet adds up more decimals than it saves
# As in 1.200, and not in a time or an address. The point comes first, which makes the search quick.
_POINT_OF_THOUSANDS = re.compile(rb"\.(?<=\d\.)(?<![:.]\d\d\.)(?<!\.\d\.)(?<![.\d]\d{3}\.)\d{3}(?![\w.])")
_TOTALS = re.compile(r"(?:(?:grand )?totals?|totale|totaal|sum|summe|gesamt|合計|合计|总计):?", re.IGNORECASE)


def open_input(input: Input, source: Source) -> Opened | None:
    dialect = detect_dialect(input, source)
    parser = dialect and parser_of(dialect, input, source)
    return parser.opened(dialect.body, input) if dialect and parser else None


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    """The first rows as text, without those that are no data. What a run would doubt is an `UnclearError` here."""
    dialect = detect_dialect(input, source)
    if dialect is None:
        return None
    header, delimiter = dialect.header, dialect.delimiter
    if header.rows_of_words and source.on_bad_row == "error":
        raise _more_header_rows(dialect, source, f"{input.name}, line {dialect.body.line:,} has words above numbers")
    tables, rows = [], 0
    for piece in dialect.body.pieces(min(8 * cells, _BATCH_BYTES)):
        records = Records(delimiter.tidied(piece.text), delimiter.byte)
        for doubt, quoting in doubts.of_quotes(records, len(header.names), piece.line):
            rival = Records(replace(delimiter, quoting=quoting).tidied(piece.text), delimiter.byte)
            if (rival.widths == len(header.names)).all():
                guess = {"source.escape": "\\"} if quoting.is_on else {"source.quoting": False}
                raise UnclearError(f"{input.name}: {doubt}", guess)
        table = _read_as_text(records.regular(len(header.names)), delimiter, header.names, header.names)
        tables.append(table.filter(arrow.from_numpy(records.widths == len(header.names))))
        if (rows := rows + len(records)) * len(header.names) >= cells:
            break
    table = pa.concat_tables(tables or [_first_rows(dialect)])
    table = _without_interjections(table)
    table = table.drop_columns([name for name in header.padding if not any(pc.unique(table[name]).to_pylist())])
    # Row names are blanked, not dropped, so that the other columns keep their positions.
    for name in (name for name in header.row_names if not holds_dates(table[name])):
        table = table.set_column(0, name, pa.nulls(table.num_rows, pa.string()))
    return with_hive_columns(table, hive_values(input))


def _without_interjections(table: ArrowTable) -> ArrowTable:
    """Drop repeated headers, comments and totals, which would make a column of numbers look like text."""
    pattern = rf"(?i)^\s*((#|//) .*|{_TOTALS.pattern})\s*$"
    odd = arrow.is_true(pc.match_substring_regex(arrow.whole(table.column(0)), pattern))
    is_name = (pc.equal(arrow.whole(table[name]), arrow.strings([name])[0]) for name in table.column_names[:3])
    if not table.column_names[0].isdigit():
        odd |= np.logical_and.reduce(list(map(arrow.is_true, is_name)))
    return table.filter(arrow.from_numpy(~odd)) if 0 < 5 * odd.sum() < len(odd) else table


@dataclass(frozen=True)
class Parser:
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
    last_step: int = 0
    """The last line with data, where the rows' order is the time. An empty row before it is a missing step."""

    def opened(self, body: TextFile, input: Input) -> Opened:
        def parts(block_bytes: int) -> Iterable[Part]:
            parser = self
            if input.settings.get("rows_are_steps"):
                parser = replace(
                    self, last_step=body.last_line_with_more_than(self.delimiter.written.encode() + BLANKS)
                )
            growth = max(1, 8 * len(self.convert.layout.columns) / self.row_bytes)  # short numbers grow when parsed
            return body.parts(parser, max(1, int(block_bytes / growth)), parser.before)

        return Opened(self.convert.layout, parts)

    def __call__(self, piece: Piece) -> Block:
        records = Records(self.delimiter.tidied(piece.text), self.delimiter.byte, self.last_step - piece.line)
        has_totals = piece.is_last and self.may_end_in_totals and _ends_in_totals(records)
        if has_totals and self.convert.source.on_bad_row == "error" and piece.file and self._adds_up(piece.file):
            stops = [0, *Records(records.text, records.delimiter).stops[-2:-1]]
            records, has_totals = replace(records, text=records.text[: stops[-1]]), False
        faults = Faults(self.file, "line", lambda: piece.line + records.lines)
        table = self.parse_regular(records.text)
        if table is None or (self._may_hold_empty_rows(table) and records.has_empty_rows):
            table = self._parse_irregular(records, faults, piece.is_last)
        elif self.convert.layout.in_file and _all_lines(piece.text, piece.breaks) == (count := len(table)):
            # A block for the entries keeps its lines, and where each is a row they need no survey.
            faults.find_numbers = lambda: piece.line + np.arange(count)
        self._doubt(table, records, piece, faults)
        for name in self.padding:
            values = pc.utf8_trim_whitespace(arrow.whole(table[name]))
            filled = arrow.to_numpy(pc.binary_length(values)) > 0
            fix = "Name the column in a header, list the columns in source.features"
            faults.add_values(filled, name, values, "is in a column that has no name and starts empty", fix)
        if has_totals and table.num_rows:
            faults.add(table.num_rows - 1, None, "the last row holds totals, not an example", "Remove it")
        return replace(self.convert(table, faults), has_unsure_points=self._has_unsure_points(piece))

    def _has_unsure_points(self, piece: Piece) -> bool:
        is_open = self.convert.source.decimal is None and self.delimiter.written != ","
        return is_open and _POINT_OF_THOUSANDS.search(piece.text) is not None

    def _adds_up(self, file: TextFile) -> bool:
        """Whether most numbers of the last row are the sums of those above it. Total may also be a company."""
        source, names = self.convert.source, self.names[:_SUMMED_COLUMNS]
        sums, last, rows = np.zeros(len(names)), np.zeros(len(names)), 0
        for piece in file.pieces(_BATCH_BYTES):
            text = Records(self.delimiter.tidied(piece.text), self.delimiter.byte).regular(len(self.names))
            if table := _read_as_text(text, self.delimiter, self.names, names):
                columns = (read_as(arrow.whole(column), "number", source)[0] for column in table.columns)
                values = np.nan_to_num(matrix.to_rows(pa.table(list(columns), names=names)), posinf=0, neginf=0)
                sums, last, rows = sums + values.sum(axis=0), values[-1], rows + len(table)
        are_sums = np.isclose(sums - last, last, rtol=_ROUNDING_OF_SUMS, atol=0)[last != 0]
        return rows > 2 and 2 * int(are_sums.sum()) >= max(1, len(are_sums))

    def lines_if_clean(self, piece: Piece, table: ArrowTable) -> Index | None:
        """The lines of a table that has a row for each, or None if a row is empty, in doubt or may hold totals."""
        records = Records(self.delimiter.tidied(piece.text), self.delimiter.byte)
        if (self._may_hold_empty_rows(table) and records.has_empty_rows) or _ends_in_totals(records):
            return None
        if self._has_unsure_points(piece):
            return None
        lines = piece.line + np.arange(len(table))
        self._doubt(table, records, piece, faults := Faults(self.file, "line", lines.copy))
        return None if faults.remarks or faults.mask(len(table)).any() else lines

    def before(self, line: int) -> "Parser":
        return replace(self, last_step=min(self.last_step, line))

    def parse_regular(self, text: bytes) -> ArrowTable | None:
        """Parse with Arrow alone. Returns None if any row or value needs a closer look."""
        batch_bytes = max(_BATCH_BYTES, _FEWEST_BATCH_ROWS * self.row_bytes)
        with suppress(pa.ArrowInvalid):
            return _read(text, self.delimiter, self.names, self._conversions, batch_bytes)
        return None

    def _parse_irregular(self, records: Records, faults: Faults, is_last: bool) -> ArrowTable:
        width, wanted = len(self.names), [*self.numbers, *self.texts, *self.padding]
        if not records.has_empty_rows:
            with suppress(pa.ArrowInvalid):  # else only a value needed a closer look, and no row
                return _read_as_text(records.text, self.delimiter, self.names, wanted)
        for row in np.flatnonzero((records.widths != width) & ~records.are_empty).tolist():
            cause = f"the row has {counted(int(records.widths[row]), 'field')}, and the table has {width:,}"
            faults.add(row, None, cause, _fix_for(records.text[records.starts[row] : records.stops[row]], is_last))
        text = records.regular(width)
        table = None if text == records.text else self.parse_regular(text)
        return _read_as_text(text, self.delimiter, self.names, wanted) if table is None else table

    def _doubt(self, table: ArrowTable, records: Records, piece: Piece, faults: Faults) -> None:
        text = records.text
        if b'"' in text:
            joins_lines = table.num_rows < _all_lines(text)
            for doubt, _ in doubts.of_quotes(records, len(self.names), piece.line, joins_lines):
                faults.remark("stray-quote", doubt)
        if len(self.names) == 1 and (line := doubts.blank_line(text, self.last_step - piece.line)) is not None:
            faults.remark(
                "blank-line",
                f"line {piece.line + line:,} is blank, so it is no row. If a step is missing there, write NaN.",
            )
        markers = text_markers(self.convert.source)
        if piece.is_last and (cut := doubts.of_the_end(text, self.delimiter.byte, markers)):
            faults.remark("cut-file", cut)

    def _may_hold_empty_rows(self, table: ArrowTable) -> bool:
        """Whether a row may be empty, since Arrow takes a row of bare delimiters for one of missing values."""
        if not self.numbers and self.texts:
            return all(_has_blanks(column) for column in table.select(list(self.texts[:8])).columns)
        return all(table.column(position).null_count for position in range(len(self.numbers)))

    @property
    def _conversions(self) -> csv.ConvertOptions:
        source = self.convert.source
        return csv.ConvertOptions(
            column_types=dict.fromkeys([*self.texts, *self.padding], pa.string()),
            default_column_type=pa.float64(),
            include_columns=[*self.numbers, *self.texts, *self.padding],
            null_values=[*text_markers(source), *USUAL_NO_VALUES],
            decimal_point=source.decimal or ".",
            check_utf8=False,  # a piece is decoded already
        )


def parser_of(dialect: Dialect, input: Input, source: Source) -> Parser | None:
    """The parser of a file, or None for one that ends after its header."""
    header = dialect.header
    first_rows = _first_rows(dialect)
    if not first_rows.num_rows and dialect.body.head(1, 1) == (b"", True):
        return None
    convert = Converter.of(first_rows, input, source, spare=header.row_names + header.padding)
    in_file = set(header.names)
    texts = tuple(dict.fromkeys(name for name in text_columns(convert.layout) if name in in_file))
    plain = in_file - set(texts)
    numbers = tuple(name for name in convert.layout.columns if name in plain)

    if source.decimal is None:
        # Before the entries, any column may turn out to hold numbers.
        judged = [*numbers, *texts][:200] if convert.layout.in_file else [*numbers[:200], *convert.layout.time[:1]]
        columns = (pc.utf8_trim_whitespace(first_rows[name]).to_pylist() for name in judged if name in in_file)
        decimal = detect_decimal(
            filter(_is_mostly_figures, columns) if convert.layout.in_file else columns, dialect.delimiter, input.name
        )
        convert = replace(convert, source=convert.source.model_copy(update={"decimal": decimal}))
    used = {*numbers, *texts}
    ignored = source.features is not None or any(str(column) in header.padding for column in source.ignore)
    padding = () if ignored else tuple(name for name in header.padding if name not in used)
    row_bytes = max(1, len(dialect.sample) // max(1, first_rows.num_rows))
    firsts = first_rows.column(0).to_pylist()
    may_end_in_totals = len(firsts) > 1 and not any(_TOTALS.fullmatch(value.strip()) for value in firsts[:-1])
    parser = Parser(
        input.name, dialect.delimiter, header.names, numbers, texts, padding, row_bytes, may_end_in_totals, convert
    )
    typed = parser.parse_regular(dialect.sample)
    if header.rows_of_words and source.on_bad_row == "error":
        for name in (name for name in numbers if parse_numbers(first_rows[name].chunk(0)[:1], source)[1].any()):
            place = f"{input.name}, line {dialect.body.line:,}, column {quoted(name)}"
            raise _more_header_rows(dialect, source, f"{place}: {shown(first_rows[name][0])} is not a number")
    convert.check(first_rows if typed is None else typed, input.name)
    return parser


def _more_header_rows(dialect: Dialect, source: Source, cause: str) -> UnclearError:
    rows = source.header_rows + dialect.header.rows_of_words
    fix = f"If the header goes on there, as with a row of units, set source.header_rows = {rows}."
    return UnclearError(f"{cause}.\n{fix}", {"source.header_rows": rows})


def _fix_for(row: bytes, in_last_piece: bool) -> str:
    """What may mend a row of another width than the table."""
    if b'\\"' in row:
        return ESCAPE_FIX
    if re.search(rb"\\[,;|\t]", row):
        return r"If a backslash keeps a delimiter in its field, set source.escape = '\'"
    if b'"' in row:
        return f"Fix the row. {QUOTING_FIX}"
    if in_last_piece and row[-1:] not in b"\r\n":
        return "The file may be cut short: copy it again"
    return "Fix the row, pass over lines above the table with source.skip_rows"


def _is_mostly_figures(values: Sequence[str]) -> bool:
    there = list(islice((value for value in map(str.strip, values) if value not in MARKERS), 20))
    return 2 * sum(without_unit(value).lstrip("+-\u2212.,")[:1].isdigit() for value in there) > len(there)


def _all_lines(text: bytes, breaks: int | None = None) -> int:
    return (count_lines(text) if breaks is None else breaks) + (text[-1:] not in b"\r\n")


def _has_blanks(text: ArrowArray) -> bool:
    return bool(pc.min(pc.binary_length(pc.ascii_trim(text, BLANKS.decode()))).as_py() == 0)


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
    if not text or text.startswith(codecs.BOM_UTF8):
        text = b"\n" + text  # Arrow refuses no text, and would drop a mark that only the start of a file may have
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(column_names=list(names), use_threads=False, block_size=min(batch_bytes, 1 << 30)),
        csv.ParseOptions(delimiter=delimiter.byte.decode(), newlines_in_values=b'"' in text),
        conversions,
    )
    for stand_in, meant in delimiter.stand_ins.items():
        for position, field in enumerate(table.schema):
            if pa.types.is_string(field.type):
                table = table.set_column(position, field, pc.replace_substring(table.column(position), stand_in, meant))
    return table
