"""The usable rows by series and time, with the step that each falls in."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import sampled_rows
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import Index, Values, offsets_of, ranges
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import derived
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.resampling import goes_on, has_sums, horizon_of
from batchloom.core.transforms.steps import Ruler, Steps, grid_for, is_unfinished
from batchloom.tasks.context import Context
from batchloom.tasks.plans.ordering import by_series, sizes_of
from batchloom.tasks.plans.plan import Plan, all_of, constant, counting, joined, repeated
from batchloom.tasks.plans.planner import Planner, Range, largest
from batchloom.tasks.table.blocks import lacking_numbers
from batchloom.tasks.table.placing import Placed


@dataclass(frozen=True)
class Piece:
    number: int
    steps: Range
    rows: Range
    """Among the ordered ones: those of these steps, and those that the first is filled from."""


@dataclass(frozen=True)
class Ordered:
    ruler: Ruler
    rows: Plan
    offsets: Index
    """Where the rows of each series start."""
    time: Plan
    places: Plan
    """Among all the steps, that of each row."""
    count: int
    """Of steps."""

    def steps(self, piece: Piece) -> Steps:
        series, time, places = (plan.read(*piece.rows) for plan in (repeated(self.offsets), self.time, self.places))
        return self.ruler.steps(series, time, places, *piece.steps)

    def tasks(self, planner: Planner, firsts: Index, size: int) -> tuple[list[list[Piece]], list[Range]]:
        """Each has whole series, in pieces of about `size` rows and steps. Also the pieces between two of `firsts`."""
        starts = np.append(self.places.look_up(np.unique(self.offsets)[:-1]), self.count)
        edges = starts[np.searchsorted(np.unique(self.offsets), firsts)]
        reach = self.places.map(operator.add, counting(len(self.places)))
        marks = np.arange(0, len(self.places) + self.count, 2 * size)
        cuts = marks + 1 - _places(planner, reach, marks, "right")
        # A cut moves back to the start of its series, unless that lies before the last cut.
        of_series = starts[np.searchsorted(starts, cuts, side="right") - 1]
        cuts = np.unique(np.append(np.where(of_series > np.append(0, cuts[:-1]), of_series, cuts), edges))
        held = self.places.look_up(_places(planner, self.places, cuts[:-1], "right") - 1)
        lows, highs = (_places(planner, self.places, own, "left").tolist() for own in (held, cuts[1:]))
        pieces = [Piece(at, own, (lows[at], highs[at])) for at, own in enumerate(ranges(cuts))]
        tasks = [pieces[low:high] for low, high in ranges(np.flatnonzero(np.isin(cuts, starts)))]
        return tasks, ranges(np.searchsorted(cuts, edges))


def grid_of(context: Context, placed: Placed, wanted: Resample) -> Grid:
    """The last version's, while only the data changes."""
    assert placed.time is not None
    if not context.planner.count(placed.usable):
        raise InputError("No row is left to resample.\nCheck the filters, and the range of time in [source].")
    time = context.planner.select(placed.time, placed.usable)
    found = grid_for(wanted, time.look_up(sampled_rows(len(time))), placed.zone)
    known = context.basis.recipe.grid if context.basis else found
    units = {known.unit, found.unit}
    is_alike = (known.step, known.zone) == (found.step, found.zone) and (
        len(units) == 1 or units == {"month", "month-end"}
    )
    return known if is_alike else found


def finished(context: Context, placed: Placed, wanted: Resample, grid: Grid) -> tuple[Plan, list[int]]:
    """The usable rows without those of an unfinished last step, and each subset's newest step that has a target."""
    assert placed.time is not None
    planner, layout, masks, newest = context.planner, context.inputs[0].layout, [], []
    answered = placed.usable
    if layout.targets:
        answered &= ~all_of(lacking_numbers(context, layout.targets), len(answered))
    for own in (slice(*rows) for rows in placed.subsets.values()):
        time, known = placed.time[own], planner.hold(answered[own])
        ends = planner.extremes(time, known)
        last = int(grid.numbers(ends[1:] if len(ends) else planner.extremes(time)[:1])[0])
        masks.append(placed.usable[own])
        if has_sums(wanted) and is_unfinished(grid, last, partial(_reduce, planner, time, known)):
            context.notes.leave_out("unfinished steps", 1)
            last -= 1
            if not layout.future:  # else its rows still bring what is known ahead
                masks[-1] &= time.map(grid.numbers).having(operator.le, last)
        newest.append(last)
    usable = planner.keep(joined(masks))
    context.leave_out_rows("rows of unfinished steps", placed.usable & ~usable)
    return usable, newest


def in_order(context: Context, placed: Placed, wanted: Resample, grid: Grid, newest: list[int]) -> Ordered:
    planner, usable = context.planner, placed.usable
    assert placed.time is not None
    series = constant(len(usable), np.int8(0)) if placed.series is None else placed.series
    rows, time = counting(len(usable)), placed.time
    if planner.count(usable) < len(usable):
        rows, series, time = (planner.select(plan, usable) for plan in (rows, series, time))
    sizes = sizes_of(planner, series)
    rows, time = map(planner.keep, by_series(planner, series, sizes, time, rows, time))
    offsets = offsets_of(sizes)
    series, firsts, lasts = repeated(offsets), offsets[:-1], offsets[1:] - 1
    subsets = np.digitize(rows.look_up(firsts), [stop for _, stop in placed.subsets.values()])
    extent = goes_on(wanted, context.inputs[0].layout), steps_ahead(context.pipeline)
    ruler = Ruler.of(wanted, grid, time.look_up(firsts), time.look_up(lasts.clip(0)), np.take(newest, subsets), *extent)

    advances = series[:-1].map(ruler.advances, time[:-1], series[1:], time[1:])
    places, last = planner.offsets(advances), len(rows) - 1

    def longest_hole() -> object:
        return time.read(planner.first(advances.having(operator.eq, planner.extremes(advances)[1])) or 0)[0]

    count = ruler.count(len(rows), int(places.read(last)[0]), series.read(last), time.read(last), longest_hole)
    return Ordered(ruler, rows, offsets, time, places, count)


def _reduce(planner: Planner, time: Plan, among: Plan, function: Callable[[Values], Values]) -> Values:
    return planner.reduce(function, largest, planner.select(time, among))


def _places(planner: Planner, rising: Plan, values: Index, side: str) -> Index:
    """As `np.searchsorted`."""
    return np.asarray(planner.reduce(partial(np.searchsorted, v=values, side=side), operator.add, rising))


@derived
def steps_ahead(pipeline: Pipeline) -> int:
    return horizon_of(pipeline.window)
