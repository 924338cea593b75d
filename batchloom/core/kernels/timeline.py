"""Rows in the order of their series and their time, cut into runs that no window may cross."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, Values, changes, offsets_of, ramps, stable_order
from batchloom.core.kernels.rows import dense, take
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

CALENDAR_FEATURES = ("day of year", "time of day")

_GAP_INTERVALS = 1.5
_MEDIAN_SAMPLE = 1000
_FEWEST_OWN_INTERVALS = 3  # with fewer, a series cannot tell its usual interval from a gap


@dataclass(frozen=True)
class Timeline:
    order: Index
    """The source row at each position."""
    runs: Index
    """Run i is the positions runs[i]:runs[i + 1]."""
    gaps: int
    stalls: int
    """Places where the time stands still or goes back."""
    reversed_series: int
    usual: Values
    """By series, the usual interval. NaN where the time never advances, or there is none."""
    skips: Index
    """The positions that come later than is usual after the one before, and that `max_gap` keeps in its run."""

    def skipping(self, starts: Index, span: int) -> Mask:
        """Which of these windows hold a skip."""
        return np.searchsorted(self.skips, starts + span) > np.searchsorted(self.skips, starts, side="right")


def arrange(
    usable: Mask, series: Values | None, time: Values | None, sort: bool = False, max_gap: float | str | None = None
) -> Timeline:
    """Order the usable rows. Series are coded 0, 1, …; an unusable row has some series and time, and ends its run."""
    if series is None:
        order, sizes = np.arange(len(usable)), np.array([len(usable)])
    else:
        order, sizes = stable_order(series), np.bincount(series)
    of_series = np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)
    starts = changes(of_series)
    gaps = stalls = reversed_series = 0
    usual, is_skip = np.full(len(sizes), np.nan), np.zeros(len(order), bool)

    if time is not None and len(order) > 1:
        ticks = time.view(np.int64) if time.dtype.kind == "M" else time
        if sort:
            order = order[np.lexsort((ticks[order], of_series))]
        else:
            order, reversed_series = _oldest_first(order, sizes, of_series, ticks)
        intervals, kept = np.diff(dense(take(ticks, order))), dense(take(usable, order))
        within = ~starts[1:] & kept[1:] & kept[:-1]
        usual = _usual_intervals(intervals, within, sizes, of_series)
        limits = _GAP_INTERVALS * usual
        is_long = within & (intervals > (limits[0] if (usual == usual[0]).all() else limits[of_series[1:]]))
        is_gap = is_long if max_gap is None else within & (intervals > _given_gap(max_gap, time))
        is_skip[1:], is_stall = is_long & ~is_gap, within & (intervals <= 0)
        starts[1:] |= is_gap | is_stall
        gaps, stalls = int(is_gap.sum()), int(is_stall.sum())

    if not usable.all():
        kept = usable[order]
        starts[1:] |= ~kept[:-1]
        order, starts, is_skip = order[kept], starts[kept], is_skip[kept]
    runs = np.append(np.flatnonzero(starts), len(order))
    return Timeline(order, runs, gaps, stalls, reversed_series, usual, np.flatnonzero(is_skip))


def window_starts(runs: Index, span: int, stride: int = 1, padding: int = 0) -> Index:
    """Every position at which a window of `span` rows fits inside a run, or starts up to `padding` rows before it."""
    counts = np.maximum(0, (np.diff(runs) + padding - span) // stride + 1)
    return ramps(runs[:-1] - padding, counts, stride)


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


def _oldest_first(order: Index, sizes: Values, of_series: Values, ticks: Values) -> tuple[Index, int]:
    """Reverse each series whose time goes back more often than forward."""
    ordered, within = dense(take(ticks, order)), of_series[1:] == of_series[:-1]
    back = np.bincount(of_series[1:][within & (ordered[1:] < ordered[:-1])], minlength=len(sizes))
    still = np.bincount(of_series[1:][within & (ordered[1:] == ordered[:-1])], minlength=len(sizes))
    newest_first = (back > 0) & (back > sizes - 1 - still - back)
    if not newest_first.any():
        return order, 0
    offsets = offsets_of(sizes)
    positions = np.arange(len(order))
    mirrored = (offsets[:-1] + offsets[1:] - 1)[of_series] - positions
    return order[np.where(newest_first[of_series], mirrored, positions)], int(newest_first.sum())


def _usual_intervals(intervals: Values, within: Mask, sizes: Values, of_rows: Values) -> Values:
    """The lower median of the intervals: each series' own, since sensors tick at different rates."""
    advancing, of_series = within & (intervals > 0), of_rows[1:]
    if not advancing.any():
        return np.full(len(sizes), np.nan)
    usual = np.full(len(sizes), _lower_median(intervals, advancing))
    # Counted by the exceptions, which are few. The first row has no interval.
    counts = sizes - np.bincount(np.append(of_rows[0], of_series[~advancing]), minlength=len(usual))
    # Only a series in which most intervals differ from the overall median can have a median of its own.
    differing = np.bincount(of_series[advancing & (intervals != usual[0])], minlength=len(usual))
    has_own = (counts >= _FEWEST_OWN_INTERVALS) & (2 * differing >= counts)
    if not has_own.any():
        return usual
    counted = advancing & has_own[of_series]
    lengths, owners, counts = intervals[counted], of_series[counted], counts[has_own]
    by_length = stable_order(lengths.view(np.int64))  # positive floats sort as their bits do
    by_series = by_length[stable_order(owners[by_length])]
    usual[has_own] = lengths[by_series[offsets_of(counts)[:-1] + (counts - 1) // 2]]
    return usual


def _lower_median(values: Values, counted: Mask) -> Any:
    # NumPy's selection is slow where most values are equal, and then a sample's median is the answer.
    every, count = len(values) // _MEDIAN_SAMPLE + 1, np.count_nonzero(counted)
    sample = np.sort(values[::every])
    guess, middle = sample[len(sample) // 2], (count - 1) // 2
    is_most = 2 * np.count_nonzero((values == guess) & counted) > count
    return guess if is_most else np.partition(values[counted], middle)[middle]


def _given_gap(max_gap: float | str, time: Values) -> float:
    if time.dtype.kind == "M":
        seconds = parse_duration(max_gap) if isinstance(max_gap, str) else max_gap
        return seconds * 1e6  # dates tick in microseconds
    if isinstance(max_gap, str):
        raise InputError(
            f"window.max_gap = {quoted(max_gap)} is a duration, but the time column holds plain numbers.\n"
            "Give a number in the column's own unit."
        )
    return max_gap
