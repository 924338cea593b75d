"""Work on plans as tasks of a range each. No result depends on where the ranges are cut."""

import operator
import os
import secrets
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Protocol, TypeVar

import numpy as np

from batchloom.core.kernels.indexing import TILE, Index, Mask, Values, changes, offsets_of, steps
from batchloom.plans.plan import Constant, Counting, Held, Plan, Stored, as_plan, constant, is_all, joined
from batchloom.storage.arrays import CHUNK_BYTES, Array
from batchloom.storage.fs.base import Folder
from batchloom.storage.fs.local import LocalFolder
from batchloom.storage.packs import write_pack

WORKING_BYTES = 128  # that a task may hold for each item of its range
SCRATCH_BYTES = 32  # about the most that a stage keeps on disk for each item, where plans are not whole

_WHOLE_BYTES = 80  # the same where there is only one range, and nothing is sent to others
_MOST_WHOLE = 12  # times a chunk's bytes: 12.6 million items, so that a few such plans fit beside the budget
_ROOMY_BYTES = 320  # of the budget for each item: longer plans then fit in the part of it that the mover leaves
_HELD_SHARE = 0.25  # of the budget, for one plan that is looked up in any order
_MASKS_SHARE = 0.25  # of the budget, for all the plans of single bytes
_SHORT_RANGE = 1 << 20
_FEW_CODES = 24  # comparing bytes with each is quicker than widening them to be counted
_PREFERRED_RANGES = 256  # a sort has a fragment for each pair of ranges, so past this many they grow, if memory allows

Range = tuple[int, int]
Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    """What runs the tasks: in a run its `Executor`. By these defaults they run in turn, on the caller's thread."""

    @property
    def threads(self) -> int:
        return 1

    @property
    def memory(self) -> int:
        return sys.maxsize

    @property
    def here(self) -> "Workers":
        return self

    def map(
        self, step: str, run: Callable[[Any, Item], Result], shared: Any, items: Sequence[Item], task_bytes: int, /
    ) -> list[Result]:
        return [run(shared, item) for item in items]

    def reduce(
        self,
        step: str,
        run: Callable[[Any, Item], Result],
        combine: Callable[[Result, Result], Result],
        shared: Any,
        items: Sequence[Item],
        task_bytes: int,
        /,
    ) -> Result:
        return reduce(combine, self.map(step, run, shared, items, task_bytes))


class _Caller(Workers):
    pass


@dataclass(frozen=True)
class Planner:
    executor: Workers
    scratch: Folder
    chunk_bytes: int
    items: int
    """About the length of the longest plan."""
    masks: int = 10
    """The most plans of single bytes that are in use at once."""

    @cached_property
    def is_whole(self) -> bool:
        """Whether a plan is a single range. It then stays in this process's memory, and otherwise in scratch."""
        return self.items <= most_whole(self.executor.here.memory, self.chunk_bytes)

    @cached_property
    def step(self) -> int:
        """The items in a range."""
        if self.is_whole:
            return 2**62
        allowed = self.executor.memory // (self.executor.threads * WORKING_BYTES)
        return max(1, self.chunk_bytes // 8, min(allowed, max(self.chunk_bytes, self.items // _PREFERRED_RANGES)))

    def for_at_least(self, items: int) -> "Planner":
        return replace(self, items=max(items, self.items))

    def for_masks(self, count: int) -> "Planner":
        return replace(self, masks=max(count, self.masks))

    def ranges(self, count: int) -> list[Range]:
        """The ranges of a plan of this length. An empty plan has one too."""
        return steps(count, self.step) or [(0, 0)]

    def short_ranges(self, count: int) -> list[Range]:
        """For work with small results, which the threads share even where plans are whole."""
        return steps(count, _SHORT_RANGE if self.is_whole else self.step) or [(0, 0)]

    def run(self, function: Callable[[Item], Result], items: Sequence[Item], most: int = 0) -> list[Result]:
        """A task for each item. `most`: the items of a plan that a task handles, if more than a range's."""
        if self.items <= self.chunk_bytes // 8:  # less work than a graph of tasks would be
            return list(map(function, items))
        return self._executor.map("planning", operator.call, function, items, self._task_bytes(most))

    def map(self, function: Callable[..., Result], *plans: Plan) -> list[Result]:
        """`function` gets the same range of each plan. Its results must be small."""
        return self.run(of_ranges(function, plans), self.short_ranges(len(plans[0])))

    def reduce(
        self, function: Callable[..., Result], combine: Callable[[Result, Result], Result], *plans: Plan
    ) -> Result:
        return self._reduce(of_ranges(function, plans), combine, len(plans[0]))

    def scan(self, *plans: Plan) -> Iterator[tuple[Values, ...]]:
        """Range after range in this process, for work in which each needs the result of the one before."""
        return (tuple(plan.read(*bounds) for plan in plans) for bounds in self.ranges(len(plans[0])))

    def pieces(
        self, function: Callable[[Item], Sequence[Values]], items: Sequence[Item], most: int = 0, fragments: int = 1
    ) -> list[Sequence[Plan]]:
        """For each array that `function` gives, that of every item. `fragments`: in how many it will be read."""
        return list(zip(*self.run(self._keeping(function, fragments), list(enumerate(items)), most), strict=True))

    def of_data(
        self, step: str, function: Callable[[Item], Sequence[Values]], items: Sequence[Item], task_bytes: int
    ) -> list[Sequence[Plan]]:
        """As `pieces`, for tasks that read features. They run on the workers also where plans are whole."""
        found = self.executor.map(step, operator.call, self._keeping(function), list(enumerate(items)), task_bytes)
        return list(zip(*found, strict=True))

    def gather(self, function: Callable[[Item], Values], items: Sequence[Item]) -> Plan:
        """What `function` gives for each item, of any length, end to end."""
        return joined(self.pieces(lambda item: [function(item)], items)[0])

    def make(self, function: Callable[..., Values], *plans: Plan) -> Plan:
        """What `function` gives for each range of the plans, of any length, end to end."""
        return self.gather(of_ranges(function, plans), self.ranges(len(plans[0])))

    def put(self, values: Values) -> Plan:
        """Moves the values out of memory, unless plans are whole."""
        return self._keeping(lambda _: [values])((0, None))[0]

    def discard(self, piece: Plan) -> None:
        """Gives back the scratch of all that one call of `pieces` made."""
        if isinstance(piece, Stored):
            piece.array.folder.remove()

    def hold(self, plan: Plan | Array) -> Plan:
        """Read once where such a plan fits in memory, and otherwise left as it is."""
        plan = as_plan(plan)
        if isinstance(plan, Counting | Constant | Held) or not self._fits(plan):
            return plan
        values = self._in_memory(plan)
        if values.dtype == bool and values.ndim == 1 and np.count_nonzero(values) in (0, len(values)) and len(values):
            return constant(len(values), values[0])
        return Held(values)

    def hold_if_small(self, plan: Plan) -> Plan | None:
        """In this process's memory, if its threads run the tasks and the budget has room beside them."""
        has_room = len(plan) * plan.dtype.itemsize <= _HELD_SHARE * self.executor.memory
        if self.executor is not self.executor.here or not has_room:
            return None
        return plan if isinstance(plan, Held) else Held(self._in_memory(plan))

    def keep(self, plan: Plan) -> Plan:
        """Computed once, for a plan that is costly, or is read in many small ranges."""
        return self.hold(plan) if plan.is_at_rest or self._fits(plan) else self.make(np.asarray, plan)

    def write(
        self, *pairs: tuple[Array, Plan], put: Callable[[Array, Values, int], int] = Array.write
    ) -> list[list[int]]:
        """Each plan into its array, by a `put` of each chunk's values and start. Gives what those give, by array."""

        def write(task: tuple[int, Range]) -> list[int]:
            (array, plan), (start, stop) = pairs[task[0]], task[1]
            values, chunks = plan.read(start, stop), steps(stop - start, array.chunk_rows)
            return array.folder.overlapping(lambda rows: put(array, values[slice(*rows)], start + rows[0]), chunks)

        size, tasks = 8 * (self.chunk_bytes if self.is_whole else self.step), []
        for number, (array, _) in enumerate(pairs):
            chunks = max(1, size // max(8, array.row_bytes) // array.chunk_rows)
            tasks += [(number, rows) for rows in steps(len(array), chunks * array.chunk_rows)]
        found: list[list[int]] = [[] for _ in pairs]
        for (number, _), results in zip(tasks, self.run(write, tasks), strict=True):
            found[number] += results
        return found

    def count(self, mask: Plan) -> int:
        if isinstance(mask, Constant):
            return len(mask) if mask.one[0] else 0
        return int(sum(self.map(np.count_nonzero, mask)))

    def first(self, mask: Plan) -> int | None:
        """The place of the first item that is true."""
        found = self.map(lambda flags: int(flags.argmax()) if flags.any() else None, mask)
        starts = (start for start, _ in self.short_ranges(len(mask)))
        return next((start + at for start, at in zip(starts, found, strict=True) if at is not None), None)

    def firsts(self, codes: Plan, count: int) -> Index:
        """The place at which each code first occurs, or else the plan's length. -1 is passed over."""

        def of_range(bounds: Range) -> Index:
            found, items = np.full(count + 1, len(codes)), codes.read(*bounds)
            starts = np.flatnonzero(changes(items))
            np.minimum.at(found, items[starts], starts + bounds[0])
            return found

        return self._reduce(of_range, lambda first, second: np.minimum(first, second), len(codes))[:count]

    def by_code(self, combine: np.ufunc, codes: Plan, values: Plan, initial: Values) -> Values:
        """Each code's least or largest value, by `np.minimum` or `np.maximum`. -1 is passed over."""

        def of_range(codes: Values, values: Values) -> Values:
            found = np.resize(initial, len(initial) + 1)  # the last place takes those of -1
            combine.at(found, codes, values)
            return found[:-1]

        return self.reduce(of_range, combine, codes, values)

    def code_count(self, codes: Plan) -> int:
        """One more than the largest code."""
        return int(self.extremes(codes).max(initial=-1)) + 1

    def tally(self, codes: Plan, count: int | None = None) -> Index:
        """How often each code occurs, by default up to the largest. -1 is not counted."""
        size = self.code_count(codes) if count is None else count
        return self.reduce(lambda items: tally(items, size), operator.add, codes)

    def tallies(self, plans: Sequence[Plan], count: int) -> list[Index]:
        """The `tally` of each plan. The short ones share a graph of tasks."""
        short = [number for number, plan in enumerate(plans) if len(plan) <= self.step]
        found = iter(self.run(lambda number: tally(plans[number].read(), count), short))
        return [next(found) if len(plan) <= self.step else self.tally(plan, count) for plan in plans]

    def extremes(self, plan: Plan, where: Plan | None = None) -> Values:
        """The least and the largest item, or none."""
        return _extremes(np.concatenate(self.map(_extremes, plan, *([] if where is None else [where]))))

    def select(self, plan: Plan, mask: Plan) -> Plan:
        if is_all(mask, True):
            return self.keep(plan)
        return self.nonzero(mask) if isinstance(plan, Counting) else self.make(operator.getitem, plan, mask)

    def nonzero(self, mask: Plan) -> Plan:
        def of_range(bounds: Range) -> Index:
            places = np.flatnonzero(mask.read(*bounds))
            places += bounds[0]
            return places

        return self.gather(of_range, self.ranges(len(mask)))

    def offsets(self, sizes: Plan) -> Plan:
        """Where consecutive pieces of these sizes start, and where the last one ends."""
        pieces, total = [], 0
        for number, (some,) in enumerate(self.scan(sizes)):
            offsets = offsets_of(some)
            offsets += total
            pieces.append(self.put(offsets[number > 0 :]))
            total = offsets[-1]
        return joined(pieces)

    def _reduce(
        self, function: Callable[[Range], Result], combine: Callable[[Result, Result], Result], count: int
    ) -> Result:
        ranges = self.short_ranges(count)
        return self._executor.reduce("planning", operator.call, combine, function, ranges, self._task_bytes())

    @property
    def _holds_bytes(self) -> bool:
        """Whether plans of single bytes, such as masks and classes, stay in memory where longer items do not."""
        return self.executor is self.executor.here and self.masks * self.items <= _MASKS_SHARE * self.executor.memory

    def _fits(self, plan: Plan) -> bool:
        return self.is_whole or (self._holds_bytes and plan.dtype.itemsize == 1)

    def _in_memory(self, plan: Plan) -> Values:
        ranges = self.short_ranges(len(plan))
        if len(ranges) == 1 or (not (head := plan.read(0, TILE)).flags.owndata and self.is_whole):
            return plan.read()  # a view costs nothing
        values = np.empty((len(plan), *head.shape[1:]), head.dtype)
        self.run(lambda bounds: np.copyto(values[slice(*bounds)], plan.read(*bounds)), ranges)
        return values

    @property
    def _executor(self) -> Workers:
        return self.executor.here if self.is_whole else self.executor

    def _task_bytes(self, most: int = 0) -> int:
        return WORKING_BYTES * max(most, 0 if self.is_whole else self.step)

    def _keeping(
        self, function: Callable[[Item], Sequence[Values]], fragments: int = 1
    ) -> Callable[[tuple[int, Item]], list[Plan]]:
        """A task that takes a numbered item, and keeps the arrays that `function` gives: in scratch, unless whole."""
        if self.is_whole:
            return lambda task: list(map(Held, function(task[1])))
        room, chunk_bytes, holds_bytes = self.scratch / secrets.token_hex(4), self.chunk_bytes, self._holds_bytes

        def keep(task: tuple[int, Item]) -> list[Plan]:
            arrays = function(task[1])
            if holds_bytes and all(values.itemsize == 1 for values in arrays):
                return list(map(Held, arrays))
            return _stored(room, str(task[0]), arrays, chunk_bytes, fragments)

        return keep


IN_MEMORY = Planner(_Caller(), LocalFolder(os.devnull), CHUNK_BYTES, 0)
"""For serving. Every plan is a single range, so it needs neither tasks nor scratch."""


def most_whole(memory: int, chunk_bytes: int) -> int:
    """The items of the longest plan that is a single range."""
    beside_data = max(_MOST_WHOLE * chunk_bytes, memory // _ROOMY_BYTES)
    return max(min(memory // _WHOLE_BYTES, beside_data), chunk_bytes // 8)


def of_ranges(function: Callable[..., Result], plans: Sequence[Plan]) -> Callable[[Range], Result]:
    """A task that gives `function` the same range of each plan."""
    return lambda bounds: function(*(plan.read(*bounds) for plan in plans))


def tally(codes: Values, count: int) -> Index:
    if count <= _FEW_CODES and codes.itemsize == 1:
        return np.array([np.count_nonzero(codes == code) for code in range(count)], np.int64)
    counts = np.zeros(count + 1, np.int64)
    for start, stop in steps(len(codes), max(TILE, 8 * count)):
        counts += np.bincount(np.add(codes[start:stop], 1, dtype=np.int64), minlength=count + 1)
    return counts[1:]


def _stored(room: Folder, name: str, arrays: Sequence[Values], chunk_bytes: int, fragments: int) -> list[Plan]:
    narrow = {str(at): _narrowed(values) for at, values in enumerate(arrays)}
    # A read takes whole chunks, since each has a checksum. Half the usual size holds as many narrowed ids.
    size = max(chunk_bytes // 64, narrow["0"].nbytes // fragments) if fragments > 1 else chunk_bytes
    packed = write_pack(room, name, narrow, min(size, chunk_bytes // 2), purpose="scratch")
    return [Stored(array, values.dtype) for array, values in zip(packed.values(), arrays, strict=True)]


def _narrowed(values: Values) -> Values:
    """Ids seldom need their 8 bytes, and a pass to see that costs less than writing and reading them."""
    if values.dtype.kind != "i" or values.itemsize == 1 or values.size == 0:
        return values
    bits = np.bitwise_or.reduce(values, axis=None)
    return values.astype(np.min_scalar_type(bits)) if 0 <= bits < 2 ** (4 * values.itemsize) else values


def _extremes(values: Values, where: Mask | None = None) -> Values:
    values = values if where is None or where.all() else values[where]
    return np.array([values.min(), values.max()]) if len(values) else values[:0].copy()
