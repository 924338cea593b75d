"""Which stored examples a rank reads in an epoch, and when. Arithmetic only: nothing is read here.

Storage gives up whole chunks, so the shuffle has two levels. Blocks of about a chunk are put in a random order, and a
rank's stretch of that order is cut into pools, each of which is mixed in memory. A pool holds whole steps, so any
step can be reached without the pools before it.

Positions count units: examples, or the stored batches of a balanced train set.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, offsets_of, overlaps, positions_within, ranges, stable_order
from batchloom.core.kernels.randomness import permutation, random_keys, stream

_FEWEST_STEPS_IN_A_POOL = 4  # so that large examples still meet other neighbours than those of their chunk
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Blocks:
    """A subset's units, with its workers end to end."""

    workers: Index
    """Worker i holds workers[i]:workers[i + 1]."""
    bounds: Index
    """The edges of the blocks, those of the workers among them."""
    per_pool: int
    short: Index
    """The units that are short batches."""

    def of_worker(self, worker: int) -> "Blocks":
        low, high = self.workers[worker : worker + 2]
        bounds = self.bounds[(self.bounds >= low) & (self.bounds <= high)]
        short = self.short[(self.short >= low) & (self.short < high)]
        return Blocks(np.array([0, high - low]), bounds - low, self.per_pool, short - low)


@dataclass(frozen=True)
class Pool:
    steps: range
    ranges: list[tuple[int, int]]
    left_out: Index
    """Units within the ranges that sit this epoch out, counted along the ranges."""
    stream: int


@dataclass(frozen=True)
class Epoch:
    blocks: Blocks
    units_per_step: int
    training: bool
    """All ranks then take the same number of steps."""
    rank: int
    world_size: int
    shuffle: bool
    drop_last: bool
    seed: int
    number: int

    def __len__(self) -> int:
        return -(-int(self.taken[self.rank]) // self.units_per_step)

    def pools(self, wanted: range) -> Iterator[Pool]:
        """The pools that hold any of the wanted steps."""
        if not wanted:
            return
        left_out = self._left_out()
        starts, sizes = self._ordered_blocks(left_out)
        offsets = offsets_of(sizes)
        first = 0 if self._reads_one_worker else int(self.taken[: self.rank].sum())
        last = first + int(self.taken[self.rank])
        for low, high in ranges(self._pool_edges(offsets, first, last)):
            if not among(wanted, range(low, high)):
                continue
            pieces = overlaps(offsets, first + low * self.units_per_step, min(last, first + high * self.units_per_step))
            ends = np.array([(starts[block] + a, starts[block] + b - 1) for block, a, b in pieces])
            spans = np.sort(_skipping(left_out, ends), axis=0) + np.array([0, 1])
            # A dropped batch is read with the one before it, so that its examples can take the places of others.
            spans[:, 1] += np.isin(spans[:, 1], self._dropped)
            stored = _joined(spans)
            chance = stream(self.seed, "pool", self.number, self.world_size, self.rank, low)
            yield Pool(range(low, high), stored, along(stored, left_out), chance)

    @property
    def units(self) -> int:
        """How many units can take part in an epoch."""
        return int(self.blocks.workers[-1]) - len(self._dropped)

    @cached_property
    def taken(self) -> Index:
        """How many units each rank reads."""
        if self._reads_one_worker:
            return self._in_whole_steps(np.diff(_without(self._dropped, self.blocks.workers)))
        return self.divided(self.units)

    def divided(self, units: int) -> Index:
        """How many of so many units each rank reads, when they are divided evenly."""
        even, extra = divmod(units, self.world_size)
        return self._in_whole_steps(even + (np.arange(self.world_size) < extra))

    def resting(self) -> Index:
        """The units that can take part, and that no rank reads in this epoch."""
        ranks = range(self.world_size if self._reads_one_worker else 1)
        return np.setdiff1d(np.concatenate([replace(self, rank=rank)._left_out() for rank in ranks]), self._dropped)

    @property
    def _reads_one_worker(self) -> bool:
        return self.training and self.world_size == len(self.blocks.workers) - 1

    @property
    def _source(self) -> tuple[int, int]:
        """The units that this rank draws from."""
        low, high = self.blocks.workers[[self.rank, self.rank + 1] if self._reads_one_worker else [0, -1]]
        return int(low), int(high)

    @property
    def _dropped(self) -> Index:
        return self.blocks.short if self.drop_last else self.blocks.short[:0]

    def _in_whole_steps(self, sizes: Index) -> Index:
        """How much of its share each rank reads."""
        steps = sizes // self.units_per_step if self.drop_last else -(-sizes // self.units_per_step)
        taken: Index = np.minimum(sizes, (steps.min() if self.training else steps) * self.units_per_step)
        return taken

    def _left_out(self) -> Index:
        """The remainder goes round: no unit sits out a second time before every other has sat out once."""
        low, high = _without(self._dropped, np.array(self._source)).tolist()
        count = high - low
        remainder = count - int(self.taken[self.rank] if self._reads_one_worker else self.taken.sum())
        first = self.number * remainder if self.training or self.shuffle else 0
        stride = _scattering_stride(count) if self.shuffle else 1
        # Python's integers, since the products can pass 64 bits.
        turns = np.arange(remainder).astype(object) + first
        resting = (high - 1 - turns * stride % count).astype(np.int64)
        return np.union1d(self._dropped, _skipping(self._dropped, resting))

    def _ordered_blocks(self, left_out: Index) -> tuple[Index, Index]:
        """Their starts and sizes, counting only the units that take part."""
        low, high = self._source
        bounds = self.blocks.bounds[(self.blocks.bounds >= low) & (self.blocks.bounds <= high)]
        short = self.blocks.short[(self.blocks.short >= low) & (self.blocks.short < high)]
        # Where there are few blocks, smaller ones still give every rank a part of each stretch.
        ranks = 1 if self._reads_one_worker else self.world_size
        bounds = np.union1d(split(bounds, max(1, ranks * self.blocks.per_pool // (len(bounds) - 1))), short)
        order = np.arange(len(bounds) - 1)
        if self.shuffle:
            order = stratified(stream(self.seed, "blocks", self.number, low), len(order), self.blocks.per_pool)
            order = order[np.argsort(np.isin(bounds[order], short), kind="stable")]
        bounds = _without(left_out, bounds)
        return bounds[order], np.diff(bounds)[order]

    def _pool_edges(self, offsets: Index, first: int, last: int) -> Index:
        """In steps."""
        inner = offsets[(offsets >= first) & (offsets < last)]
        count = max(1, min(round(len(inner) / self.blocks.per_pool), len(self) // _FEWEST_STEPS_IN_A_POOL))
        edges = (inner[np.arange(1, count) * len(inner) // count] - first) // self.units_per_step
        return np.union1d(edges, [0, len(self)])


def among(wanted: range, steps: range) -> range:
    """The wanted steps that lie within consecutive `steps`."""
    return wanted[bisect_left(wanted, steps.start) : bisect_left(wanted, steps.stop)]


def split(bounds: Index, pieces: int) -> Index:
    """The edges after cutting each block into equal pieces."""
    return np.union1d(bounds[:-1, None] + np.diff(bounds)[:, None] * np.arange(pieces) // pieces, bounds)


def stratified(stream: int, count: int, strata: int) -> Index:
    """A random order in which every `strata` neighbours come from all over the set, even if that is sorted by class."""
    of_block = np.arange(count) * strata // count
    sizes = np.bincount(of_block)
    shuffled = permutation(stream, count)
    by_stratum = shuffled[np.argsort(of_block[shuffled], kind="stable")]
    jitter = random_keys(stream, count + np.arange(count)) / 2.0**64
    order: Index = by_stratum[np.argsort((positions_within(sizes) + jitter) / sizes[of_block], kind="stable")]
    return order


def _scattering_stride(count: int) -> int:
    """Its multiples visit each of `count` places once, and any run of them is spread evenly."""
    stride = max(1, round(count * _GOLDEN_SECTION))
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride


def _without(left_out: Index, stored: Index) -> Index:
    """From stored positions to positions among the units that are not left out."""
    return stored - np.searchsorted(left_out, stored)


def _skipping(left_out: Index, positions: Index) -> Index:
    """The inverse of `_without`."""
    return positions + np.searchsorted(left_out - np.arange(len(left_out)), positions, side="right")


def _joined(pairs: Index) -> list[tuple[int, int]]:
    """Rising ranges, with those that touch made one."""
    opens = np.append(True, pairs[1:, 0] != pairs[:-1, 1])
    return list(zip(pairs[opens, 0].tolist(), pairs[np.roll(opens, -1), 1].tolist(), strict=True))


def along(stored: list[tuple[int, int]], units: Index) -> Index:
    """Where those units that lie in the ranges come, when the ranges are laid end to end."""
    edges = np.ravel(stored)
    passed = np.searchsorted(edges, units, side="right")
    inside = passed % 2 == 1
    number = passed[inside] // 2
    places: Index = offsets_of(edges[1::2] - edges[::2])[number] + units[inside] - edges[::2][number]
    return places


def mix_examples(epoch: Epoch, pool: Pool, count: int) -> tuple[Index, list[int]]:
    """The order in which a pool's examples leave, and the edges of its batches along that order."""
    order = _order(epoch, pool, count)
    return order, [*range(0, len(order), epoch.units_per_step), len(order)]


def mix_batches(epoch: Epoch, pool: Pool, sizes: Index, labels: Values) -> tuple[Index, list[int]]:
    """Every stored batch keeps its places for each class, and the examples of a class change places."""
    batches = _order(epoch, pool, len(sizes))
    if not epoch.shuffle:
        return _places_of(batches, sizes), offsets_of(sizes[batches]).tolist()
    units = np.concatenate([np.arange(low, high) for low, high in pool.ranges])
    is_short = np.isin(units, epoch.blocks.short)
    batches = batches[np.argsort(is_short[batches], kind="stable")]
    dropped = pool.left_out[is_short[pool.left_out]] if epoch.drop_last else batches[:0]
    members = _places_of(np.append(batches, dropped), sizes)
    members = members[permutation(stream(pool.stream, "members"), len(members))]
    order = _first_of_each_class(members, labels[members], wanted=labels[_places_of(batches, sizes)])
    return order, offsets_of(sizes[batches]).tolist()


def _order(epoch: Epoch, pool: Pool, units: int) -> Index:
    count = units - len(pool.left_out)
    order = permutation(pool.stream, count) if epoch.shuffle else np.arange(count)
    return np.delete(np.arange(units), pool.left_out)[order] if len(pool.left_out) else order


def _places_of(batches: Index, sizes: Index) -> Index:
    places: Index = np.repeat(offsets_of(sizes)[batches], sizes[batches]) + positions_within(sizes[batches])
    return places


def _first_of_each_class(members: Index, labels: Values, wanted: Values) -> Index:
    """For each wanted label in turn, the next member that has it."""
    held = np.bincount(labels)
    taken = np.bincount(wanted, minlength=len(held))
    chosen = np.empty(len(wanted), members.dtype)
    chosen[stable_order(wanted)] = members[stable_order(labels)][
        np.repeat(offsets_of(held)[:-1], taken) + positions_within(taken)
    ]
    return chosen
