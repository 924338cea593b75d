"""A rank's share of an epoch in which the world size may have changed. Arithmetic only: nothing is read here.

The ranks that began the epoch each had a sequence of units to read. At a stop, what they have not reached is laid end
to end, with the units that were to sit out, and that line is cut into one piece for each new rank. So a share is a few
stretches of the first sequences, and its size does not depend on how much has been seen.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from batchloom.core.kernels.indexing import Index, changes, offsets_of, overlaps, ranges, stable_order
from batchloom.core.kernels.randomness import stream
from batchloom.reading.loader.epoch import Epoch, Pool, along, among, stratified


class Stop(NamedTuple):
    """A job of so many ranks ended when each had taken `step` steps of the epoch."""

    world_size: int
    step: int


class Stretch(NamedTuple):
    """Units low:high of a first rank's sequence, or with the rank None, of those that were to sit out."""

    rank: int | None
    low: int
    high: int


@dataclass(frozen=True)
class Share:
    epoch: Epoch
    stops: tuple[Stop, ...] = ()

    @cached_property
    def steps(self) -> range:
        """They count on from the last stop."""
        if not self.stops:
            return range(len(self.epoch))
        count = -(-int(self._taken[self.epoch.rank]) // self.epoch.units_per_step)
        return range(self.stops[-1].step, self.stops[-1].step + count)

    def sources(self, steps: range) -> Iterator[tuple[Epoch, int, int]]:
        """For consecutive steps after a stop: whose sequences hold their units, and from where to where."""
        begun = replace(self.epoch, world_size=self.stops[0].world_size, rank=0)
        for rank, low, high in self._stretches(self.epoch.rank, steps):
            yield _Resting.of(begun) if rank is None else replace(begun, rank=rank), low, high

    @cached_property
    def _line(self) -> list[Stretch]:
        """All that was unseen at the last stop."""
        if not self.stops:
            read = [Stretch(rank, 0, taken) for rank, taken in enumerate(self.epoch.taken.tolist())]
            return [*read, Stretch(None, 0, self.epoch.units - int(self.epoch.taken.sum()))]
        before = Share(replace(self.epoch, world_size=self.stops[-1].world_size, rank=0), self.stops[:-1])
        return before._unseen(self.stops[-1])

    @cached_property
    def _offsets(self) -> Index:
        return offsets_of(np.array([high - low for _, low, high in self._line], np.int64))

    @cached_property
    def _taken(self) -> Index:
        return self.epoch.divided(int(self._offsets[-1])) if self.stops else self.epoch.taken

    def _unseen(self, stop: Stop) -> list[Stretch]:
        rest = range(stop.step, self.steps.stop)
        unread = [stretch for rank in range(stop.world_size) for stretch in self._stretches(rank, rest)]
        return unread + self._cut(int(self._taken.sum()), int(self._offsets[-1]))

    def _stretches(self, rank: int, steps: range) -> list[Stretch]:
        first, taken = int(self._taken[:rank].sum()), int(self._taken[rank])
        low, high = ((step - self.steps.start) * self.epoch.units_per_step for step in (steps.start, steps.stop))
        return self._cut(first + min(low, taken), first + min(high, taken))

    def _cut(self, start: int, stop: int) -> list[Stretch]:
        pieces = [(self._line[number], low, high) for number, low, high in overlaps(self._offsets, start, stop)]
        return [Stretch(whole.rank, whole.low + low, whole.low + high) for whole, low, high in pieces]


class _Resting(Epoch):
    """The units that all ranks leave out of an epoch, as a sequence of their own."""

    @classmethod
    def of(cls, epoch: Epoch) -> "_Resting":
        return cls(*(getattr(epoch, field.name) for field in fields(epoch)))

    def pools(self, wanted: range) -> Iterator[Pool]:
        units, size = self.resting(), self.units_per_step
        if self.shuffle:
            order = stratified(stream(self.seed, "resting", self.number), len(self.blocks.bounds), self.blocks.per_pool)
            units = units[stable_order(np.argsort(order)[self._block_of(units)])]
        firsts = np.flatnonzero(changes(self._block_of(units)))[:: self.blocks.per_pool]
        for low, high in ranges(np.union1d(firsts // size, [-(-len(units) // size)])):
            if among(wanted, range(low, high)):
                pooled = np.sort(units[low * size : high * size])
                opens = changes(self._block_of(pooled))
                stored = list(zip(pooled[opens].tolist(), (pooled[np.roll(opens, -1)] + 1).tolist(), strict=True))
                between = np.delete(np.arange(sum(stop - start for start, stop in stored)), along(stored, pooled))
                yield Pool(range(low, high), stored, between, stream(self.seed, "resting", self.number, low))

    def _block_of(self, units: Index) -> Index:
        return np.searchsorted(self.blocks.bounds, units, side="right") - 1
