"""A plan is an array that is read a range at a time, and never held whole.

A cluster's workers get it by cloudpickle, so a function in it must not refer to a stage's context or to the planner.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import (
    Index,
    Values,
    changes,
    numbers_between,
    offsets_of,
    overlaps,
    ranges,
    stable_order,
)
from batchloom.storage.arrays import Array

STRETCH = 1 << 17  # items that are read together for a look-up: a chunk of ids
_FEWEST_TILES = 16  # so that only whole plans have any, whose parts lie in memory


class Plan(ABC):
    """Slices, `map`, `at` and the operators give other plans, and compute nothing until those are read."""

    is_at_rest = False
    """Whether reading it computes nothing."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, start: int, stop: int) -> Values: ...

    def read(self, start: int = 0, stop: int | None = None) -> Values:
        """The result may be the plan's memory, so do not change it."""
        return self._read(start, len(self) if stop is None else min(stop, len(self)))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.read(0, 0).dtype

    def item(self, place: int) -> Any:
        return self.read(place, place + 1)[0]

    def map(self, function: Callable[..., Values], *others: "Plan") -> "Plan":
        """`function` gets the same range of this plan and the others, and treats each item by itself."""
        if all(isinstance(plan, Constant) for plan in (self, *others)) and len(self):
            return Constant(len(self), function(*(plan.read(0, 1) for plan in (self, *others))))
        return _Mapped(function, (self, *others))

    def having(self, function: Callable[[Values, Any], Values], other: object) -> "Plan":
        """`function` gets this plan's items, and either those of another plan or one value for all."""
        return self.map(function, other) if isinstance(other, Plan) else self.map(lambda items: function(items, other))

    def at(self, places: "Plan") -> "Plan":
        """The items at places that rise, or are few. `ordering.take` is for places in any order."""
        return places.map(self.look_up)

    def look_up(self, places: Index) -> Values:
        """Reads only the stretches that hold any of the places."""
        if len(places) == 0:
            return self.read(0, 0)
        first, last = int(places.min()), int(places.max())
        if last - first < 2 * max(STRETCH, len(places)):
            return self.read(first, last + 1).take(places - first, axis=0)
        stretches = places // STRETCH
        order = stable_order(stretches)
        starts = np.flatnonzero(changes(stretches[order]))
        found = np.concatenate([self.look_up(near) for near in np.split(places[order], starts[1:])])
        values = np.empty_like(found)
        values[order] = found
        return values

    def search(self, values: Values) -> Index:
        """In a plan that never falls: how many items are less than each value."""
        if len(self) <= STRETCH or len(values) == 0:
            return np.searchsorted(self.read(0, len(self) if len(values) else 0), values)
        half, found = len(self) // 2, np.empty(len(values), np.int64)
        is_later = values > self.item(half)
        found[~is_later] = self[:half].search(values[~is_later])
        found[is_later] = half + self[half:].search(values[is_later])
        return found

    def through(self, table: Values) -> "Plan":
        """Each item's entry in a table, of which -1 is the last."""
        return self.map(lambda items: np.take(table, items, axis=0))

    def where(self, mask: "Plan", otherwise: int = -1) -> "Plan":
        if is_all(mask, True):
            return self
        return self.map(lambda items, is_kept: items if is_kept.all() else np.where(is_kept, items, otherwise), mask)

    def equals(self, other: object) -> "Plan":
        """Item by item. `==` tells whether two plans are the same object, so that they can be keys."""
        return self.having(operator.eq, other)

    def __getitem__(self, part: slice) -> "Plan":
        first, last, _ = part.indices(len(self))
        if last - first == len(self):
            return self
        return Made(max(0, last - first), lambda start, stop: self.read(first + start, first + stop), self.is_at_rest)

    def __add__(self, number: int) -> "Plan":
        return self.having(operator.add, number) if number else self

    def __lt__(self, other: object) -> "Plan":
        return self.having(operator.lt, other)

    def __le__(self, other: object) -> "Plan":
        return self.having(operator.le, other)

    def __gt__(self, other: object) -> "Plan":
        return self.having(operator.gt, other)

    def __ge__(self, other: object) -> "Plan":
        return self.having(operator.ge, other)

    def __and__(self, other: "Plan") -> "Plan":
        return _settled(self, other, True) or self.map(operator.and_, other)

    def __or__(self, other: "Plan") -> "Plan":
        return _settled(self, other, False) or self.map(operator.or_, other)

    def __invert__(self) -> "Plan":
        return self.map(operator.invert)


def as_plan(values: Plan | Array | Values) -> Plan:
    return values if isinstance(values, Plan) else Stored(values) if isinstance(values, Array) else Held(values)


@dataclass(frozen=True, eq=False)
class Held(Plan):
    values: Values
    is_at_rest = True

    def __len__(self) -> int:
        return len(self.values)

    def _read(self, start: int, stop: int) -> Values:
        return self.values[start:stop]

    def look_up(self, places: Index) -> Values:
        return self.values.take(places, axis=0)

    def search(self, values: Values) -> Index:
        return np.searchsorted(self.values, values)

    def __getitem__(self, part: slice) -> Plan:
        return Held(self.values[part])


@dataclass(frozen=True, eq=False)
class Stored(Plan):
    array: Array
    wider: np.dtype[Any] | None = None
    """Its type, where the array's is narrower."""
    is_at_rest = True

    def __len__(self) -> int:
        return len(self.array)

    def _read(self, start: int, stop: int) -> Values:
        return np.asarray(self.array.read(start, stop), self.wider)


@dataclass(frozen=True, eq=False)
class Made(Plan):
    """A plan that computes its items when they are read."""

    length: int
    make: Callable[[int, int], Values]
    """Is given the start and the stop of a range."""
    is_at_rest: bool = False

    def __len__(self) -> int:
        return self.length

    def _read(self, start: int, stop: int) -> Values:
        return self.make(start, stop)


@dataclass(frozen=True, eq=False)
class Counting(Plan):
    """0, 1, 2, …: all the rows in their order, which need neither memory nor a look-up."""

    length: int
    is_at_rest = True

    def __len__(self) -> int:
        return self.length

    def _read(self, start: int, stop: int) -> Values:
        return np.arange(start, stop)

    def look_up(self, places: Index) -> Values:
        return np.asarray(places, np.int64)


def counting(length: int) -> Plan:
    return Counting(length)


@dataclass(frozen=True, eq=False)
class Constant(Plan):
    """Most masks of clean data are one, and what follows from them is known without a pass."""

    length: int
    one: Values
    """An array of one item."""
    is_at_rest = True

    def __len__(self) -> int:
        return self.length

    def _read(self, start: int, stop: int) -> Values:
        return np.full((stop - start, *self.one.shape[1:]), self.one, self.one.dtype)

    def look_up(self, places: Index) -> Values:
        return self._read(0, len(places))

    def __getitem__(self, part: slice) -> Plan:
        return Constant(len(range(self.length)[part]), self.one)


def constant(length: int, value: np.generic | bool) -> Plan:
    return Constant(length, np.full(1, value))


def is_all(mask: Plan, flag: bool) -> bool:
    """Whether that is known without reading it."""
    return isinstance(mask, Constant) and mask.one.dtype == bool and bool(mask.one[0] == flag)


def _settled(first: Plan, second: Plan, neutral: bool) -> Plan | None:
    """The result of `&` or `|`, where a constant mask decides it."""
    for one, other in ((first, second), (second, first)):
        if is_all(one, neutral) or is_all(other, not neutral):
            return other
    return None


@dataclass(frozen=True, eq=False)
class Spliced(Plan):
    """Stretch i lies at offsets[i]:offsets[i + 1], and is that of sources[which[i]] from starts[i] on."""

    sources: Sequence[Plan]
    which: Values
    starts: Values
    offsets: Index

    def __len__(self) -> int:
        return int(self.offsets[-1])

    @cached_property
    def is_at_rest(self) -> bool:  # type: ignore[override]
        return all(source.is_at_rest for source in self.sources)

    def _read(self, start: int, stop: int) -> Values:
        pieces = [
            self.sources[self.which[at]].read(int(self.starts[at]) + low, int(self.starts[at]) + high)
            for at, low, high in overlaps(self.offsets, start, stop)
        ] or [self.sources[0].read(0, 0)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def repeated(offsets: Index) -> Plan:
    """Number i at each of the places offsets[i]:offsets[i + 1]."""
    return Made(int(offsets[-1]), lambda start, stop: numbers_between(offsets, start, stop))


def joined(plans: Sequence[Plan]) -> Plan:
    if len(plans) == 1:
        return plans[0]
    return Spliced(plans, np.arange(len(plans)), np.zeros(len(plans), np.int64), offsets_of(list(map(len, plans))))


def all_of(masks: Sequence[Plan], length: int) -> Plan:
    masks = [mask for mask in masks if not is_all(mask, True)]
    return masks[0].map(lambda *each: reduce(operator.and_, each), *masks[1:]) if masks else constant(length, True)


def split(plan: Plan, sizes: Sequence[int] | Index) -> list[Plan]:
    return [plan[start:stop] for start, stop in ranges(offsets_of(sizes))]


@dataclass(frozen=True, eq=False)
class _Mapped(Plan):
    function: Callable[..., Values]
    plans: tuple[Plan, ...]

    def __len__(self) -> int:
        return len(self.plans[0])

    def _read(self, start: int, stop: int) -> Values:
        """A long range is computed in tiles, so that only the result takes fresh memory."""
        if stop - start < _FEWEST_TILES * STRETCH or not (first := self._read(start, start + STRETCH)).flags.owndata:
            return self.function(*(plan.read(start, stop) for plan in self.plans))  # a view costs nothing
        values = np.empty((stop - start, *first.shape[1:]), first.dtype)
        values[:STRETCH] = first
        for low in range(start + STRETCH, stop, STRETCH):
            values[low - start :][:STRETCH] = self._read(low, min(low + STRETCH, stop))
        return values
