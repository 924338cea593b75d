"""A hash table that numbers texts in the order in which they first come. Compiled, and so only for large columns."""

import sys

import numpy as np

from batchloom.core.kernels.compiled import LOOPS, TEXTS_AT_ONCE, address_of
from batchloom.core.kernels.indexing import Mask, Values, with_room

_WORD = 8  # bytes that the loop reads and writes at once
_WORK_PER_TEXT = 32  # Arrow hashes a text in the time that other loops' twins take for so many bytes
_MOST_SLOTS_UNASKED = 1 << 17


class TextTable:
    """Text i is text[offsets[i]:offsets[i + 1]]. A slot is 0, or 32 bits of a text's hash above its number plus 1."""

    def __init__(self) -> None:
        self._text, self._offsets = np.zeros(0, np.uint8), np.zeros(1, np.int64)
        self._slots, self._count = np.zeros(0, np.uint64), np.zeros(1, np.int64)

    @classmethod
    def if_it_pays(cls, hashes: int) -> "TextTable | None":
        """`hashes`: how many Arrow would compute in its place."""
        if sys.byteorder != "little" or not LOOPS.pays("number_texts", _WORK_PER_TEXT * hashes):
            return None
        table = cls()
        can_be_had = (
            table._spread(0) and table._number(0, table._offsets, np.zeros(0, bool), np.zeros(0, np.int32)) == 0
        )
        return table if can_be_had else None

    @property
    def text_and_offsets(self) -> tuple[Values, Values]:
        offsets = self._offsets[: self._count[0] + 1]
        return self._text[: offsets[-1]], offsets

    def add(self, text: Values, offsets: Values, skipped: Mask | None = None) -> Values:
        """Gives the number of each text, and -1 for one that is skipped."""
        more, count, offsets = len(offsets) - 1, int(self._count[0]), offsets.astype(np.int64, copy=False)
        if offsets[-1] < _WORD:
            text, offsets = np.concatenate([np.zeros(_WORD, np.uint8), text]), offsets + _WORD
        self._text = with_room(self._text, int(self._offsets[count] + offsets[-1] - offsets[0]) + _WORD)
        self._offsets = with_room(self._offsets, count + more + 1)
        numbers, skipped, done = np.empty(more, np.int32), np.zeros(more, bool) if skipped is None else skipped, 0
        while done < more:
            if 2 * (self._count[0] + TEXTS_AT_ONCE) > len(self._slots):
                for_these = 1 << (2 * (more + TEXTS_AT_ONCE)).bit_length()
                self._spread(max(2 * len(self._slots), min(for_these, _MOST_SLOTS_UNASKED)))
            done += self._number(address_of(text), offsets[done:], skipped[done:], numbers[done:]) or 0
        return numbers

    def _spread(self, size: int) -> bool:
        slots, self._slots = self._slots, np.zeros(size, np.uint64)
        return LOOPS.run("spread", slots, len(slots), self._slots, size) is not None

    def _number(self, text: int, offsets: Values, skipped: Mask, numbers: Values) -> int | None:
        given = text, offsets, skipped.view(np.uint8), len(numbers), numbers
        table = self._slots, len(self._slots), address_of(self._text), self._offsets, self._count
        return LOOPS.run("number_texts", *given, *table, np.empty(2 * TEXTS_AT_ONCE, np.uint64))
