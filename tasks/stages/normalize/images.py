"""What the examples show of their channels and their range, where `[normalize]` does not say."""

from collections.abc import Mapping

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.tasks.context import Context
from batchloom.tasks.table.statistics import unclear_axis

_MOST_CHANNELS = 4
_LONGEST_SIDE = 4  # of a grey image, in its shorter sides


def refuse_unclear_axis(context: Context) -> None:
    """Only images tell where their channels are: a grey one has none, and a coloured one a few at the end."""
    wanted, shape = context.pipeline.normalize, context.schema.shape
    if not wanted or wanted.channel_axis is not None or len(shape) < 2 or context.inputs[0].input.format == "images":
        return
    if len(shape) == 2:
        is_grey = context.schema.dtype == "uint8" and max(shape) <= _LONGEST_SIDE * min(shape)
        is_clear = is_grey or shape[1] == 1
    else:
        is_clear = shape[-1] <= _MOST_CHANNELS and (shape[0] > _MOST_CHANNELS or shape[0] == shape[1])
    if not is_clear:
        raise unclear_axis(shape, "scale")


def bits_of(dtype: str, statistics: Mapping[str, Values]) -> int:
    """A pixel has the bits of an unsigned type. In any other, pixels go up to 1 or to 255."""
    if dtype in ("uint8", "uint16"):
        return np.iinfo(dtype).bits
    low, high = np.fmin.reduce(statistics["min"], initial=0), np.fmax.reduce(statistics["max"], initial=0)
    if low >= 0 and (high <= 1 or 2 <= high <= 255):
        return 1 if high <= 1 else 8
    raise InputError(
        f'normalize.method = "image" cannot tell the range of {dtype} pixels from {low:g} to {high:g}.\n'
        'Set normalize.bits, which is 1 for pixels up to 1 and 16 for those up to 65,535, or use "minmax".'
    )
