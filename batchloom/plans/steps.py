"""The steps that `[resample]` gives each series, and which rows fall in each."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import Index, Mask, Values, changes, numbers_between, offsets_of
from batchloom.core.transforms.resampling import Resampler, Steps, in_ticks
from batchloom.core.wording import quoted
from batchloom.plans.ordering import by_series
from batchloom.plans.plan import Plan, counting, joined, repeated
from batchloom.plans.planner import Planner, Range

_MOST_GROWTH = 100
_ALWAYS_ALLOWED_STEPS = 1_000_000
_STEPS_COMPARED = 50
_NONE = -(2**62)


@dataclass(frozen=True)
class Finished:
    """What is left of the rows once a partial first or last step is cut off."""

    usable: Plan
    """The usable rows, without those of a partial step."""
    newest: dict[int, int]
    """Each subset's newest step that has a target, by the row at which the subset ends."""
    unfinished_steps: int


@dataclass(frozen=True)
class _Extents:
    """Where each series lies on the grid. The arrays go by series, and count steps."""

    grid: Grid
    firsts: Index
    newest: Index
    heads: Index
    """The steps that are added before the first row, for a series that starts within the horizon."""
    tails: Index
    """The steps that are added after the last row."""
    longest_fill: float

    def advances(self, series: Values, time: Values, next_series: Values, next_time: Values) -> Index:
        """How many steps lie from each row's first to the next row's: 0 within a step, and 1 across an unfilled gap."""
        numbers = self.grid.numbers(time)
        apart = self.grid.numbers(next_time) - numbers
        apart[apart > self.longest_fill + 1] = 1
        ends = np.flatnonzero(series != next_series)
        apart[ends] = 1 + self.tails[series[ends]]
        return apart + self.heads_of(series, numbers) * (apart > 0) if self.heads.any() else apart

    def heads_of(self, series: Values, numbers: Index) -> Index:
        return np.where(numbers == self.firsts[series], self.heads[series], 0)


@dataclass(frozen=True)
class Stepped:
    """The usable rows by series and time, with the step that each falls in."""

    rows: Plan
    offsets: Index
    """Where the rows of each series start."""
    time: Plan
    places: Plan
    """Among all the steps, the first that each row gives."""
    count: int
    """The number of steps."""
    _extents: _Extents

    @property
    def grid(self) -> Grid:
        return self._extents.grid

    def steps(self, rows: Range, start: int, stop: int) -> Steps:
        """The steps from `start` to `stop`. `rows` has their rows, and those that the first is filled from."""
        series, time, places = (plan.read(*rows) for plan in (repeated(self.offsets), self.time, self.places))
        extents, firsts = self._extents, np.flatnonzero(changes(places))
        series, numbers, places = series[firsts], extents.grid.numbers(time[firsts]), places[firsts]
        starts_run = numbers == extents.firsts.take(series)
        starts_run[1:] |= np.diff(numbers) > extents.longest_fill + 1
        held = numbers_between(np.append(places, stop), start, stop).astype(np.intp)
        places = places + extents.heads_of(series, numbers) if extents.heads.any() else places
        past = np.arange(start, stop) - places[held]
        series, numbers = series[held], numbers[held] + past
        offsets, is_ahead = np.append(firsts, len(time)), numbers > extents.newest.take(series)
        return Steps(offsets, starts_run, held, past != 0, is_ahead, series, extents.grid.times(numbers, time.dtype))


def finished(
    planner: Planner, resampler: Resampler, grid: Grid, time: Plan, usable: Plan, answered: Plan, subsets: list[Range]
) -> Finished:
    """Cut off a partial first or last step of each subset. `answered` masks the usable rows that have a target."""
    masks, newest, unfinished = [], {}, 0
    for start, stop in subsets:
        times, known, kept = time[start:stop], planner.hold(answered[start:stop]), usable[start:stop]
        ends = planner.extremes(times, known)[1:]
        last = next(iter(grid.numbers(ends if len(ends) else planner.extremes(times, kept)[:1]).tolist()), 0)
        if resampler.needs_whole_steps and _is_partial(planner, grid, last, -1, times, known):
            last, unfinished = last - 1, unfinished + 1
            if not resampler.layout.future:  # else its rows still bring what is known ahead
                kept &= times.map(grid.numbers) <= last
        for first in grid.numbers(planner.extremes(times, known)[:1]).tolist() if resampler.needs_whole_steps else ():
            if _is_partial(planner, grid, first, 1, times, known):
                kept, unfinished = kept & (times.map(grid.numbers) > first), unfinished + 1
        masks.append(kept)
        newest[stop] = last
    return Finished(planner.keep(joined(masks)), newest, unfinished)


def in_steps(
    planner: Planner, resampler: Resampler, grid: Grid, horizon: int, series: Plan, time: Plan, found: Finished
) -> Stepped:
    """Sort the rows into steps. A series that starts within `horizon` of the newest target gets steps from there."""
    wanted, rows = resampler.wanted, counting(len(time))
    if planner.count(found.usable) < len(rows):
        rows, series, time = (planner.select(plan, found.usable) for plan in (rows, series, time))
    sizes = planner.tally(series)
    rows, time = by_series(planner, series, sizes, time, rows, time)
    time, offsets = planner.keep(time), offsets_of(sizes)
    firsts, lasts = (grid.numbers(time.look_up(places)) for places in (offsets[:-1], (offsets[1:] - 1).clip(0)))
    newest = np.take(list(found.newest.values()), np.digitize(rows.look_up(offsets[:-1]), list(found.newest)))

    assert grid.step is not None
    longest = np.inf if wanted.max_fill is None else in_ticks(wanted.max_fill, time.read(0, 0), "max_fill")
    longest = np.floor(longest / grid.step * (1 + 1e-9))
    heads = (firsts - newest - 1).clip(min=0)
    tails = (newest - lasts).clip(0, longest * 1.0 if resampler.goes_on else 0).astype(np.int64)
    extents, series = _Extents(grid, firsts, newest, heads * (heads < horizon), tails, longest), repeated(offsets)

    advances = series[:-1].map(extents.advances, time[:-1], series[1:], time[1:])
    places = planner.offsets(advances)
    count = int(places.item(len(rows) - 1) + extents.heads_of(np.array([-1]), lasts[-1:])[0] + tails[-1]) + 1
    if count > max(_ALWAYS_ALLOWED_STEPS, _MOST_GROWTH * len(rows)):
        at = planner.first(advances.equals(planner.extremes(advances)[1])) or 0
        raise InputError(
            f"resample.every = {quoted(wanted.every)} would turn {len(rows):,} rows into {count:,} steps. The longest "
            f"hole follows {time.item(at)}.\nMend that time, take a longer step, or set resample.max_fill."
        )
    return Stepped(rows, offsets, time, places, count, extents)


def _is_partial(planner: Planner, grid: Grid, edge: int, inward: int, time: Plan, among: Plan) -> bool:
    """Whether the times start or stop in the middle of the step `edge`: further inside than in the steps beside it.

    `inward` is 1 for the first step, and -1 for the last.
    """
    latest, earliest = planner.reduce(
        partial(_latest_and_earliest, grid, edge, inward), lambda a, b: np.maximum(a, b), time, among
    )
    is_there = latest > _NONE
    bounds = grid.local(grid.times(edge + (inward < 0) + inward * np.arange(_STEPS_COMPARED), latest.dtype))
    margins = (bounds - latest if inward < 0 else -earliest - bounds)[is_there]
    if len(margins) < 3 or np.median((latest + earliest)[is_there][1:]) == 0:  # each step has one time
        return False
    usual, wide = np.quantile(margins[1:], [0.5, 0.9], method="higher")
    return bool(margins[0] > (wide + 2 * (wide - usual)) * (1 + 1e-9))


def _latest_and_earliest(grid: Grid, edge: int, inward: int, time: Values, among: Mask) -> Values:
    """For each of the steps from `edge` inward: the latest of these times, and the earliest, negated."""
    # A coarse cut first, since finding each time's step costs far more than a comparison.
    limit = grid.times(np.array([edge + inward * (_STEPS_COMPARED + 1)]), time.dtype)[0]
    time = time[among & (time >= limit if inward < 0 else time <= limit)]
    places = inward * (grid.numbers(time) - edge)
    is_near = places < _STEPS_COMPARED
    ticks = grid.local(ticks_of(time)[is_near])
    found = np.full((2, _STEPS_COMPARED), _NONE, ticks.dtype)
    np.maximum.at(found[0], places[is_near], ticks)
    np.maximum.at(found[1], places[is_near], -ticks)
    return found
