"""Excel and OpenDocument workbooks. A sheet is laid out as freely as a text table, so it is read as one."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.names import find_columns
from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.unclear import UnclearError
from batchloom.core.wording import listed, quoted
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Scan
from batchloom.storage.sources.search_doubts import are_one_table
from batchloom.storage.sources.sheets import as_tsv, chosen_sheet, uncalculated_columns
from batchloom.storage.sources.text import delimited
from batchloom.storage.sources.text.dialect import detect_dialect

_DAYS_1955, _DAYS_2065 = 20_090, 60_268
_TIMES_AS_LONG = 5
_JUDGED_ROWS = 100


def open_input(input: Input, source: Source) -> Opened | None:
    with _as_text(input, source, *chosen_sheet(input, source.sheet)) as text:
        opened = delimited.open_input(text, source)
    read = partial(_read, input, source.model_copy(update={"path": ()}))
    return Opened(opened.layout, lambda block_bytes: [partial(read, block_bytes)]) if opened else None


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    sheet, rivals = chosen_sheet(input, source.sheet)
    heights = {name: other.height for name in rivals if (other := chosen_sheet(input, name)[0]).width > 1}
    if heights and heights[longest := max(heights, key=heights.__getitem__)] > _TIMES_AS_LONG * sheet.height:
        cause = f"{input.name}: the sheet {quoted(longest)} has many more rows than the first"
        raise UnclearError(f"{cause}.\nChoose one with source.sheet.", {"source.sheet": longest})
    if doubt := _unread_sheets(input, source, sheet, rivals):
        raise UnclearError(f"{input.name}: {doubt}", {"source.sheet": sheet.name})
    with _as_text(input, source, sheet, rivals) as text:
        return delimited.sample(text, source, cells)


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    sheet, _ = chosen_sheet(input, source.sheet)
    return sheet.height if sheet else 0, True


def _read(input: Input, source: Source, block_bytes: int) -> Iterator[Block]:
    sheet, others = chosen_sheet(input, source.sheet)
    remarks = list(_doubts(input, source, sheet, others))
    with _as_text(input, source, sheet, others) as text:
        del sheet  # its cells take many times the memory of the text
        blocks = (block for part in Scan.of(delimited.open_input(text, source), block_bytes).parts for block in part())
        for first in islice(blocks, 1):
            yield replace(first, remarks=(*first.remarks, *remarks))
        yield from blocks


def _doubts(input: Input, source: Source, sheet: Any, others: list[str]) -> Iterator[Remark]:
    if doubt := _unread_sheets(input, source, sheet, others):
        yield Remark("unread-data", doubt)
    if _may_be_serial_dates(input, sheet, source):
        yield Remark(
            "serial-dates",
            "source.time holds numbers that may be dates, and they are read as a counter. "
            'Format the cells as dates, or set source.time_format = "counter".',
        )
    if columns := uncalculated_columns(input, sheet.name):
        yield Remark(
            "uncalculated-formulas",
            f"the formulas in column {listed(columns)} were never calculated, so they read as 0 or as missing. "
            "Open the workbook in a spreadsheet and save it, or write values in their place.",
        )


def _unread_sheets(input: Input, source: Source, sheet: Any, others: list[str]) -> str | None:
    """A doubt if the table goes on in another sheet. One with other columns is another table."""

    def names(sheet: Any) -> Sequence[str]:
        with suppress(InputError):
            dialect = detect_dialect(as_tsv(input, sheet, source, _JUDGED_ROWS), source)
            return dialect.header.names if dialect else ()
        return ()

    read = names(sheet) if others else ()
    if alike := [name for name in others if are_one_table(read, names(chosen_sheet(input, name)[0]))]:
        return (
            f"the sheet {quoted(sheet.name)} is read, and not {listed(list(map(quoted, alike)))} with the same columns."
            " Choose one with source.sheet, or save each as a file of its own to read them all."
        )
    return None


def _may_be_serial_dates(input: Input, sheet: Any, source: Source) -> bool:
    """A date that has lost its format is a number of days."""
    if source.time_format is not None or len(source.time) != 1:
        return False
    # What is wrong with the table is told when it is parsed.
    with suppress(InputError, ValueError):
        if rows := delimited.sample(as_tsv(input, sheet, source, _JUDGED_ROWS), source):
            [time] = source.time
            at = time if isinstance(time, int) else find_columns([time], rows.column_names)[0]
            cells = rows.column(at).to_pylist() if at in range(rows.num_columns) else []
            days = [float(cell.replace(",", ".")) for cell in cells if cell]
            return bool(days) and _DAYS_1955 <= min(days) <= max(days) <= _DAYS_2065
    return False


@contextmanager
def _as_text(input: Input, source: Source, sheet: Any, others: list[str]) -> Iterator[Input]:
    hint = f"the sheet {quoted(sheet.name)} is read, not {listed(list(map(quoted, others)))}" if others else ""
    converted = as_tsv(input, sheet, source)
    del sheet
    try:
        yield converted
    except InputError as error:
        if hint:
            error.args = (f"{error} Or set source.sheet: {hint}.",)
        raise
