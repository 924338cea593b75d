"""The ways to merge one worker's examples into minibatches: which class fills each place, and which example of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchloom.core.kernels.indexing import Index, Values, changes, offsets_of, overlaps, ramps, ranges, stable_order
from batchloom.core.kernels.mixing import apportion, cycle, spread, times
from batchloom.core.kernels.randomness import Keys, numbered_permutations, permutations, stream, streams


@dataclass(frozen=True)
class Strategy(ABC):
    """Fills the places of a worker's batches. It gives any range of them, so the examples need not fit in memory."""

    counts: Index
    """The worker's examples, by class."""
    size: int
    """The size of a batch."""
    weights: Values
    """The wanted mix, as a whole number for each class."""
    batches: int = 0
    """How many batches a strategy that resamples makes."""
    stream: int = 0
    whole_rounds: bool = False

    keeps_order = False
    """Whether a batch has its examples in the order in which they came."""

    @abstractmethod
    def classes(self, start: int, stop: int) -> Values:
        """The class at each of these places."""

    @property
    def totals(self) -> Index:
        """How many places each class has."""
        return self.counts

    def __len__(self) -> int:
        return int(self.totals.sum())

    def batch_sizes(self) -> list[tuple[int, int]]:
        """Each size, and how many batches in a row have it."""
        full, short = divmod(len(self), self.size)
        return [(self.size, full), (short, int(short > 0))]

    def drawn(self, members: Index) -> Index:
        """What fills each class's places, class after class. `members`: the examples, grouped by class."""
        return members

    def fill(self, labels: Values) -> Index:
        """The position among the labels for every place."""
        order = np.empty(len(self), np.int64)
        order[stable_order(self.classes(0, len(self)))] = self.drawn(stable_order(labels))
        return sort_batches(order, self.size) if self.keeps_order else order


class RoundRobin(Strategy):
    """One example of each class in turn, while the classes last. Rounds only shrink, in a few stretches."""

    def classes(self, start: int, stop: int) -> Values:
        (rounds, widths), left = self._stretches, np.arange(len(self.counts), dtype=np.int32)
        found = [left[:0]]
        for stretch, low, high in overlaps(offsets_of(np.diff(rounds, prepend=0) * widths), start, stop):
            left = left[self.counts[left] >= rounds[stretch]]
            found.append(cycle(left, low, high))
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
        """For each stretch of equal rounds: the rounds that are done at its end, and the classes in each."""
        rounds, ending = np.unique(self.counts[self.counts > 0], return_counts=True)
        return rounds, np.cumsum(ending[::-1])[::-1]


class Proportional(Strategy):
    """Each example once, and each class's share of every batch within 1 of its share of the whole."""

    keeps_order = True

    def classes(self, start: int, stop: int) -> Values:
        full, short = divmod(len(self), self.size)
        last, first = apportion(short, self.counts, self.counts), start // self.size
        slots = spread(self.counts - last, full, first, min(full, -(-stop // self.size))).ravel()
        if stop > full * self.size:
            slots = np.concatenate([slots, np.repeat(np.arange(len(last), dtype=np.int32), last)])
        return slots[start - first * self.size : stop - first * self.size]


class Resampling(Strategy):
    """Every batch has the wanted mix. A class is drawn without replacement, lap after lap."""

    @staticmethod
    @abstractmethod
    def default_batches(counts: list[Index], weights: Values, size: int) -> int:
        """One number for all the workers. `counts` holds each one's examples by class."""

    @cached_property
    def totals(self) -> Index:
        return apportion(self.batches * self.size, self.weights, self.counts)

    def classes(self, start: int, stop: int) -> Values:
        size, held = self.size, np.flatnonzero(self.counts)
        first, last = start // size, -(-stop // size)
        if (self.weights[held] == self.weights[held[0]]).all():
            # An equal mix is a plain cycle, which keeps the classes within 1 after every batch.
            turns = held[np.argsort(-self.totals[held], kind="stable")].astype(np.int32)
            slots = cycle(turns, first * size, last * size).reshape(-1, size)
        else:
            slots = spread(self.totals, self.batches, first, last)
        slots = np.take_along_axis(slots, permutations(stream(self.stream, "slots"), last - first, size, first), axis=1)
        return slots.ravel()[start - first * size : stop - first * size]

    def drawn(self, members: Index) -> Index:
        return members.take(self.draws(0, len(self)))

    def lap_streams(self, codes: Index) -> Keys:
        return streams(self.stream, "laps", codes)

    def draws(self, start: int, stop: int) -> Index:
        """A range of the draws, class after class, as places among the examples grouped by class."""
        offsets = offsets_of(self.totals)
        bounds = offsets.clip(start, stop)
        codes = np.flatnonzero(np.diff(bounds))
        codes = codes[stable_order(self.counts[codes])]  # classes of one size are permuted together
        counts, low, high = self.counts[codes], bounds[codes] - offsets[codes], bounds[codes + 1] - offsets[codes]
        first_lap, members = low // counts, offsets_of(self.counts)[codes]
        laps = (high - 1) // counts + 1 - first_lap
        found = [np.zeros(0, np.int64)]
        for first, last in ranges(np.append(np.flatnonzero(changes(counts)), len(codes))):
            alike, count = slice(first, last), int(counts[first])
            places = np.repeat(members[alike], laps[alike])[:, None]
            if count > 1:
                of_laps = np.repeat(self.lap_streams(codes[alike]), laps[alike])
                places = places + numbered_permutations(of_laps, ramps(first_lap[alike], laps[alike]), count)
            found.append(places.ravel())
        by_class = stable_order(codes)
        firsts = offsets_of(laps * counts)[:-1] + low % counts
        return np.concatenate(found).take(ramps(firsts[by_class], (high - low)[by_class]))


class Oversample(Resampling):
    @staticmethod
    def default_batches(counts: list[Index], weights: Values, size: int) -> int:
        """The fewest that use every example."""
        mixes = [(held[held > 0], weights[held > 0]) for held in counts]
        batches = max(int((times(held - 1, int(mix.sum())) // times(mix, size)).max()) + 1 for held, mix in mixes)
        return _first_that_suits_all(batches, 1, np.greater_equal, mixes, size)


class Undersample(Resampling):
    @staticmethod
    def default_batches(counts: list[Index], weights: Values, size: int) -> int:
        """The most that repeat no example."""
        mixes = [(held[held > 0], weights[held > 0]) for held in counts]
        batches = min(int((times(held + 1, int(mix.sum())) // times(mix, size)).min()) for held, mix in mixes)
        batches = min(batches, *(int(held.sum()) // size for held, _ in mixes))
        return _first_that_suits_all(batches, -1, np.less_equal, mixes, size)


STRATEGIES: dict[str, type[Strategy]] = {
    "oversample": Oversample,
    "undersample": Undersample,
    "round-robin": RoundRobin,
    "proportional": Proportional,
}
RESAMPLING = tuple(name for name, strategy in STRATEGIES.items() if issubclass(strategy, Resampling))


def sort_batches(order: Index, size: int) -> Index:
    """Sorts each batch, in place."""
    in_full = len(order) - len(order) % size
    order[:in_full].reshape(-1, size).sort(axis=1)
    order[in_full:].sort()
    return order


def _first_that_suits_all(
    batches: int, step: int, suits: np.ufunc, mixes: list[tuple[Index, Values]], size: int
) -> int:
    """The worker that one number did not suit is the first to be asked about the next."""
    worker = suited = 0
    while suited < len(mixes):
        held, mix = mixes[worker]
        if suits(apportion(batches * size, mix, held), held).all():
            worker, suited = (worker + 1) % len(mixes), suited + 1
        else:
            batches, suited = batches + step, 0
    return batches
