"""Exact quantiles of the train rows, within the budget. `Search` has the method."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, grouped
from batchloom.core.kernels.randomness import random_below, stream
from batchloom.core.kernels.ranks import Search, count_against, transposed
from batchloom.core.kernels.rows import dense
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.table.statistics import TILES_HELD_BY_A_TASK, Tile, read_tile, tiles_of

_PIVOTS_PER_RANK = 32  # so a round leaves about a sixteenth of the candidates, or fewer
_FEWEST_PIVOTS = 1024
_SORTED_AT_ONCE = 1 << 16  # a longer column is narrowed first, which all the threads share
_BYTES_PER_CANDIDATE = 32  # with its copies, while the tiles' shares are joined and sorted
_ROOM_PER_PIVOT = 4  # in candidates: a pivot's counts are held by several tasks at once


def exact_quantiles(context: Context, rows: Readable, wanted: dict[int, tuple[int, Values]]) -> dict[int, Values]:
    """`wanted`: by slot, the number of its finite train values and the shares at which to cut them."""
    tiles = tiles_of(context, rows, Examples(context).train_rows())
    searches = {slot: Search.of(count, shares) for slot, (count, shares) in wanted.items()}
    pivots = max(_FEWEST_PIVOTS, _PIVOTS_PER_RANK * max(len(search.ranks) for search in searches.values()))
    room = context.executor.here.memory // _BYTES_PER_CANDIDATE
    least = min(_ROOM_PER_PIVOT * pivots, max(count for count, _ in wanted.values()))
    found = {}
    for slots in grouped(list(searches), max(1, room // least)):
        group, share = {slot: searches[slot] for slot in slots}, max(least, room // len(slots))
        for slot, search, candidates in _narrowed(context, rows, tiles, group, share, pivots):
            found[slot] = search.quantiles(candidates, wanted[slot][1])
    return found


def _narrowed(
    context: Context, rows: Readable, tiles: list[Tile], searches: dict[int, Search], room: int, pivots: int
) -> Iterator[tuple[int, Search, Values]]:
    """Each slot with its search and its candidates, once there is `room` for them."""
    executor, task_bytes = context.executor, TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    number = 0
    while searches:
        counts = {slot: search.candidate_count for slot, search in searches.items()}
        most = room if number else min(room, max(_SORTED_AT_ONCE, pivots))
        every = {slot: 1 if count <= most else -(-count // pivots) for slot, count in counts.items()}
        shared = rows, searches, every, stream(0, "quantiles", number := number + 1)
        samples = executor.reduce("sampling", _sample, _joined, shared, tiles, task_bytes)
        yield from ((slot, search, samples[slot]) for slot, search in searches.items() if every[slot] == 1)
        cuts = {slot: search.more_pivots(samples[slot]) for slot, search in searches.items() if every[slot] > 1}
        ranks = executor.reduce("ranking", _count, _added, (rows, cuts), tiles, task_bytes) if cuts else {}
        searches = {
            slot: replace(searches[slot], pivots=cuts[slot], below=below, up_to=up_to)
            for slot, (below, up_to) in ranks.items()
        }


def _sample(shared: tuple[Readable, dict[int, Search], dict[int, int], int], tile: Tile) -> dict[int, Values]:
    source, searches, every, randomness = shared
    rows = dense(read_tile(source, tile))

    def thinned(values: Values, step: int) -> Values:
        return values[int(random_below(randomness, np.array([tile[0]]), step)[0]) :: step]

    # At first every value is a candidate, so a sample of the rows will do.
    is_first = all(len(search.pivots) == 2 for search in searches.values())
    step = min(every.values()) if is_first else 1
    columns = zip(searches, transposed(thinned(rows, step), list(searches)), strict=True)
    return {slot: thinned(searches[slot].candidates(values), every[slot] // step).copy() for slot, values in columns}


def _count(shared: tuple[Readable, dict[int, Values]], tile: Tile) -> dict[int, Index]:
    source, pivots = shared
    columns = zip(pivots, transposed(dense(read_tile(source, tile)), list(pivots)), strict=True)
    return {slot: count_against(pivots[slot], values) for slot, values in columns}


def _joined(first: dict[int, Values], second: dict[int, Values]) -> dict[int, Values]:
    return {slot: np.concatenate([first[slot], second[slot]]) for slot in first}


def _added(first: dict[int, Values], second: dict[int, Values]) -> dict[int, Values]:
    return {slot: first[slot] + second[slot] for slot in first}
