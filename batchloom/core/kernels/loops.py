"""Loops that Numba compiles. Get them from `COMPILER.loops`. They check no bounds, so their callers do.

A loop is here only because a benchmark loses a tenth without it. Each docstring names its twin.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from batchloom.core.kernels.indexing import Index, Values

Function = TypeVar("Function", bound=Callable[..., Any])

_SPACE, _LINE_FEED, _RETURN, _COLON, _COMMA, _ZERO, _POINT, _MINUS, _PLUS, _SMALL_E, _LARGE_E = b" \n\r:,0.-+eE"
_MOST_DIGITS = 18  # fit an int64
_EXACT_INTEGERS = 2**53
_TEXTS_AT_ONCE, _AHEAD = 128, 24
_HALF, _LOW_HALF = np.uint64(32), np.uint64(2**32 - 1)
_ODD = np.uint64(0x9E3779B97F4A7C15)

_unsigned = np.uint64  # spares an index the test for a negative one


def _loop(function: Function) -> Function:
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
    except RuntimeError:  # neither the installation nor the user's cache can be written to
        return cast(Function, numba.njit(nogil=True, error_model="numpy")(function))


def _prefetching(_: Any, address: Any) -> Any:
    """Ask for memory that will be needed soon. Waiting for each item in turn takes most of a loop that jumps about."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))])

    return numba.void(numba.int64), generate


_prefetch: Any = intrinsic(_prefetching)


@_loop
def copy_runs(memory: Values, starts: Index, sizes: Index, out: Values) -> None:
    """`Resident.runs`, in bytes."""
    end = 0
    for i in range(len(starts)):
        start, later = starts[i], min(i + _AHEAD, len(starts) - 1)
        for line in range(0, min(sizes[later] + 63, 512), 64):
            _prefetch(np.int64(memory.ctypes.data) + starts[later] + line)
        for j in range(sizes[i]):
            out[_unsigned(end + j)] = memory[_unsigned(start + j)]
        end += sizes[i]


@_loop
def tally(indices: Values, values: Values, table: Values) -> None:
    """`moments._add_entries`."""
    origin, finite, total, squares, low, high, unknown = 0, 1, 2, 3, 4, 5, 6
    for i in range(len(indices)):
        _prefetch(np.int64(table.ctypes.data) + indices[min(i + _AHEAD, len(indices) - 1)] * table.strides[0])
        at, value = _unsigned(indices[i]), np.float64(values[i])
        if abs(value) < np.inf:
            table[at, origin] = table[at, origin] if table[at, finite] else value
            distance = value - table[at, origin]
            table[at, finite] += 1
            table[at, total] += distance
            table[at, squares] += distance * distance
            table[at, low], table[at, high] = min(table[at, low], value), max(table[at, high], value)
        else:
            table[at, unknown] += 1


@_loop
def measure(tile: Values, finite: Index, mean: Values, squares: Values, low: Values, high: Values) -> None:
    """`moments._measure_tile`, into sums of nothing. A loop with more arrays would not be vectorized."""
    for i in range(len(tile)):
        for j in range(len(mean)):
            value = np.float64(tile[i, j])
            finite[j] += abs(value) < np.inf
            mean[j] += value if abs(value) < np.inf else 0.0
        for j in range(len(mean)):
            value, least, most = np.float64(tile[i, j]), low[j], high[j]
            low[j] = value if (value < least) & (value > -np.inf) else least
            high[j] = value if (value > most) & (value < np.inf) else most
    for j in range(len(mean)):
        mean[j] /= max(finite[j], 1)
    for i in range(len(tile)):
        for j in range(len(mean)):
            value = np.float64(tile[i, j])
            distance = value - mean[j]
            squares[j] += distance * distance if abs(value) < np.inf else 0.0


@_loop
def scale(raw: Values, fills: bool, fill: Values, center: Values, scale: Values, out: Values) -> bool:
    """`Transform._scaled` and its cast, of flat rows. False if any result is infinite, which the twin must judge."""
    infinite = 0
    for i in range(len(out)):
        value = np.float64(raw[i])
        out[i] = ((fill[i] if fills & (value != value) else value) - center[i]) / scale[i]
        infinite += abs(out[i]) == np.inf
    return not infinite


@numba.njit
def _mixed(word: Any) -> Any:
    word = (word ^ word >> _HALF) * _ODD
    return word ^ word >> np.uint64(29)


@numba.njit
def _word_of(number: Any) -> Any:
    return np.float64(np.nan if number != number else number + 0.0).view(np.uint64)


@numba.njit
def _keyed_by_place(word: Any, place: Any) -> Any:
    key = np.uint64(place) * _ODD + np.uint64(1)  # `random_keys(1, place)`
    key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return _mixed(word + _ODD) * (key ^ key >> np.uint64(31) | np.uint64(1))


@_loop
def hash_rows(rows: Values, keys: Values, hashes: Values) -> None:
    """`hashes._summed`, of floats."""
    for i in range(len(rows)):
        total = np.uint64(0)
        for j in range(len(keys)):
            total += _mixed(_word_of(np.float64(rows[i, j]))) * keys[j]
        hashes[i] = total


@_loop
def hash_entries(values: Values, places: Values, offsets: Index, hashes: Values) -> None:
    """`hashes._of_examples`, of sparse floats."""
    for i in range(len(hashes)):
        total = np.uint64(0)
        for at in range(_unsigned(offsets[i]), _unsigned(offsets[i + 1])):
            total += _keyed_by_place(_word_of(np.float64(values[at])), places[at])
        hashes[i] = total


@_loop
def hash_texts(eights: Values, starts: Index, lengths: Index, heads: Values, words: Values) -> None:
    """`hashes._spelt`."""
    for i in range(len(words)):
        heads[i] = eights[starts[i]] << np.uint64(8 * max(8 - lengths[i], 0)) if lengths[i] else np.uint64(0)
        words[i] = _mixed(heads[i] + _ODD) + np.uint64(lengths[i])
        for at in range(8, lengths[i], 8):
            piece = eights[starts[i] + at] << np.uint64(8 * max(8 - lengths[i] + at, 0))
            words[i] += _keyed_by_place(piece, at // 8 - 1)


@_loop
def hash_cells(words: Values, codes: Values, key: Any, hashes: Values) -> None:
    """`hashes._add_cells`."""
    for i in range(len(codes)):
        if codes[i] >= 0:
            hashes[i] += (_mixed(words[_unsigned(codes[i])]) - _mixed(_word_of(np.nan))) * key


@numba.njit
def _is_of_a_number(character: int) -> bool:
    is_sign = (character == _MINUS) | (character == _PLUS)
    is_mark = (character == _POINT) | (character == _SMALL_E) | (character == _LARGE_E)
    return 0 <= character - _ZERO <= 9 or is_sign or is_mark


@_loop
def read_libsvm(text: Values, tens: Values, rows: Values, indices: Values, values: Values, left: Values) -> int:
    """`libsvm._split`, of text that ends in a line feed. Gives the number of rows, or -1 for anything unusual.

    `rows` gets each one's line, its size and the bounds of its label. A value is converted only where one division
    rounds it correctly. For the others, `left` gets their count, and then each one's entry and bounds.
    """

    # Nested, since a helper that is handed an array would count references to it at every call.
    def byte(at: int) -> Any:
        return text[_unsigned(at)]

    def digits(at: int, number: int) -> tuple[int, int]:
        """Where the digits end, and `number` with them appended."""
        while 0 <= byte(at) - _ZERO <= 9:
            number, at = number * 10 + (byte(at) - _ZERO), at + 1
        return at, number

    at, line, count, entry, has_label, left[0] = 0, 0, 0, 0, False, 0
    while at < len(text):
        start, character = at, byte(at)
        if character <= _SPACE:
            if character == _LINE_FEED or (character == _RETURN and byte(at + 1) != _LINE_FEED):
                line, has_label = line + 1, False
            at += 1
        elif not has_label:
            while byte(at) > _SPACE:
                if byte(at) == _COLON or byte(at) == _COMMA:
                    return -1
                at += 1
            rows[count, 0], rows[count, 1], rows[count, 2], rows[count, 3] = line, 0, start, at
            count, has_label = count + 1, True
        else:
            colon, index = digits(at, 0)
            if byte(colon) != _COLON or not 0 < colon - start <= _MOST_DIGITS:
                return -1
            is_negative = byte(colon + 1) == _MINUS
            first = colon + 1 + is_negative
            at, number = digits(first, 0)
            whole_digits, decimals = at - first, 0
            if byte(at) == _POINT:
                at, number = digits(at + 1, number)
                decimals = at - first - whole_digits - 1
            is_short = whole_digits > 0 and whole_digits + decimals <= _MOST_DIGITS and number <= _EXACT_INTEGERS
            if is_short and byte(at) <= _SPACE:
                values[entry] = number / tens[decimals] * (1 - 2 * is_negative)
            else:
                while _is_of_a_number(byte(at)):
                    at += 1
                if byte(at) > _SPACE:
                    return -1
                place = 1 + 3 * left[0]
                left[place], left[place + 1], left[place + 2] = entry, colon + 1, at
                left[0] += 1
            indices[entry] = index
            entry += 1
            rows[count - 1, 1] += 1
    return count


@_loop
def number_texts(
    text: Values, offsets: Index, slots: Values, kept: Values, ends: Index, count: int, numbers: Values
) -> int:
    """Arrow's `dictionary_encode`, into a `dictionary._Table` that has room for all of them. Gives its new count."""
    size, hashes, ahead = np.uint64(len(slots)), np.empty(_TEXTS_AT_ONCE, np.uint64), np.empty(_TEXTS_AT_ONCE, np.int64)
    for first in range(0, len(numbers), _TEXTS_AT_ONCE):
        batch = min(_TEXTS_AT_ONCE, len(numbers) - first)
        for i in range(batch):
            start, stop = offsets[first + i], offsets[first + i + 1]
            mixed, rest = np.uint64(stop - start), stop - (stop - start) % 8
            for at in range(start, rest, 8):
                word = np.uint64(0)
                for j in range(8):  # which becomes a single load
                    word |= np.uint64(text[_unsigned(at) + _unsigned(j)]) << np.uint64(8 * j)
                mixed = (mixed ^ (mixed >> _HALF) ^ word) * _ODD
            for at in range(rest, stop):
                mixed = (mixed ^ (mixed >> _HALF) ^ np.uint64(text[_unsigned(at)])) * _ODD
            hashes[i] = (mixed ^ (mixed >> _HALF)) * _ODD >> _HALF
        # Only to fill the CPU's cache: without a branch, it waits for the memory of the whole batch at once.
        for i in range(batch):
            ahead[i] = slots[hashes[i] * size >> _HALF] & _LOW_HALF
        for i in range(batch):
            numbers[first + i] = kept[max(0, ends[ahead[i]] - 1)]

        for i in range(batch):
            start, stop = offsets[first + i], offsets[first + i + 1]
            slot = np.int64(hashes[i] * size >> _HALF)
            while slots[slot]:
                number: Any = np.int64(slots[slot] & _LOW_HALF) - 1
                if slots[slot] >> _HALF == hashes[i] and ends[number + 1] - ends[number] == stop - start:
                    at, apart = start, ends[number] - start
                    while at < stop and text[_unsigned(at)] == kept[_unsigned(at + apart)]:
                        at += 1
                    if at == stop:
                        break
                slot = (slot + 1) & (len(slots) - 1)
            else:
                number, count = count, count + 1
                for j in range(stop - start):
                    kept[_unsigned(ends[number] + j)] = text[_unsigned(start + j)]
                ends[count], slots[slot] = ends[number] + stop - start, hashes[i] << _HALF | np.uint64(count)
            numbers[first + i] = number
    return count


@_loop
def spread(slots: Values, larger: Values) -> None:
    """The slots of a `dictionary._Table`, into more of them."""
    for taken in slots:
        if taken:
            at = np.int64((taken >> _HALF) * np.uint64(len(larger)) >> _HALF)
            while larger[at]:
                at = (at + 1) & (len(larger) - 1)
            larger[at] = taken
