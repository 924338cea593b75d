"""The terminal, on which users' text (labels, column names, paths) stays text: never markup or a control code."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from batchloom.core.wording import printable

_WIDTH_OF_A_PIPE = 200


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def shape(sizes: Sequence[int]) -> str:
    return " x ".join(f"{size:,}" for size in sizes or (1,))


def _console(stderr: bool) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _WIDTH_OF_A_PIPE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


out = _console(stderr=False)
"""The console for what a command was asked for."""
err = _console(stderr=True)
"""The console for progress, warnings and errors."""


def say(*pieces: str | Text) -> None:
    """Print one line of a command's result, never wrapped."""
    out.print(_line(*pieces), soft_wrap=True)


def tell(*pieces: str | Text) -> None:
    """Print one line of progress, never wrapped."""
    err.print(_line(*pieces), soft_wrap=True)


def _line(*pieces: str | Text) -> Text:
    return Text.assemble(*(piece if isinstance(piece, Text) else text(piece) for piece in pieces))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]], text_columns: int | None = None) -> None:
    """Print a table without rules. The columns after the first `text_columns` hold numbers, and align right."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        is_text = text_columns is None or position < text_columns
        table.add_column(text(heading), overflow="fold", justify="left" if is_text else "right")
    for row in rows:
        table.add_row(*map(_line, row))
    out.print(table)


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_error(message: str) -> None:
    _print_labelled("error: ", "bold red", message)


def print_warning(message: str) -> None:
    _print_labelled("warning: ", "bold yellow", message)


def _print_labelled(label: str, style: str, message: str) -> None:
    lines = ("\n" + " " * len(label)).join(map(printable, message.split("\n")))
    tell(Text(label, style), Text(lines))
