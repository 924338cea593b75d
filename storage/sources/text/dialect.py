"""How a text table was saved: its encoding, its delimiter, what stands above it, and its decimal mark."""

import re
import string
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from batchloom.core.columns.bad_rows import shown
from batchloom.core.columns.names import column_key
from batchloom.core.columns.numbers import without_unit
from batchloom.core.columns.roles import check_column_count
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.settings import Source
from batchloom.core.wording import quoted
from batchloom.storage.sources.reader import Input
from batchloom.storage.sources.text.header import COMMENT, Header, find_header, is_figure, wanted_names
from batchloom.storage.sources.text.pieces import ESCAPE_FIX, TextFile
from batchloom.storage.sources.text.records import (
    WHITESPACE,
    Delimiter,
    Quoting,
    count_lines,
    line_breaks,
    whole_records,
)

_HEAD_BYTES = 64 << 10
_HEAD_LINES = 12
_JUDGED_COMMENTS = 10  # the last lines of a block of comments, one of which may name the columns
_JUDGED_VALUES = 20  # of each column
_OF_FORMAT = {"tsv": "\t", "whitespace": WHITESPACE}
_SPELLED = {"\\t": "\t", "tab": "\t", "whitespace": WHITESPACE, "\\s+": WHITESPACE}

_OTHER_FORMATS = {
    rb"\A(?:\s|[#%].*+)*+@(?i:problemname|timestamps|univariate)\b": "a .ts file of sktime or the UEA archive",
    rb"\A%%MatrixMarket": "a Matrix Market file",
}
_SURE_COMMENTS = re.compile(rb'(?:"?(?:#|%|//)[#%]*+(?![^\s,;"])[^\r\n]*+[\r\n]++)*+')
_COMMENTS = re.compile(rb'(?:"?%b[^\r\n]*+[\r\n]++)*+' % COMMENT.encode())
_MARK = re.compile("[.,]")
_EITHER_MARK = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    mark: re.compile(
        rf"[-+\u2212]?(\d*|\d{{1,3}}([{other}\s']\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?|[-+]?\d{{1,3}}(\{other}\d{{3}}){{2,}}"
    )
    for mark, other in (".,", ",.")
}
_CANDIDATES = ("\t", ";", "|", ",", WHITESPACE)  # the less a character is used inside values, the earlier
_JUDGED_BYTES = 256 << 10
_JUDGED_ROWS = 60
_JUDGED_FIELDS = 40
_ONE_COLUMN = re.compile(
    rb"[^,;\t\r\n\d][^,;\t\r\n]*(?:[\r\n]++-?\d++(?:,\d++)?)+\s*"
    rb"|[^,;\s\d][^,;\s]*(?:[\r\n]++\d[-\d./]++ \d\d?:[-+\d:.Z]++(?: [AP]M)?)+\s*"  # one name above dates with times
)


@dataclass(frozen=True)
class Dialect:
    body: TextFile
    """The file from its first data row on."""
    delimiter: Delimiter
    header: Header
    sample: bytes
    """The first data rows, tidied, without those of another width."""


def detect_dialect(input: Input, source: Source) -> Dialect | None:
    file = TextFile.detect(input.location, source.encoding)
    start_of_file, _ = file.head(_HEAD_BYTES, 1)
    file = _after_lines(file, source.skip_rows) if source.skip_rows is not None else _near_end_of_comments(file)
    raw, is_all = file.head(_HEAD_BYTES, _HEAD_LINES)
    given = _OF_FORMAT.get(input.format) or _given_delimiter(source)
    if excel_line := re.match(rb'"?sep=([^\r\n])"?[,;\t]*[\r\n]', raw):
        given = given or excel_line[1].decode("latin-1")
        file = _after_lines(file, 1)
        raw, is_all = file.head(_HEAD_BYTES, _HEAD_LINES)
    text = file.decode(raw, file.line)
    if text.lstrip().startswith((b'{"', b"[{", b"{\n", b"[\n", b"<?xml", b"<!DOCTYPE", b"<html")):
        raise InputError(
            f"{file.name} is JSON, XML or HTML, not a text table.\n"
            'For JSON, set source.format = "json" or "jsonl". Save other data as CSV or Parquet.'
        )

    for sign, kind in _OTHER_FORMATS.items():
        if source.skip_rows is None and re.search(sign, start_of_file):
            raise InputError(
                f"{file.name} is {kind}, not a text table.\nLoad it with its library, and save it as an array."
            )

    quoting = _quoting(source)
    uncommented = _COMMENTS.sub(b"", text, count=1)
    judged = uncommented if 2 * len(uncommented.splitlines()) > min(count_lines(text), 2) else text
    delimiter = Delimiter(given or _detect_delimiter(judged, source, quoting, file.name), quoting)
    records = whole_records(text, delimiter, is_all)
    if not len(records):
        if is_all:
            return None
        raise InputError(
            f"{file.name} starts with more than {_HEAD_BYTES >> 10} KiB of empty rows.\n"
            "Remove them, or pass over them with source.skip_rows."
        )
    if source.on_bad_row == "error" and quoting == Quoting():
        _refuse_escapes(judged, delimiter, is_all, file, first_line=count_lines(text) - count_lines(judged))
    below_comments = records if judged == text else whole_records(judged, delimiter, is_all)
    width = (below_comments or records).usual_width
    check_column_count(width, file.name)
    header = find_header(records, width, source, file)
    for stand_in, meant in delimiter.stand_ins.items():
        header = replace(header, names=tuple(name.replace(stand_in, meant) for name in header.names))

    line = int(records.lines[header.first_row]) if header.first_row < len(records) else None
    start = len(raw) if line is None else _line_start(raw, line)
    lines = len(line_breaks(raw[:start]))
    body = replace(
        file, start=file.start + start, line=file.line + lines, separators=delimiter.separators, quoting=quoting
    )
    rows = np.flatnonzero(records.widths == len(header.names))
    sample = b"".join(records.text[records.starts[row] : records.stops[row]] for row in rows[rows >= header.first_row])
    return Dialect(body, delimiter, header, sample)


def detect_decimal(columns: Iterable[Sequence[str]], delimiter: Delimiter, file: str) -> str | None:
    """The decimal mark that the numbers show. If they do not tell, it is None, and a point is taken."""
    votes: Counter[str] = Counter()
    unsure = []
    for column in columns:
        marked = [without_unit(value) for value in islice(filter(_MARK.search, column), _JUDGED_VALUES)]
        either = [value for value in marked if _EITHER_MARK.fullmatch(value)]
        clear = [value for value in marked if value not in either]
        votes.update(mark for mark, pattern in _WITH_MARK.items() for value in clear if pattern.fullmatch(value))
        # Where semicolons are used, 1.234 beside 987 may well be a thousand and more.
        points_may_group = delimiter.written == ";" and any(value.isdigit() for value in column)
        unsure += [value for value in either if "," in value or points_may_group]
    if votes:
        return "," if votes[","] > votes["."] else None if votes[","] else "."
    if not unsure:
        return None
    if delimiter.written == ";" and all("," in value for value in unsure):
        return ","  # semicolons are chosen because the comma is taken
    raise UnclearError(
        f"{file}: the mark in {shown(unsure[0])} may start the decimals or separate the thousands.\n"
        'Set source.decimal to the decimal mark of the file: "," or ".".',
        {"source.decimal": "." if "," in unsure[0] else ","},  # three decimals in every value are the rarer case
    )


def _given_delimiter(source: Source) -> str | None:
    if source.delimiter is not None and re.search(r'["\r\n\0]', source.delimiter):
        raise InputError(
            f'source.delimiter = {quoted(source.delimiter)} cannot separate fields.\nGive one such as ";".'
        )
    return _SPELLED.get(source.delimiter or "", source.delimiter)


def _quoting(source: Source) -> Quoting:
    escape = "" if source.escape in (None, '"') else str(source.escape)  # a doubled quote needs no setting
    if escape and (len(escape) > 1 or escape not in string.punctuation or escape == source.delimiter):
        raise InputError(f"source.escape = {quoted(escape)} cannot be an escape character.\nGive one such as '\\'.")
    return Quoting(source.quoting, escape.encode())


def _refuse_escapes(text: bytes, delimiter: Delimiter, is_all: bool, file: TextFile, first_line: int) -> None:
    r"""Stop where rows only line up if \" is a quote, since they would mislead the search for the header."""
    if b'\\"' not in text:
        return
    usual = whole_records(text, delimiter, is_all)
    escaped = whole_records(text, replace(delimiter, quoting=Quoting(escape=b"\\")), is_all)
    if len(usual) and len(escaped) and np.ptp(escaped.widths) == 0 and np.ptp(usual.widths) > 0:
        line = file.line + first_line + count_lines(text[: text.index(b'\\"')])
        raise UnclearError(
            f"{file.name}, line {line:,}: a quote follows a backslash, and the rows do not line up.\n{ESCAPE_FIX}.",
            {"source.escape": "\\"},
        )


def _near_end_of_comments(file: TextFile) -> TextFile:
    head, _ = file.head(_HEAD_BYTES, 2)
    comments = count_lines(head) - count_lines(_SURE_COMMENTS.sub(b"", head, count=1))
    # Where every line starts so, they are no comments.
    return _after_lines(file, max(0, comments - _JUDGED_COMMENTS)) if comments < count_lines(head) else file


def _line_start(text: bytes, line: int) -> int:
    return int(line_breaks(text)[line - 1]) + 1 if line else 0


def _after_lines(file: TextFile, count: int) -> TextFile:
    while count:
        text, is_all = file.head(_HEAD_BYTES, 2)
        passed = min(count, len(line_breaks(text)))
        length = len(text) if is_all and passed < count else _line_start(text, passed)
        file, count = replace(file, start=file.start + length, line=file.line + passed), 0 if is_all else count - passed
    return file


@dataclass(frozen=True)
class _Split:
    """What one delimiter makes of the first rows."""

    delimiter: str
    shows_names: bool
    """Whether a column that the pipeline names comes out as a field."""
    stray_quotes: int
    regular_share: float
    figures: int
    only_figures: bool


def _detect_delimiter(text: bytes, source: Source, quoting: Quoting, file: str) -> str:
    breaks = line_breaks(text)
    if len(breaks) > 1:
        text = text[: breaks[-1] + 1]  # a line without its end may be cut short
    judged = breaks[: max(3, min(_JUDGED_ROWS, int(np.searchsorted(breaks, _JUDGED_BYTES))))]
    text = text if len(judged) == len(breaks) else text[: judged[-1] + 1]
    if _ONE_COLUMN.fullmatch(text):
        return _for_one_column(text, source, file)

    wanted = wanted_names(source)
    splits = [split for candidate in _CANDIDATES if (split := _split(text, Delimiter(candidate, quoting), wanted))]
    marked = [split for split in splits if split.delimiter != WHITESPACE]
    if not marked:
        return WHITESPACE if splits and (splits[0].figures or splits[0].regular_share == 1) else ","
    most_regular = max(split.regular_share for split in marked)

    def merit(split: _Split) -> tuple[float, ...]:
        is_tabbed = split.delimiter == "\t" and split.regular_share == most_regular
        return split.shows_names, -split.stray_quotes, is_tabbed, split.figures, split.regular_share

    best, spaced = max(marked, key=merit), splits[-1]
    # Numbers that are lined up with tabs, or that have decimal commas.
    is_better = spaced.regular_share > best.regular_share or (best.delimiter == "," and not best.only_figures)
    return WHITESPACE if spaced.delimiter == WHITESPACE and spaced.only_figures and is_better else best.delimiter


def _for_one_column(text: bytes, source: Source, file: str) -> str:
    """The delimiter for a name above lines such as `1,5`. A semicolon leaves the comma to be a decimal mark."""
    if source.decimal == "," or not all(b"," in line for line in text.splitlines()[1:] if line.strip()):
        return ";"
    raise UnclearError(
        f"{file} may hold one column with decimal commas, or two columns.\n"
        'Set source.decimal = "," for the first, or source.delimiter = "," for the second.',
        {"source.decimal": ","},
    )


def _split(text: bytes, candidate: Delimiter, wanted: set[str]) -> _Split | None:
    if not any(separator in text for separator in candidate.separators):
        return None
    records = whole_records(text, candidate, is_all=False)
    if not len(records) or records.usual_width == 1:
        return None
    rows = np.flatnonzero(records.widths == records.usual_width)
    if len(rows) < len(records) / 2 and np.mean(records.widths[rows[0] :] > 1) < 0.8:
        return None
    first = records.fields(rows[0]) if wanted else []
    last = [list(map(without_unit, records.fields(row, _JUDGED_FIELDS))) for row in rows[-10:]]
    return _Split(
        candidate.written,
        shows_names=not wanted.isdisjoint(map(column_key, first)),
        stray_quotes=records.stray_quotes,
        regular_share=len(rows) / len(records),
        figures=sum(is_figure(field) for row in last for field in row) * len(rows) // len(last),
        only_figures=all(map(is_figure, last[-1])),
    )
