"""The zone of a column of times: by its type, or by the offsets that it is written with."""

import datetime
import zoneinfo
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from batchloom.core.columns.blocks import Offsets
from batchloom.core.kernels.clock import from_local, sampled_rows, ticks_of, to_local
from batchloom.core.kernels.indexing import Index, Values, changes, last_true

MIXED = "mixed"  # in place of a zone, where offsets fit none

_HOUR = 3_600_000_000
_MOST_CHANGES = 400  # two centuries of summer time
# Many zones share their rules. These are tried first.
_USUAL = (
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Halifax"),
)


def telling_rows(time: Values) -> Index:
    """Enough rows to show every change of the clocks, in the order of their times: one of each hour, and a sample."""
    hours = ticks_of(time) // _HOUR
    rows = np.flatnonzero(changes(hours))
    rows = np.union1d(rows[np.unique(hours[rows], return_index=True)[1]], sampled_rows(len(time)))
    rows = rows[~np.isnat(time[rows])]
    return rows[np.argsort(time[rows], kind="stable")]


def around_changes(time: Values, minutes: Values) -> Offsets:
    """Both ends of each stretch of one offset, from rising times and their offsets."""
    is_end = changes(minutes) | np.roll(changes(minutes), -1)
    return list(np.column_stack([ticks_of(time), minutes.astype(np.int64)])[is_end][: 2 * _MOST_CHANGES].tolist())


def zone_of(blocks: Sequence[Offsets | None]) -> str | None:
    """The zone that all the blocks fit, or None if they tell of no zone."""
    if not any(blocks):
        return None
    names = {block for block in blocks if isinstance(block, str)}
    seen = {(tick, minutes) for block in blocks if isinstance(block, list) for tick, minutes in block}
    return MIXED if None in blocks or len(names) > 1 else _fitting(tuple(sorted(seen)), tuple(names))


@lru_cache(16)
def _fitting(seen: tuple[tuple[int, int], ...], names: tuple[str, ...]) -> str:
    ticks, minutes = np.array(seen, np.int64).reshape(-1, 2).T

    def fits(zone: str) -> bool:
        return bool((to_local(ticks, zone) - ticks == minutes * 60_000_000).all())

    if names:
        return next(filter(fits, names), MIXED)
    if len(set(minutes.tolist())) == 1:
        offset = datetime.timezone(datetime.timedelta(minutes=int(minutes[0])))
        return offset.tzname(None).removeprefix("UTC") or "UTC"
    if usual := next(filter(fits, _USUAL), None):
        return usual
    return next(filter(fits, sorted(zone for zone in zoneinfo.available_timezones() if "/" in zone)), MIXED)


def in_repeated_hour(zone: str, time: Values) -> Values:
    """Whether the clocks will show these times once more."""
    return np.asarray(from_local(to_local(time, zone), zone, "latest") > time)


def are_newest_first(time: Values) -> bool:
    return bool(np.count_nonzero(time[1:] < time[:-1]) > np.count_nonzero(time[1:] > time[:-1]))


def told_apart(zone: str, time: Values, series: Values, is_reversed: bool) -> Values:
    """Move to the second pass of a repeated hour the times whose order shows it. All come read as the first.

    The second pass begins where a series' time steps back. In rows sorted by local time, each time comes twice.
    """
    places = np.arange(len(time))[:: -1 if is_reversed else 1]
    years = time.astype("M8[Y]")
    order = places[np.lexsort((years[places], series[places]))]
    ticks, starts = ticks_of(time)[order], changes(series[order]) | changes(years[order])
    firsts, group, moves = np.flatnonzero(starts), np.cumsum(starts) - 1, np.diff(ticks, prepend=ticks[:1])
    is_after_a_step_back = last_true((moves < 0) & ~starts) > firsts[group]
    is_odd = (np.arange(len(order)) - firsts[group]) % 2 == 1
    are_pairs = np.logical_and.reduceat((~starts & (moves == 0)) == is_odd, firsts)[group]
    second = order[np.where(are_pairs, is_odd, is_after_a_step_back)]
    time = time.copy()
    time[second] = from_local(to_local(time[second], zone), zone, "latest")
    return time
