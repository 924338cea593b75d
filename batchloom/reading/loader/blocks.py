"""Cut a subset into the blocks that an epoch shuffles: large enough to read well, small enough to hold many."""

import numpy as np

from batchloom.core.kernels.indexing import Index, offsets_of
from batchloom.reading.loader.epoch import Blocks, split
from batchloom.reading.version import Part, Version, tiles
from batchloom.storage.arrays import CHUNK_BYTES
from batchloom.storage.groups import CsrArray

_BLOCKS_IN_A_POOL = 32
_MOST_ROWS_IN_A_BLOCK = 1 << 15  # for narrow rows, whose bookkeeping outweighs them
_MOST_CHUNKS_IN_A_BLOCK = 4  # in bytes of all fields together, so that a pool does not grow with their number
_BLOCKS_JOINED_UNDER_BALANCE = 2  # a batch can straddle two chunks, and then both are read
_FEWEST_BLOCKS_IN_A_POOL = 4


def blocks_of(version: Version, subset: str) -> Blocks:
    parts = version.parts(subset)
    bounds = [row_bounds(version, part) for part in parts]
    per_pool, short = _BLOCKS_IN_A_POOL, np.zeros(len(parts), bool)
    if "offsets" in parts[0]:
        row_blocks = sum(len(edges) - 1 for edges in bounds)
        bounds = [_batch_bounds(part, edges) for part, edges in zip(parts, bounds, strict=True)]
        per_pool = max(_FEWEST_BLOCKS_IN_A_POOL, per_pool * sum(len(edges) - 1 for edges in bounds) // row_blocks)
        short = np.array([_last_batch_size(part) < version.facts["batch_size"] for part in parts])
    workers = offsets_of([edges[-1] for edges in bounds])
    joined = np.unique(np.concatenate([first + edges for first, edges in zip(workers, bounds, strict=False)]))
    return Blocks(workers, joined, per_pool, workers[1:][short] - 1)


def row_bounds(version: Version, part: Part) -> Index:
    """The edges of the chunks of the widest array, with more between them where a block would be too large."""
    x = part.features
    dense = [part.array(name) for name in part.companions]
    dense = dense if isinstance(x, CsrArray) else [x, *dense]
    widest = max(dense, key=lambda array: array.row_bytes)
    rows = widest.chunk_rows
    bounds = np.append(np.arange(0, len(part), rows), len(part))
    block_bytes = _MOST_CHUNKS_IN_A_BLOCK * max(CHUNK_BYTES, rows * widest.row_bytes)
    most = min(_MOST_ROWS_IN_A_BLOCK, max(1, block_bytes // sum(array.row_bytes for array in dense)))
    if "start" in part and (window := version.window):
        most = min(most, max(1, version.group.array("timeline").chunk_rows // window.stride))
    bounds = split(bounds, -(-rows // most))
    return np.union1d(bounds, _chunk_starts(x)) if isinstance(x, CsrArray) else bounds


def _chunk_starts(x: CsrArray) -> Index:
    """The first row that starts in each chunk of entries. Rows differ in size, so only `indptr` can tell."""
    starts, last = [], 0
    for first, indptr in tiles(x.indptr):
        chunks = indptr // x.data.chunk_rows
        starts.append(first + np.flatnonzero(np.diff(chunks, prepend=last)))
        last = chunks[-1]
    return np.concatenate(starts)


def _batch_bounds(part: Part, row_bounds: Index) -> Index:
    batches = len(part.array("offsets")) - 1
    edges = row_bounds[::_BLOCKS_JOINED_UNDER_BALANCE] * (batches / len(part))
    return np.union1d(edges.astype(np.int64), [batches])


def _last_batch_size(part: Part) -> int:
    offsets = part.array("offsets")
    return len(part) - int(offsets.read(len(offsets) - 2)[0])
