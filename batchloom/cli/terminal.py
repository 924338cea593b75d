"""The terminal, on which users' text (labels, column names, paths) stays text: never markup or a control code."""

import json
import re
import sys
from collections.abc import Collection
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

# Control characters, the marks that reorder a line, and the halves of characters that undecodable file names hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_WIDTH_OF_A_PIPE = 200


def printable(value: object) -> str:
    """One line, with whatever a terminal would act on written as an escape."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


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
