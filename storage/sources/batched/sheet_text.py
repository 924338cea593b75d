"""A sheet's cells as a text table."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cache
from itertools import islice
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.storage.sources.batched.sheet_xml import merged_in_open_document
from batchloom.storage.sources.files import Converted
from batchloom.storage.sources.reader import Input

_MAY_BE_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")
_MOST_EMPTY_ROWS = 10_000
_DRIFT_MICROSECONDS = 100_000


def as_tsv(input: Input, sheet: Any, source: Source, most_rows: int | None = None) -> Input:
    """With a line for each row, so that messages give the sheet's own numbers."""

    @cache
    def has_whole_seconds(column: int) -> bool:
        """A time is a fraction of a day, so a column that was filled by adding hours drifts by milliseconds."""
        cells = (row[column] for row in islice(sheet.iter_rows(), most_rows))
        parts = (cell.microsecond for cell in cells if isinstance(cell, datetime | time))
        return not any(_DRIFT_MICROSECONDS <= part <= 1_000_000 - _DRIFT_MICROSECONDS for part in parts)

    def spelled(column: int, cell: Any) -> str:
        is_drifted = getattr(cell, "microsecond", 0) and has_whole_seconds(column)
        return _spelled(_to_the_second(cell) if is_drifted else cell, source.decimal or ".")

    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    rows = islice(_rows(input, sheet), most_rows) if sheet else ()
    writer.writerows(map(spelled, range(len(row)), row) for row in rows)
    return replace(input, location=Converted.of(input.location, text.getvalue().encode()), format="tsv")


def _rows(input: Input, sheet: Any) -> Iterator[list[Any]]:
    """A cell that is merged with those below it stands for each of them."""
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or merged_in_open_document(input, sheet.name):
        merged.setdefault(top, []).append((left - sheet.start[1], bottom))
    spanning: list[tuple[int, int, Any]] = []
    empty_rows = 0
    for number, row in enumerate(sheet.iter_rows()):
        spanning = [span for span in spanning if span[1] >= number]
        spanning += [(column, end, row[column]) for column, end in merged.get(number, ()) if 0 <= column < len(row)]
        for column, _, value in spanning:
            row[column] = value
        if (is_empty := row.count("") == len(row)) or empty_rows <= _MOST_EMPTY_ROWS:
            empty_rows = empty_rows + 1 if is_empty else 0
        else:
            raise InputError(
                f"{input.name}, row {number + 1:,} comes after {empty_rows:,} empty rows, and the limit is "
                f"{_MOST_EMPTY_ROWS:,}.\nRemove the stray cell, or the empty rows."
            )
        if empty_rows <= _MOST_EMPTY_ROWS:
            yield row


def _to_the_second(cell: datetime | time) -> datetime | time:
    if isinstance(cell, time):
        moment = datetime.combine(date.min, cell) + timedelta(seconds=0.5)
        return moment.time().replace(microsecond=0) if moment.date() == date.min else cell  # its day is not in it
    return (min(cell, datetime.max - timedelta(seconds=1)) + timedelta(seconds=0.5)).replace(microsecond=0)


def _spelled(cell: Any, decimal: str) -> str:
    """Dates and times come out in ISO 8601. The library gives an error cell as an empty one."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    text = repr(cell).removesuffix(".0")
    # Beside text cells with a decimal comma, 1.234 would be taken for 1234.
    return (f"{text}0" if _MAY_BE_THOUSANDS.fullmatch(text) else text).replace(".", decimal)
