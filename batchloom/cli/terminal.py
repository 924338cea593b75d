"""The terminal, on which users' text (labels, column names, paths) stays text: never markup or a control code."""

import json
import os
import sys
from collections.abc import Collection
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from batchloom.core.wording import printable as printable

_WIDTH_OF_A_PIPE = 200


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def short_path(location: str) -> str:
    """Relative, where it lies below the working directory."""
    return location.removeprefix(os.getcwd().rstrip("/") + "/")


def _console(stderr: bool) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _WIDTH_OF_A_PIPE
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


out = _console(stderr=False)
"""For what a command was asked for."""
err = _console(stderr=True)
"""For progress, warnings and errors."""


def table(*headings: str, right: Collection[str] = ()) -> Table:
    """A table without rules, whose `right` columns hold numbers. Give it cells made by `text`."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        made.add_column(text(heading), justify="right" if heading in right else "left", overflow="fold")
    return made


def print_json(value: Any) -> None:
    print(json.dumps(value), flush=True)


def print_error(message: str) -> None:
    _print_labelled("error: ", "bold red", message)


def print_warning(message: str) -> None:
    _print_labelled("warning: ", "bold yellow", message)


def _print_labelled(label: str, style: str, message: str) -> None:
    lines = ("\n" + " " * len(label)).join(map(printable, message.split("\n")))
    err.print(Text.assemble((label, style), lines), soft_wrap=True)
