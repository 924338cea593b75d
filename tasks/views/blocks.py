"""Plans by source row, from what each parsed block holds."""

from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import TypeVar

import numpy as np

from batchloom.core.kernels.indexing import Values, cut_by_weight, offsets_of, ranges
from batchloom.storage.fs.base import Folder
from batchloom.tasks.context import Context
from batchloom.tasks.plans.plan import Plan, joined

Block = TypeVar("Block", bound=Sized)


def by_block(context: Context, function: Callable[[Block], Values], blocks: Sequence[Block]) -> Plan:
    """`function` must pickle, and gives an item for each row of a block."""
    return by_blocks(context, partial(_alone, function), blocks)[0]


def by_blocks(context: Context, function: Callable[[Block], Sequence[Values]], blocks: Sequence[Block]) -> list[Plan]:
    """For a function that gives several such arrays."""
    cuts = cut_by_weight(offsets_of(list(map(len, blocks))), context.sizes.chunk_bytes)
    tasks = [blocks[low:high] for low, high in ranges(cuts)]
    found = context.planner.pieces(partial(_of_blocks, function, context.cache.folder), tasks)
    return [context.planner.hold(_in_one_type(pieces)) for pieces in found]


def _alone(function: Callable[[Block], Values], block: Block) -> list[Values]:
    return [function(block)]


def _of_blocks(function: Callable[[Block], Sequence[Values]], cache: Folder, blocks: Sequence[Block]) -> list[Values]:
    found = cache.overlapping(function, blocks)
    return list(found[0]) if len(found) == 1 else list(map(np.concatenate, zip(*found, strict=True)))


def _in_one_type(pieces: Sequence[Plan]) -> Plan:
    types = {piece.dtype for piece in pieces}
    return joined(pieces) if len(types) == 1 else joined(pieces).having(np.asarray, np.result_type(*types))
