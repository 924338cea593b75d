"""The loops over text. As in `loops.py`, an array is a bare pointer, and each docstring names the twin."""

from typing import Any

import numba
import numpy as np

from batchloom.core.kernels.compiled import LONG_PLAIN, PLAIN_DIGITS, SHORT_PLAIN, TEXTS_AT_ONCE
from batchloom.core.kernels.compiled.instructions import Pointer, pointer, prefetch

_SPACE, _LINE_FEED, _RETURN, _COLON, _COMMA, _ZERO, _POINT, _MINUS, _PLUS, _SMALL_E, _LARGE_E = b" \n\r:,0.-+eE"
_MOST_DIGITS = 18  # fit an int64
_EXACT_INTEGERS = 2**53
_SPLITTER, _DOUBT = 2.0**27 + 1, 2.0**-40
_TEXTS_IN_CPU_CACHE = 1 << 15
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)


@numba.njit(inline="always")
def _digits(text: Pointer, at: int, number: int) -> tuple[int, int]:
    """Where the digits end, and `number` with them appended."""
    while 0 <= text[at] - _ZERO <= 9:
        number, at = number * 10 + (text[at] - _ZERO), at + 1
    return at, number


@numba.njit(inline="always")
def _is_of_a_number(character: int) -> bool:
    is_sign = (character == _MINUS) | (character == _PLUS)
    is_mark = (character == _POINT) | (character == _SMALL_E) | (character == _LARGE_E)
    return 0 <= character - _ZERO <= 9 or is_sign or is_mark


def read_libsvm(
    text: Pointer, size: int, tens: Pointer, rows: Pointer, indices: Pointer, values: Pointer, left: Pointer
) -> int:
    """`libsvm._split`, of text that ends in a line feed. Gives the number of rows, or -1 for anything unusual.

    `rows` gets each one's line, its size and the bounds of its label. A value is converted only where one division
    rounds it correctly. For the others, `left` gets their count, and then each one's entry and bounds.
    """
    at, line, count, entry, has_label, left[0] = 0, 0, 0, 0, False, 0
    while at < size:
        start, character = at, text[at]
        if character <= _SPACE:
            if character == _LINE_FEED or (character == _RETURN and text[at + 1] != _LINE_FEED):
                line, has_label = line + 1, False
            at += 1
        elif not has_label:
            while text[at] > _SPACE:
                if text[at] == _COLON or text[at] == _COMMA:
                    return -1
                at += 1
            rows[4 * count], rows[4 * count + 1], rows[4 * count + 2], rows[4 * count + 3] = line, 0, start, at
            count, has_label = count + 1, True
        else:
            colon, index = _digits(text, at, 0)
            if text[colon] != _COLON or not 0 < colon - start <= _MOST_DIGITS:
                return -1
            is_negative = text[colon + 1] == _MINUS
            first = colon + 1 + is_negative
            at, number = _digits(text, first, 0)
            whole_digits, decimals = at - first, 0
            if text[at] == _POINT:
                at, number = _digits(text, at + 1, number)
                decimals = at - first - whole_digits - 1
            is_short = whole_digits > 0 and whole_digits + decimals <= _MOST_DIGITS and number <= _EXACT_INTEGERS
            if is_short and text[at] <= _SPACE:
                values[entry] = number / tens[decimals] * (1 - 2 * is_negative)
            else:
                while _is_of_a_number(text[at]):
                    at += 1
                if text[at] > _SPACE:
                    return -1
                place = 1 + 3 * left[0]
                left[place], left[place + 1], left[place + 2] = entry, colon + 1, at
                left[0] += 1
            indices[entry] = index
            entry += 1
            rows[4 * count - 3] += 1
    return count


@numba.njit(inline="always")
def _digits_before(end: int, text: Pointer, at: int, number: int) -> tuple[int, int]:
    """As `_digits`, of a text that has nothing to mark its end."""
    while at < end and 0 <= text[at] - _ZERO <= 9:
        number, at = number * 10 + (text[at] - _ZERO), at + 1
    return at, number


@numba.njit(inline="always")
def _halves(value: float) -> tuple[float, float]:
    """Two numbers that add up to it, each so short that products of such are exact."""
    high = value * _SPLITTER - (value * _SPLITTER - value)
    return high, value - high


@numba.njit(inline="always")
def _quotient(number: int, divisor: float) -> float:
    """Correctly rounded, also where a float64 cannot hold the number. NaN where it is too near a tie to tell."""
    rounded = float(number)
    guess = rounded / divisor
    product, (a, b), (c, d) = guess * divisor, _halves(guess), _halves(divisor)
    remainder = (rounded - product) - (((a * c - product) + a * d + b * c) + b * d)
    more = (remainder + (number - int(rounded))) / divisor
    return guess + more if guess + more * (1 - _DOUBT) == guess + more * (1 + _DOUBT) else np.nan


def read_plain(
    text: Pointer, offsets: Pointer, skipped: Pointer, count: int, mark: int, tens: Pointer, numbers: Pointer
) -> int:
    """`spelling.plain_numbers`. Gives how many have the mark, or -1 if it cannot round one."""
    marked = 0
    for i in range(count):
        start, end, numbers[i] = int(offsets[i]), int(offsets[i + 1]), np.nan
        if skipped[i] or not 0 < end - start <= LONG_PLAIN:
            continue
        is_negative = text[start] == _MINUS
        at, number = _digits_before(end, text, start + is_negative, 0)
        whole_digits, has_mark = at - start - is_negative, at < end and text[at] == mark
        stop, number = _digits_before(end, text, at + has_mark, number)
        if stop != end or whole_digits == 0 or (whole_digits > 1 and text[at - whole_digits] == _ZERO):
            continue
        if is_negative and number == 0 and not has_mark:
            continue
        decimals = end - at - has_mark
        if end - start <= SHORT_PLAIN:
            size = number / tens[decimals]
        else:
            first = at - whole_digits
            while first < end and (text[first] == _ZERO or first == at):
                first += 1
            if decimals < 2 or end - first - (first < at) > PLAIN_DIGITS:
                continue
            size = _quotient(number, tens[decimals])
            if size != size:
                return -1
            if size == np.floor(size):
                continue
        numbers[i] = size * (1 - 2 * is_negative)
        marked += has_mark
    return marked


@numba.njit(inline="always")
def _word(address: int, length: int, end: int, like: Pointer) -> Any:
    """The first bytes of a text, at most eight. Nothing at or past the address `end` is read."""
    at = min(address, end - 8)
    word = pointer(at, like)[0] >> np.uint64(8 * (address - at) & 63)
    return word if length >= 8 else word & ((np.uint64(1) << np.uint64(8 * length)) - np.uint64(1))


def number_texts(
    text: int,
    offsets: Pointer,
    skipped: Pointer,
    count: int,
    numbers: Pointer,
    slots: Pointer,
    size: int,
    kept: int,
    ends: Pointer,
    known: Pointer,
    hashes: Pointer,
) -> int:
    """Arrow's `dictionary_encode`, into a `TextTable`. Gives how many texts were done before it became half full."""
    done, end, found = 0, text + offsets[count], known[0]
    while done < count and 2 * (found + TEXTS_AT_ONCE) <= size:
        batch = min(TEXTS_AT_ONCE, count - done)
        for i in range(batch):
            start, length = text + offsets[done + i], offsets[done + i + 1] - offsets[done + i]
            mixed = (np.uint64(length) ^ _word(start, length, end, slots)) * _ODD
            for j in range(8, length, 8):
                mixed = (mixed ^ (mixed >> _HALF) ^ _word(start + j, length - j, end, slots)) * _ODD
            hashes[i] = (mixed ^ (mixed >> _HALF)) * _ODD >> _HALF
        if found > _TEXTS_IN_CPU_CACHE:
            # Without a branch, the CPU waits for the memory of the whole batch at once.
            for i in range(batch):
                hashes[batch + i] = slots[hashes[i] * np.uint64(size) >> _HALF] & _LOW_HALF
            for i in range(batch):
                prefetch(kept + ends[hashes[batch + i]] - 1)

        for i in range(batch):
            if skipped[done + i]:
                numbers[done + i] = -1
                continue
            start, length = text + offsets[done + i], offsets[done + i + 1] - offsets[done + i]
            at = np.int64(hashes[i] * np.uint64(size) >> _HALF)
            while slots[at]:
                number = np.int64(slots[at] & _LOW_HALF) - 1
                if slots[at] >> _HALF == hashes[i] and ends[number + 1] - ends[number] == length:
                    first, j = kept + ends[number], 0
                    while j < length and _word(start + j, length - j, end, slots) == _word(
                        first + j, length - j, first + j + 8, slots
                    ):
                        j += 8
                    if j >= length:
                        break
                at = (at + 1) & (size - 1)
            else:
                number, found = found, found + 1
                for j in range(0, length, 8):
                    pointer(kept + ends[number] + j, slots)[0] = _word(start + j, length - j, end, slots)
                ends[found], slots[at] = ends[number] + length, hashes[i] << _HALF | np.uint64(found)
            numbers[done + i] = number
        done += batch
    known[0] = found
    return done


def spread(slots: Pointer, count: int, larger: Pointer, size: int) -> int:
    """The slots of a `TextTable`, into more of them."""
    for i in range(count):
        if slots[i]:
            at = np.int64((slots[i] >> _HALF) * np.uint64(size) >> _HALF)
            while larger[at]:
                at = (at + 1) & (size - 1)
            larger[at] = slots[i]
    return 0
