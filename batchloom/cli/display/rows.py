"""The first examples of a subset, as `rows` prints them."""

import datetime
from typing import Any

from batchloom.cli.display.terminal import out, say, table, text
from batchloom.core.wording import counted

SHOWN = 10
_WIDEST_CELL = 32
_LAST_STEPS = 3
_SPACING = 2


def print_examples(examples: Any, count: int) -> None:
    """As many columns as the terminal holds."""
    headings, columns, room = list[str](), list[list[Any]](), out.width + _SPACING
    for name, column in zip(examples.column_names, examples.columns, strict=True):
        cells = [text(_cut(each)) for each in (name, *map(_cell, column.to_pylist()))]
        if (room := room - max(cell.cell_len for cell in cells) - _SPACING) < 0 and columns:
            break
        headings.append(_cut(name))
        columns.append(cells[1:])
    shown = table(*headings)
    for row in zip(*columns, strict=True):
        shown.add_row(*row)
    out.print(shown)
    note = f"{len(examples):,} of {counted(count, 'stored example')}"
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
