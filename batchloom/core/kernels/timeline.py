"""Rows in the order of their series and their time, cut into runs that no window may cross."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of, ramps, stable_order
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

CALENDAR_FEATURES = ("day of year", "time of day")

STARTS_RUN, GAP, STALL, SKIP = 1, 2, 4, 8
"""How a position follows the one before. At a stall the time stands still or goes back. A skip comes later than is
usual, and `max_gap` keeps it in its run."""

_GAP_INTERVALS = 1.5
_FEWEST_OWN_INTERVALS = 3  # with fewer, a series cannot tell its usual interval from a gap


@dataclass(frozen=True)
class Timeline:
    order: Index
    """The source row at each position."""
    runs: Index
    """Run i is the positions runs[i]:runs[i + 1]."""


def arrange(
    usable: Mask,
    series: Values | None,
    time: Values | None,
    sort: bool = False,
    max_gap: float | str | None = None,
    events: bool = False,
    grid: Grid = Grid(),  # noqa: B008
) -> Timeline:
    """Series are coded 0, 1, …; an unusable row has some series and time, and ends its run, but for `events`."""
    if series is None:
        order, sizes = np.arange(len(usable)), np.array([len(usable)])
    else:
        order, sizes = stable_order(series), np.bincount(series)
    owners = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    same, ticks = owners[1:] == owners[:-1], None if time is None or len(order) < 2 else ticks_of(time)
    if ticks is not None and sort:
        order = order[np.lexsort((ticks[order], owners))]
    elif ticks is not None:
        ordered = ticks[order]
        flipped = are_newest_first(sizes, not_forward(len(sizes), owners[1:], same, ordered[:-1], ordered[1:]))
        order = order[mirrored(sizes, flipped, owners, np.arange(len(order)))] if flipped.any() else order
    kept = usable[order]
    if events:
        return Timeline(order[kept], np.unique(offsets_of(np.bincount(owners[kept]))))
    within = same & kept[1:] & kept[:-1]
    if time is None or ticks is None:
        links = links_of(within)
    else:
        intervals, limit = np.diff(grid.even(ticks[order])), None if max_gap is None else given_gap(max_gap, time)
        usual = np.full(len(sizes), grid.step) if grid.step else _usual_intervals(intervals, within, sizes, owners[1:])
        links = timed_links_of(usual, limit, within, owners[1:], intervals, np.diff(ticks[order]))
    starts = np.append(True, has(links, STARTS_RUN))[: len(kept)][kept]
    return Timeline(order[kept], np.append(np.flatnonzero(starts), len(starts)))


def not_forward(count: int, owners: Values, same: Mask, before: Values, ticks: Values) -> Index:
    """By series: how often the time goes back, and how often it stands still. `same`: as the series before."""
    return np.stack([np.bincount(owners[same & way], minlength=count) for way in (ticks < before, ticks == before)])


def are_newest_first(sizes: Index, steps_not_forward: Index) -> Mask:
    """The series whose time goes back more often than forward."""
    back, still = steps_not_forward
    return np.asarray((back > 0) & (back > sizes - 1 - still - back))


def mirrored(sizes: Index, flipped: Mask, owners: Values, positions: Index) -> Index:
    offsets = offsets_of(sizes)
    return np.where(flipped[owners], (offsets[:-1] + offsets[1:] - 1)[owners] - positions, positions)


def exceptions(count: int, usual: Any, owners: Values, advancing: Mask, intervals: Values) -> Index:
    """By series, the intervals that do not advance, and those that differ from the usual one. Both are few."""
    return np.stack(
        [np.bincount(owners[way], minlength=count) for way in (~advancing, advancing & (intervals != usual))]
    )


def with_own_interval(sizes: Index, found: Index) -> tuple[Index, Mask]:
    """From the `exceptions`: each series' advancing intervals, and whether their median can be its own."""
    counts = sizes - found[0]
    counts[np.argmax(sizes > 0)] -= 1  # the first row of all has no interval
    return counts, (counts >= _FEWEST_OWN_INTERVALS) & (2 * found[1] >= counts)


def lower_medians(lengths: Values, counts: Index) -> Values:
    """Of consecutive groups of positive intervals."""
    by_length = stable_order(lengths.view(np.int64))  # positive floats sort as their bits do
    by_series = by_length[stable_order(np.repeat(np.arange(len(counts), dtype=np.int32), counts)[by_length])]
    return np.asarray(lengths[by_series[offsets_of(counts)[:-1] + (counts - 1) // 2]])


def links_of(within: Mask) -> Values:
    """`within`: whether a position and the one before are usable, and of one series."""
    return (~within).view(np.int8)


def timed_links_of(
    usual: Values, max_gap: float | None, within: Mask, owners: Values, intervals: Values, elapsed: Values
) -> Values:
    """`intervals` are on the even axis of the grid, and `elapsed` in real time."""
    limits = _GAP_INTERVALS * usual
    is_long = within & (intervals > (limits[0] if (usual == usual[0]).all() else limits[owners]))
    is_gap, links = is_long, links_of(within)
    if max_gap is not None:
        is_gap = within & (elapsed > max_gap) & (is_long | (intervals > max_gap))
    links[is_long] = SKIP
    links[is_gap] = STARTS_RUN | GAP
    links[within & (elapsed <= 0)] |= STARTS_RUN | STALL
    return links


def has(links: Values, flag: int) -> Mask:
    return np.asarray(links & flag != 0)


def window_starts(
    runs: Index, span: int, stride: int = 1, padding: int = 0, between: tuple[int, int] | None = None
) -> Index:
    """Every position at which a window of `span` rows fits inside a run, or starts up to `padding` rows before it.

    `between`: only those that lie in this range once `padding` is added.
    """
    low, high = between or (runs[0], runs[-1])
    firsts = runs[:-1] - np.minimum(runs[:-1] - low, 0) // stride * stride
    lasts = np.minimum(runs[1:] + padding - span, high - 1)
    return ramps(firsts - padding, np.maximum(0, (lasts - firsts) // stride + 1), stride)


def padded(order: Index, runs: Index, padding: int, nothing: int) -> Index:
    """The timeline with `padding` times the row `nothing` before each run."""
    return np.insert(order, np.repeat(runs[:-1], padding), nothing) if padding else order


def padded_starts(starts: Index, runs: Index, padding: int) -> Index:
    """Where windows start in the padded timeline."""
    return starts + padding * np.searchsorted(runs, starts + padding, side="right") if padding else starts


def cut_windows(rows: Values, starts: Index, length: int, step: int) -> Values:
    """(windows, length, …): window i is rows[starts[i] : starts[i] + length * step : step]."""
    return rows.take(starts[:, None] + np.arange(length) * step, axis=0)


def calendar_features(time: Values) -> Values:
    second = np.timedelta64(1, "s")
    in_year = (time - time.astype("datetime64[Y]")) / second
    in_day = (time - time.astype("datetime64[D]")) / second
    return np.column_stack([in_year / (366 * 86400), in_day / 86400])


def _usual_intervals(intervals: Values, within: Mask, sizes: Values, owners: Values) -> Values:
    """The lower median of the intervals: each series' own, since sensors tick at different rates."""
    advancing = within & (intervals > 0)
    if not advancing.any():
        return np.full(len(sizes), np.nan)
    lengths = np.sort(intervals[advancing])
    usual = np.full(len(sizes), lengths[(len(lengths) - 1) // 2])
    counts, has_own = with_own_interval(sizes, exceptions(len(sizes), usual[0], owners, advancing, intervals))
    if has_own.any():
        usual[has_own] = lower_medians(intervals[advancing & has_own[owners]], counts[has_own])
    return usual


def given_gap(max_gap: float | str, time: Values) -> float:
    if time.dtype.kind == "M":
        seconds = parse_duration(max_gap) if isinstance(max_gap, str) else max_gap
        return seconds * 1e6  # dates tick in microseconds
    if isinstance(max_gap, str):
        raise InputError(
            f"window.max_gap = {quoted(max_gap)} is a duration, but the time column holds plain numbers.\n"
            "Give a number in the column's own unit."
        )
    return max_gap
