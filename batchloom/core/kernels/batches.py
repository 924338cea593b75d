"""Which class fills each place of a worker's batches, and which of its examples. Any range can be had on its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, changes, offsets_of, overlaps, ramps, ranges, stable_order
from batchloom.core.kernels.randomness import Keys, numbered_permutations, permutations, stream, streams

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # as a fraction of 2^64
_EXACT = 2**53  # integers below it are exact as floats too


@dataclass(frozen=True)
class Laps:
    """Each class's draws, class after class: one permutation of its examples after another."""

    counts: Index
    totals: Index
    stream: int

    def streams(self, codes: Index) -> Keys:
        return streams(self.stream, "laps", codes)

    def places(self, start: int, stop: int) -> Index:
        """Of these draws, among the examples grouped by class."""
        offsets = offsets_of(self.totals)
        bounds = offsets.clip(start, stop)
        codes = np.flatnonzero(np.diff(bounds))
        codes = codes[stable_order(self.counts[codes])]  # classes of one size are permuted together
        counts, low, high = self.counts[codes], bounds[codes] - offsets[codes], bounds[codes + 1] - offsets[codes]
        first_lap, members = low // counts, offsets_of(self.counts)[codes]
        laps = (high - 1) // counts + 1 - first_lap
        found = [np.zeros(0, np.int64)]
        for first, last in ranges(np.append(np.flatnonzero(changes(counts)), len(codes))):
            own, count = slice(first, last), int(counts[first])
            places = np.repeat(members[own], laps[own])[:, None]
            if count > 1:
                of_laps = np.repeat(self.streams(codes[own]), laps[own])
                places = places + numbered_permutations(of_laps, ramps(first_lap[own], laps[own]), count)
            found.append(places.ravel())
        by_class = stable_order(codes)
        firsts = offsets_of(laps * counts)[:-1] + low % counts
        return np.concatenate(found).take(ramps(firsts[by_class], (high - low)[by_class]))


@dataclass(frozen=True)
class Pattern(ABC):
    counts: Index
    """The worker's examples, by class."""
    size: int
    """Of a batch."""

    keeps_order = False
    """Whether a batch has its examples in the order in which they came."""

    @abstractmethod
    def classes(self, start: int, stop: int) -> Values: ...

    @property
    def totals(self) -> Index:
        """The places of each class."""
        return self.counts

    @property
    def laps(self) -> Laps | None:
        """None where a class gives its examples as they come."""
        return None

    def __len__(self) -> int:
        return int(self.totals.sum())

    def batch_sizes(self) -> list[tuple[int, int]]:
        """Each size, and how many batches in a row have it."""
        full, short = divmod(len(self), self.size)
        return [(self.size, full), (short, int(short > 0))]

    def fill(self, labels: Values) -> Index:
        """The position among the labels for every place."""
        members, order = stable_order(labels), np.empty(len(self), np.int64)
        drawn = members if self.laps is None else members.take(self.laps.places(0, len(self)))
        order[stable_order(self.classes(0, len(self)))] = drawn
        return sort_batches(order, self.size) if self.keeps_order else order


@dataclass(frozen=True)
class InTurn(Pattern):
    """One example of each class in turn, while the classes last. Rounds only shrink, in a few stretches."""

    whole_rounds: bool

    def classes(self, start: int, stop: int) -> Values:
        (rounds, widths), left = self._stretches, np.arange(len(self.counts), dtype=np.int32)
        found = [left[:0]]
        for stretch, low, high in overlaps(offsets_of(np.diff(rounds, prepend=0) * widths), start, stop):
            left = left[self.counts[left] >= rounds[stretch]]
            found.append(_cycle(left, low, high))
        return np.concatenate(found)

    def batch_sizes(self) -> list[tuple[int, int]]:
        """With `whole_rounds`, a batch closes after the first whole round that brings it to its size."""
        if not self.whole_rounds:
            return super().batch_sizes()
        (rounds, widths), sizes, waiting = self._stretches, [], 0
        for count, width in zip(np.diff(rounds, prepend=0).tolist(), widths.tolist(), strict=True):
            to_close, in_a_batch = -((waiting - self.size) // width), -(-self.size // width)
            if count >= to_close:
                batches, count = divmod(count - to_close, in_a_batch)
                sizes += [(waiting + to_close * width, 1), (in_a_batch * width, batches)]
                waiting = 0
            waiting += count * width
        return [*sizes, (waiting, int(waiting > 0))]

    @cached_property
    def _stretches(self) -> tuple[Index, Index]:
        """The rounds that are done at the end of each, and the classes in its rounds."""
        rounds, ending = np.unique(self.counts[self.counts > 0], return_counts=True)
        return rounds, np.cumsum(ending[::-1])[::-1]


@dataclass(frozen=True)
class InProportion(Pattern):
    """Each example once, and each class's share of every batch within 1 of its share of the whole."""

    keeps_order = True

    def classes(self, start: int, stop: int) -> Values:
        full, short = divmod(len(self), self.size)
        last, first = apportion(short, self.counts, self.counts), start // self.size
        slots = _spread(self.counts - last, full, first, min(full, -(-stop // self.size))).ravel()
        if stop > full * self.size:
            slots = np.concatenate([slots, np.repeat(np.arange(len(last), dtype=np.int32), last)])
        return slots[start - first * self.size : stop - first * self.size]


@dataclass(frozen=True)
class InMix(Pattern):
    """Every batch has the wanted mix. A class is drawn without replacement, lap after lap."""

    weights: Values
    batches: int
    stream: int

    @cached_property
    def totals(self) -> Index:
        return apportion(self.batches * self.size, self.weights, self.counts)

    @property
    def laps(self) -> Laps:
        return Laps(self.counts, self.totals, self.stream)

    def classes(self, start: int, stop: int) -> Values:
        size, held = self.size, np.flatnonzero(self.counts)
        first, last = start // size, -(-stop // size)
        if (self.weights[held] == self.weights[held[0]]).all():
            # An equal mix is a plain cycle, which keeps the classes within 1 after every batch.
            cycle = held[np.argsort(-self.totals[held], kind="stable")].astype(np.int32)
            slots = _cycle(cycle, first * size, last * size).reshape(-1, size)
        else:
            slots = _spread(self.totals, self.batches, first, last)
        slots = np.take_along_axis(slots, permutations(stream(self.stream, "slots"), last - first, size, first), axis=1)
        return slots.ravel()[start - first * size : stop - first * size]


def sort_batches(order: Index, size: int) -> Index:
    """In place."""
    in_full = len(order) - len(order) % size
    order[:in_full].reshape(-1, size).sort(axis=1)
    order[in_full:].sort()
    return order


def apportion(total: int, weights: Values, counts: Index) -> Index:
    """Whole shares of `total` for the classes that have examples, each within 1 of exact.

    A class with examples to spare is the first to round up.
    """
    held, found = np.flatnonzero(counts), np.zeros(len(counts), np.int64)
    exact, whole = times(weights[held], total), int(weights[held].sum())
    shares, remainders = (exact // whole).astype(np.int64), (exact % whole / whole).astype(np.float64)
    claims = np.lexsort((-remainders, shares >= counts[held], remainders == 0))
    shares[claims[: total - shares.sum()]] += 1
    found[held] = shares
    return found


def times(values: Values, factor: int) -> Values:
    """As Python's integers, which are slow, only where NumPy's could overflow."""
    return values * factor if int(values.sum()) * max(1, factor) < _EXACT else values.astype(object) * factor


def _cycle(items: Values, start: int, stop: int) -> Values:
    first = start % len(items)
    return np.tile(items, (first + stop - start) // len(items) + 1)[first : first + stop - start]


def _spread(totals: Index, batches: int, start: int, stop: int) -> Values:
    """These of the batches, as classes. In each, a class has its total divided by the batches, rounded up or down.

    The classes are dealt out one after another. A class's extra examples then go to consecutive hands, so the hands
    are put in the order of the golden ratio's multiples, which scatters any such stretch evenly.
    """
    ends = np.cumsum(totals)
    turns = np.arange(0, ends[-1], max(1, batches))
    first, last = (np.searchsorted(ends, turns + hand, side="right").astype(np.int32) for hand in (0, batches - 1))
    slots, mixed = np.tile(first, (stop - start, 1)), np.flatnonzero(first != last)
    if stop > start:
        slots[:, mixed] = np.searchsorted(ends, golden_ranks(batches, start, stop)[:, None] + turns[mixed], "right")
    return slots


def golden_ranks(count: int, start: int, stop: int) -> Index:
    """Where these multiples of the golden ratio come among the first `count`, by their fractions, without a sort.

    With F for a multiple's whole part, multiple j comes before b if F(j) - F(b) - F(j - b) is 1, and else that is 0.
    From one b to the next, the sum over all j changes only by its ends.
    """

    def fraction(multiples: Index) -> Values:
        return multiples.view(np.uint64) * np.uint64(_GOLDEN_RATIO) / 2.0**64

    own = np.arange(start, stop - 1)
    rises = count * (fraction(own + 1) - fraction(own)) + fraction(-1 - own) - fraction(count - 1 - own)
    first = _sum_of_whole_parts(count, 0) - count * (start * _GOLDEN_RATIO >> 64) - _sum_of_whole_parts(count, -start)
    return offsets_of(np.rint(rises).astype(np.int64)) + first


def _sum_of_whole_parts(count: int, first: int) -> int:
    """Of `count` multiples from the `first` on: the lattice points under a line, by Euclid's algorithm."""
    total, slope, offset, unit = 0, _GOLDEN_RATIO, first * _GOLDEN_RATIO, 2**64
    while count:
        total += count * (count - 1) // 2 * (slope // unit) + count * (offset // unit)
        count, offset = divmod(slope % unit * count + offset % unit, unit)
        slope, unit = unit, slope % unit
    return total
