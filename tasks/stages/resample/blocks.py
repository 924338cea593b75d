"""The blocks of the steps, from every column in the order of the steps."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from batchloom.core.columns import arrow
from batchloom.core.columns.blocks import Block, Coded, Numbers, Offsets, narrowed, without_examples
from batchloom.core.columns.kinds import Kind, Tally
from batchloom.core.columns.values import TYPES
from batchloom.core.kernels.clock import from_local, ticks_of, to_local
from batchloom.core.kernels.indexing import Index, Mask, Values, ranges
from batchloom.core.kernels.narrowing import as_small_integers
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import BY_FILE
from batchloom.core.transforms.resampling import Resampler, StepColumns
from batchloom.plans.ordering import never_falls, take
from batchloom.plans.plan import Plan, counting
from batchloom.plans.planner import Range
from batchloom.plans.steps import Stepped
from batchloom.tasks.context import Context
from batchloom.tasks.mover.chunks import dense_chunks
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.table.blocks import merged_codes
from batchloom.tasks.table.placing import Placement
from batchloom.tasks.table.preprocessed import computed_of
from batchloom.tasks.table.times import read_time


@dataclass(frozen=True)
class BlockBounds:
    """The steps and the rows that one block is made of."""

    number: int
    steps: Range
    rows: Range
    """A range of the ordered rows: those of these steps, and those that the first step is filled from."""


def tasks_of(stepped: Stepped, firsts: Index, size: int) -> tuple[list[list[BlockBounds]], list[Range]]:
    """Cut the steps into blocks of about `size` rows and steps, and those into tasks of whole series.

    Also gives each subset's range of blocks. `firsts` has the ordered row at which each subset starts.
    """
    places, offsets = stepped.places, np.unique(stepped.offsets)
    starts = np.append(places.look_up(offsets[:-1]), stepped.count)
    edges, marks = starts[np.searchsorted(offsets, firsts)], np.arange(0, len(places) + stepped.count, 2 * size)
    bounds = marks + 1 - places.map(operator.add, counting(len(places))).search(marks + 1)
    # A bound moves back to the start of its series, unless that lies before the last bound.
    of_series = starts[np.searchsorted(starts, bounds, side="right") - 1]
    bounds = np.unique(np.append(np.where(of_series > np.append(0, bounds[:-1]), of_series, bounds), edges))
    held = places.look_up(places.search(bounds[:-1] + 1) - 1)
    rows = zip(places.search(held).tolist(), places.search(bounds[1:]).tolist(), strict=True)
    cuts = list(map(BlockBounds, range(len(held)), ranges(bounds), rows))
    tasks = [cuts[low:high] for low, high in ranges(np.flatnonzero(np.isin(bounds, starts)))]
    return tasks, ranges(np.searchsorted(bounds, edges))


class BlockMaker:
    def __init__(self, context: Context, placed: Placement, stepped: Stepped, resampler: Resampler) -> None:
        table, planner, layout = context.table, context.planner, resampler.layout
        self._stepped, self._series, self._resampler = stepped, placed.names, resampler
        self._names = tuple(dict.fromkeys([*layout.numbers, *layout.targets, *filter(None, [layout.weight])]))
        self._numbers: Readable = table.numbers(self._names)
        if self._names and (len(stepped.rows) < len(table) or not never_falls(planner, stepped.rows)):
            moved = context.scratch_array((len(stepped.rows), len(self._names)), self._numbers.dtype)
            context.move(self._numbers, dense_chunks(moved, stepped.rows))
            self._numbers = moved

        names = dict.fromkeys([*filter(None, [layout.label]), *layout.categorical, *layout.carried])
        self._texts: dict[str, tuple[Plan, arrow.ArrowArray]] = {}
        for name in (name for name in names if name not in (layout.series_key, layout.time_key)):
            codes, values = merged_codes(context, table.cells(name), keeps_markers=True)
            self._texts[name] = take(planner, codes, stepped.rows), values
        # A step may lack a value that all the rows have.
        self._tallies = {name: Tally(table.kind(name), missing=1) for name in (*names, *layout.series_columns)}
        if layout.time_key in layout.carried:
            self._tallies[layout.time_key] = Tally(_kind_of_steps(table.kind(layout.time_key), stepped))

        self._dates = dict[str, Plan]()
        self._readings, self._zones = {layout.time_key: str(placed.reading)}, {layout.time_key: placed.zone}
        for number, name in enumerate(layout.dates):
            if name != layout.time_key and (dates := read_time(context, date=number)).values is not None:
                self._dates[name] = take(planner, dates.values.having(to_local, dates.zone), stepped.rows)
                self._readings[name], self._zones[name] = str(dates.reading), dates.zone
        self._computed = computed_of(context, placed.reading, placed.zone)
        self.width = len(self._names) + len(self._texts) + len(self._dates) + 2
        self.changing: dict[str, object] = {}
        """The static columns that have had two values within a step, each with the time of that step."""

    def __call__(self, cuts: Sequence[BlockBounds]) -> Iterator[tuple[Block, Mask, Index]]:
        """Consecutive blocks, each with its added steps, and the first source row of the others."""
        resampler, stepped, layout, before = self._resampler, self._stepped, self._resampler.layout, None
        offsets: dict[str, Offsets] = {name: zone for name, zone in self._zones.items() if zone}
        for cut in cuts:
            steps = stepped.steps(cut.rows, *cut.steps)
            rows = StepColumns(
                Numbers(self._names, dense(self._numbers.read(*cut.rows))),
                {name: Coded(codes.read(*cut.rows), values) for name, (codes, values) in self._texts.items()},
                {name: dates.read(*cut.rows) for name, dates in self._dates.items()},
            )
            self.changing.update(resampler.changing_static(rows, steps))
            made, before = resampler(rows, steps, before)
            self._computed.put(made, resampler.wanted, steps, stepped.time.read(*cut.rows), self._series, self._zones)
            times = {name: from_local(dates, self._zones[name]) for name, dates in made.dates.items()}
            if self._series is not None:
                made.texts[layout.series_key or BY_FILE] = Coded(steps.series, self._series)
            block = Block(
                without_examples(len(steps.time)),
                _narrowed(*made.numbers),
                {name: _only_used(text) for name, text in made.texts.items()},
                {name: {self._readings[name]: time} for name, time in (times | {layout.time_key: steps.time}).items()},
                self._carried_time(steps.time) if layout.time_key in layout.carried else {},
                self._tallies,
                offsets=offsets,
            )
            yield block, steps.is_added, steps.first_rows(stepped.rows.read(*cut.rows))

    def _carried_time(self, time: Values) -> dict[str, arrow.ArrowArray]:
        """The time column as it is carried: each step's own time, also where it has no rows."""
        name = self._resampler.layout.time_key
        if time.dtype.kind != "M":
            return {name: arrow.from_numpy(time)}
        shown = time if self._tallies[name].kind == "zoned" else to_local(time, self._zones[name])
        return {name: arrow.from_numpy(ticks_of(shown)).cast(TYPES["time"])}


def _kind_of_steps(of_rows: Kind, stepped: Stepped) -> Kind:
    """The kind of the steps' times."""
    grid, dtype = stepped.grid, stepped.time.dtype
    if dtype.kind != "M":
        return "number" if grid.times(np.arange(1), dtype).dtype.kind == "f" else "integer"
    return of_rows if of_rows == "zoned" or (of_rows == "date" and grid.unit != "tick") else "time"


def _narrowed(names: tuple[str, ...], numbers: Values) -> tuple[Numbers, ...]:
    """The numbers in two groups, since counts take only a byte or two in the cache."""
    are_counts = np.array([as_small_integers(column).dtype.kind == "i" for column in numbers.T], bool)
    groups = (group for group in (are_counts, ~are_counts) if group.any())
    return tuple(Numbers(tuple(compress(names, group)), narrowed(numbers.compress(group, axis=1))) for group in groups)


def _only_used(column: Coded) -> Coded:
    is_used = np.zeros(len(column.values) + 1, bool)
    is_used[column.codes] = True
    table = np.append(np.cumsum(is_used[:-1], dtype=np.int32) - 1, np.int32(-1))
    return Coded(table[column.codes], column.values.filter(arrow.from_numpy(is_used[:-1])), column.kind)
