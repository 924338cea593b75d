"""Opening a workbook, and choosing the sheet to read."""

import zipfile
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetTypeEnum, SheetVisibleEnum

from batchloom.core.columns.names import find_columns
from batchloom.core.errors import InputError
from batchloom.core.wording import nearest, quoted
from batchloom.storage.sources import packing
from batchloom.storage.sources.files import check_decompressed_size, damaged, open_raw, refuse_compressed
from batchloom.storage.sources.reader import Input
from batchloom.storage.sources.stored import open_archive

# A sheet can only be loaded whole.
MAX_SHEET_CELLS = 20_000_000
MAX_WORKBOOK_BYTES = 1 << 30


def chosen_sheet(input: Input, wanted: str | int | None) -> tuple[Any, list[str]]:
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
        if packing.SUFFIX.search(input.name.lower()):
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
    """A sheet of one column is taken for notes, unless there is no wider one."""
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
    size = input.files[0].size
    with open_raw(input.location) as file:
        is_archive = zipfile.is_zipfile(file)
    if is_archive:
        with open_archive(input.location, input.name) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_decompressed_size(size, input.files[0].size, input.name)
    if size > MAX_WORKBOOK_BYTES:
        raise _too_large(input.name)


def _too_large(file: str) -> InputError:
    return InputError(
        f"{file} is past the limits of a workbook: {MAX_SHEET_CELLS:,} cells from a sheet's first to its last, and "
        f"{MAX_WORKBOOK_BYTES >> 30} GiB unpacked.\nRemove any stray cell far from the table, or save the sheet as CSV."
    )
