"""A hash table that numbers texts in the order in which they first come. Compiled, and so only for large columns."""

import numba
import numpy as np

from batchloom.core.kernels.indexing import Values, with_room

_BATCH = 128
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)


class TextTable:
    """Text i is text[offsets[i]:offsets[i + 1]]. A slot is 0, or 32 bits of a text's hash above its number plus 1."""

    def __init__(self) -> None:
        self.count = 0
        self.text, self.offsets = np.empty(0, np.uint8), np.zeros(1, np.int64)
        self._slots = np.zeros(2, np.uint64)

    def add(self, text: Values, offsets: Values) -> Values:
        """Gives the number of each text."""
        more = len(offsets) - 1
        self.text = with_room(self.text, int(self.offsets[self.count] + offsets[-1] - offsets[0]))
        self.offsets = with_room(self.offsets, self.count + more + 1)
        numbers, done = np.empty(more, np.int32), 0
        text, offsets = text.view(), offsets.view()
        text.flags.writeable = offsets.flags.writeable = False  # or each kind would be compiled by itself
        while done < more:
            if 2 * (self.count + _BATCH) > len(self._slots):
                self._slots = _spread(self._slots, np.zeros(max(8 * _BATCH, 2 * len(self._slots)), np.uint64))
            done, self.count, _ = _add(text, offsets, numbers, done, self._slots, self.text, self.offsets, self.count)
        return numbers


@numba.njit(cache=True, nogil=True)
def _spread(slots: Values, larger: Values) -> Values:
    size = np.uint64(len(larger))
    for slot in slots:
        if slot:
            at = np.int64((slot >> _HALF) * size >> _HALF)
            while larger[at]:
                at = (at + 1) & (len(larger) - 1)
            larger[at] = slot
    return larger


@numba.njit(cache=True, nogil=True)
def _add(
    text: Values, offsets: Values, numbers: Values, done: int, slots: Values, kept: Values, ends: Values, count: int
) -> tuple[int, int, int]:
    """From text `done` on, until the slots are half full. Gives `done`, `count`, and a sum that is of no use."""
    size, hashes, firsts, touched = np.uint64(len(slots)), np.empty(_BATCH, np.uint64), np.empty(_BATCH, np.uint64), 0
    while done < len(numbers) and 2 * (count + _BATCH) <= len(slots):
        batch = min(_BATCH, len(numbers) - done)
        for i in range(batch):
            mixed = _ODD
            for byte in text[offsets[done + i] : offsets[done + i + 1]]:
                mixed = (mixed ^ byte) * _ODD
            hashes[i] = (mixed ^ (mixed >> _HALF)) * _ODD >> _HALF
        # These loops have no branch, so the CPU waits for a whole batch's memory at once, and then has it in its cache.
        for i in range(batch):
            firsts[i] = slots[hashes[i] * size >> _HALF]
        for i in range(batch):
            firsts[i] = ends[firsts[i] & _LOW_HALF]
        for i in range(batch if len(kept) else 0):
            touched += kept[np.int64(firsts[i]) - 1]

        for i in range(batch):
            start, length = offsets[done + i], offsets[done + i + 1] - offsets[done + i]
            at = np.int64(hashes[i] * size >> _HALF)
            while slots[at]:
                number = np.int64(slots[at] & _LOW_HALF) - 1
                if slots[at] >> _HALF == hashes[i] and ends[number + 1] - ends[number] == length:
                    first, differs = ends[number], False
                    for j in range(length):
                        differs |= kept[np.uint64(first + j)] != text[np.uint64(start + j)]
                    if not differs:
                        break
                at = (at + 1) & (len(slots) - 1)
            else:
                number, first = np.int64(count), ends[count]
                for j in range(length):
                    kept[np.uint64(first + j)] = text[np.uint64(start + j)]
                count += 1
                ends[count], slots[at] = first + length, hashes[i] << _HALF | np.uint64(count)
            numbers[done + i] = number
        done += batch
    return done, count, touched
