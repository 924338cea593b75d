"""Rows in the order of their series and their time, cut into runs that no window may cross."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import (
    Index,
    Mask,
    Values,
    cut_by_weight,
    numbers_between,
    offsets_of,
    ramps,
    ranges,
    stable_order,
)
from batchloom.core.settings.history import length_of
from batchloom.core.wording import quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Held, Made, Plan, constant, counting, joined, repeated
from batchloom.plans.planner import Planner, Range

STARTS_RUN, GAP, STALL, SKIP = 1, 2, 4, 8
"""How a position follows the one before. At a stall the time stands still or goes back. A skip comes later than is
usual, and `max_gap` keeps it in its run."""

_GAP_INTERVALS = 1.5
_FEWEST_INTERVALS = 3  # with fewer, a series cannot tell its usual interval from a gap


@dataclass(frozen=True)
class Timeline:
    order: Plan
    """The source row at each position."""
    ticks: Plan
    """The time at each position, or where there is none its source row."""
    links: Plan
    """How each position follows the one before, as flags."""
    runs: Plan
    """Run i is the positions runs[i]:runs[i + 1]."""
    sizes: Index
    """How many positions each series has."""
    usual: Values
    """Each series' usual interval, or NaN."""
    reversed_series: int

    def has(self, flag: int) -> Plan:
        return _has(self.links, flag)

    @property
    def starts_run(self) -> Plan:
        return self.has(STARTS_RUN)


def arrange(
    planner: Planner,
    usable: Plan,
    series: Plan | None,
    time: Plan | None,
    sort: bool = False,
    max_gap: float | str | None = None,
    events: bool = False,
    grid: Grid = Grid(),  # noqa: B008
    repeats: Plan | None = None,
) -> Timeline:
    """Order the rows by series, and cut them into runs.

    Series are coded 0, 1, …. An unusable row has some series and time, and ends its run unless the rows are `events`.
    The `repeats` are passed over, as if the source lacked them.
    """
    rows, series_count = counting(len(usable)), 1 if series is None else planner.code_count(series)
    if repeats is not None:
        rows, usable = planner.nonzero(~repeats), planner.select(usable, ~repeats)
        series, time = (None if plan is None else planner.select(plan, ~repeats) for plan in (series, time))
    count = len(usable)
    sizes = np.array([count]) if series is None else planner.tally(series, series_count)
    owners, is_timed = planner.hold(repeated(offsets_of(sizes))), time is not None and count > 1
    plans = {"order": rows} | ({} if time is None else {"ticks": time.map(ticks_of)})
    if planner.count(usable) < count:
        plans["kept"] = usable
    by_time = plans["ticks"] if is_timed and sort else None
    plans = dict(zip(plans, ordering.by_series(planner, series, sizes, by_time, *plans.values()), strict=True))

    same, flipped = planner.hold(owners[1:].equals(owners[:-1])), np.zeros(len(sizes), bool)
    if is_timed and not sort:
        pairs = owners[1:], same, plans["ticks"][:-1], plans["ticks"][1:]
        back, still = planner.reduce(partial(_not_forward, len(sizes)), operator.add, *pairs)
        flipped = (back > 0) & (back > sizes - 1 - still - back)  # the time goes back more often than forward
        if flipped.any():
            places = planner.hold(_reversing(owners, offsets_of(sizes), flipped))
            plans = {name: planner.hold(ordering.take(planner, plan, places)) for name, plan in plans.items()}

    kept = plans.pop("kept", None)
    within = same if kept is None else planner.hold(same & kept[1:] & kept[:-1])
    usual, links = np.full(len(sizes), grid.step or np.nan), within.map(_links)
    if time is not None and is_timed:
        intervals = differences(planner.hold(plans["ticks"].map(grid.even)))
        elapsed = differences(plans["ticks"] if max_gap is None else plans["ticks"].map(grid.local))
        usual = usual if grid.step else _usual_intervals(planner, planner.hold(intervals), within, sizes, owners[1:])
        limit = None if max_gap is None else _in_ticks(max_gap, time.dtype.kind == "M")
        links = within.map(partial(_timed_links, usual, limit), owners[1:], intervals, elapsed)
    plans["links"] = planner.keep(joined([constant(1, np.int8(STARTS_RUN)), links]))
    if kept is not None:
        plans = {name: planner.select(plan, kept) for name, plan in plans.items()}
        sizes = planner.tally(owners.where(kept), len(sizes))
    if events:
        links = differences(repeated(offsets_of(sizes))).equals(0).map(_links)
        plans["links"] = planner.keep(joined([constant(1, np.int8(STARTS_RUN)), links]))

    order, starts = plans["order"], planner.nonzero(_has(plans["links"], STARTS_RUN))
    runs = planner.hold(joined([starts, Held(np.array([len(order)]))]))
    return Timeline(order, plans.get("ticks", order), plans["links"], runs, sizes, usual, int(flipped.sum()))


def differences(plan: Plan) -> Plan:
    """The difference from each item to the next."""
    return plan[1:].map(operator.sub, plan[:-1])


def with_newest(planner: Planner, among: Plan, series: Plan | None, time: Plan | None) -> tuple[Plan, Plan]:
    """For each row its tick, and the newest tick of its series `among` some rows."""
    series = constant(len(among), np.int8(0)) if series is None else series
    ticks = counting(len(among)) if time is None else time.map(ticks_of)
    never = np.full(planner.code_count(series), min(0, planner.extremes(ticks)[0]) - 1, ticks.dtype)
    return ticks, series.through(planner.by_code(np.maximum, series.where(among), ticks, never))


def rows_ahead(planner: Planner, answered: Plan, series: Plan | None, time: Plan | None) -> Plan:
    """The rows after the last one of their series that has its target. They only bring what is known ahead."""
    ticks, newest = with_newest(planner, answered, series, time)
    return ticks > newest


def window_starts(planner: Planner, runs: Plan, span: int, stride: int, padding: int) -> Plan:
    """Every position at which a window of `span` rows fits inside a run, or starts up to `padding` rows before it."""

    def of_range(task: Range) -> Index:
        """The starts that lie in this range once `padding` is added."""
        bounds, (low, high) = _around(runs, *task)[1], task
        firsts = bounds[:-1] - np.minimum(bounds[:-1] - low, 0) // stride * stride
        lasts = np.minimum(bounds[1:] + padding - span, high - 1)
        return ramps(firsts - padding, np.maximum(0, (lasts - firsts) // stride + 1), stride)

    return planner.gather(of_range, planner.ranges(int(runs.item(len(runs) - 1))))


def padded(planner: Planner, order: Plan, runs: Plan, padding: int, nothing: int) -> Plan:
    """The timeline with `padding` times the row `nothing` before each run."""
    if not padding:
        return order
    padded_runs = planner.keep(runs.map(operator.add, counting(len(runs)).having(operator.mul, padding)))
    length = len(order) + (len(runs) - 1) * padding

    def read(start: int, stop: int) -> Index:
        first, bounds = _around(padded_runs, start, stop)
        places, run = np.arange(start, stop), numbers_between(bounds, start, stop).astype(np.int64)
        is_row: Mask = places - bounds[run] >= padding
        rows = np.full(stop - start, nothing)
        rows[is_row] = order.look_up((places - (first + run + 1) * padding)[is_row])
        return rows

    return planner.for_at_least(length).keep(Made(length, read))


def padding_shifts(planner: Planner, runs: Plan, padding: int) -> Plan:
    """For each position, how much later it comes in the padded timeline."""

    def read(start: int, stop: int) -> Index:
        first, bounds = _around(runs, start, stop)
        return np.repeat((first + np.arange(1, len(bounds))) * padding, np.diff(bounds.clip(start, stop)))

    return planner.keep(Made(int(runs.item(len(runs) - 1)), read))


def lower_medians(lengths: Values, counts: Index) -> Values:
    """The lower median of each consecutive group of positive intervals."""
    by_length = stable_order(lengths.view(np.int64))  # positive floats sort as their bits do
    by_series = by_length[stable_order(np.repeat(np.arange(len(counts), dtype=np.int32), counts)[by_length])]
    return np.asarray(lengths[by_series[offsets_of(counts)[:-1] + (counts - 1) // 2]])


def _usual_intervals(planner: Planner, intervals: Plan, within: Plan, sizes: Index, owners: Plan) -> Values:
    """The lower median of the intervals, for each series by itself, since sensors tick at different rates."""
    advancing = planner.hold(within & (intervals > 0))
    if not (total := planner.count(advancing)):
        return np.full(len(sizes), np.nan)
    usual = np.full(len(sizes), ordering.item_at_rank(planner, intervals, advancing, (total - 1) // 2))
    still, unusual = planner.reduce(partial(_unusual, len(sizes), usual[0]), operator.add, owners, advancing, intervals)
    counts = sizes - still
    counts[np.argmax(sizes > 0)] -= 1  # the first row of all has no interval
    if not (may_differ := (counts >= _FEWEST_INTERVALS) & (2 * unusual >= counts)).any():
        return usual
    lengths, counts = planner.select(intervals, advancing & owners.through(may_differ)), counts[may_differ]
    offsets, large = offsets_of(counts), np.flatnonzero(counts > planner.step)
    groups = ranges(np.unique(np.concatenate([cut_by_weight(offsets, planner.step), large, large + 1])))
    groups = [(low, high) for low, high in groups if counts[low] <= planner.step]

    def of_group(series: Range) -> Values:
        bounds = offsets[series[0] : series[1] + 1]
        return lower_medians(lengths.read(int(bounds[0]), int(bounds[-1])), np.diff(bounds))

    medians = np.zeros(len(counts), usual.dtype)
    for group, found in zip(groups, planner.run(of_group, groups), strict=True):
        medians[slice(*group)] = found
    for at in large.tolist():
        of_series = lengths[offsets[at] : offsets[at + 1]]
        medians[at] = ordering.item_at_rank(planner, of_series, constant(counts[at], True), (counts[at] - 1) // 2)
    usual[may_differ] = medians
    return usual


def _unusual(count: int, usual: Any, owners: Values, advancing: Mask, intervals: Values) -> Index:
    """By series, the intervals that do not advance, and those that differ from the usual one. Both are few."""
    ways = ~advancing, advancing & (intervals != usual)
    return np.stack([np.bincount(owners[way], minlength=count) for way in ways])


def _not_forward(count: int, owners: Values, same: Mask, before: Values, ticks: Values) -> Index:
    """By series, how often the time goes back, and how often it stands still. `same` masks pairs within a series."""
    return np.stack([np.bincount(owners[same & way], minlength=count) for way in (ticks < before, ticks == before)])


def _reversing(owners: Plan, offsets: Index, flipped: Mask) -> Plan:
    """For each position, the one that takes its place when the `flipped` series are reversed."""
    mirrors = offsets[:-1] + offsets[1:] - 1
    return owners.map(lambda series, at: np.where(flipped[series], mirrors[series] - at, at), counting(len(owners)))


def _links(within: Mask) -> Values:
    """Links that start a run wherever `within` is false: at a new series, or beside an unusable row."""
    return (~within).view(np.int8)


def _timed_links(
    usual: Values, max_gap: float | None, within: Mask, owners: Values, intervals: Values, elapsed: Values
) -> Values:
    """The links of rows with a time. `intervals` are on the even axis of the grid, and `elapsed` by the calendar."""
    limits = _GAP_INTERVALS * usual
    is_long = within & (intervals > (limits[0] if (usual == usual[0]).all() else limits[owners]))
    is_gap, links = is_long, _links(within)
    if max_gap is not None:
        is_gap = within & (elapsed > max_gap) & (is_long | (intervals > max_gap))
    links[is_long] = SKIP
    links[is_gap] = STARTS_RUN | GAP
    links[within & (elapsed <= 0)] |= STARTS_RUN | STALL
    return links


def _has(links: Plan, flag: int) -> Plan:
    return links.map(lambda flags: np.asarray(flags & flag != 0))


def _in_ticks(max_gap: float | str, is_dated: bool) -> float:
    if isinstance(max_gap, str) and not is_dated:
        raise InputError(
            f"window.max_gap = {quoted(max_gap)} is a duration, but the time column holds plain numbers.\n"
            "Give a number in the column's own unit."
        )
    return length_of(max_gap) * (1e6 if is_dated else 1)  # dates tick in microseconds


def _around(bounds: Plan, start: int, stop: int) -> tuple[int, Index]:
    """The number of the first piece that a range touches, and the bounds of all that it does."""
    first, last = bounds.search(np.array([start + 1, stop])).tolist()
    return first - 1, bounds.read(first - 1, max(first, last + 1))
