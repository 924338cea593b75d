"""Signs that a table which can be parsed is not the one that was meant."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from batchloom.core.columns.bad_rows import shown
from batchloom.core.columns.vocabulary import MARKERS
from batchloom.core.kernels.indexing import offsets_of
from batchloom.storage.sources.text.header import is_figure
from batchloom.storage.sources.text.pieces import ESCAPE_FIX, QUOTING_FIX
from batchloom.storage.sources.text.records import BLANKS, Quoting, Records, line_breaks, one_of, quote_bounds

_COMPARED_BYTES = 4 << 20
_COMPARED_FIGURES = 200
_FEW_VALUES = 4
_MANY_VALUES = 20
_LONG_FIGURE = 8  # characters, as of a date or a Unix time
_MOST_LINES_BY_CHANCE = 3


def of_quotes(records: Records, width: int, first_line: int, joins_lines: bool = True) -> Iterator[tuple[str, Quoting]]:
    """A doubt, with the quoting that would end it. `joins_lines` is false where each record is known to be a line."""
    if (line := _escaped_quote(records)) is not None:
        yield f"on line {first_line + line:,} a quote follows a backslash. {ESCAPE_FIX}.", Quoting(escape=b"\\")
    elif joins_lines and b'"' in records.text and (lines := _swallowed_lines(records, width)):
        found = f"lines {first_line + lines[0]:,} to {first_line + lines[1]:,} look like rows, but quotes make them one"
        yield f"{found}. {QUOTING_FIX}.", Quoting(is_on=False)


def of_the_end(text: bytes, delimiter: bytes, markers: Collection[str]) -> str | None:
    """A doubt if the last field of a file looks cut. Many whole files lack the last line break, so that is no sign."""
    if text.endswith((b"\r", b"\n", b'"', b"\x1a")):
        return None
    lines = text[-_COMPARED_BYTES:].splitlines()
    if not lines or not lines[-1].strip(delimiter + BLANKS):
        return None
    fields = (line.rpartition(delimiter)[2] for line in lines if line.strip(delimiter + BLANKS))
    *others, last = (field.strip(b'"' + BLANKS).decode(errors="replace") for field in fields)
    if not last:
        is_cut = len(others) >= _MANY_VALUES and all(others)
    else:
        known = [other for other in others if other and other not in markers]
        is_cut = last not in markers and (_is_cut_class(last, known) or _is_cut_figure(last, known))
    return cut_at(last) if is_cut else None


def cut_at(last: str) -> str:
    return (
        f"its last line has no line break and ends in {shown(last) if last else 'an empty field'}, "
        "so the file may be cut short. Copy it again, or end the line if it is whole."
    )


def blank_line(text: bytes, before: int) -> int | None:
    """The first blank line, from 0. In a table of one column, a spreadsheet saves an empty cell so."""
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
    is_sure = are_rows & (lasts - firsts >= _MOST_LINES_BY_CHANCE)
    if not are_rows.any() or (are_rows.mean() < 0.5 and not is_sure.any()):
        return None
    if are_rows.sum() > max(_FEW_VALUES, 0.9 * len(records)):
        return None  # no slip is made in every row
    edges = np.concatenate([[0], breaks + 1, [len(records.text)]])
    for at in np.flatnonzero(are_rows)[:_MANY_VALUES]:
        ends = (records.text[edges[line] : edges[line + 1]] for line in (firsts[at], lasts[at]))
        if is_sure[at] or _are_alike(*(line.split(records.delimiter) for line in ends)):
            return int(firsts[at]), int(lasts[at])
    return None


def _are_alike(row: list[bytes], other: list[bytes]) -> bool:
    """Whether two lines have their numbers in the same columns, as two rows have and two lines of prose have not."""
    rows = ([field.strip(b'"' + BLANKS).decode(errors="replace") for field in each] for each in (row, other))
    return all(
        len({is_figure(field) for field in pair if field not in MARKERS}) < 2 for pair in zip(*rows, strict=False)
    )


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


def _is_cut_class(last: str, others: Sequence[str]) -> bool:
    """Whether the last value is a new one, and the start of another, in a column where new ones are not expected."""
    counts = Counter(others)
    if last in counts or not any(other.startswith(last) for other in counts):
        return False
    # The share of values that come only once is the chance that the next is new. Many numbers start another.
    once = sum(count == 1 for count in counts.values())
    if last[-1].isdigit():
        return len(others) >= _MANY_VALUES and len(counts) <= _MANY_VALUES and 50 * once <= len(others)
    return len(others) < _FEW_VALUES or 2 * once <= len(others)


def _is_cut_figure(last: str, others: Sequence[str]) -> bool:
    """Whether a number or a date is shorter than those before it, which were all written to one width."""
    others = others[-_COMPARED_FIGURES:]
    if len(others) < _FEW_VALUES or not all(map(is_figure, others)):
        return False
    decimals, lengths = set(map(_decimals, others)), set(map(len, others))
    is_padded = any(re.search(r"[.,]\d+0$", other) for other in others)
    lacks_several = last[-1] in ".," or 0 < _decimals(last) < min(decimals) - 1
    if len(decimals) == 1 and _decimals(last) < min(decimals) and (is_padded or lacks_several):
        return True
    return len(lengths) == 1 and len(last) < min(lengths) >= _LONG_FIGURE and last[:2] == others[-1][:2]


def _decimals(figure: str) -> int:
    return len(found[1]) if (found := re.search(r"[.,](\d*)$", figure)) else 0
