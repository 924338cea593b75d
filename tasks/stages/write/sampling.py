"""A look at some of the values that an array will hold: their type, and how well they compress."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, distinct
from batchloom.core.kernels.rows import Csr
from batchloom.storage.arrays import Codec, shrunk_share
from batchloom.storage.cache.parcels import Parcel, pack, unpack
from batchloom.storage.fs.space import bytes_written, free_bytes, refuse_past
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import Chunk
from batchloom.tasks.mover.rows import Readable, opened, pieces_of
from batchloom.tasks.plans.plan import Plan

# Every epoch decompresses at a fifth of the speed at which it reads from the page cache, so saving a little is a loss.
_WORTH_DECOMPRESSING = 0.25


@dataclass(frozen=True)
class Sample:
    dtype: np.dtype[Any]
    share: float
    """Of its size that is left after compression."""

    @classmethod
    def of(cls, values: Values) -> "Sample":
        return cls(values.dtype, shrunk_share(values))

    def codec_for(self, setting: str) -> Codec:
        is_compressed = self.share <= _WORTH_DECOMPRESSING if setting == "auto" else setting == "zstd"
        return "zstd" if is_compressed else "none"


def sample_rows(context: Context, source: Readable, ids: Plan) -> list[Sample]:
    """Of dense rows, or of the data and the indices of sparse ones, from the first piece that holds any of the ids."""
    bounds, _ = pieces_of(source, context.sizes.chunk_bytes)
    stop = bounds[np.searchsorted(bounds, context.planner.extremes(ids)[0], side="right")]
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


def check_writing(chunks: Sequence[Chunk], samples: Sequence[Sample], only_grows: bool) -> None:
    """`samples`: one for each array that a chunk is written to."""
    needed: float = sum(chunk.size for chunk in chunks)
    free = free_bytes(chunks[0].place.arrays[0].folder) if chunks else None
    if free is not None and free < needed:
        arrays, folders = chunks[0].place.arrays, {array.folder for chunk in chunks for array in chunk.place.arrays}
        twins = {array.twin for chunk in chunks for array in chunk.place.arrays if array.twin and only_grows}
        stored = [
            array.row_bytes * (sample.share if array.codec == "zstd" else 1)
            for array, sample in zip(arrays, samples, strict=True)
        ]
        needed *= sum(stored) / sum(array.row_bytes for array in arrays)
        guessed = any(array.codec == "zstd" for array in arrays)
        refuse_past(
            free,
            needed - max(bytes_written(list(each)) for each in (folders, twins)),
            guessed,
            "Writing",
            "output.path",
        )
