"""Blocks without roles at rest in the cache."""

from dataclasses import replace

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.preprocess import ipc
from batchloom.core.preprocess.kept import KeptBlock
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.blocks import Block
from batchloom.storage.arrays import CHUNK_BYTES, chunk_rows_for
from batchloom.storage.cache.parsed import StoredBlock, store_block
from batchloom.storage.groups import Draft, Facts


def store_kept(draft: Draft, number: int, block: Block) -> Facts:
    assert isinstance(block, KeptBlock)
    more = {"written": ipc.to_bytes(block.written)}
    if block.parsed:
        more["parsed"] = ipc.to_bytes(block.parsed)
    first, last = int(block.lines[0]), int(block.lines[-1])
    if last - first != len(block) - 1:
        more["lines"] = block.lines
    facts = store_block(draft, number, replace(block, x=np.empty((len(block), 0))), **more)
    return facts | {"tallies": list(block.tallies.items()), "line": first, "unit": block.unit, "decimal": block.decimal}


def put_bytes(draft: Draft, path: str, content: Values) -> None:
    draft.array(path, content.shape, np.uint8, chunk_rows=chunk_rows_for(content.shape, np.uint8, CHUNK_BYTES)).write(
        content
    )


def columns_of(block: StoredBlock, which: str) -> dict[str, ArrowArray]:
    """Those that are `written`, or those that are `parsed`."""
    if which not in block:
        return {}
    table = ipc.from_bytes(block.array(which).read())
    return dict(zip(table.column_names, map(arrow.whole, table.columns), strict=True))


def lines_of(block: StoredBlock) -> Index:
    return block.array("lines").read() if "lines" in block else block.facts["line"] + np.arange(len(block))
