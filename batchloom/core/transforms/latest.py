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
    order, reach = timeline.order, (window.length - 1) * window.step
    is_answered, owners = answered[order], series[order]
    is_end = is_answered.copy()
    is_end[:-1] &= ~is_answered[1:] | (owners[1:] != owners[:-1])
    ends = np.flatnonzero(is_end)
    ends = ends[np.lexsort((ticks[order[ends]], owners[ends]))]
    ends = ends[np.roll(changes(owners[ends]), -1)]

    run = np.searchsorted(timeline.runs, ends, side="right") - 1
    own, newest, starts = owners[ends], ticks[order[ends]], ends - reach
    is_short = starts + padding_of(window) < timeline.runs[run]
    lacks_future = ~is_short & has_future & (starts + span_of(window) > timeline.runs[run + 1])
    ends_early = ~is_short & (clock.later(newest, own, 1) <= newest.max(initial=0))

    def told(which: Values, what: str) -> list[str]:
        more = f" and {len(which) - _MOST_NAMED:,} more" * (len(which) > _MOST_NAMED)
        names = ", ".join(name(each) for each in which[:_MOST_NAMED].tolist())
        return [f"{what.format(counted(len(which), 'series', 'series'))}: {names}{more}."] * bool(len(which))

    needed, ahead = counted(reach + 1 - padding_of(window), "row"), counted(span_of(window) - reach - 1, "row")
    without_target = np.setdiff1d(np.flatnonzero(np.bincount(owners)), own)
    warnings = [
        *told(np.union1d(own[is_short], without_target), f"Left out {{}} whose last run is shorter than {needed}"),
        *told(own[lacks_future], f"Left out {{}} without the {ahead} of source.future after the last target"),
        *told(own[ends_early], "The last target of {} is older than that of the others"),
    ]
    kept = ~(is_short | lacks_future)
    times, first = clock.later(newest, own, window.horizon), starts + first_target(window)
    is_there = first < timeline.runs[run + 1]
    times[is_there] = ticks[order[first[is_there]]]
    return Latest(starts[kept], own[kept], times[kept], warnings)
