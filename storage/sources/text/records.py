"""A survey of delimited text: its lines, its quoted fields, its records and their numbers of fields.

Arrow does the parsing. This serves the detection of a dialect, and finds the rows that Arrow can only refuse.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask

WHITESPACE = " "  # as a delimiter: any run of spaces and tabs
BLANKS = b" \t\r\n\x1a"

_COUNTED_BYTES = 1 << 20  # stays in the CPU's cache
_UNIT_SEPARATOR = b"\x1f"


def line_breaks(text: bytes) -> Index:
    """The last byte of each line break: LF, CRLF or a lone CR."""
    return np.flatnonzero(_ends_line(text))


def count_lines(text: bytes) -> int:
    count = 0
    for start in range(0, len(text), _COUNTED_BYTES):
        # With one byte more, which tells a lone CR from half a line break.
        count += int(np.count_nonzero(_ends_line(text[start : start + _COUNTED_BYTES + 1])[:_COUNTED_BYTES]))
    return count


def _ends_line(text: bytes) -> Mask:
    characters = np.frombuffer(text, np.uint8)
    ends: Mask = characters == ord("\n")
    if b"\r" in text:
        returns = characters == ord("\r")
        returns[:-1] &= ~ends[1:]
        ends |= returns
    return ends


@dataclass(frozen=True)
class Quoting:
    """How a file uses quotes. An unusual way becomes the usual one by hiding what is text behind stand-ins."""

    is_on: bool = True
    escape: bytes = b""

    def stand_ins(self, separators: bytes) -> list[tuple[bytes, bytes, bytes]]:
        """Each escape as it is written, the control characters of the same length that hide it, and its meaning."""
        escaped = [self.escape, b'"', *(bytes([byte]) for byte in separators)] if self.escape else []
        written = [(self.escape + meant, meant) for meant in escaped] + [(b'"', b'"')] * (not self.is_on)
        return [(text, bytes([0x10, 0x11 + number]), meant) for number, (text, meant) in enumerate(written)]

    def hidden(self, text: bytes, separators: bytes) -> bytes:
        for written, stand_in, _ in self.stand_ins(separators):
            text = text.replace(written, stand_in)
        return text

    def bounds(self, text: bytes, separators: bytes) -> Index:
        """The places of opening and closing quotes in a text as it is written."""
        return quote_bounds(self.hidden(text, separators), separators) if self.is_on else np.empty(0, np.int64)


USUAL_QUOTING = Quoting()


def quote_bounds(text: bytes, separators: bytes) -> Index:
    """The places of opening and closing quotes, in turn. An odd count says that the last field is still open.

    The text starts with a record. Only a quote at the start of a field opens one: that in `5" disk` does not.
    """
    if not separators or b'"' not in text:
        return np.empty(0, np.int64)
    characters = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(characters == ord('"'))
    openers = quotes[::2]
    if one_of(separators + b'\r\n"')[characters[openers[openers > 0] - 1]].all():
        return quotes
    bounds = []
    for field in _quoted_field(separators).finditer(text):
        bounds += [field.start(1), field.start(2)] if field[2] else [field.start(1)]
    return np.array(bounds, np.int64)


@cache
def _quoted_field(separators: bytes) -> re.Pattern[bytes]:
    """Spaces may come before the field, which is group 1. Group 2 is its closing quote, if it has one."""
    return re.compile(rb'(?<![^%b\r\n]) *+("(?:[^"]++|"")*+("?))' % re.escape(separators))


def outside(places: Index, bounds: Index) -> Index:
    """The places that are in no quoted field."""
    return places[np.searchsorted(bounds, places) % 2 == 0] if len(bounds) else places


def inside(bounds: Index, size: int) -> Mask:
    """For each byte of a text, whether it is in a quoted field."""
    sizes = np.diff(bounds, prepend=0, append=size)
    return np.repeat(np.arange(len(sizes)) % 2 == 1, sizes)


def one_of(characters: bytes) -> Mask:
    """For each of the 256 bytes, whether it is among the characters."""
    table = np.zeros(256, bool)
    table[list(characters)] = True
    return table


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
        """The stand-ins in a text that is `tidied`, each with the character that it stands for."""
        stand_ins = self.quoting.stand_ins(self.separators)
        return {stand_in.decode(): meant.decode(errors="replace") for _, stand_in, meant in stand_ins}

    def tidied(self, text: bytes) -> bytes:
        """The same lines as Arrow can split them: one byte between fields, and no space before an opening quote."""
        text = self.quoting.hidden(text, self.separators)
        if self.written == WHITESPACE:
            return _single_spaced(text)
        if self.byte == _UNIT_SEPARATOR:
            pattern = _quoted_field(self.separators).pattern + b"|" + re.escape(self.written.encode())
            if b'"' in text:
                return re.sub(pattern, lambda found: found[1] or self.byte, text)
            return text.replace(self.written.encode(), self.byte)
        return _quoted_field(self.byte).sub(rb"\1", text) if b'"' in text and b' "' in text else text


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
        """The line that each record starts on, from 0."""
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
        """How many quotes neither start nor end a field, nor stand inside a quoted one."""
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
    """The records at the start of a file, without a last one that ends inside a quoted field."""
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
