"""Small tables for a notebook, in which users' text stays text."""

from collections.abc import Iterable, Sequence
from html import escape

from batchloom.core.wording import printable


def html_table(caption: str, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(printable(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<table><caption>{escape(printable(caption))}</caption>{line('th', headings)}{body}</table>"
