"""The loops over numbers. An array is a bare pointer here, and each docstring names the twin in NumPy."""

import numba
import numpy as np

from batchloom.core.kernels.compiled import DIGIT_BITS
from batchloom.core.kernels.compiled.instructions import (
    SQUARE,
    Pointer,
    address_at,
    advanced,
    pointer,
    prefetch,
    turn_square,
)

_CACHE_LINE = 64
_ROWS_AHEAD = 16  # asked of the memory before they are needed, since each is a miss in the CPU's cache
_ENTRIES_AHEAD = 48
_BYTES_AHEAD = 1024  # of one row; the CPU foresees the rest of a longer one
_ROWS_AT_ONCE = 128
_ROWS_SUMMED = 4  # while a sum is in a register


def to_rows(columns: Pointer, count: int, width: int, out: Pointer) -> int:
    """`matrix.to_rows`, from the columns' addresses."""
    squared = count - count % _ROWS_AT_ONCE if width >= SQUARE else 0
    for first in range(0, squared, _ROWS_AT_ONCE):
        for column in range(0, width, SQUARE):
            for row in range(first, first + _ROWS_AT_ONCE, SQUARE):
                turn_square(columns, row, min(column, width - SQUARE), out, width)
    for row in range(squared, count):
        for column in range(width):
            out[row * width + column] = pointer(columns[column], out)[row]
    return 0


def sort_by_digit(values: Pointer, count: int, shift: int, places: Pointer, out: Pointer) -> int:
    """One stable pass of `indexing._sorted`. `places` has a zero for each digit."""
    low, mask, total = np.uint64(shift), np.uint64((1 << DIGIT_BITS) - 1), 0
    for i in range(count):
        places[values[i] >> low & mask] += 1
    for digit in range(1 << DIGIT_BITS):
        places[digit], total = total, total + places[digit]
    for i in range(count):
        value = values[i]
        at = places[value >> low & mask]
        prefetch(address_at(out, at + _CACHE_LINE // 8))
        out[at], places[value >> low & mask] = value, at + 1
    return 0


def measure(values: Pointer, count: int, width: int, tile_rows: int, finite: Pointer, sums: Pointer) -> int:
    """`moments._measure_tile` of each tile in turn. `sums` is the means, the squares, the least and the most."""
    tiles = (count + tile_rows - 1) // tile_rows
    for tile in range(tiles):
        own, at, apart = advanced(values, tile * tile_rows * width), tile * width, tiles * width
        mean, squares = advanced(sums, at), advanced(sums, at + apart)
        low, high = advanced(sums, at + 2 * apart), advanced(sums, at + 3 * apart)
        rows = min(tile_rows, count - tile * tile_rows)
        _first_pass(own, rows, width, advanced(finite, at), mean, low, high)
        _second_pass(own, rows, width, mean, squares)
    return 0


@numba.njit(inline="always")
def _first_pass(
    values: Pointer, count: int, width: int, finite: Pointer, mean: Pointer, low: Pointer, high: Pointer
) -> None:
    for row in range(0, count, _ROWS_SUMMED):
        for j in range(width):
            known, total, least, most = finite[j], mean[j], low[j], high[j]
            for i in range(_ROWS_SUMMED):
                value = np.float64(values[min(row + i, count - 1) * width + j])
                counts = (abs(value) < np.inf) & (row + i < count)
                known += counts
                total += value if counts else 0.0
                least = value if counts & (value < least) else least
                most = value if counts & (value > most) else most
            finite[j], mean[j], low[j], high[j] = known, total, least, most
    for j in range(width):
        mean[j] /= max(finite[j], 1)


@numba.njit(inline="always")
def _second_pass(values: Pointer, count: int, width: int, mean: Pointer, squares: Pointer) -> None:
    for row in range(0, count, _ROWS_SUMMED):
        for j in range(width):
            total = squares[j]
            for i in range(_ROWS_SUMMED):
                value = np.float64(values[min(row + i, count - 1) * width + j])
                distance = value - mean[j]
                total += distance * distance if (abs(value) < np.inf) & (row + i < count) else 0.0
            squares[j] = total


def tally(indices: Pointer, values: Pointer, count: int, table: Pointer) -> int:
    """`moments._add_entries`. The table has a line of the CPU's cache for each column."""
    for i in range(count):
        prefetch(address_at(table, np.int64(indices[min(i + _ENTRIES_AHEAD, count - 1)]) * (_CACHE_LINE // 8)))
        at, value = np.int64(indices[i]) * (_CACHE_LINE // 8), np.float64(values[i])
        origin, finite, total, squares, low, high, unknown = at, at + 1, at + 2, at + 3, at + 4, at + 5, at + 6
        if abs(value) < np.inf:
            table[origin] = table[origin] if table[finite] else value
            distance = value - table[origin]
            table[finite] += 1
            table[total] += distance
            table[squares] += distance * distance
            table[low], table[high] = min(table[low], value), max(table[high], value)
        else:
            table[unknown] += 1
    return 0


def locate(
    ids: Pointer, count: int, guesses: Pointer, shift: int, ends: Pointer, origins: Pointer, size: int, out: Pointer
) -> int:
    """The addresses of rows in `Resident`. `origins`: where row 0 would be, if each block reached back that far."""
    for i in range(count):
        block = guesses[ids[i] >> shift]
        while ends[block] <= ids[i]:
            block += 1
        out[i] = origins[block] + ids[i] * size
    return 0


@numba.njit(inline="always")
def _ask_ahead(addresses: Pointer, i: int, count: int, size: int) -> None:
    address = addresses[min(i + _ROWS_AHEAD, count - 1)]
    for line in range(address & -_CACHE_LINE, address + min(size, _BYTES_AHEAD), _CACHE_LINE):
        prefetch(line)


def gather(addresses: Pointer, count: int, lengths: Pointer, vary: int, size: int, out: Pointer) -> int:
    """`Resident.__call__`: items of `size` bytes from each address. Unless they `vary`, one length is for all."""
    end = 0
    for i in range(count):
        length, items = lengths[i * vary], pointer(addresses[i], out)
        _ask_ahead(addresses, i, count, length * size)
        for j in range(length):
            out[end + j] = items[j]
        end += length
    return 0


def gather_columns(
    addresses: Pointer, count: int, like: Pointer, size: int, stretches: Pointer, parts: int, width: int, out: Pointer
) -> int:
    """`Resident.place`, of the rows at these addresses."""
    for i in range(count):
        _ask_ahead(addresses, i, count, size)
        for part in range(parts):
            place, source, length = stretches[3 * part], stretches[3 * part + 1], stretches[3 * part + 2]
            own, placed = advanced(pointer(addresses[i], like), source), advanced(out, i * width + place)
            for j in range(length):
                placed[j] = own[j]
    return 0


def gather_scaled(
    addresses: Pointer,
    count: int,
    like: Pointer,
    size: int,
    stretches: Pointer,
    parts: int,
    width: int,
    fills: int,
    fill: Pointer,
    center: Pointer,
    scale: Pointer,
    out: Pointer,
) -> int:
    """`Transform._scaled` and `_cast` of the rows at these addresses. Not 0 if a result is too large for its type."""
    overflows = False
    for first in range(0, count, _ROWS_AT_ONCE):
        for part in range(parts):
            place, source, length = stretches[3 * part], stretches[3 * part + 1], stretches[3 * part + 2]
            fillers, centers, scales = advanced(fill, place), advanced(center, place), advanced(scale, place)
            for i in range(first, min(first + _ROWS_AT_ONCE, count)):
                _ask_ahead(addresses, i, count, 0 if part else size)
                own, placed = advanced(pointer(addresses[i], like), source), advanced(out, i * width + place)
                for j in range(length):
                    value, filler = np.float64(own[j]), fillers[j]
                    value = ((filler if (fills != 0) & (value != value) else value) - centers[j]) / scales[j]
                    placed[j] = value
                    overflows |= (abs(placed[j]) == np.inf) & (abs(value) < np.inf)
    return overflows


def scale_entries(
    indptr: Pointer,
    count: int,
    indices: Pointer,
    values: Pointer,
    scales: Pointer,
    last: int,
    threshold: Pointer,
    out_indptr: Pointer,
    out_indices: Pointer,
    out: Pointer,
) -> int:
    """`Transform._sparse`. Columns past the `last` scale share it. Not 0 if a value is missing or too large."""
    kept, is_unusual, entries, limit = 0, False, indptr[count], threshold[0]
    for row in range(count):
        out_indptr[row] = kept
        for i in range(indptr[row], indptr[row + 1]):
            prefetch(address_at(scales, min(indices[min(i + _ENTRIES_AHEAD, entries - 1)], last)))
            value = np.float64(values[i]) / scales[min(indices[i], last)]
            out[kept], out_indices[kept] = value, indices[i]
            is_unusual |= not abs(out[kept]) < np.inf
            kept += abs(value) > limit
    out_indptr[count] = kept
    return is_unusual
