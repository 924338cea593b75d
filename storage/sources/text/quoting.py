"""Where the quoted fields of a text are, since a line break or a delimiter inside one is only text."""

import re
from dataclasses import dataclass
from functools import cache

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask

_QUOTE = ord('"')


@dataclass(frozen=True)
class Quoting:
    """A file's way with quotes. Its other ways become the usual one, by hiding what is text behind stand-ins."""

    is_on: bool = True
    escape: bytes = b""

    def stand_ins(self, separators: bytes) -> list[tuple[bytes, bytes, bytes]]:
        """What is written, the control characters that hide it, and what it means. An escape's are as long as it."""
        escaped = [self.escape, b'"', *(bytes([byte]) for byte in separators)] if self.escape else []
        written = [(self.escape + meant, meant) for meant in escaped] + [(b'"', b'"')] * (not self.is_on)
        return [(text, bytes([0x10, 0x11 + number]), meant) for number, (text, meant) in enumerate(written)]

    def hidden(self, text: bytes, separators: bytes) -> bytes:
        for written, stand_in, _ in self.stand_ins(separators):
            text = text.replace(written, stand_in)
        return text

    def bounds(self, text: bytes, separators: bytes) -> Index:
        """As `quote_bounds`, of a text as it is written."""
        return quote_bounds(self.hidden(text, separators), separators) if self.is_on else np.empty(0, np.int64)


USUAL_QUOTING = Quoting()


def quote_bounds(text: bytes, separators: bytes) -> Index:
    """The places of opening and closing quotes, in turn. An odd count says that the last field is still open.

    The text starts with a record. Only a quote at the start of a field opens one: that in `5" disk` does not.
    """
    if not separators or b'"' not in text:
        return np.empty(0, np.int64)
    characters = np.frombuffer(text, np.uint8)
    quotes = np.flatnonzero(characters == _QUOTE)
    openers = quotes[::2]
    if one_of(separators + b'\r\n"')[characters[openers[openers > 0] - 1]].all():
        return quotes
    bounds = []
    for field in quoted_field(separators).finditer(text):
        bounds += [field.start(1), field.start(2)] if field[2] else [field.start(1)]
    return np.array(bounds, np.int64)


@cache
def quoted_field(separators: bytes) -> re.Pattern[bytes]:
    """Spaces may come before the field, which is group 1. Group 2 is its closing quote, if it has one."""
    return re.compile(rb'(?<![^%b\r\n]) *+("(?:[^"]++|"")*+("?))' % re.escape(separators))


def outside(places: Index, bounds: Index) -> Index:
    """Those of the places that are in no quoted field."""
    return places[np.searchsorted(bounds, places) % 2 == 0] if len(bounds) else places


def inside(bounds: Index, size: int) -> Mask:
    """For each byte of a text, whether it is in a quoted field."""
    sizes = np.diff(bounds, prepend=0, append=size)
    return np.repeat(np.arange(len(sizes)) % 2 == 1, sizes)


def one_of(characters: bytes) -> Mask:
    """A table with an entry for every byte."""
    table = np.zeros(256, bool)
    table[list(characters)] = True
    return table
