"""Column statistics as a mergeable reduction: measure a tile, combine two results, finish."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from batchloom.core.kernels.compiler import COMPILER, FLOATS
from batchloom.core.kernels.indexing import (
    Index,
    Values,
    aligned_empty,
    changes,
    distinct,
    distinct_and_places,
    stable_order,
    steps,
)
from batchloom.core.kernels.rows import Csr

WIDEST_TALLY = 1 << 21  # up to here, sparse rows are summed in a table with a line for every column
TALLY_BYTES_PER_COLUMN = 160
BYTES_PER_COLUMN = 48  # of a result

_TILE_VALUES = 1 << 17  # the float64 copy of a tile stays inside the CPU's cache
# A column's origin, finite values, sum, squares, least, most and other values: with a spare, a line of the CPU's cache.
_NEUTRAL_TALLY = np.array([0, 0, 0, 0, np.inf, -np.inf, 0, 0])
_LANES = 512  # NumPy reduces narrow rows slowly, so several are laid side by side


class Sums(NamedTuple):
    """Sums of the finite values, in float64: a float32 sum of squares overflows near 1e19."""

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
    """Measure each column of a matrix."""
    rows, width = values.shape
    if width == 0:
        return Moments(rows, _nothing(0))
    side_by_side = max(1, _LANES // width)
    folded_rows = rows - rows % side_by_side
    folded = values[:folded_rows].reshape(-1, side_by_side * width)
    tiles = steps(len(folded), max(16, _TILE_VALUES // (side_by_side * width)))
    parts = [_nothing(width), *(_measure_tile(folded[start:stop]) for start, stop in tiles)]
    if folded_rows < rows:
        parts.append(_measure_tile(values[folded_rows:]))
    return Moments(rows, _pool(parts, width))


def measure_sparse(tiles: Iterable[Csr], width: int) -> Moments:
    """Measure consecutive tiles, which are held one at a time."""
    if width <= WIDEST_TALLY:
        return _tally(tiles, width)
    return reduce(combine, map(_tally_used_columns, tiles))


def measure_groups(values: Values, groups: Values) -> Moments:
    """Measure each group of a matrix's rows. Column c of group g is the result's column g * width + c."""
    order = stable_order(groups)
    values, groups = values[order].astype(np.float64, copy=False), groups[order].astype(np.int64)
    firsts, known = np.flatnonzero(changes(groups)), np.isfinite(values)
    finite = np.add.reduceat(known, firsts, dtype=np.int64)
    mean = np.add.reduceat(np.where(known, values, 0), firsts) / np.maximum(finite, 1)
    distances = np.where(known, values - np.repeat(mean, np.diff(firsts, append=len(values)), axis=0), 0)
    low, high = (
        pick.reduceat(np.where(known, values, end), firsts)
        for pick, end in ((np.minimum, np.inf), (np.maximum, -np.inf))
    )
    # No row counts as seen, since none implies a zero as a sparse one does.
    sums = Sums(np.zeros_like(finite), finite, mean, np.add.reduceat(distances**2, firsts), low, high)
    columns = groups[firsts, None] * values.shape[1] + np.arange(values.shape[1])
    return Moments(0, Sums(*(each.ravel() for each in sums)), columns.ravel())


def of_flags(ones: Index, known: Index, rows: int) -> Sums:
    """The sums of columns of zeros and ones, from how many values of each are 1 and how many are not missing."""
    mean = ones / np.maximum(known, 1)
    low, high = np.where(known, ones == known, np.inf), np.where(known, ones > 0, -np.inf)
    return Sums(np.full(len(ones), rows), known, mean, ones * (1 - mean), low, high)


def combine(first: Moments, second: Moments) -> Moments:
    rows = first.rows + second.rows
    if first.columns is None or second.columns is None:
        return Moments(rows, _pool([first.sums, second.sums], len(first.sums.mean)))
    columns = distinct(np.concatenate([first.columns, second.columns]))
    spread = [_spread(first.sums, first.columns, columns), _spread(second.sums, second.columns, columns)]
    return Moments(rows, _pool(spread, len(columns)), columns)


def stacked(results: Sequence[Moments]) -> dict[str, Values]:
    """The results of dense tiles as arrays, with a line for each."""
    sums = map(np.array, zip(*(each.sums for each in results), strict=True))
    return dict(zip(Sums._fields, sums, strict=True)) | {"rows": np.array([each.rows for each in results])}


def unstacked(arrays: dict[str, Values]) -> list[Moments]:
    lines = zip(arrays["rows"].tolist(), *(arrays[name] for name in Sums._fields), strict=True)
    return [Moments(rows, Sums(*sums)) for rows, *sums in lines]


def finish(moments: Moments) -> dict[str, Values]:
    """Count, mean, population deviation, min and max; NaN for a column without a finite value."""
    width = len(moments.sums.mean)
    # The entries that sparse rows leave out are zeros.
    absent, zeros = moments.rows - moments.sums.seen, np.zeros(width)
    implied = Sums(absent, absent, zeros, zeros, np.where(absent, 0, np.inf), np.where(absent, 0, -np.inf))
    sums = _pool([moments.sums, implied], width)
    # Whether the least of 0 and -0 has a sign depends on the CPU. Adding 0 removes it.
    sums = sums._replace(low=sums.low + 0.0, high=sums.high + 0.0)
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


def _tally(tiles: Iterable[Csr], width: int) -> Moments:
    table, rows = aligned_empty((width, len(_NEUTRAL_TALLY)), np.float64, _NEUTRAL_TALLY.nbytes), 0
    table[:] = _NEUTRAL_TALLY
    for tile in tiles:
        rows += len(tile)
        _add_entries(table, tile.indices, tile.data)

    used = np.flatnonzero(table[:, 1] + table[:, 6])
    origin, finite, total, squares, low, high, unknown, _ = (table if len(used) == width else table[used]).T
    with np.errstate(over="ignore", invalid="ignore"):
        offset = total / np.maximum(finite, 1)
        mean, squares = np.where(finite, origin + offset, 0), np.maximum(squares - total * offset, 0)
    counts = (finite + unknown).astype(np.int64), finite.astype(np.int64)
    return Moments(rows, Sums(*counts, mean, squares, low.copy(), high.copy()), used)


def _add_entries(table: Values, indices: Values, data: Values) -> None:
    """Sums are of distances from a column's first value, or a large mean would swamp its spread."""
    if len(data) and (loops := COMPILER.loops(data.nbytes)):
        assert 0 <= indices.min() <= indices.max() < len(table)
        loops.tally(indices, data.astype(np.float64, copy=False), table)
        return
    origin, finite, total, squares, low, high, unknown, _ = table.T
    for start, stop in steps(len(data), _TILE_VALUES):
        columns, values = indices[start:stop].astype(np.intp), data[start:stop].astype(np.float64)
        if not (known := np.isfinite(values)).all():
            np.add.at(unknown, columns[~known], 1.0)
            columns, values = columns[known], values[known]
        new = np.flatnonzero(finite[columns] == 0)[::-1]  # of several for one place, the last is assigned
        origin[columns[new]] = values[new]
        np.add.at(finite, columns, 1.0)
        with np.errstate(over="ignore", invalid="ignore"):
            np.minimum.at(low, columns, values)
            np.maximum.at(high, columns, values)
            values -= origin[columns]
            np.add.at(total, columns, values)
            np.add.at(squares, columns, values * values)


def _tally_used_columns(tile: Csr) -> Moments:
    used, places = distinct_and_places(tile.indices.astype(np.int64))
    moments = _tally([replace(tile, indices=places)], len(used))
    return replace(moments, columns=used)


def _measure_tile(tile: Values) -> Sums:
    seen = np.full(tile.shape[1], len(tile))
    # NumPy sums a single column in another order.
    if tile.dtype in FLOATS and tile.shape[1] > 1 and tile.flags.c_contiguous and (loops := COMPILER.loops()):
        sums = _nothing(tile.shape[1])._replace(seen=seen)
        loops.measure(tile, *sums[1:])
        return sums
    values = tile.astype(np.float64)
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
        return Sums(seen, finite, mean, np.square(values, out=values).sum(axis=0), low, high)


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
