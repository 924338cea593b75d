"""Plans by source row, from what each parsed block holds."""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from batchloom.core.kernels.indexing import Values, cut_by_weight, offsets_of, ranges, steps
from batchloom.core.kernels.rows import dense
from batchloom.plans.plan import Plan, constant, joined
from batchloom.storage.cache.table import Cells
from batchloom.storage.fs.base import Folder
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Readable, bytes_per_row

Block = TypeVar("Block", bound=Sized)


def by_block(context: Context, function: Callable[[Block], Values], blocks: Sequence[Block]) -> Plan:
    """`function` goes to the workers, and gives an item for each row of a block."""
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


def by_rows(context: Context, function: Callable[[Values], Sequence[Values]], numbers: Readable) -> list[Plan]:
    """As `by_blocks`, for a function of rows of numbers."""
    size = max(1, context.sizes.block_bytes // max(1, bytes_per_row(numbers)))
    tiles = [_Tile(numbers, start, stop) for start, stop in steps(numbers.shape[0], size)]
    return by_blocks(context, partial(_of_tile, function), tiles)


def lacking_numbers(context: Context, names: Sequence[str]) -> list[Plan]:
    """For each of these columns, the rows without a value."""
    table = context.table
    incomplete = [name for name, count in zip(names, table.numbers(names).missing(), strict=True) if count]
    found = dict(
        zip(incomplete, by_rows(context, _unknown, table.numbers(incomplete)) if incomplete else [], strict=True)
    )
    return [found.get(name) or constant(len(table), False) for name in names]


def lacking_text(context: Context, name: str, na_is_a_value: bool) -> Plan:
    return by_block(context, partial(Cells.lacking, na_is_a_value=na_is_a_value), context.table.cells(name))


@dataclass(frozen=True)
class _Tile:
    numbers: Readable
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


def _of_tile(function: Callable[[Values], Sequence[Values]], tile: _Tile) -> Sequence[Values]:
    return function(dense(tile.numbers.read(tile.start, tile.stop)))


def _unknown(rows: Values) -> list[Values]:
    return list(np.isnan(rows).T)
