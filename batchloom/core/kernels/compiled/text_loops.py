"""The loops that read text. They take only what is plainly written, and leave the rest to their twins."""

import numba

from batchloom.core.kernels.compiled.instructions import Pointer

_SPACE, _LINE_FEED, _RETURN, _COLON, _COMMA, _ZERO, _POINT, _MINUS, _PLUS, _SMALL_E, _LARGE_E = b" \n\r:,0.-+eE"
_MOST_DIGITS = 18  # fit an int64
_EXACT_INTEGERS = 2**53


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
