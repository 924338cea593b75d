"""The timeline as plans. `core.kernels.timeline` has the rules, which serving applies to a few rows at once."""

import operator
from dataclasses import dataclass
from functools import partial

import numpy as np

from batchloom.core.kernels import timeline as rules
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import (
    Index,
    Mask,
    Values,
    cut_by_weight,
    numbers_between,
    offsets_of,
    ranges,
)
from batchloom.tasks.plans import ordering
from batchloom.tasks.plans.plan import Held, Made, Plan, constant, counting, joined, repeated
from batchloom.tasks.plans.planner import Planner, Range


@dataclass(frozen=True)
class Timeline:
    order: Plan
    """The source row at each position."""
    ticks: Plan
    """Its time, or else that row again."""
    links: Plan
    """How it follows the position before: the flags of `links_of`."""
    runs: Plan
    """Run i is the positions runs[i]:runs[i + 1]."""
    sizes: Index
    usual: Values
    """Both by series."""
    gaps: int
    stalls: int
    reversed_series: int

    @property
    def starts_run(self) -> Plan:
        return self.links.having(rules.has, rules.STARTS_RUN)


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
    """Series are coded 0, 1, …; an unusable row has some series and time, and ends its run, but for `events`.

    `repeats`: rows that are passed over, as if the source lacked them.
    """
    rows, series_count = counting(len(usable)), 1 if series is None else int(planner.extremes(series)[1]) + 1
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

    same, flipped = planner.hold(owners[1:].map(operator.eq, owners[:-1])), np.zeros(len(sizes), bool)
    if is_timed and not sort:
        pairs = owners[1:], same, plans["ticks"][:-1], plans["ticks"][1:]
        flipped = rules.are_newest_first(
            sizes, planner.reduce(partial(rules.not_forward, len(sizes)), operator.add, *pairs)
        )
        if flipped.any():
            places = planner.hold(owners.map(partial(rules.mirrored, sizes, flipped), counting(count)))
            plans = {name: planner.hold(ordering.take(planner, plan, places)) for name, plan in plans.items()}

    kept = plans.pop("kept", None)
    within = same if kept is None else planner.hold(same & kept[1:] & kept[:-1])
    usual, links = np.full(len(sizes), np.nan), within.map(rules.links_of)
    if time is not None and is_timed:
        ticks, even = plans["ticks"], planner.hold(plans["ticks"].map(grid.even))
        intervals = planner.hold(even[1:].map(operator.sub, even[:-1]))
        usual = (
            np.full(len(sizes), grid.step)
            if grid.step
            else _usual_intervals(planner, intervals, within, sizes, owners[1:])
        )
        limit = None if max_gap is None else rules.given_gap(max_gap, time.read(0, 0))
        links = within.map(
            partial(rules.timed_links_of, usual, limit), owners[1:], intervals, ticks[1:].map(operator.sub, ticks[:-1])
        )
    plans["links"] = planner.keep(joined([constant(1, np.int8(rules.STARTS_RUN)), links]))
    if kept is not None:
        plans = {name: planner.select(plan, kept) for name, plan in plans.items()}
        sizes = planner.tally(owners.where(kept), len(sizes))

    if events:
        owners = planner.hold(repeated(offsets_of(sizes)))
        links = owners[1:].map(operator.eq, owners[:-1]).map(rules.links_of)
        plans["links"] = planner.keep(joined([constant(1, np.int8(rules.STARTS_RUN)), links]))

    order, links = planner.hold(plans["order"]), plans["links"]
    starts = planner.nonzero(links.having(rules.has, rules.STARTS_RUN))
    runs = planner.hold(joined([starts, Held(np.array([len(order)]))]))
    gaps, stalls = (planner.count(links.having(rules.has, flag)) for flag in (rules.GAP, rules.STALL))
    return Timeline(order, plans.get("ticks", order), links, runs, sizes, usual, gaps, stalls, int(flipped.sum()))


def window_starts(planner: Planner, runs: Plan, span: int, stride: int, padding: int) -> Plan:
    """Every position at which a window of `span` rows fits inside a run, or starts up to `padding` rows before it."""
    own = planner.ranges(int(runs.read(len(runs) - 1)[0]))
    return joined(planner.pieces(partial(_window_starts, runs, span, stride, padding), own)[0])


def padded(planner: Planner, order: Plan, runs: Plan, padding: int, nothing: int) -> Plan:
    """The timeline with `padding` times the row `nothing` before each run."""
    if not padding:
        return order
    bounds = planner.keep(runs.map(operator.add, counting(len(runs)).having(operator.mul, padding)))
    length = len(order) + (len(runs) - 1) * padding
    return planner.for_at_least(length).keep(Made(length, partial(_padded, order, bounds, padding, nothing)))


def shifts(planner: Planner, runs: Plan, padding: int) -> Plan:
    """For each position, how much later it comes in the padded timeline."""
    return planner.keep(Made(int(runs.read(len(runs) - 1)[0]), partial(_shifts, runs, padding)))


def _usual_intervals(planner: Planner, intervals: Plan, within: Plan, sizes: Index, owners: Plan) -> Values:
    advancing = planner.hold(within & intervals.having(operator.gt, 0))
    if not (total := planner.count(advancing)):
        return np.full(len(sizes), np.nan)
    usual = np.full(len(sizes), ordering.item_at_rank(planner, intervals, advancing, (total - 1) // 2))
    exceptions = planner.reduce(
        partial(rules.exceptions, len(sizes), usual[0]), operator.add, owners, advancing, intervals
    )
    counts, has_own = rules.with_own_interval(sizes, exceptions)
    if not has_own.any():
        return usual
    lengths, counts = planner.select(intervals, advancing & owners.through(has_own)), counts[has_own]
    offsets, large = offsets_of(counts), np.flatnonzero(counts > planner.step)
    groups = ranges(np.unique(np.concatenate([cut_by_weight(offsets, planner.step), large, large + 1])))
    groups = [(low, high) for low, high in groups if counts[low] <= planner.step]
    medians = np.zeros(len(counts), usual.dtype)
    for own, found in zip(groups, planner.run(partial(_lower_medians, lengths, offsets), groups), strict=True):
        medians[slice(*own)] = found
    for at in large.tolist():
        own_lengths = lengths[offsets[at] : offsets[at + 1]]
        medians[at] = ordering.item_at_rank(planner, own_lengths, constant(counts[at], True), (counts[at] - 1) // 2)
    usual[has_own] = medians
    return usual


def _lower_medians(lengths: Plan, offsets: Index, series: Range) -> Values:
    own = offsets[series[0] : series[1] + 1]
    return rules.lower_medians(lengths.read(int(own[0]), int(own[-1])), np.diff(own))


def _around(bounds: Plan, start: int, stop: int) -> tuple[int, Index]:
    """The number of the first piece that the range touches, and the bounds of all that it does."""
    first, last = bounds.search(np.array([start + 1, stop])).tolist()
    return first - 1, bounds.read(first - 1, max(first, last + 1))


def _window_starts(runs: Plan, span: int, stride: int, padding: int, own: Range) -> list[Index]:
    return [rules.window_starts(_around(runs, *own)[1], span, stride, padding, own)]


def _shifts(runs: Plan, padding: int, start: int, stop: int) -> Index:
    first, bounds = _around(runs, start, stop)
    return np.repeat((first + np.arange(1, len(bounds))) * padding, np.diff(bounds.clip(start, stop)))


def _padded(order: Plan, bounds: Plan, padding: int, nothing: int, start: int, stop: int) -> Index:
    first, own = _around(bounds, start, stop)
    places, run = np.arange(start, stop), numbers_between(own, start, stop).astype(np.int64)
    is_row: Mask = places - own[run] >= padding
    rows = np.full(stop - start, nothing)
    rows[is_row] = order.look_up((places - (first + run + 1) * padding)[is_row])
    return rows
