"""Exact shares of classes in batches. Any range of the batches can be had without those before it."""

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # as a fraction of 2^64
_EXACT = 2**53  # integers below it are exact as floats too


def apportion(total: int, weights: Values, counts: Index) -> Index:
    """Whole shares of `total` for the classes that have examples, each within 1 of exact.

    A class with examples to spare is the first to round up.
    """
    held, found = np.flatnonzero(counts), np.zeros(len(counts), np.int64)
    exact, whole = times(weights[held], total), int(weights[held].sum())
    shares, remainders = (exact // whole).astype(np.int64), (exact % whole / whole).astype(np.float64)
    claims = np.lexsort((-remainders, shares >= counts[held], remainders == 0))
    shares[claims[: total - shares.sum()]] += 1
    found[held] = shares
    return found


def times(values: Values, factor: int) -> Values:
    """The products: as Python's integers, which are slow, only where NumPy's could overflow."""
    return values * factor if int(values.sum()) * max(1, factor) < _EXACT else values.astype(object) * factor


def cycle(items: Values, start: int, stop: int) -> Values:
    """A range of the items repeated without end."""
    first = start % len(items)
    return np.tile(items, (first + stop - start) // len(items) + 1)[first : first + stop - start]


def spread(totals: Index, batches: int, start: int, stop: int) -> Values:
    """The classes of batches `start` to `stop`. Each has a class's total divided by the batches, rounded up or down.

    The classes are dealt out one after another. A class's extra examples then go to consecutive hands, so the hands
    are put in the order of the golden ratio's multiples, which scatters any such stretch evenly.
    """
    ends = np.cumsum(totals)
    turns = np.arange(0, ends[-1], max(1, batches))
    first, last = (np.searchsorted(ends, turns + hand, side="right").astype(np.int32) for hand in (0, batches - 1))
    slots, mixed = np.tile(first, (stop - start, 1)), np.flatnonzero(first != last)
    if stop > start:
        slots[:, mixed] = np.searchsorted(ends, golden_ranks(batches, start, stop)[:, None] + turns[mixed], "right")
    return slots


def golden_ranks(count: int, start: int, stop: int) -> Index:
    """Where these multiples of the golden ratio come among the first `count`, by their fractions, without a sort.

    With F for a multiple's whole part, multiple j comes before b if F(j) - F(b) - F(j - b) is 1, and else that is 0.
    From one b to the next, the sum over all j changes only by its ends.
    """

    def fraction(multiples: Index) -> Values:
        return multiples.view(np.uint64) * np.uint64(_GOLDEN_RATIO) / 2.0**64

    b = np.arange(start, stop - 1)
    rises = count * (fraction(b + 1) - fraction(b)) + fraction(-1 - b) - fraction(count - 1 - b)
    first = _sum_of_whole_parts(count, 0) - count * (start * _GOLDEN_RATIO >> 64) - _sum_of_whole_parts(count, -start)
    return offsets_of(np.rint(rises).astype(np.int64)) + first


def _sum_of_whole_parts(count: int, first: int) -> int:
    """Of `count` multiples from the `first` on: the lattice points under a line, by Euclid's algorithm."""
    total, slope, offset, unit = 0, _GOLDEN_RATIO, first * _GOLDEN_RATIO, 2**64
    while count:
        total += count * (count - 1) // 2 * (slope // unit) + count * (offset // unit)
        count, offset = divmod(slope % unit * count + offset % unit, unit)
        slope, unit = unit, slope % unit
    return total
