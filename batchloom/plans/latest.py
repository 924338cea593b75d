"""The window of each series from which its future is predicted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.grid import Clock
from batchloom.core.kernels.indexing import Index, Values, changes, offsets_of
from batchloom.core.settings import Window
from batchloom.core.settings.derived import first_target, padding_of, span_of
from batchloom.core.wording import counted
from batchloom.plans.plan import Plan, constant, joined, repeated
from batchloom.plans.planner import Planner
from batchloom.plans.timeline import Timeline

_MOST_NAMED = 8

_Ends = tuple[Index, Values, Values]
"""Positions in the timeline, with their series and their ticks."""


@dataclass(frozen=True)
class Forecast:
    """What decides which series get a forecast."""

    window: Window
    clock: Clock
    has_future: bool
    computes_future: bool
    """Whether `future` follows from the time and the series alone."""
    goes_on: bool
    """Whether `[resample]` has taken every live series on to the newest time."""
    name: Callable[[int], str]
    """Gives a series' name, for a message."""


@dataclass(frozen=True)
class Latest:
    starts: Index
    late: Values
    """Rows to add to each start once it is padded. A start's run is that of its first position after the padding.
    Under `min_length = 0` a series' last window has none, so the start before stands in for it."""
    series: Values
    times: Values
    """The tick of each window's first target."""
    warnings: list[str]
    is_computed: bool
    """Whether `future` is still to be computed, since some series have no rows for it."""


def latest_windows(planner: Planner, timeline: Timeline, answered: Plan, ids: Values, forecast: Forecast) -> Latest:
    """Find each series' last window. `answered` goes by position, and `ids` are the series' numbers in the store."""
    window, clock, reach = forecast.window, forecast.clock, (forecast.window.length - 1) * forecast.window.step
    offsets, has_rows = offsets_of(timeline.sizes), timeline.sizes > 0
    owners = planner.hold(repeated(offsets))
    is_last = joined([~answered[1:] | ~owners[1:].equals(owners[:-1]), constant(1, True)])
    lasts = planner.nonzero(answered & is_last)
    at_lasts = owners.at(lasts).through(ids), timeline.ticks.at(lasts)
    ends, ended, end_ticks = planner.reduce(_newest, _newest_of_both, lasts, *at_lasts)

    # A series that has no target yet ends just before its first row, and all of its window is padding.
    firsts, present, now = offsets[:-1][has_rows], ids[: len(has_rows)][has_rows], end_ticks.max(initial=0)
    first_ticks = timeline.ticks.look_up(firsts)
    is_new = ~np.isin(present, ended) & (first_ticks > now) & (window.min_length == 0)
    order = np.argsort(series := np.append(ended, present[is_new]))
    series, starts = series[order], np.append(ends, firsts[is_new] - 1)[order] - reach
    newest = np.append(end_ticks, clock.later(first_ticks[is_new], present[is_new], -1))[order]
    run = timeline.runs.search(np.append(ends, firsts[is_new])[order] + 1)
    run_starts, run_stops = timeline.runs.look_up(run - 1), timeline.runs.look_up(run)

    is_short = starts + padding_of(window) < run_starts
    lacks_future = ~is_short & forecast.has_future & (starts + span_of(window) > run_stops)
    ends_early = ~is_short & (not window.events) & (clock.later(newest, series, 1) <= now)
    has_ended = ends_early & forecast.goes_on
    is_computed = forecast.computes_future and bool((lacks_future & ~has_ended).any())
    lacks_future &= not is_computed

    needed, ahead = counted(max(1, reach + 1 - padding_of(window)), "row"), counted(span_of(window) - reach - 1, "row")
    told = {
        f"Left out {{}} whose last run is shorter than {needed}": np.setdiff1d(present, series[~is_short]),
        f"Left out {{}} without the {ahead} of source.future after the last target": series[lacks_future & ~has_ended],
        "Left out {} without a row for longer than resample.max_fill": series[has_ended],
        "The last target of {} is older than that of the others": series[ends_early & ~has_ended],
    }
    warnings = [warning_of(which, what, forecast.name) for what, which in told.items() if len(which)]
    times, first = clock.later(newest, series, window.horizon), starts + first_target(window)
    times[first < run_stops] = timeline.ticks.look_up(first[first < run_stops])
    late = (np.isin(series, ended) & (window.min_length == 0)).astype(np.int8)
    kept = ~(is_short | lacks_future | has_ended)
    return Latest((starts - late)[kept], late[kept], series[kept], times[kept], warnings, is_computed)


def warning_of(series: Values, what: str, name: Callable[[int], str]) -> str:
    """A warning that names a few of these series. `what` has a place for their number."""
    more = f" and {len(series) - _MOST_NAMED:,} more" * (len(series) > _MOST_NAMED)
    names = ", ".join(name(each) for each in series[:_MOST_NAMED].tolist())
    return f"{what.format(counted(len(series), 'series', 'series'))}: {names}{more}."


def _newest(positions: Index, series: Values, ticks: Values) -> _Ends:
    """Of the rising positions at which a stretch of targets ends, the newest of each series."""
    order = np.lexsort((ticks, series))
    order = order[np.roll(changes(series[order]), -1)]
    return positions[order], series[order], ticks[order]


def _newest_of_both(first: _Ends, second: _Ends) -> _Ends:
    return _newest(*map(np.concatenate, zip(first, second, strict=True)))
