"""What a workbook's XML says of a sheet, and the library that reads the cells does not."""

import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from batchloom.storage.sources.files import damaged, open_raw
from batchloom.storage.sources.reader import Input
from batchloom.storage.sources.stored import open_archive

Cell = tuple[int, int]

_FORMULA = re.compile(rb'<c r="([A-Z]+)\d+"([^>]*)>\s*<f\b[^>]*?(?:/>|>[^<]*</f>)\s*(?:<v>([^<]*))?')
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def uncalculated_columns(input: Input, sheet: str) -> list[str]:
    """The letters of those whose formulas all lack a result: openpyxl saves none, and XlsxWriter saves 0."""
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


def merged_in_open_document(input: Input, sheet: str) -> Iterator[tuple[Cell, Cell]]:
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
    """Empty where the workbook is of a kind that has none."""
    with open_raw(input.location) as file:
        if not zipfile.is_zipfile(file):
            return b""
    with open_archive(input.location, input.name) as archive:
        return archive.read(name) if name in archive.namelist() else b""
