"""The window of each series from which its future is predicted. The store and serving choose it alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.grid import Clock
from batchloom.core.kernels.indexing import Index, Mask, Values, changes
from batchloom.core.kernels.timeline import Timeline
from batchloom.core.settings import Window
from batchloom.core.settings.derived import first_target, padding_of, span_of
from batchloom.core.wording import counted

_MOST_NAMED = 8

Ends = tuple[Index, Values, Values]
"""Positions in the timeline, with their series and their ticks."""


@dataclass(frozen=True)
class Latest:
    starts: Index
    late: Values
    """Rows to add to each start once it is padded. A start tells its run by the first position after its padding, and
    under `min_length = 0` a series' last window has none, so it goes by the start before."""
    series: Values
    times: Values
    """Of each one's first target, in ticks."""
    warnings: list[str]
    is_computed: bool
    """Whether `future` is still to be computed, since some series have no rows for it."""


def rows_ahead(answered: Mask, series: Values | None, ticks: Values) -> Mask:
    """The rows after the last one of their series that has its target. They only bring what is known ahead."""
    series = np.zeros(len(ticks), np.int8) if series is None else series
    last = np.full(int(series.max(initial=0)) + 1, ticks.min(initial=0) - 1)
    np.maximum.at(last, series[answered], ticks[answered])
    return np.asarray(ticks > last[series])


@dataclass(frozen=True)
class Forecast:
    """What decides which series get one."""

    window: Window
    clock: Clock
    has_future: bool
    computes_future: bool
    """Whether that follows from the time and the series alone."""
    goes_on: bool
    """Whether `[resample]` has taken every live series on to the newest time."""
    name: Callable[[int], str]
    """Gives a series for a message."""


def latest_windows(timeline: Timeline, forecast: Forecast, answered: Mask, series: Values, ticks: Values) -> Latest:
    """`answered`, `series` and `ticks` are by row."""
    order, runs = timeline.order, timeline.runs
    is_answered, owners = answered[order], series[order]
    is_end = is_answered & np.append(~is_answered[1:] | (owners[1:] != owners[:-1]), True)
    ends = newest_ends(np.flatnonzero(is_end), owners[is_end], ticks[order[is_end]])
    firsts = np.flatnonzero(changes(owners))
    return windows_at(
        ends, (firsts, owners[firsts], ticks[order[firsts]]), runs.searchsorted, runs.take, ticks[order].take, forecast
    )


def newest_ends(positions: Index, series: Values, ticks: Values) -> Ends:
    """Of the rising positions at which a stretch of targets ends, the newest of each series."""
    order = np.lexsort((ticks, series))
    order = order[np.roll(changes(series[order]), -1)]
    return positions[order], series[order], ticks[order]


def windows_at(
    ends: Ends,
    firsts: Ends,
    runs_before: Callable[[Index], Index],
    run_start: Callable[[Index], Index],
    ticks_at: Callable[[Index], Values],
    forecast: Forecast,
) -> Latest:
    """`firsts`: where each series of the timeline starts. `runs_before`: how many runs start before each position."""
    window, clock, reach = forecast.window, forecast.clock, (forecast.window.length - 1) * forecast.window.step
    is_new = ~np.isin(firsts[1], ends[1]) & (firsts[2] > ends[2].max(initial=0)) & (window.min_length == 0)
    # A series that has no target yet ends just before its first row, and all of its window is padding.
    before = firsts[0][is_new] - 1, firsts[1][is_new], clock.later(firsts[2][is_new], firsts[1][is_new], -1)
    order = np.argsort(np.append(ends[1], before[1]))
    positions, own, newest = (np.append(*both)[order] for both in zip(ends, before, strict=True))
    run = runs_before(np.append(ends[0], firsts[0][is_new])[order] + 1)
    run_starts, run_stops, starts = run_start(run - 1), run_start(run), positions - reach
    is_short = starts + padding_of(window) < run_starts
    lacks_future = ~is_short & forecast.has_future & (starts + span_of(window) > run_stops)
    ends_early = ~is_short & (not window.events) & (clock.later(newest, own, 1) <= ends[2].max(initial=0))
    has_ended = ends_early & forecast.goes_on
    is_computed = forecast.computes_future and bool((lacks_future & ~has_ended).any())
    lacks_future &= not is_computed

    def told(which: Values, what: str) -> list[str]:
        return told_of(which, what, forecast.name)

    needed, ahead = counted(max(1, reach + 1 - padding_of(window)), "row"), counted(span_of(window) - reach - 1, "row")
    without_target = np.setdiff1d(firsts[1], own)
    warnings = [
        *told(np.union1d(own[is_short], without_target), f"Left out {{}} whose last run is shorter than {needed}"),
        *told(
            own[lacks_future & ~has_ended], f"Left out {{}} without the {ahead} of source.future after the last target"
        ),
        *told(own[has_ended], "Left out {} without a row for longer than resample.max_fill"),
        *told(own[ends_early & ~has_ended], "The last target of {} is older than that of the others"),
    ]
    kept = ~(is_short | lacks_future | has_ended)
    times, first = clock.later(newest, own, window.horizon), starts + first_target(window)
    is_there = first < run_stops
    times[is_there] = ticks_at(first[is_there])
    late = (np.isin(own, ends[1]) & (window.min_length == 0)).astype(np.int8)
    return Latest((starts - late)[kept], late[kept], own[kept], times[kept], warnings, is_computed)


def told_of(series: Values, what: str, name: Callable[[int], str]) -> list[str]:
    """One warning that names a few of these series, or none. `what` has a place for their number."""
    more = f" and {len(series) - _MOST_NAMED:,} more" * (len(series) > _MOST_NAMED)
    names = ", ".join(name(each) for each in series[:_MOST_NAMED].tolist())
    return [f"{what.format(counted(len(series), 'series', 'series'))}: {names}{more}."] * bool(len(series))
