"""A hash of each parsed row, by which it is known again in a file that was written anew."""

from functools import partial

import numpy as np
import xxhash

from batchloom.core.kernels.indexing import TILE, Values, steps
from batchloom.core.kernels.randomness import Keys, random_keys, stream
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.tasks.context import Context
from batchloom.tasks.plans.plan import Plan, joined
from batchloom.tasks.plans.planner import Planner

_BLOCKS_HELD_BY_A_TASK = 6


def row_hashes(context: Context, planner: Planner, blocks: list[StoredBlock]) -> Plan:
    of_block, held = partial(_of_block, context.schema.time_format), _BLOCKS_HELD_BY_A_TASK * context.sizes.block_bytes
    return planner.hold(joined(planner.of_data("comparing", of_block, blocks, held)[0]))


def _of_block(time_format: str | None, block: StoredBlock) -> list[Keys]:
    """A sum over the row's values. Nothing in it depends on the block: not its codes, nor its types."""
    hashes = _of_numbers("x", block.to_compare())
    if "target" in block:
        hashes += _of_numbers("target", block.array("target").read())
    if readings := block.facts["times"]:
        time = block.time(time_format if time_format and time_format in readings else readings[0])
        hashes += random_keys(stream(0, "time"), time.view(np.int64) if time.dtype.kind == "M" else _bits(time))
    for column in block.facts["kinds"]:
        values = block.values(column).to_pylist()
        of_values = np.array([*map(xxhash.xxh3_64_intdigest, map(str.encode, values)), 0], np.uint64)
        hashes += random_keys(stream(0, column), of_values)[block.array(f"{column}/codes").read()]
    return [hashes]


def _of_numbers(name: str, rows: Rows) -> Keys:
    if isinstance(rows, Csr):
        sums = np.zeros(len(rows.data) + 1, np.uint64)
        np.cumsum(random_keys(random_keys(stream(0, name), rows.indices), _bits(rows.data)), out=sums[1:])
        return np.diff(sums[rows.indptr])
    rows = rows.reshape(len(rows), -1)
    columns = random_keys(stream(0, name), np.arange(rows.shape[1]))
    tiles = steps(len(rows), max(1, TILE // max(1, rows.shape[1])))
    return np.concatenate([random_keys(columns, _bits(rows[start:stop])).sum(axis=1) for start, stop in tiles])


def _bits(values: Values) -> Keys:
    return values.astype(np.float64).view(np.uint64)
