"""The first examples of a subset, as `rows` prints them."""

import datetime

from rich.cells import cell_len

from batchloom.cli.display.terminal import out, print_table, say, text
from batchloom.core.wording import counted, printable
from batchloom.reading.dataset import Dataset
from batchloom.reading.version import Version

_EXAMPLES = 10
_WIDEST_CELL = 32
_LAST_STEPS = 3
_SPACING = 2


def print_examples(version: Version, subset: str) -> None:
    """Print as many columns as the terminal holds."""
    examples, columns, room = Dataset(version).table(subset, _EXAMPLES), list[list[str]](), out.width + _SPACING
    for name, column in zip(examples.column_names, examples.columns, strict=True):
        cells = [printable(_cut(each)) for each in (name, *map(_cell, column.to_pylist()))]
        if (room := room - max(map(cell_len, cells)) - _SPACING) < 0 and columns:
            break
        columns.append(cells)
    headings, *rows = zip(*columns, strict=True)
    print_table(headings, rows)
    note = f"{len(examples):,} of {counted(sum(map(len, version.parts(subset))), 'stored example')}"
    if len(columns) < examples.num_columns:
        note += f", and {len(columns):,} of {examples.num_columns:,} columns. data.table() gives them all"
    say(text(f"{note}.", "dim"))


def _cell(value: object) -> str:
    if isinstance(value, list):
        return "… " * (len(value) > _LAST_STEPS) + " ".join(map(_cell, value[-_LAST_STEPS:]))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 2**53 else f"{value:.6g}"
    return "" if value is None else str(value)


def _cut(cell: str) -> str:
    return cell if len(cell) <= _WIDEST_CELL else cell[: _WIDEST_CELL - 1] + "…"
