"""The usable rows by series and time, with the step that each falls in."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of, ranges
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.grid import Grid, Ruler, grows_too_much, origin_of, phases_of
from batchloom.tasks.context import Context
from batchloom.tasks.plans.ordering import group, sort_by_value
from batchloom.tasks.plans.plan import Plan, constant, counting, repeated
from batchloom.tasks.plans.planner import Planner, Range
from batchloom.tasks.views.placing import Placed


@dataclass(frozen=True)
class Piece:
    steps: Range
    rows: Range
    """Among the ordered ones: those of these steps, and those that the first is filled from."""


@dataclass(frozen=True)
class Ordered:
    ruler: Ruler
    rows: Plan
    series: Plan
    time: Plan
    steps: Plan
    count: int
    """Of steps."""

    def grid(self, piece: Piece) -> Grid:
        series, time, steps = (plan.read(*piece.rows) for plan in (self.series, self.time, self.steps))
        return self.ruler.grid(series, time, steps, *piece.steps)

    def pieces(self, planner: Planner, firsts: Index, size: int) -> tuple[list[Piece], list[Range]]:
        """With about `size` rows and steps each, or twice as many of one. Also which lie between two of `firsts`."""
        reach, marks = (
            self.steps.map(operator.add, counting(len(self.steps))),
            np.arange(0, len(self.steps) + self.count, 2 * size),
        )
        edges = np.where(firsts < len(self.steps), self.steps.look_up(firsts.clip(max=len(self.steps) - 1)), self.count)
        cuts = np.unique(np.append(marks + 1 - _places(planner, reach, marks, "right"), edges))
        held = self.steps.look_up(_places(planner, self.steps, cuts[:-1], "right") - 1)
        lows, highs = (_places(planner, self.steps, own, "left").tolist() for own in (held, cuts[1:]))
        pieces = [Piece(steps, (low, high)) for steps, low, high in zip(ranges(cuts), lows, highs, strict=True)]
        return pieces, ranges(np.searchsorted(cuts, edges))


def in_order(context: Context, placed: Placed, wanted: Resample) -> Ordered:
    planner, usable = context.planner, placed.usable
    assert placed.time is not None
    series = constant(len(usable), np.int8(0)) if placed.series is None else placed.series
    rows, time = counting(len(usable)), placed.time
    if planner.count(usable) < len(usable):
        rows, series, time = (planner.select(plan, usable) for plan in (rows, series, time))
    if len(rows) == 0:
        raise InputError("No row is left to resample.\nCheck the filters, and the range of time in [source].")
    known = (context.basis and context.basis.recipe.saved.get("timing")) or {}
    if (origin := known.get("origin")) is None:
        origin = origin_of(wanted, time.read(0, 0), planner.extremes(time.map(partial(phases_of, wanted))))

    sizes = planner.tally(series, int(planner.extremes(series)[1]) + 1)
    rows, time = group(planner, series, sizes, rows, time)
    series = repeated(offsets_of(sizes))
    if planner.count(series[:-1].map(_goes_back, time[:-1], series[1:], time[1:])):
        series, rows, time = sort_by_value(planner, time, series, rows, time)
        rows, time = group(planner, series, sizes, rows, time)
        series = repeated(offsets_of(sizes))
    rows, time, ruler = planner.keep(rows), planner.keep(time), Ruler(wanted, origin)

    advances = series[:-1].map(ruler.advances, time[:-1], series[1:], time[1:])
    steps = planner.offsets(advances)
    count = int(steps.read(len(steps) - 1)[0]) + 1
    if grows_too_much(len(rows), count):
        longest = planner.first(advances.having(operator.eq, planner.extremes(advances)[1]))
        raise ruler.too_many_steps(len(rows), count, time.read(longest or 0, (longest or 0) + 1)[0])
    return Ordered(ruler, rows, series, time, steps, count)


def _goes_back(series: Values, time: Values, next_series: Values, next_time: Values) -> Mask:
    back: Mask = (series == next_series) & (next_time < time)
    return back


def _places(planner: Planner, rising: Plan, values: Index, side: str) -> Index:
    """As `np.searchsorted`."""
    return np.asarray(planner.reduce(partial(np.searchsorted, v=values, side=side), operator.add, rising))
