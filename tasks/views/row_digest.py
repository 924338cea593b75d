"""A hash of the source's first rows as they were parsed, which tells appended rows from rearranged ones.

The files' bytes cannot: a Parquet file, an array or data from Python is written anew when it grows.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import xxhash

from batchloom.core.kernels.indexing import offsets_of, overlaps
from batchloom.core.kernels.rows import Csr
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.storage.groups import digest

# Past this, evenly spaced stretches stand for all the rows: one row more or less shifts every stretch after it.
_STRETCHES, _MOST_ROWS, _MOST_VALUES = 8, 2048, 1 << 16


def row_digest(inputs: list[ParsedInput], rows: int | None = None) -> str:
    """Of the first `rows` rows, or of all. It does not depend on how they are divided into files and blocks."""
    blocks = [block for parsed in inputs if parsed.subset == "train" for block in parsed.blocks]
    offsets = offsets_of(list(map(len, blocks)))
    rows = int(offsets[-1] if rows is None else min(rows, offsets[-1]))
    is_sparse = "x/indptr" in blocks[0]
    width = 1 if is_sparse else math.prod(blocks[0].x.shape[1:])
    length = min(-(-rows // _STRETCHES), _MOST_ROWS, max(1, _MOST_VALUES // max(1, width)))
    hashes: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
    for start in np.linspace(0, rows - length, _STRETCHES).astype(np.int64).tolist():
        for number, low, high in overlaps(offsets, start, start + length):
            for column, content in _contents(blocks[number], low, high):
                hashes[column].update(content)
    return digest([rows, {column: state.hexdigest() for column, state in hashes.items()}])


def _contents(block: StoredBlock, low: int, high: int) -> Iterator[tuple[str, bytes]]:
    from batchloom.core.tables import arrow

    x = block.to_compare(low, high)
    numbers = {"x": x.data, "indices": x.indices, "sizes": np.diff(x.indptr)} if isinstance(x, Csr) else {"x": x}
    if "target" in block:
        numbers["target"] = block.array("target").read(low, high)
    for name, values in numbers.items():
        # A later row may widen the type of a whole array, and a NaN has many bit patterns.
        yield name, np.where(np.isnan(values), np.nan, values.astype(np.float64)).tobytes()
    for name in block.facts["kinds"]:
        codes = block.array(f"{name}/codes").read(low, high)
        texts = block.values(name).take(arrow.from_numpy(codes.clip(min=0), codes < 0))
        yield name, ",".join([*map(repr, texts.to_pylist()), ""]).encode()
