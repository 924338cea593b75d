"""Excel and OpenDocument workbooks. A sheet is laid out as freely as a text table, so it is read as one.

The library that reads the cells tells neither of uncalculated formulas nor of OpenDocument's merges, so the XML does.
"""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from functools import cache, partial
from itertools import islice
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Block
from batchloom.core.columns.names import find_columns
from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.settings import Source
from batchloom.core.wording import listed, nearest, quoted
from batchloom.storage.sources.files import (
    COMPRESSED_SUFFIX,
    Converted,
    check_decompressed_size,
    damaged,
    open_archive,
    open_raw,
    refuse_compressed,
)
from batchloom.storage.sources.reader import SAMPLE_CELLS, Input, Opened, Scan
from batchloom.storage.sources.search_doubts import are_one_table
from batchloom.storage.sources.text import delimited
from batchloom.storage.sources.text.dialect import detect_dialect

_DAYS_1955, _DAYS_2065 = 20_090, 60_268
_TIMES_AS_LONG = 5
_JUDGED_ROWS = 100
# A sheet can only be loaded whole.
MAX_SHEET_CELLS = 20_000_000
MAX_WORKBOOK_BYTES = 1 << 30
_MAY_BE_THOUSANDS = re.compile(r"-?\d{1,3}\.\d{3}")
_MOST_EMPTY_ROWS = 10_000
_DRIFT_MICROSECONDS = 100_000
_FORMULA = re.compile(rb'<c r="([A-Z]+)\d+"([^>]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:<v>([^<]*))?')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def open_input(input: Input, source: Source) -> Opened | None:
    with _as_text(input, source, *_chosen_sheet(input, source.sheet)) as text:
        opened = delimited.open_input(text, source)
    read = partial(_read, input, source.model_copy(update={"path": ()}))
    return Opened(opened.layout, lambda block_bytes: [partial(read, block_bytes)]) if opened else None


def sample(input: Input, source: Source, cells: int = SAMPLE_CELLS) -> ArrowTable | None:
    sheet, rivals = _chosen_sheet(input, source.sheet)
    heights = {name: other.height for name in rivals if (other := _chosen_sheet(input, name)[0]).width > 1}
    if heights and heights[longest := max(heights, key=heights.__getitem__)] > _TIMES_AS_LONG * sheet.height:
        cause = f"{input.name}: the sheet {quoted(longest)} has many more rows than the first"
        raise UnclearError(f"{cause}.\nChoose one with source.sheet.", {"source.sheet": longest})
    if doubt := _unread_sheets(input, source, sheet, rivals):
        raise UnclearError(f"{input.name}: {doubt}", {"source.sheet": sheet.name})
    with _as_text(input, source, sheet, rivals) as text:
        return delimited.sample(text, source, cells)


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    sheet, _ = _chosen_sheet(input, source.sheet)
    return sheet.height if sheet else 0, True


def _read(input: Input, source: Source, block_bytes: int) -> Iterator[Block]:
    sheet, others = _chosen_sheet(input, source.sheet)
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
    if columns := _uncalculated_columns(input, sheet.name):
        yield Remark(
            "uncalculated-formulas",
            f"the formulas in column {listed(columns)} were never calculated, so they read as 0 or as missing. "
            "Open the workbook in a spreadsheet and save it, or write values in their place.",
        )


def _unread_sheets(input: Input, source: Source, sheet: Any, others: list[str]) -> str | None:
    """A doubt if the table goes on in another sheet. One with other columns is another table."""

    def names(sheet: Any) -> Sequence[str]:
        with suppress(InputError):
            dialect = detect_dialect(_as_tsv(input, sheet, source, _JUDGED_ROWS), source)
            return dialect.header.names if dialect else ()
        return ()

    read = names(sheet) if others else ()
    if alike := [name for name in others if are_one_table(read, names(_chosen_sheet(input, name)[0]))]:
        return (
            f"the sheet {quoted(sheet.name)} is read, and not {listed(list(map(quoted, alike)))} with the same columns."
            " Choose one with source.sheet, or save each as a separate file to read them all."
        )
    return None


def _may_be_serial_dates(input: Input, sheet: Any, source: Source) -> bool:
    """Whether the time column may hold dates that have lost their format, and so are numbers of days."""
    if source.time_format is not None or len(source.time) != 1:
        return False
    # What is wrong with the table is told when it is parsed.
    with suppress(InputError, ValueError):
        if rows := delimited.sample(_as_tsv(input, sheet, source, _JUDGED_ROWS), source):
            [time] = source.time
            at = time if isinstance(time, int) else find_columns([time], rows.column_names)[0]
            cells = rows.column(at).to_pylist() if at in range(rows.num_columns) else []
            days = [float(cell.replace(",", ".")) for cell in cells if cell]
            return bool(days) and _DAYS_1955 <= min(days) <= max(days) <= _DAYS_2065
    return False


@contextmanager
def _as_text(input: Input, source: Source, sheet: Any, others: list[str]) -> Iterator[Input]:
    hint = f"the sheet {quoted(sheet.name)} is read, not {listed(list(map(quoted, others)))}" if others else ""
    converted = _as_tsv(input, sheet, source)
    del sheet
    try:
        yield converted
    except InputError as error:
        if hint:
            error.args = (f"{error} Or set source.sheet: {hint}.",)
        raise


def _chosen_sheet(input: Input, wanted: str | int | None) -> tuple[Any, list[str]]:
    """The sheet, or None where all are empty; and the names of others that may have been meant."""
    if not input.files[0].size:
        return None, []
    _check_size(input)
    try:
        with open_raw(input.location) as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, rivals = _first_table(book) if wanted is None else (_named(book, wanted, input.name), [])
    except PasswordError:
        raise InputError(f"{input.name} is protected by a password.\nSave it without one.") from None
    except CalamineError as error:
        if "limit exceeded" in str(error):
            raise _too_large(input.name) from None
        if COMPRESSED_SUFFIX.search(input.name.lower()):
            refuse_compressed(input.location)
        raise damaged(input.name, error) from None
    if sheet and sheet.height * sheet.width > MAX_SHEET_CELLS:
        raise _too_large(input.name)
    return sheet if sheet and sheet.height else None, rivals


def _named(book: CalamineWorkbook, wanted: str | int, file: str) -> Any:
    names = book.sheet_names
    position = wanted if isinstance(wanted, int) else find_columns([wanted], names)[0]
    if position is None or position >= len(names):
        fix = "Positions count from 0, and a name is written in quotes. " if isinstance(wanted, int) else ""
        raise InputError(
            f"{file} has no sheet {quoted(wanted)}, which source.sheet names.\n{fix}{nearest(str(wanted), names)}"
        )
    return book.get_sheet_by_index(position)


def _first_table(book: CalamineWorkbook) -> tuple[Any, list[str]]:
    """The first sheet with a table, and its rivals. One of one column is taken for notes, unless none is wider."""
    chosen, filled = None, {}
    for each in book.sheets_metadata:
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible:
            sheet = book.get_sheet_by_name(each.name)
            if sheet.height:
                filled[each.name] = sheet.width
                chosen = sheet if chosen is None or chosen.width == 1 < sheet.width else chosen
    if chosen is None:
        return None, []
    names = list(filled)
    at = names.index(chosen.name)
    return chosen, [*names[:at], *(name for name in names[at + 1 :] if filled[name] > 1 or chosen.width == 1)]


def _check_size(input: Input) -> None:
    with _archive(input) as archive:
        size = sum(member.file_size for member in archive.infolist()) if archive else input.files[0].size
    check_decompressed_size(size, input.files[0].size, input.name)
    if size > MAX_WORKBOOK_BYTES:
        raise _too_large(input.name)


def _archive(input: Input) -> AbstractContextManager[zipfile.ZipFile | None]:
    """Open the workbook as a ZIP archive. An .xls is none, and gives None."""
    with open_raw(input.location) as file:
        return open_archive(input.location, input.name) if zipfile.is_zipfile(file) else nullcontext()


def _too_large(file: str) -> InputError:
    return InputError(
        f"{file} is past the limits of a workbook: {MAX_SHEET_CELLS:,} cells from a sheet's first to its last, and "
        f"{MAX_WORKBOOK_BYTES >> 30} GiB unpacked.\nRemove any stray cell far from the table, or save the sheet as CSV."
    )


def _as_tsv(input: Input, sheet: Any, source: Source, most_rows: int | None = None) -> Input:
    """A sheet as TSV, with a line for each row, so that messages give the sheet's row numbers."""

    @cache
    def has_whole_seconds(column: int) -> bool:
        """Whether a column's times are whole seconds but for a drift, which comes of adding fractions of a day."""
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
    """A sheet's rows. A cell that is merged with those below it stands for each of them."""
    merged: dict[int, list[tuple[int, int]]] = {}
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or _merged_in_open_document(input, sheet.name):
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
    """A cell as text, with dates and times in ISO 8601. The library gives an error cell as an empty one."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return " ".join(str(cell).splitlines())
    text = repr(cell).removesuffix(".0")
    # Beside text cells with a decimal comma, 1.234 would be taken for 1234.
    return (f"{text}0" if _MAY_BE_THOUSANDS.fullmatch(text) else text).replace(".", decimal)


def _uncalculated_columns(input: Input, sheet: str) -> list[str]:
    """The letters of the columns whose formulas all lack a result: openpyxl saves none, and XlsxWriter saves 0."""
    book = _member(input, "xl/workbook.xml")
    keys = {key for each in _elements(book, input) if each.get("name") == sheet for key in each.attrib.values()}
    links = _elements(_member(input, "xl/_rels/workbook.xml.rels"), input)
    path = next((link.get("Target", "") for link in links if link.get("Id") in keys), "")
    cells = _member(input, path[1:] if path.startswith("/") else f"xl/{path}")
    zero = b"0" if re.search(rb'fullCalcOnLoad="(1|true)"', book) else None
    has_result: dict[bytes, bool] = {}
    for cell in _FORMULA.finditer(cells) if b"</f>" in cells else ():
        letters, attributes, value = cell.groups()
        has_result[letters] = has_result.get(letters) or (value != zero if value else b't="str"' in attributes)
    return [letters.decode() for letters, is_calculated in has_result.items() if not is_calculated]


def _merged_in_open_document(input: Input, sheet: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The first and the last cell of each column of merged cells, as (row, column) from 0."""
    content = _member(input, "content.xml")
    if not re.search(rb'number-rows-spanned="(?!1")', content):
        return
    for table in (each for each in _elements(content, input) if each.tag == f"{_TABLE}table"):
        top = 0
        for row in table.iter(f"{_TABLE}table-row") if table.get(f"{_TABLE}name") == sheet else ():
            left = 0
            for cell in row:
                if (height := _count(cell, "rows-spanned")) > 1:
                    yield (top, left), (top + height - 1, left)
                left += _count(cell, "columns-repeated")
            top += _count(row, "rows-repeated")


def _count(element: ElementTree.Element, what: str) -> int:
    return int(count) if (count := element.get(f"{_TABLE}number-{what}", "")).isdecimal() else 1


def _elements(xml: bytes, input: Input) -> Iterator[ElementTree.Element]:
    try:
        return ElementTree.fromstring(xml).iter() if xml else iter(())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise damaged(input.name, error) from None


def _member(input: Input, name: str) -> bytes:
    """One file of the workbook's archive. It is empty if this kind of workbook has no such file."""
    with _archive(input) as archive:
        return archive.read(name) if archive and name in archive.namelist() else b""
