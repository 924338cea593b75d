"""Signs that a table which can be parsed is not the one that was meant."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import offsets_of
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.bad_rows import shown
from batchloom.storage.sources.text.pieces import ESCAPE_FIX, QUOTING_FIX, line_breaks
from batchloom.storage.sources.text.quoting import Quoting, one_of, quote_bounds
from batchloom.storage.sources.text.records import BLANKS, Records

_COMPARED_BYTES = 1 << 20
_COMPARED_LINES = 200
_FEWEST_LIKE_VALUES = 4
_FEWEST_UNLIKE_VALUES = 20


def of_quotes(records: Records, width: int, first_line: int, joins_lines: bool = True) -> Iterator[tuple[str, Quoting]]:
    """A warning, with the quoting that would end it. `joins_lines` is false where each record is known to be a line."""
    if (line := _escaped_quote(records)) is not None:
        yield f"on line {first_line + line:,} a quote follows a backslash. {ESCAPE_FIX}.", Quoting(escape=b"\\")
    elif joins_lines and b'"' in records.text and (lines := _swallowed_lines(records, width)):
        found = f"lines {first_line + lines[0]:,} to {first_line + lines[1]:,} look like rows, but quotes make them one"
        yield f"{found}. {QUOTING_FIX}.", Quoting(is_on=False)


def of_the_end(records: Records, words: ArrowArray | None, markers: Collection[str]) -> str | None:
    """A warning if the file's last field looks cut. `words` is its column, unless that holds numbers or dates.

    Many whole files lack the last line break, so that alone is no sign.
    """
    lines = records.text[-_COMPARED_BYTES:].splitlines(keepends=True)[-_COMPARED_LINES:]
    lines = [line for line in lines[:-1] if line.strip(records.delimiter + BLANKS)] + lines[-1:]
    if lines[-1].endswith((b"\r", b"\n", b'"', b"\x1a")) or not lines[-1].strip(records.delimiter + BLANKS):
        return None
    *others, last = (
        line.rpartition(records.delimiter)[2].strip(b'"' + BLANKS).decode(errors="replace") for line in lines
    )
    if last and last in markers:
        return None
    if not (_is_cut_word(words) if last and words is not None else _is_cut_figure(last, others)):
        return None
    return (
        f"its last line has no line break and ends in {shown(last) if last else 'an empty field'}, "
        "so the file may be cut short. Copy it again, or end the line if it is whole."
    )


def blank_line(text: bytes, before: int) -> int | None:
    """The first one, from 0. In a table of one column, that is how a spreadsheet saves an empty cell."""
    found = re.search(rb"(?:\A|\n)[ \t]*(?=\r?\n)", text) if before > 0 else None
    return line if found and (line := text.count(b"\n", 0, found.end())) < before else None


def _swallowed_lines(records: Records, width: int) -> tuple[int, int] | None:
    """The first and last line, from 0, of a quoted field whose lines are each as wide as the table: rows, not text.

    Where most fields of several lines are not like that, the quotes are meant, and the others are chance.
    """
    breaks = line_breaks(records.text)
    firsts, lasts = records.lines, np.searchsorted(breaks, records.stops - 1)
    firsts, lasts = firsts[lasts > firsts], lasts[lasts > firsts]
    delimiters = np.flatnonzero(np.frombuffer(records.text, np.uint8) == records.delimiter[0])
    fields = np.bincount(np.searchsorted(breaks, delimiters), minlength=len(breaks) + 1) + 1
    is_blank = np.diff(breaks, prepend=-1, append=len(records.text)) <= len(b"\r\n")
    unlike_rows = offsets_of((fields != width) & ~is_blank)
    are_rows = unlike_rows[lasts + 1] - unlike_rows[firsts] <= (lasts - firsts) // 10
    if not are_rows.any() or are_rows.mean() < 0.5:
        return None
    return int(firsts[are_rows][0]), int(lasts[are_rows][0])


def _escaped_quote(records: Records) -> int | None:
    r"""The first line, from 0, on which \" ends the quotes in the middle of a field."""
    if b"\\" not in records.text:  # one byte is found many times faster than two
        return None
    characters = np.frombuffer(records.text + b"\n", np.uint8)
    closing = quote_bounds(records.text, records.delimiter)[1::2]
    early = closing[
        (characters[closing - 1] == ord("\\")) & ~one_of(records.delimiter + b'\r\n"')[characters[closing + 1]]
    ]
    return int(np.searchsorted(line_breaks(records.text), early[0])) if len(early) else None


def _is_cut_word(column: ArrowArray) -> bool:
    """Whether the last value is a new one, and the start of one that comes before it."""
    last, others = column[-1].as_py().strip(), pc.utf8_trim_whitespace(pc.unique(column[:-1]))
    if not last:
        return False
    longer = others.filter(pc.starts_with(others, last))
    return len(longer) > 0 and last not in longer.to_pylist() and len(others) < len(column) - 1


def _is_cut_figure(last: str, others: Sequence[str]) -> bool:
    """Whether a number or a date is shorter than those before it in a way that chance hardly explains."""
    if len(others) < _FEWEST_LIKE_VALUES or not all(others):
        return False
    decimals, lengths = set(map(_decimals, others)), set(map(len, others))
    if not last or (len(decimals) == 1 and _decimals(last) < min(decimals)):
        return True
    if len(lengths) == 1:
        return len(last) < min(lengths)
    return len(others) >= _FEWEST_UNLIKE_VALUES and len(last) < min(lengths) - 1


def _decimals(figure: str) -> int:
    return len(found[1]) if (found := re.search(r"[.,](\d*)$", figure)) else 0
