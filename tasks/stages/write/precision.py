"""Doubt a column whose values are so close, or so small, that the output's type makes most of them equal."""

import operator
from collections.abc import Mapping

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.kernels.rows import Csr
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import listed, quoted
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.table.fields import Fields, indptr_of, unfilled_rows
from batchloom.tasks.table.statistics import TILES_HELD_BY_A_TASK, Tile, read_tile, statistics_of, tiles_of

_LARGEST_INTEGER = 2.0**64  # a float past it is a measurement, although it has no fraction
_NOISE = 1e-13  # relative to a value: 0.3 and 0.1 + 0.2 are meant to be equal


def doubt_rounding(context: Context, fields: Fields, field: Field, of_x: Mapping[str, Values]) -> None:
    """Of whole numbers, as ids are, and of any whose spread takes less than half the type's digits."""
    dtype = np.dtype(field.dtype)
    if dtype.kind != "f":
        return  # a value that an integer type cannot hold is refused
    statistics = of_x if field == fields.x else statistics_of(context, fields, field)
    rows, encoding, transform = unfilled_rows(context, fields, field), fields.encoding(field), fields.transform(field)
    low, high = statistics["min"], statistics["max"]
    size, spread = np.fmax(-low, high), high / 2 - low / 2
    is_whole_range = (size < _LARGEST_INTEGER) & (size > _exact_up_to(dtype)) & (dtype != np.float16)
    is_tiny = (size < np.finfo(dtype).smallest_normal) & (transform.scale is None)
    is_suspect = is_whole_range | (is_narrow := (_is_narrow(dtype, size, spread) | is_tiny) & (spread > _NOISE * size))
    # A column that is centred or ranked has lost its large values before it is cast.
    if transform.center is not None and len(centres := transform.center.ravel()) == len(size):
        is_suspect &= centres == 0
    is_suspect[list(transform.quantiles or ())] = False
    # Past its exact range, a parsed float has been rounded already.
    is_lost = (size > _exact_up_to(np.dtype(np.float64))) & (size < _LARGEST_INTEGER) & (rows.dtype == np.float64)
    is_lost &= _is_narrow(np.dtype(np.float64), size, spread)

    has_columns = len(rows.shape) == 2 and indptr_of(context, field) is None
    if len(suspects := np.flatnonzero(is_suspect)):
        slots = None if not has_columns else encoding.slots_of(suspects) if encoding else suspects
        tiles = tiles_of(context, rows, context.plan("catalog", "usable"), indptr_of(context, field))
        task_bytes = TILES_HELD_BY_A_TASK * context.sizes.block_bytes
        before, after, fractions = context.executor.reduce(
            "checking", _count_values, operator.add, (rows, dtype, slots), tiles, task_bytes
        )
        is_lost[suspects] |= (3 * after <= 2 * before) & (is_narrow[suspects] | (fractions == 0))
    if is_lost.any():
        names = [f"column {quoted(encoding.features[at]) if encoding else at}" for at in np.flatnonzero(is_lost)]
        first = int(is_lost.argmax())
        wider = 'Scale it, or set output.dtype = "float64". ' * (dtype != np.float64)
        context.remark(
            "rounded-values",
            f"In {field.name}, {dtype} makes most values of {listed(names) if has_columns else 'the rows'} equal to "
            f"others: they go from {low[first]:.17g} to {high[first]:.17g}. {wider}"
            'An id belongs in source.carry, or in [columns] with encode = "codes", and a time in source.time.',
        )


def _exact_up_to(dtype: np.dtype[np.floating]) -> float:
    return float(2 ** (np.finfo(dtype).nmant + 1))


def _is_narrow(dtype: np.dtype[np.floating], size: Values, spread: Values) -> Mask:
    return np.asarray(spread < size / np.sqrt(_exact_up_to(dtype)))


def _count_values(shared: tuple[Readable, np.dtype[np.floating], Index | None], tile: Tile) -> Index:
    """The distinct values before and after the cast, and those with a fraction: of these slots, or else of all."""
    source, dtype, slots = shared
    rows = read_tile(source, tile)
    values: Values = rows.data if isinstance(rows, Csr) else rows
    counts = []
    for column in [values] if slots is None else (values[:, slot] for slot in slots):
        own = np.unique(column[np.isfinite(column)])
        with np.errstate(over="ignore"):
            counts.append((len(own), len(np.unique(own.astype(dtype))), np.count_nonzero(own % 1)))
    return np.array(counts).T
