"""Column statistics as a mergeable reduction: measure a tile, combine two results, finish."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from batchloom.core.indexing import Index, Values, changes, distinct, stable_order, steps
from batchloom.core.rows import Csr

_TILE_VALUES = 1 << 16  # the float64 copy of a tile stays inside the CPU's cache
_LANES = 512  # NumPy reduces narrow rows slowly, so several are laid side by side


class Sums(NamedTuple):
    """Of the finite values, in float64: a float32 sum of squares overflows near 1e19."""

    seen: Values  # every value, finite or not
    finite: Values
    mean: Values
    squares: Values  # of the distances from the mean
    low: Values
    high: Values


@dataclass(frozen=True)
class Moments:
    rows: int
    sums: Sums
    columns: Index | None = None
    """For sparse rows, the columns that have an entry."""


def measure_dense(values: Values) -> Moments:
    """Of a matrix: one result for each column."""
    rows, width = values.shape
    side_by_side = max(1, _LANES // width)
    folded_rows = rows - rows % side_by_side
    folded = values[:folded_rows].reshape(-1, side_by_side * width)
    tiles = [folded[start:stop] for start, stop in steps(len(folded), max(16, _TILE_VALUES // folded.shape[1]))]
    if folded_rows < rows:
        tiles.append(values[folded_rows:])
    return Moments(rows, _pool([_nothing(width), *map(_measure_tile, tiles)], width))


def measure_sparse(rows: Csr) -> Moments:
    order = stable_order(rows.indices)
    indices, values = rows.indices[order], rows.data[order].astype(np.float64, copy=False)
    if len(values) == 0:
        return Moments(len(rows), _nothing(0), np.empty(0, np.int64))
    starts = np.flatnonzero(changes(indices))
    seen = np.diff(starts, append=len(values))
    unknown = np.flatnonzero(~np.isfinite(values))
    finite = seen - np.bincount(np.searchsorted(starts, unknown, side="right") - 1, minlength=len(starts))

    def reduced(operation: np.ufunc, neutral: float) -> Values:
        values[unknown] = neutral
        return operation.reduceat(values, starts)

    low, high = reduced(np.minimum, np.inf), reduced(np.maximum, -np.inf)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = reduced(np.add, 0) / np.maximum(finite, 1)
        values -= np.repeat(mean, seen)
        values *= values
        squares = reduced(np.add, 0)
    return Moments(len(rows), Sums(seen, finite, mean, squares, low, high), indices[starts].astype(np.int64))


def combine(first: Moments, second: Moments) -> Moments:
    rows = first.rows + second.rows
    if first.columns is None or second.columns is None:
        return Moments(rows, _pool([first.sums, second.sums], len(first.sums.mean)))
    columns = distinct(np.concatenate([first.columns, second.columns]))
    spread = [_spread(first.sums, first.columns, columns), _spread(second.sums, second.columns, columns)]
    return Moments(rows, _pool(spread, len(columns)), columns)


def finish(moments: Moments) -> dict[str, Values]:
    """Count, mean, population deviation, min and max; NaN for a column without a finite value."""
    width = len(moments.sums.mean)
    # The entries that sparse rows leave out are zeros.
    absent, zeros = moments.rows - moments.sums.seen, np.zeros(width)
    implied = Sums(absent, absent, zeros, zeros, np.where(absent, 0, np.inf), np.where(absent, 0, -np.inf))
    sums = _pool([moments.sums, implied], width)
    # Rounding gives a constant column a mean that is slightly off, and so a deviation that is not quite 0.
    constant = sums.low == sums.high
    described = {
        "mean": np.where(constant, sums.low, sums.mean),
        "std": np.where(constant, 0, np.sqrt(sums.squares / np.maximum(sums.finite, 1))),
        "min": sums.low,
        "max": sums.high,
    }
    statistics = {"count": sums.finite} | {name: np.where(sums.finite, v, np.nan) for name, v in described.items()}
    return statistics if moments.columns is None else statistics | {"columns": moments.columns}


def _measure_tile(tile: Values) -> Sums:
    values = tile.astype(np.float64)
    seen = np.full(tile.shape[1], len(tile))
    low, high = tile.min(axis=0).astype(np.float64), tile.max(axis=0).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(high - low).all():
            finite, mean = seen, values.sum(axis=0) / len(tile)
            values -= mean
        else:
            known = np.isfinite(values)
            low = values.min(axis=0, where=known, initial=np.inf)
            high = values.max(axis=0, where=known, initial=-np.inf)
            finite = known.sum(axis=0)
            mean = np.where(known, values, 0).sum(axis=0) / np.maximum(finite, 1)
            values = np.where(known, values - mean, 0)
        return Sums(seen, finite, mean, np.einsum("ij,ij->j", values, values), low, high)


def _pool(parts: Sequence[Sums], width: int) -> Sums:
    if width == 0:
        return _nothing(0)
    each = Sums(*(np.concatenate(field).reshape(-1, width) for field in zip(*parts, strict=True)))
    finite = each.finite.sum(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = (each.mean * (each.finite / np.maximum(finite, 1))).sum(axis=0)
        distances = np.where(each.finite, each.mean - mean, 0)
        squares = (each.squares + each.finite * distances**2).sum(axis=0)
    return Sums(each.seen.sum(axis=0), finite, mean, squares, each.low.min(axis=0), each.high.max(axis=0))


def _nothing(width: int) -> Sums:
    return Sums(*(np.full(width, neutral) for neutral in (0, 0, 0.0, 0.0, np.inf, -np.inf)))


def _spread(sums: Sums, columns: Index, among: Index) -> Sums:
    if len(columns) == len(among):
        return sums
    spread, places = _nothing(len(among)), np.searchsorted(among, columns)
    for wide, narrow in zip(spread, sums, strict=True):
        wide[places] = narrow
    return spread
