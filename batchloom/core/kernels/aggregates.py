"""Aggregates over windows of rows, for a store and for serving alike.

Every sum is exact and is rounded once, so a value depends on its window's rows alone: not on rows outside it, nor on
how the rows were cut into tasks.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of

OF_NUMBERS = ("sum", "avg", "stddev")
PICKING = ("min", "max", "first", "last")  # each gives one of its window's values
FUNCTIONS = ("count", *OF_NUMBERS, *PICKING)
DISTINCT = "count distinct"

NO_INTEGER = np.iinfo(np.int64).min  # a missing value, as NaN is among floats and None among texts

_SPLITTER = 2.0**27 + 1


class Summary(NamedTuple):
    """All that one aggregate needs of consecutive rows that lie wholly inside its windows."""

    rows: int = 0
    """How many have a value."""
    picks: Values = np.empty(0)
    sums: Values = np.empty(0)
    """They add up to the exact sum."""
    squares: Values = np.empty(0)


def missing_like(values: Values) -> Any:
    return {"f": np.nan, "i": NO_INTEGER}.get(values.dtype.kind)


def known(values: Values) -> Mask:
    return np.isfinite(values) if values.dtype.kind == "f" else np.not_equal(values, missing_like(values))


def aggregate(
    function: str, values: Values, low: Index, high: Index, inside: Summary | None = None, at: int = 0
) -> Values:
    """The function of values[low:high], for bounds of shape (windows, rows) that never fall from one row to the next.

    `inside` stands for more rows, which lie just before values[at] in every window.
    """
    if inside is not None and len(inside.picks):
        values, high = np.concatenate([values[:at], inside.picks, values[at:]]), high + len(inside.picks)
    if not (is_known := known(values)).all():
        before = offsets_of(is_known)
        values, low, high = values[is_known], before.take(low), before.take(high)
    if function == DISTINCT:
        return _distinct(values, low, high)
    if function in PICKING:
        return _picked(function, values, low, high)
    count = high - low if inside is None else high - low + inside.rows
    if function == "count":
        return count
    with np.errstate(all="ignore"):
        sums = [*_window_sums(values, low, high), *(inside.sums if inside else ())]
        if function != "stddev":
            return _rounded(sums) if function == "sum" else _rounded(sums) / count
        terms = _product(values, values)
        squares = [part for term in terms for part in _window_sums(term, low, high)]
        return _deviation(count, sums, [*squares, *(inside.squares if inside else ())])


def summary_of(function: str, values: Values) -> Summary:
    values = values[known(values)]
    with np.errstate(all="ignore"):
        squares = np.concatenate(_product(values, values)) if function == "stddev" else values[:0]
    return merged(function, [Summary(len(values), values, values, squares)])


def merged(function: str, summaries: Sequence[Summary]) -> Summary:
    """One summary for consecutive stretches of rows."""
    counts, picks, sums, squares = zip(*summaries, strict=True)
    if function in ("count", *OF_NUMBERS):
        totals = (_total(np.concatenate(parts)) for parts in (sums, squares) if function != "count")
        return Summary(sum(counts), np.empty(0), *totals)
    if not (filled := [part for part in picks if len(part)]):
        return Summary()
    values = np.concatenate(filled)
    if function == DISTINCT:
        return Summary(0, np.unique(values))
    return Summary(0, _picked(function, values, np.array([0]), np.array([len(values)])))


def _total(values: Values) -> Values:
    with np.errstate(all="ignore"):
        return np.concatenate(_window_sums(values, np.array([0]), np.array([len(values)])))


def _window_sums(values: Values, low: Index, high: Index) -> list[Values]:
    """Parts that add up to each window's exact sum. Each takes so few of the values' bits that its sums are exact."""
    parts, bits, running = list[Values](), 52 - len(values).bit_length(), np.zeros(len(values) + 1)
    largest = float(np.abs(values).max(initial=0))
    if not largest < math.inf:  # a square has overflowed, which must spoil only the windows that hold it
        is_spoilt = ~np.isfinite(values)
        before = offsets_of(is_spoilt)
        spoilt = np.where(before.take(high) > before.take(low), np.nan, 0)
        return [*_window_sums(np.where(is_spoilt, 0, values), low, high), spoilt]
    while largest or not parts:
        unit = math.ldexp(1, max(math.frexp(largest)[1] - bits, -1074))
        units = np.trunc(values / unit)
        np.add.accumulate(units, out=running[1:])
        parts.append((running.take(high) - running.take(low)) * unit)
        values = values - units * unit
        largest = float(np.abs(values).max(initial=0))
    return parts


def _rounded(parts: Sequence[Values]) -> Values:
    """The parts' exact sum, rounded once: `math.fsum`, for arrays."""
    if len(parts) < 3:
        return np.asarray(sum(parts, 0.0))
    apart: list[Values] = []  # no two of them share a bit, and the smallest comes first
    for part in parts:
        for at, smaller in enumerate(apart):
            part, apart[at] = _sum(part, smaller)
        apart.append(part)
    total = apart.pop()
    error = rest = np.zeros_like(total)
    for part in reversed(apart):
        is_exact = error == 0
        rest = np.where(is_exact | (rest != 0), rest, part)
        more = total + part * is_exact
        total, error = more, np.where(is_exact, part - (more - total), error)
    # Where the error is half a unit, what lies below it breaks the tie.
    other = total + 2 * error
    return np.where((np.sign(error) == np.sign(rest)) & (other - total == 2 * error), other, total) + 0.0


def _sum(first: Values, second: Values) -> tuple[Values, Values]:
    """The sum and its rounding error (Knuth)."""
    total = first + second
    taken = total - first
    return total, (first - (total - taken)) + (second - taken)


def _product(first: Values, second: Values) -> list[Values]:
    """The product and its rounding error (Dekker)."""
    high, other_high = (each * _SPLITTER - (each * _SPLITTER - each) for each in (first, second))
    low, other_low, product = first - high, second - other_high, first * second
    return [product, high * other_high - product + high * other_low + low * other_high + low * other_low]


def _deviation(count: Index, sums: list[Values], squares: list[Values]) -> Values:
    """The sample deviation, as in SQL. Its two terms have three times a float's precision, since they may cancel."""
    rows, total, square = count.astype(np.float64), _rounded(sums), _rounded(squares)
    total_rest, square_rest = _rounded([*sums, -total]), _rounded([*squares, -square])
    (first, *small), (second, *smaller) = _product(rows, square), _product(-total, total)
    spread, errors = first + second, rows * _rounded([*squares, -square, -square_rest]) - total_rest**2
    for term in (*small, *smaller, *_product(rows, square_rest), *_product(-2 * total, total_rest)):
        spread, error = _sum(spread, term)
        errors = errors + error
    return np.where(count > 1, np.sqrt(np.maximum(spread + errors, 0) / (rows * (rows - 1))), np.nan)


def _picked(function: str, values: Values, low: Index, high: Index) -> Values:
    found, sizes = np.full(low.shape, missing_like(values), values.dtype), high - low
    if function in ("first", "last"):
        found[sizes > 0] = values.take((low if function == "first" else high - 1)[sizes > 0])
        return found
    # Two stretches of one power of two cover a window. Each round has the extremes of stretches twice as long.
    pick, length = np.minimum if function == "min" else np.maximum, 1
    for _ in range(int(sizes.max(initial=0)).bit_length()):
        fits = (sizes >= length) & (sizes < 2 * length)
        found[fits] = pick(values.take(low[fits]), values.take(high[fits] - length))
        values, length = pick(values[:-length], values[length:]), 2 * length
    return found + 0.0 if found.dtype.kind == "f" else found  # either zero might have been picked


def _distinct(values: Values, low: Index, high: Index) -> Index:
    """A value counts in the windows that hold it, but not the last one like it. Those are a range of the rows."""
    order, places = np.argsort(values, kind="stable"), np.arange(len(values))
    previous, is_repeat = np.full(len(values), -1), values[order[1:]] == values[order[:-1]]
    previous[order[1:][is_repeat]] = order[:-1][is_repeat]
    counts = np.empty(low.shape, np.int64)
    for lows, highs, out in zip(low, high, counts, strict=True):
        first = np.maximum(highs.searchsorted(places, "right"), lows.searchsorted(previous, "right"))
        end = np.maximum(first, lows.searchsorted(places, "right"))
        out[:] = np.cumsum(np.bincount(first, minlength=len(out) + 1) - np.bincount(end, minlength=len(out) + 1))[:-1]
    return counts
