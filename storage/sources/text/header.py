"""Which of a text table's first records names the columns, if any does."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import dropwhile, pairwise, takewhile, zip_longest

import numpy as np

from batchloom.core.columns.bad_rows import shown
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.columns.numbers import IN_BRACKETS, MAYBE_NO_VALUE, NO_VALUE, text_markers, without_unit
from batchloom.core.columns.roles import ROLES, columns_in, distinct_names
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.settings import Source
from batchloom.core.wording import counted
from batchloom.storage.sources.text.pieces import TextFile
from batchloom.storage.sources.text.records import Records

COMMENT = r"(?:#|//|!|(?:%|;+|\*+|--) )"  # at the start of a line

_MOST_HEADER_ROWS = 4  # that are guessed
_FEWEST_OF_AN_AXIS = 10  # without an id and a label, chance puts one row in 20,000 in order
_JUDGED_ROWS = 100
_JUDGED_FIELDS = 20_000  # in all those rows together

_RULE = re.compile("-+|=+")  # under a name, as a database's shell draws it
_FIGURE = re.compile(
    r"[-+\u2212]?(\d[\d.,]*(?<![.,]{2})(?<!,)|[.,]\d+)([eE][-+]?\d+)?|\d+([-/.:]\d+)+([T ][\d:.]+(Z|[-+][\d:]+)?)?"
    rf"|[-+]?inf(inity)?|true|false|{IN_BRACKETS}",
    re.IGNORECASE,
)
_DATE = re.compile(r"(\d{4}-\d\d(-\d\d)?|\d\d?([-/.])\d\d?\3\d{2,4})([T ].*)?")
_UNIT = (
    "(?:[kMGmcdnh\u00b5\u03bc]?(?:[mglLsWVAJNB]|Wh|Pa|Hz|bar|mol)|[hdtK]|min|sec|days|years|lbs?|oz|ft|in|mi|mph|rpm"
    "|pp[mb]|psi|dB|pcs|(?:°|deg ?)[CF]?|[-%‰$€£¥]|USD|EUR|GBP|UTC)[23²³]?"
)
_UNITS = re.compile(rf"\[[^\d\]][^\]]*\]|\(?{_UNIT}(?:[/*· ]{_UNIT})*\)?")


@dataclass(frozen=True)
class Header:
    names: tuple[str, ...]
    first_row: int
    """The record that the data starts with."""
    row_names: tuple[str, ...] = ()
    """A first column without a name, as R and pandas write one."""
    padding: tuple[str, ...] = ()
    """Last columns with neither a name nor values, which a delimiter at the end of each line makes."""
    rows_of_words: int = 0
    """How many rows from `first_row` on have no number where the others have, as a row of tickers."""


def is_figure(field: str) -> bool:
    """Whether a field looks like a number or a date, and so not like a name."""
    return _FIGURE.fullmatch(field if field.isascii() else unicodedata.normalize("NFKC", field)) is not None


def wanted_names(source: Source) -> set[str]:
    columns = (column for role in ROLES for column in columns_in(source, role))
    return {column_key(column) for column in columns if isinstance(column, str) and not column.isdigit()}


def find_header(records: Records, width: int, source: Source, file: TextFile) -> Header:
    if not source.names:
        return _written_header(records, width, source, file)
    names = list(source.names)
    firsts = (records.fields(row) for row in range(min(len(records), _JUDGED_ROWS)))
    is_written = source.header is None and any(
        list(map(column_key, row)) == list(map(column_key, names)) for row in firsts
    )
    has_header = is_written or source.header or source.header_rows > 1
    found = _written_header(records, width, source.model_copy(update={"header": bool(has_header)}), file)
    if not len(found.names) - len(found.padding) <= len(names) <= len(found.names):
        raise InputError(
            f"{file.name} has {counted(len(found.names), 'column')}, and source.names has {len(names):,}.\n"
            "Give a name for each column."
        )
    named = tuple(distinct_names(names + [""] * (len(found.names) - len(names))))
    return Header(named, found.first_row, padding=named[len(names) :])


def _written_header(records: Records, width: int, source: Source, file: TextFile) -> Header:
    count = min(len(records), _JUDGED_ROWS, max(8, _JUDGED_FIELDS // width))
    head = _Head([records.fields(row, 2 * width + 1) for row in range(count)], width, source)
    row = None if source.header is False else head.header_row()
    if source.header_rows > 1:
        if (row := head.first_of_header_rows(row)) is None:
            raise InputError(
                f"{file.name} has data within its first {source.header_rows} rows, which source.header_rows takes for "
                "the header.\nCount the row of names and those below it, or set source.header = true if that is right."
            )
        rows = head.written[row : row + source.header_rows]
        return head.header(_joined_names([_without_comment_mark(each, width) for each in rows]), row + len(rows), True)
    if row is None:
        row = head.first_after_titles()
        if source.header is None and (sign := head.sign_of_names(row)):
            raise UnclearError(
                f"{file.name}, line {file.line + records.lines[row]:,} may be a header or data: {sign[0]}.\n"
                "Set source.header = true if it names the columns, or source.header = false if it does not.",
                {"source.header": sign[1]},
            )
        if not source.header:
            return head.header([""] * width, row, named=False)
    return head.header(_without_comment_mark(head.written[row], width), row + 1 + head.holds_units(row + 1), named=True)


class _Head:
    def __init__(self, rows: list[list[str]], width: int, source: Source) -> None:
        self.written, self.width, self.source = rows, width, source
        self.rows = _without_units(rows, width)
        self.markers = set(text_markers(source))
        self.body = [row for row in self.rows[1:] if len(row) == width]
        self.body = list(dropwhile(_is_comment, self.body)) or self.body
        self.figure_columns = [
            position for position, column in enumerate(zip(*self.body, strict=True)) if self._mostly_figures(column)
        ]

    def header_row(self) -> int | None:
        """The row that has the names which the pipeline uses, or else the first with words above the numbers."""
        wanted = wanted_names(self.source) if self.source.header_rows == 1 else set()
        above_data = []
        for number, row in enumerate(self.rows):
            names = _without_comment_mark(row, self.width)
            # "# Title" above two columns is not a header that lacks the name of the first.
            if self._fits(names) and not (_is_comment(row) and len(names) == 1 < self.width):
                above_data.append((number, names))
                if wanted and wanted <= column_keys(names):
                    return number
            if self._is_data(row):
                break
        if self.source.header and self.source.skip_rows is not None:
            return 0
        # Titles and notes that a spreadsheet has padded name fewer columns than the header does.
        candidates = [(number, names) for number, names in above_data if self._are_names(names, number)]
        # A comment may happen to have as many fields as the table, so it yields to words below it.
        last_plain = max((number for number, names in candidates if self._is_plain(number, names)), default=0)
        candidates = [each for each in candidates if each[0] >= last_plain or not _is_comment(self.rows[each[0]])]

        def merit(candidate: tuple[int, list[str]]) -> tuple[int, bool]:
            number, names = candidate
            return sum(map(bool, names)), not (_is_comment(self.rows[number]) and _is_prose(names))

        return max(candidates, key=merit)[0] if candidates else None

    def _is_plain(self, number: int, names: list[str]) -> bool:
        return not _is_comment(self.rows[number]) and not all(map(is_figure, filter(None, names)))

    def first_of_header_rows(self, names_row: int | None) -> int | None:
        """Where a header of several rows starts. None if the data leaves it no room."""
        start = self.first_after_titles() if names_row is None else names_row
        data = next((number for number, row in enumerate(self.rows) if self._is_data(row)), None)
        if self.source.header or data is None or data - start >= self.source.header_rows:
            return start
        start = data - self.source.header_rows
        return start if start >= 0 and self._fits(self.rows[start]) else None

    def first_after_titles(self) -> int:
        """The first row of a table without a header. Only comments and lone titles are passed over."""
        for number, row in enumerate(self.rows):
            is_title = self.width > 1 and len(row) == 1 and not is_figure(row[0])
            if not is_title and not (_is_comment(row) and not self._is_data(row)):
                return number
        return 0

    def sign_of_names(self, number: int) -> tuple[str, bool] | None:
        """Why a row that has numbers may yet be a header, and whether that is the likelier case."""
        if len(self.rows[number]) == self.width and (words := self._words(self.rows[number])):
            sign = f"it has numbers, but also {shown(words[0])} in a column of numbers"
            return sign, not MAYBE_NO_VALUE.fullmatch(words[0])
        if self._is_an_axis(number):
            return "its numbers only rise or only fall, as years or wavelengths do, and those below it do not", True
        return None

    def _is_an_axis(self, number: int) -> bool:
        """Whether a row's numbers are in order, and those of no other row are."""

        def is_in_order(row: list[str]) -> bool:
            with suppress(ValueError, IndexError):
                values = [float(row[place].replace(",", ".")) for place in self.figure_columns[1:-1]]
                return len(set(values)) == len(values) and sorted(values) in (values, values[::-1])
            return False

        first, *others = self.rows[number:]
        is_judged = len(self.figure_columns) >= _FEWEST_OF_AN_AXIS and len(others) > 1
        return is_judged and is_in_order(first) and not any(map(is_in_order, others))

    def header(self, written: list[str], first_row: int, named: bool) -> Header:
        body = [row for row in self.rows[first_row:] if len(row) == self.width]
        filled = max((_filled_width(row) for row in body), default=self.width)
        if len(written) == self.width - 1 and filled == self.width and body:
            written = ["", *written]
        if len(written) == _filled_width(written) > self.width:
            return Header(tuple(distinct_names(written)), first_row)
        written = (written + [""] * self.width)[: self.width]
        names = distinct_names(written)
        has_row_names = named and not written[0] and self.width > 1
        padding = names[max(filled, _filled_width(written)) :]
        words = len(list(takewhile(self._has_only_words, range(first_row, len(self.rows)))))
        words = words if named and words < _MOST_HEADER_ROWS else 0
        return Header(tuple(names), first_row, tuple(names[:has_row_names]), tuple(padding), words)

    def holds_units(self, number: int) -> bool:
        """Whether a row has nothing but known units above the numbers, or numbers the columns as (1), (2), (3)."""
        if number + 1 >= len(self.rows) or len(row := self.written[number]) != self.width:
            return False
        if self.width > 1 and row == [f"({place + 1})" for place in range(self.width)]:
            return True
        units = [row[place] for place in self.figure_columns if row[place]]
        are_units = all(_UNITS.fullmatch(unit) and not self._is_missing(unit) for unit in units)
        is_alone = len(units) == sum(map(bool, row)) and not self._has_only_words(number + 1)
        # Where bad rows are skipped it is one of them, and keeps its row number.
        return units not in ([], ["-"]) and are_units and is_alone and self.source.on_bad_row == "error"

    def _has_only_words(self, number: int) -> bool:
        row = self.rows[number]
        if len(row) != self.width:
            return False
        if all(map(_RULE.fullmatch, row)) and max(map(len, row)) > 2:
            return True
        if any(self._shares_a_word(row, other) for other in self.rows[number + 1 :]):
            return False
        words = [
            word
            for word in self._words(row)
            if not re.fullmatch(r"\(\d+\)", word) and not MAYBE_NO_VALUE.fullmatch(word)
        ]
        return len(words) > sum(is_figure(row[place]) for place in self.figure_columns)

    def _fits(self, names: list[str]) -> bool:
        if _filled_width(names) <= self.width <= len(names):
            return True
        if not self.body or all(_filled_width(row) <= len(names) for row in self.body):
            return len(names) <= self.width
        # One name short: the first column is then the rows' names, which are distinct.
        rows = [row for row in self.body if self._is_data(row)] or self.body
        return len(names) == self.width - 1 and len({row[0] for row in rows}) == len(rows)

    def _is_data(self, row: list[str]) -> bool:
        """Whether a row has figures where the others do. A padded note such as `Rows,20,,` is no data."""
        if len(row) != self.width or not self.figure_columns or self._words(row):
            return False
        return any(is_figure(row[place]) for place in self.figure_columns) and (
            row[-1] != "" or sum(map(bool, row)) > 2
        )

    def _are_names(self, names: list[str], number: int) -> bool:
        below = [row for row in self.rows[number + 1 :] if len(row) == self.width]
        gap = [""] * (self.width - len(names))
        names = gap + names if below and below[0][-1] else names + gap
        # A column `y` may hold y and n. Where every column of numbers has a word of its own, that is chance.
        names_all_figures = len(names) >= self.width and len(set(self._words(names))) == len(self.figure_columns) > 1
        if not names_all_figures and any(self._shares_a_word(names, row) for row in below):
            return False
        if not self.figure_columns:
            above = (row for row in self.rows[:number] if not (_is_comment(row) and _is_prose(row)))
            is_first_full_row = all(sum(map(bool, row)) < sum(map(bool, names)) for row in above)
            return is_first_full_row and not any(map(is_figure, names))
        figures = [names[place] for place in self.figure_columns if is_figure(names[place])]
        # The days of a wide file: dates above columns that hold none.
        dates = [place for place in self.figure_columns if _DATE.fullmatch(names[place])]
        if (
            below
            and 2 * len(dates) > len(figures)
            and not any(_DATE.fullmatch(row[at]) for row in below for at in dates)
        ):
            return True
        return len(self._words(names)) > len(figures) or self._count_up(figures, names, below)

    def _shares_a_word(self, names: list[str], row: list[str]) -> bool:
        """Whether a row repeats a word of `names`, as it would a class. A whole repeated header does not count."""
        same = (name for name, value in zip(names, row, strict=False) if name == value and name not in self.markers)
        return names != row and not all(is_figure(name) or not name.strip(",;|") for name in same)

    def _count_up(self, figures: list[str], names: list[str], below: list[list[str]]) -> bool:
        """Whether the names are such as 0, 1, 2 or 2019, 2020, 2021, above rows that are unlike them."""
        if not below or len(figures) < 2 or not _consecutive(figures[:-1] if len(figures) > 9 else figures):
            return False
        if self._words(names) or (not names[0] and figures[0] == "0"):
            return True
        values = [[row[place] for place in self.figure_columns if is_figure(row[place])] for row in below[:5]]
        has_fractions = all(any(re.search(r"\d[.,]\d", value) for value in row) for row in values)
        return (len(figures) > 2 and has_fractions) or (
            len(figures) > 9 and not any(_consecutive(r[:9]) for r in values)
        )

    def _words(self, row: Sequence[str]) -> list[str]:
        """What a row has in the columns of figures that is neither a figure nor missing."""
        fields = (row[place] for place in self.figure_columns)
        return [field for field in fields if not self._is_missing(field) and not is_figure(field)]

    def _is_missing(self, field: str) -> bool:
        """Whether a field is a missing value. Na and Nat are likelier to name a column."""
        return field in self.markers or (not field.isalpha() and NO_VALUE.fullmatch(field) is not None)

    def _mostly_figures(self, column: Sequence[str]) -> bool:
        there = [field for field in column if not self._is_missing(field)]
        figures = sum(map(is_figure, there))
        return figures > 0 and figures >= len(there) - 1 - len(there) // 4


def _without_units(rows: list[list[str]], width: int) -> list[list[str]]:
    """Drop the units in columns of amounts and percentages only, since above plain numbers "95%" is a name."""
    last = [row for row in rows[1:][-5:] if len(row) == width]
    places = {place for row in last for place, field in enumerate(row) if without_unit(field) != field}
    return [[without_unit(field) if place in places else field for place, field in enumerate(row)] for row in rows]


def _joined_names(rows: list[list[str]]) -> list[str]:
    """The first row's names. Where they repeat or are absent, those below tell the columns apart."""
    names, *lower = (list(row) for row in zip(*zip_longest(*rows, fillvalue=""), strict=True))
    for row in lower:
        if row[0] and not any(row[1:]):
            names[0] = row[0]  # pandas gives the name of the index a row of its own
        else:
            counts = Counter(names)
            pairs = zip(names, row, strict=True)
            names = [name if name and counts[name] == 1 else f"{name} {below}".strip() for name, below in pairs]
    return names


def _is_comment(row: list[str]) -> bool:
    return re.match(COMMENT, row[0]) is not None


def _is_prose(row: list[str]) -> bool:
    return len(" ".join(row).split()) > 2 * len(row) + 1


def _consecutive(figures: Sequence[str]) -> bool:
    return all(figure.isascii() and figure.isdigit() and len(figure) < 10 for figure in figures) and all(
        int(later) == int(earlier) + 1 for earlier, later in pairwise(figures)
    )


def _filled_width(row: Sequence[str]) -> int:
    return int(np.flatnonzero([True, *map(bool, row)])[-1])


def _without_comment_mark(row: list[str], width: int) -> list[str]:
    """A row without its comment mark, since NumPy writes its header as a comment."""
    if row[0] == "#" and len(row) == width + 1:
        return row[1:]
    return [row[0].removeprefix("# "), *row[1:]]
