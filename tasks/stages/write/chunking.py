"""How long a version's chunks are, and which earlier version they may be shared with."""

import math

import numpy as np
from numpy.typing import DTypeLike

from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import derived
from batchloom.storage.fs.base import Folder
from batchloom.tasks.context import Context

_MOST_CHUNKS = 16_384  # past this many in an array, its chunks grow instead
_FEWEST_CHUNKS = 16  # the last is padded to full size, and an append writes it again
_LARGEST, _SMALLEST = 16, 1 / 16  # times the usual size


@derived
def only_grows(pipeline: Pipeline) -> bool:
    """Whether a new version can be expected to share nearly all of the last one's chunks."""
    return pipeline.fit is not None and not (
        pipeline.shuffle or pipeline.partition or pipeline.balance or pipeline.source.last
    )


def chunk_length(shape: tuple[int, ...], dtype: DTypeLike, usual_bytes: int) -> int:
    """A fixed length, so that chunks stay as they are when rows are appended."""
    row_bytes = max(1, math.prod(shape[1:]) * np.dtype(dtype).itemsize)
    usual_chunks = shape[0] * row_bytes / max(1, usual_bytes)
    if usual_chunks <= 1:
        return max(1, shape[0])
    # In steps of four, so that an array has to quadruple between two changes.
    size: float = 1
    while size > _SMALLEST and usual_chunks / size < _FEWEST_CHUNKS:
        size /= 4
    while size < _LARGEST and usual_chunks / size > 2 * _MOST_CHUNKS:
        size *= 4
    return max(1, min(shape[0], int(usual_bytes * size) // row_bytes))


def twin_of(context: Context, folder: Folder) -> Folder | None:
    """The same place in the last version. A version that is forced or mended gets bytes of its own."""
    name, own = None if context.forced else context.store.newest(), context.keys["write"]
    if name is None or name == own:
        return None
    return context.store.folder / (name + folder.location.removeprefix((context.store.folder / own).location))
