"""The window of each series from which its future is predicted. The store and serving choose it alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from batchloom.core.kernels.clock import Clock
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
    series: Values
    times: Values
    """Of each one's first target, in ticks."""
    warnings: list[str]


def rows_ahead(answered: Mask, series: Values | None, ticks: Values) -> Mask:
    """The rows after the last one of their series that has its target. They only bring what is known ahead."""
    series = np.zeros(len(ticks), np.int8) if series is None else series
    last = np.full(int(series.max(initial=0)) + 1, ticks.min(initial=0) - 1)
    np.maximum.at(last, series[answered], ticks[answered])
    return np.asarray(ticks > last[series])


def latest_windows(
    timeline: Timeline,
    window: Window,
    answered: Mask,
    series: Values,
    ticks: Values,
    clock: Clock,
    has_future: bool,
    name: Callable[[int], str],
) -> Latest:
    """`answered`, `series` and `ticks` are by row. `name` gives a series for a message."""
    order, runs = timeline.order, timeline.runs
    is_answered, owners = answered[order], series[order]
    is_end = is_answered & np.append(~is_answered[1:] | (owners[1:] != owners[:-1]), True)
    ends = newest_ends(np.flatnonzero(is_end), owners[is_end], ticks[order[is_end]])
    run = np.searchsorted(runs, ends[0], side="right")
    present = np.flatnonzero(np.bincount(owners))
    return windows_at(ends, (runs[run - 1], runs[run]), present, ticks[order].take, window, clock, has_future, name)


def newest_ends(positions: Index, series: Values, ticks: Values) -> Ends:
    """Of the rising positions at which a stretch of targets ends, the newest of each series."""
    order = np.lexsort((ticks, series))
    order = order[np.roll(changes(series[order]), -1)]
    return positions[order], series[order], ticks[order]


def windows_at(
    ends: Ends,
    runs: tuple[Index, Index],
    present: Index,
    ticks_at: Callable[[Index], Values],
    window: Window,
    clock: Clock,
    has_future: bool,
    name: Callable[[int], str],
) -> Latest:
    """`runs`: where the run of each end starts and stops. `present`: the series that the timeline has."""
    (positions, own, newest), (run_starts, run_stops) = ends, runs
    reach = (window.length - 1) * window.step
    starts = positions - reach
    is_short = starts + padding_of(window) < run_starts
    lacks_future = ~is_short & has_future & (starts + span_of(window) > run_stops)
    ends_early = ~is_short & (not window.events) & (clock.later(newest, own, 1) <= newest.max(initial=0))

    def told(which: Values, what: str) -> list[str]:
        more = f" and {len(which) - _MOST_NAMED:,} more" * (len(which) > _MOST_NAMED)
        names = ", ".join(name(each) for each in which[:_MOST_NAMED].tolist())
        return [f"{what.format(counted(len(which), 'series', 'series'))}: {names}{more}."] * bool(len(which))

    needed, ahead = counted(reach + 1 - padding_of(window), "row"), counted(span_of(window) - reach - 1, "row")
    without_target = np.setdiff1d(present, own, assume_unique=True)
    warnings = [
        *told(np.union1d(own[is_short], without_target), f"Left out {{}} whose last run is shorter than {needed}"),
        *told(own[lacks_future], f"Left out {{}} without the {ahead} of source.future after the last target"),
        *told(own[ends_early], "The last target of {} is older than that of the others"),
    ]
    kept = ~(is_short | lacks_future)
    times, first = clock.later(newest, own, window.horizon), starts + first_target(window)
    is_there = first < run_stops
    times[is_there] = ticks_at(first[is_there])
    return Latest(starts[kept], own[kept], times[kept], warnings)
