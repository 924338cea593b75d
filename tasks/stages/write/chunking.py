"""How a version's arrays are cut into chunks, whether those are compressed, and with which version they are shared."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from batchloom.core.kernels.indexing import Index, Values, distinct
from batchloom.core.kernels.rows import Csr
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import derived
from batchloom.plans.plan import Plan
from batchloom.storage.arrays import Codec, shrunk_share
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Readable, opened, pieces_of

_MOST_CHUNKS = 16_384  # past this many in an array, its chunks grow instead
_FEWEST_CHUNKS = 16  # the last is padded to full size, and an append writes it again
_LARGEST, _SMALLEST = 16, 1 / 16  # times the usual size
# Every epoch decompresses at a fifth of the speed at which it reads from the page cache, so saving a little is a loss.
_WORTH_DECOMPRESSING = 0.25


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


@dataclass(frozen=True)
class Sample:
    dtype: np.dtype[Any]
    share: float
    """How much of its size is left after compression."""

    @classmethod
    def of(cls, values: Values) -> "Sample":
        return cls(values.dtype, shrunk_share(values))

    def codec_for(self, setting: str) -> Codec:
        is_compressed = self.share <= _WORTH_DECOMPRESSING if setting == "auto" else setting == "zstd"
        return "zstd" if is_compressed else "none"


def sample_rows(context: Context, source: Readable, ids: Plan, rises: bool = False) -> list[Sample]:
    """One sample of dense rows, or two of sparse ones, from the first piece that holds any of the ids.

    To know that the plan `rises` spares two passes over it.
    """
    bounds, _ = pieces_of(source, context.sizes.chunk_bytes)
    stop = bounds[np.searchsorted(bounds, ids.item(0) if rises else context.planner.extremes(ids)[0], side="right")]
    ids = ids[: stop - ids.item(0)] if rises else ids
    chosen = pack(context.scratch, "sample", [context.planner.reduce(partial(_below, stop), _both, ids)])
    return context.executor.map("sampling", _sample, source, [chosen])[0]


def _below(stop: int, ids: Index) -> Index:
    return distinct(ids[ids < stop])


def _both(first: Index, second: Index) -> Index:
    return distinct(np.concatenate([first, second]))


def _sample(source: Readable, chosen: Parcel) -> list[Sample]:
    (ids,) = unpack(chosen)
    rows = opened(source, int(ids[0]), int(ids[-1]) + 1)(ids)
    return [Sample.of(values) for values in ((rows.data, rows.indices) if isinstance(rows, Csr) else (rows,))]
