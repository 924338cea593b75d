"""Warn where the output's type rounds whole numbers, so that ids or counts which differ become equal."""

import operator

import numpy as np

from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.kernels.rows import Csr
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import listed, quoted
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.views.features import indptr_of, observed
from batchloom.tasks.views.fields import Fields
from batchloom.tasks.views.statistics import TILES_HELD_BY_A_TASK, Tile, read_tile, tiles_of

_LARGEST_INTEGER = 2.0**64  # a float past it is a measurement, although it has no fraction


def warn_of_rounding(context: Context, fields: Fields, field: Field) -> None:
    dtype = np.dtype(field.dtype)
    if dtype.kind != "f":
        return  # a value that an integer type cannot hold is refused
    blocks = [block for parsed in context.inputs for block in parsed.blocks]
    if dtype != np.float16 and max(block.facts["largest"] or 0 for block in blocks) <= _exact_up_to(dtype):
        return
    rows, encoding, transform = observed(context, fields, field), fields.encoding(field), fields.transform(field)
    tiles = tiles_of(context, rows, context.plan("catalog", "usable"), indptr_of(context, field))
    task_bytes = TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    is_rounded, has_fraction = context.executor.reduce(
        "checking", _look, operator.or_, (rows, dtype), tiles, task_bytes
    )
    suspects = np.flatnonzero(is_rounded & ~has_fraction)
    if encoding:
        suspects = encoding.kept_slots[1][np.isin(encoding.kept_slots[0], suspects)]
    # A column that is centred or ranked has lost its large values before it is cast.
    if transform.center is not None and not context.schema.sparse:
        centres = transform.center.ravel()
        suspects = suspects[(centres[suspects] if len(rows.shape) == 2 else centres[:1].repeat(len(suspects))) == 0]
    if len(suspects := np.setdiff1d(suspects, transform.quantiles.features if transform.quantiles else [])):
        names = [f"column {quoted(encoding.features[at])}" if encoding else f"column {at}" for at in suspects]
        wider = 'output.dtype = "float64" keeps them, and scaling may. ' * (dtype != np.float64)
        context.remark(
            "rounded-values",
            f"In {field.name}, {dtype} cannot tell whole numbers past {_exact_up_to(dtype):,.0f} apart, "
            f"so some are rounded: {listed(names) if len(is_rounded) > 1 or encoding else 'its values'}. {wider}"
            'An id belongs in source.carry, or in [columns] with encode = "codes".',
        )


def _exact_up_to(dtype: np.dtype[np.floating]) -> float:
    return float(2 ** (np.finfo(dtype).nmant + 1))


def _look(shared: tuple[Readable, np.dtype[np.floating]], tile: Tile) -> Mask:
    """Whether a value is rounded, and whether one has a fraction: by column, or where there are none, in all."""
    rows, dtype = read_tile(shared[0], tile), shared[1]
    values: Values = rows.data[:, None] if isinstance(rows, Csr) else rows if rows.ndim == 2 else rows.reshape(-1, 1)
    size = np.abs(values, dtype=np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        is_changed = values.astype(dtype).astype(values.dtype) != values
        # Past its exact range, a parsed float may have been rounded already.
        is_changed |= size > (_exact_up_to(np.dtype(np.float64)) if values.dtype == np.float64 else np.inf)
        is_rounded = is_changed & (size > _exact_up_to(dtype)) & (size < _LARGEST_INTEGER)
        return np.stack([is_rounded.any(axis=0), (size % 1 > 0).any(axis=0)])
