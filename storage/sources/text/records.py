"""A survey of delimited text: its records, their lines and their numbers of fields.

Arrow does the parsing. This serves the detection of a dialect, and finds the rows that Arrow can only refuse.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask
from batchloom.storage.sources.text.pieces import line_breaks
from batchloom.storage.sources.text.quoting import (
    USUAL_QUOTING,
    Quoting,
    inside,
    one_of,
    outside,
    quote_bounds,
    quoted_field,
)

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs

BLANKS = b" \t\r\n\x1a"

_UNIT_SEPARATOR = b"\x1f"


@dataclass(frozen=True)
class Delimiter:
    written: str
    quoting: Quoting = USUAL_QUOTING

    @property
    def separators(self) -> bytes:
        """The bytes that a field may follow, in the text as it is written."""
        return b" \t" if self.written == WHITESPACE else self.written.encode()[-1:]

    @property
    def byte(self) -> bytes:
        """What stands between the fields of a text that is `tidied`."""
        return self.written.encode() if len(self.written.encode()) == 1 else _UNIT_SEPARATOR

    @property
    def stand_ins(self) -> dict[str, str]:
        """What a text that is `tidied` has in place of which character."""
        stand_ins = self.quoting.stand_ins(self.separators)
        return {stand_in.decode(): meant.decode(errors="replace") for _, stand_in, meant in stand_ins}

    def tidied(self, text: bytes) -> bytes:
        """The same lines as Arrow can split them: one byte between fields, and no space before an opening quote."""
        text = self.quoting.hidden(text, self.separators)
        if self.written == WHITESPACE:
            return _single_spaced(text)
        if self.byte == _UNIT_SEPARATOR:
            pattern = quoted_field(self.separators).pattern + b"|" + re.escape(self.written.encode())
            if b'"' in text:
                return re.sub(pattern, lambda found: found[1] or self.byte, text)
            return text.replace(self.written.encode(), self.byte)
        return quoted_field(self.byte).sub(rb"\1", text) if b'"' in text and b' "' in text else text


@dataclass(frozen=True)
class Records:
    """The records of a tidied text that hold anything but delimiters and spaces."""

    text: bytes
    delimiter: bytes
    keeps_empty_before: int = 0
    """Before this line, from 0, a row of empty fields is a record too."""

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def starts(self) -> Index:
        return self._edges[:-1][self._kept]

    @cached_property
    def stops(self) -> Index:
        return self._edges[1:][self._kept]

    @cached_property
    def lines(self) -> Index:
        """The line that each starts on, from 0."""
        return np.searchsorted(self._breaks, self.starts)

    @cached_property
    def widths(self) -> Index:
        return np.searchsorted(self._delimiters, self.stops) - np.searchsorted(self._delimiters, self.starts) + 1

    @cached_property
    def usual_width(self) -> int:
        """Later records weigh more, since titles and notes come first. Of only two, the wider counts."""
        if len(self) <= 2:
            return int(self.widths.max())
        widths, which = np.unique(self.widths, return_inverse=True)
        return int(widths[np.bincount(which, np.linspace(1, 1.9, len(self))).argmax()])

    @property
    def stray_quotes(self) -> int:
        """Those that neither start nor end a field, nor stand inside a quoted one."""
        characters = np.frombuffer(self.text + b"\n", np.uint8)
        loose = outside(np.setdiff1d(np.flatnonzero(characters == ord('"')), self._quotes), self._quotes)
        closing_early = ~one_of(self.delimiter + b'\r\n" ')[characters[self._quotes[1::2] + 1]]
        return len(loose) + int(closing_early.sum())

    @property
    def has_empty_rows(self) -> bool:
        return not self._filled.all()

    @property
    def are_empty(self) -> Mask:
        return ~self._filled[self._kept]

    def fields(self, record: int, most: int | None = None) -> list[str]:
        start, stop = self.starts[record], self.stops[record]
        low, high = np.searchsorted(self._delimiters, [start, stop])
        ends = [*self._delimiters[low:high][:most].tolist(), stop][:most]
        written = (self.text[first:end] for first, end in zip([start, *(end + 1 for end in ends)], ends, strict=False))
        return [_unquoted(field.decode(errors="replace").strip()) for field in written]

    def regular(self, width: int) -> bytes:
        """The text without its empty rows, and with a row of missing values for each record of another width."""
        placeholder = b'""' + self.delimiter * (width - 1) + b"\n"
        ragged = self.widths != width
        # Neighbours that need no change are copied together.
        apart = np.flatnonzero((self.starts[1:] != self.stops[:-1]) | ragged[1:] | ragged[:-1]) + 1
        runs = zip([0, *apart.tolist()], [*apart.tolist(), len(self)], strict=True) if len(self) else ()
        return b"".join(
            placeholder if ragged[first] else self.text[self.starts[first] : self.stops[stop - 1]]
            for first, stop in runs
        )

    @cached_property
    def _quotes(self) -> Index:
        return quote_bounds(self.text, self.delimiter)

    @cached_property
    def _breaks(self) -> Index:
        return line_breaks(self.text)

    @cached_property
    def _delimiters(self) -> Index:
        return outside(np.flatnonzero(np.frombuffer(self.text, np.uint8) == self.delimiter[0]), self._quotes)

    @cached_property
    def _edges(self) -> Index:
        edges = np.append(0, outside(self._breaks, self._quotes) + 1)
        return edges if edges[-1] == len(self.text) else np.append(edges, len(self.text))

    @cached_property
    def _filled(self) -> Mask:
        content = ~one_of(self.delimiter + BLANKS)[np.frombuffer(self.text, np.uint8)]
        filled: Mask = np.logical_or.reduceat(content, self._edges[:-1])
        return filled

    @cached_property
    def _kept(self) -> Mask:
        if self.keeps_empty_before <= 0:
            return self._filled
        has_fields = np.diff(np.searchsorted(self._delimiters, self._edges)) > 0
        return self._filled | (has_fields & (np.searchsorted(self._breaks, self._edges[:-1]) < self.keeps_empty_before))


def whole_records(head: bytes, delimiter: Delimiter, is_all: bool) -> Records:
    """Of the start of a file, which may end inside a quoted field."""
    text = delimiter.tidied(head)
    records = Records(text, delimiter.byte)
    if len(quote_bounds(text, delimiter.byte)) % 2 and not is_all and len(records) > 1:
        return Records(text[: records.starts[-1]], delimiter.byte)
    return records


def _unquoted(field: str) -> str:
    is_quoted = len(field) > 1 and field[0] == field[-1] == '"'
    return field[1:-1].replace('""', '"').strip() if is_quoted else field


def _single_spaced(text: bytes) -> bytes:
    characters = np.frombuffer(text, np.uint8)
    blank = (characters == ord(" ")) | (characters == ord("\t"))
    if len(quotes := quote_bounds(text, b" \t")):
        blank &= ~inside(quotes, len(text))
    if b"\t" in text:
        characters = np.where(blank, np.uint8(ord(" ")), characters)
    # First the blanks that follow another or start a line, then the one that may be left at a line's end.
    follows_gap = np.append(True, blank | (characters == ord("\n")) | (characters == ord("\r")))[:-1]
    if (surplus := blank & follows_gap).any():
        characters, blank = characters[~surplus], blank[~surplus]
    ends_line = np.append((characters == ord("\n")) | (characters == ord("\r")), True)[1:]
    if (surplus := blank & ends_line).any():
        characters = characters[~surplus]
    return characters.tobytes()
