"""Arithmetic on index arrays, which is what plans are made of."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Values = NDArray[Any]
Index = NDArray[np.int64]
Mask = NDArray[np.bool_]
Item = TypeVar("Item")

TILE = 1 << 15  # items that stay in the CPU's cache through several passes, and need no fresh memory in between

_MOST_SORTED_BITS = 33  # of millions of random keys, few tie in so many


def offsets_of(sizes: ArrayLike) -> Index:
    """Where consecutive pieces of these sizes start, and where the last one ends."""
    sizes = np.asarray(sizes)
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(offsets: ArrayLike) -> list[tuple[int, int]]:
    return list(pairwise(np.asarray(offsets).tolist()))


def steps(count: int, size: int) -> list[tuple[int, int]]:
    """Consecutive ranges of `size` that cover `count`."""
    return [(start, min(start + size, count)) for start in range(0, count, size)]


def grouped(items: Sequence[Item], size: int) -> list[Sequence[Item]]:
    return [items[start:stop] for start, stop in steps(len(items), size)]


def cut_by_weight(weight_offsets: Index, limit: int) -> Index:
    """Bounds of consecutive pieces that weigh about `limit` each. A heavier item is a piece by itself."""
    marks = np.arange(weight_offsets[0] + limit, weight_offsets[-1], limit)
    return np.unique(np.concatenate([[0], np.searchsorted(weight_offsets, marks), [len(weight_offsets) - 1]]))


def overlaps(offsets: Index, start: int, stop: int) -> list[tuple[int, int, int]]:
    """The pieces that a range touches: each one's number, and the range's bounds within it."""
    first = int(np.searchsorted(offsets, start, side="right")) - 1
    last = int(np.searchsorted(offsets, stop, side="left"))
    return [
        (number, max(start, low) - low, min(stop, high) - low)
        for number, (low, high) in enumerate(ranges(offsets[first : last + 1]), first)
        if max(start, low) < min(stop, high)
    ]


def stable_order(keys: Values) -> Index:
    """A stable argsort of non-negative integers, several times faster than NumPy's.

    Each position is packed under its key, and one sort does the rest. Of a wide key the low bits are left out, and
    the keys that then tie are sorted again by these bits.
    """
    if _never_falls(keys):
        return np.arange(len(keys))
    largest = int(keys.max())
    if largest < 2**8:
        return np.argsort(keys.astype(np.uint8), kind="stable")
    position_bits = (len(keys) - 1).bit_length()
    kept_bits = min(largest.bit_length(), 64 - position_bits, _MOST_SORTED_BITS)
    dropped_bits = largest.bit_length() - kept_bits
    packed = np.empty(len(keys), np.uint64)
    for start, stop in steps(len(keys), TILE):
        high_bits = keys[start:stop].astype(np.uint64) >> dropped_bits << position_bits
        packed[start:stop] = high_bits | np.arange(start, stop, dtype=np.uint64)
    packed.sort()
    found = [np.empty(0, np.int64)]
    for start, stop in steps(len(keys), TILE):
        if dropped_bits:
            tile = packed[start : stop + 1]
            found.append(start + np.flatnonzero(tile[1:] ^ tile[:-1] < 1 << position_bits))
        packed[start:stop] &= (1 << position_bits) - 1
    order, ties = packed.view(np.int64), np.concatenate(found)
    if len(ties):
        is_tied = np.zeros(len(keys), bool)
        is_tied[ties], is_tied[ties + 1] = True, True
        order[is_tied] = _by_halves(keys, order[is_tied], dropped_bits)
    return order


def _by_halves(keys: Values, places: Index, low_bits: int) -> Index:
    """The places in the stable order of their keys: by the low bits, and then by the others."""
    places = places.take(stable_order(keys.take(places).astype(np.uint64) & (1 << low_bits) - 1))
    return places.take(stable_order(keys.take(places) >> low_bits))


def _never_falls(keys: Values) -> bool:
    head = keys[:TILE]
    return bool((head[1:] >= head[:-1]).all() and (keys[1:] >= keys[:-1]).all())


def changes(values: Values) -> Mask:
    """True at the first item, and wherever an item differs from the one before."""
    changed = np.ones(len(values), bool)
    changed[1:] = values[1:] != values[:-1]
    return changed


def rises(ids: Index) -> bool:
    return bool((ids[1:] > ids[:-1]).all())


def distinct(ids: Index) -> Index:
    if rises(ids):
        return ids
    ordered = np.sort(ids)
    return ordered[changes(ordered)]


def distinct_and_places(ids: Index) -> tuple[Index, Index]:
    """The distinct ids in rising order, and each given id's place among them."""
    if rises(ids):
        return ids, np.arange(len(ids))
    order = stable_order(ids)
    ordered = ids[order]
    is_new = changes(ordered)
    places = np.empty_like(order)
    places[order] = np.cumsum(is_new) - 1
    return ordered[is_new], places


def ramps(firsts: Index, sizes: Values, step: int = 1) -> Index:
    """For each i in turn, the sizes[i] numbers from firsts[i] on, `step` apart."""
    firsts, sizes = firsts[sizes > 0], sizes[sizes > 0]
    offsets = offsets_of(sizes)
    # As differences, which are summed in place: fresh memory costs more than the arithmetic.
    numbers = np.full(offsets[-1], step, np.int64)
    numbers[offsets[:-1]] = firsts
    numbers[offsets[1:-1]] -= (firsts + (sizes - 1) * step)[:-1]
    return np.cumsum(numbers, out=numbers)


def positions_within(sizes: Values) -> Index:
    """0, 1, 2, … within each of the consecutive groups of these sizes."""
    return ramps(np.zeros(len(sizes), np.int64), sizes)


def numbers_between(offsets: Index, start: int, stop: int) -> Values:
    """For each place from `start` to `stop`, the number of the piece that it lies in."""
    first, last = np.searchsorted(offsets, start, side="right") - 1, np.searchsorted(offsets, stop)
    numbers = np.arange(first, max(first, last), dtype=np.min_scalar_type(-len(offsets)))
    return np.repeat(numbers, np.diff(offsets[first : first + len(numbers) + 1].clip(start, stop)))


def rank_within_class(labels: Values) -> Index:
    """How many earlier items have the same label."""
    ranks = np.empty(len(labels), np.int64)
    ranks[stable_order(labels)] = positions_within(np.bincount(labels))
    return ranks


def last_true(mask: Mask) -> Index:
    """For each position along the first axis, the latest one at or before it that is true; 0 if none is."""
    positions = np.arange(len(mask)).reshape(-1, *[1] * (mask.ndim - 1))
    return np.maximum.accumulate(np.where(mask, positions, 0), axis=0)


def with_room(values: Values, size: int) -> Values:
    """Followed by zeros up to at least `size`, and by so many that growing step by step copies little."""
    if size <= len(values):
        return values
    larger = np.zeros(max(size, 2 * len(values)), values.dtype)
    larger[: len(values)] = values
    return larger


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike, alignment: int) -> Values:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + alignment, np.uint8)
    return room[-room.ctypes.data % alignment :][:size].view(dtype).reshape(shape)
