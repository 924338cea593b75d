"""Which character separates the fields of a text table."""

import re
from dataclasses import dataclass

import numpy as np

from batchloom.core.columns.names import column_key
from batchloom.core.columns.numbers import without_unit
from batchloom.core.settings import Source
from batchloom.core.unclear import UnclearError
from batchloom.storage.sources.text.header import is_figure, wanted_names
from batchloom.storage.sources.text.pieces import line_breaks
from batchloom.storage.sources.text.quoting import Quoting
from batchloom.storage.sources.text.records import WHITESPACE, Delimiter, whole_records

_CANDIDATES = ("\t", ";", "|", ",", WHITESPACE)  # the less a character is used inside values, the earlier
_JUDGED_BYTES = 256 << 10
_JUDGED_ROWS = 60
_JUDGED_FIELDS = 40
_ONE_COLUMN = re.compile(rb"[^,;\t\r\n\d][^,;\t\r\n]*(?:[\r\n]++-?\d++(?:,\d++)?)+\s*")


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


def detect_delimiter(text: bytes, source: Source, quoting: Quoting, file: str) -> str:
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
    """A name above lines such as `1,5`. With semicolons for the delimiter, the comma is a decimal mark."""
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
