"""How a text table was saved: its encoding, its delimiter, what stands above it, and its decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.faults import shown
from batchloom.core.roles import check_column_count
from batchloom.core.settings import Source
from batchloom.core.wording import quoted
from batchloom.storage.sources.header import Header, find_header, is_figure
from batchloom.storage.sources.quoting import quote_bounds
from batchloom.storage.sources.reader import Input
from batchloom.storage.sources.records import WHITESPACE, Delimiter, Records
from batchloom.storage.sources.text import TextFile, line_breaks

_HEAD_BYTES = 64 << 10
_HEAD_LINES = 12
_JUDGED_ROWS = 60
_JUDGED_FIELDS = 40
_CANDIDATES = ("\t", ";", "|", ",", WHITESPACE)  # the less a character is used inside values, the earlier
_OF_FORMAT = {"tsv": "\t", "whitespace": WHITESPACE}
_SPELLED = {"\\t": "\t", "tab": "\t", "whitespace": WHITESPACE, "\\s+": WHITESPACE}

_ONE_COLUMN = re.compile(rb"[^,;\t\r\n\d][^,;\t\r\n]*(?:[\r\n]++-?\d++(?:,\d++)?)+\s*")
_EITHER_MARK = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_MARK = {
    mark: re.compile(rf"[-+\u2212]?(\d*|\d{{1,3}}([{other}\s']\d{{3}})+)[{mark}]\d+([eE][-+]?\d+)?")
    for mark, other in (".,", ",.")
}


@dataclass(frozen=True)
class Dialect:
    body: TextFile
    """The file from its first data row on."""
    delimiter: Delimiter
    header: Header
    sample: bytes
    """The first data rows, tidied, without those of another width."""


def detect_dialect(input: Input, source: Source) -> Dialect | None:
    """None for a file with nothing in it."""
    file = TextFile.detect(input.location, source.encoding)
    file = _after_lines(file, source.skip_rows or 0)
    raw, is_all = file.head(_HEAD_BYTES, _HEAD_LINES)
    given = _OF_FORMAT.get(input.format) or _given_delimiter(source)
    if excel_line := re.match(rb'"?sep=([^\r\n])"?[,;\t]*[\r\n]', raw):
        given = given or excel_line[1].decode("latin-1")
        file = _after_lines(file, 1)
        raw, is_all = file.head(_HEAD_BYTES, _HEAD_LINES)
    text = file.decode(raw, file.line)
    if text.lstrip().startswith((b'{"', b"[{", b"{\n", b"[\n", b"<?xml", b"<!DOCTYPE", b"<html")):
        raise InputError(f"{file.name} is JSON, XML or HTML, not a table.\nSave the data as CSV or Parquet.")

    delimiter = Delimiter(given or _detect_delimiter(text))
    records = _whole_records(text, delimiter, is_all)
    if not len(records):
        if is_all:
            return None
        raise InputError(
            f"{file.name} starts with more than {_HEAD_BYTES >> 10} KiB of empty rows.\n"
            "Remove them, or pass over them with source.skip_rows."
        )
    width = _usual_width(records)
    check_column_count(width, file.name)
    header = find_header(records, width, source, file)

    line = int(records.lines[header.first_row]) if header.first_row < len(records) else None
    start = len(raw) if line is None else _line_start(raw, line)
    lines = len(line_breaks(raw[:start]))
    body = replace(file, start=file.start + start, line=file.line + lines, separators=delimiter.separators)
    rows = np.flatnonzero(records.widths == len(header.names))
    sample = b"".join(records.text[records.starts[row] : records.stops[row]] for row in rows[rows >= header.first_row])
    return Dialect(body, delimiter, header, sample)


def detect_decimal(values: Iterable[str], delimiter: Delimiter, file: str) -> str | None:
    """The mark that the numbers show. None where they do not tell, and a point is taken."""
    votes: Counter[str] = Counter()
    unsure = []
    for value in values:
        if _EITHER_MARK.fullmatch(value):
            unsure.append(value)
        else:
            votes.update(mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(value))
    if votes:
        return "," if votes[","] > votes["."] else None if votes[","] else "."
    with_comma = next((value for value in unsure if "," in value), None)
    if with_comma is None:
        return None
    if delimiter.written == ";" and all("," in value for value in unsure):
        return ","  # semicolons are chosen because the comma is taken
    raise InputError(
        f"{file}: {shown(with_comma)} may have a decimal comma or a thousands separator.\n"
        'Set source.decimal = "," for the first, or source.decimal = "." for the second.'
    )


def _given_delimiter(source: Source) -> str | None:
    if source.delimiter is not None and re.search(r'["\r\n\0]', source.delimiter):
        raise InputError(
            f'source.delimiter = {quoted(source.delimiter)} cannot separate fields.\nGive one such as ";".'
        )
    return _SPELLED.get(source.delimiter or "", source.delimiter)


@dataclass(frozen=True)
class _Split:
    """What one delimiter makes of the first rows."""

    delimiter: str
    regular_share: float
    figures: int
    only_figures: bool


def _detect_delimiter(text: bytes) -> str:
    # Of a very wide table the start tells as much as the whole.
    breaks = line_breaks(text)
    judged = breaks[: max(3, min(_JUDGED_ROWS, int(np.searchsorted(breaks, 16 * _HEAD_BYTES))))]
    text = text if len(judged) == len(breaks) else text[: judged[-1] + 1]
    if _ONE_COLUMN.fullmatch(text):
        return ";"  # so that a comma is the decimal mark

    splits = [split for candidate in _CANDIDATES if (split := _split(text, candidate))]
    marked = [split for split in splits if split.delimiter != WHITESPACE]
    if not marked:
        return WHITESPACE if splits and (splits[0].figures or splits[0].regular_share == 1) else ","
    best = max(marked, key=lambda split: (split.delimiter == "\t", split.figures, split.regular_share))
    spaced = splits[-1]
    # Numbers that are lined up with tabs, or that have decimal commas.
    is_better = spaced.regular_share > best.regular_share or (best.delimiter == "," and not best.only_figures)
    return WHITESPACE if spaced.delimiter == WHITESPACE and spaced.only_figures and is_better else best.delimiter


def _split(text: bytes, candidate: str) -> _Split | None:
    if not any(separator in text for separator in Delimiter(candidate).separators):
        return None
    records = _whole_records(text, Delimiter(candidate), is_all=False)
    if not len(records) or (width := _usual_width(records)) == 1:
        return None
    rows = np.flatnonzero(records.widths == width)
    if len(rows) < len(records) / 2 and np.count_nonzero(records.widths[rows[0] :] > 1) < 0.8 * (
        len(records) - rows[0]
    ):
        return None
    fields = [records.fields(row, _JUDGED_FIELDS) for row in rows[-10:]]
    figures = sum(is_figure(field) for row in fields for field in row)
    return _Split(
        candidate, len(rows) / len(records), figures * len(rows) // len(fields), all(map(is_figure, fields[-1]))
    )


def _whole_records(text: bytes, delimiter: Delimiter, is_all: bool) -> Records:
    text = delimiter.tidied(text)
    records = Records(text, delimiter.byte)
    if len(quote_bounds(text, delimiter.byte)) % 2 and not is_all and len(records) > 1:
        return Records(text[: records.starts[-1]], delimiter.byte)
    return records


def _usual_width(records: Records) -> int:
    """Later rows weigh more, since titles and notes come first. Of two lines, the wider one counts."""
    if len(records) <= 2:
        return int(records.widths.max())
    widths, which = np.unique(records.widths, return_inverse=True)
    return int(widths[np.bincount(which, np.linspace(1, 1.9, len(records))).argmax()])


def _line_start(text: bytes, line: int) -> int:
    return int(line_breaks(text)[line - 1]) + 1 if line else 0


def _after_lines(file: TextFile, count: int) -> TextFile:
    while count:
        text, is_all = file.head(_HEAD_BYTES, 2)
        passed = min(count, len(line_breaks(text)))
        length = len(text) if is_all and passed < count else _line_start(text, passed)
        file, count = replace(file, start=file.start + length, line=file.line + passed), 0 if is_all else count - passed
    return file
