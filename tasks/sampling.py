"""A look at some of the values that an array will hold: their type, and how well they compress."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.indexing import Index, Values, distinct
from batchloom.core.rows import Csr
from batchloom.storage.arrays import shrunk_share
from batchloom.storage.parcels import Parcel, pack, unpack
from batchloom.tasks.context import Context
from batchloom.tasks.row_sources import Source


@dataclass(frozen=True)
class Sample:
    dtype: np.dtype[Any]
    share: float
    """Of its size that is left after compression."""

    @classmethod
    def of(cls, values: Values) -> "Sample":
        return cls(values.dtype, shrunk_share(values))

    def is_compressed_by(self, codec: str) -> bool:
        return self.share <= 0.75 if codec == "auto" else codec == "zstd"


def sample_rows(context: Context, source: Source, ids: Index) -> list[Sample]:
    """Of dense rows, or of the data and the indices of sparse ones, from the first piece that holds any of the ids."""
    bounds, _ = source.pieces(context.sizes.chunk_bytes)
    stop = bounds[np.searchsorted(bounds, ids.min(), side="right")]
    chosen = pack(context.scratch, "sample", [distinct(ids[ids < stop])])
    return context.pool.map("sampling", _sample, source, [chosen])[0]


def _sample(source: Source, chosen: Parcel) -> list[Sample]:
    (ids,) = unpack(chosen)
    rows = source.open(int(ids[0]), int(ids[-1]) + 1)(ids)
    return [Sample.of(values) for values in ((rows.data, rows.indices) if isinstance(rows, Csr) else (rows,))]
