"""Doubt a few rows that lie far from all the others, where something goes by the newest or the oldest time."""

import operator
from functools import partial

import numpy as np

from batchloom.core.kernels.clock import ticks_of
from batchloom.core.wording import counted
from batchloom.plans.ordering import item_at_rank
from batchloom.plans.plan import Plan
from batchloom.tasks.context import Context
from batchloom.tasks.table.files import place_of

_FEWEST_ROWS = 10  # fewer do not show what is usual
_MOST_STRAYS = 10_000  # and a twentieth of the rows


def doubt_stray_times(
    context: Context,
    time: Plan,
    among: Plan,
    effect: str,
    span: np.timedelta64 | float | None = None,
    rows: Plan | None = None,
    oldest: bool = False,
) -> None:
    """`effect`: what the newest time decides. `span`: how far that counts back. `rows`: the source row of each time.

    Strays follow a hole that is longer than all the time before it. Under a span they may also follow a hole that takes
    most of it, if the span then holds far fewer rows than usual. Too many rows follow a weekend for that.
    With `oldest`, all of this is mirrored.
    """
    planner, ticks = context.planner, time.map(ticks_of)
    if oldest:
        ticks = ticks.map(partial(operator.sub, planner.extremes(ticks)[1]))
    if (count := planner.count(among)) < _FEWEST_ROWS:
        return
    reach = 0 if span is None else span.astype(np.int64) if isinstance(span, np.timedelta64) else span
    most, (least, largest) = min(max(1, count // 20), _MOST_STRAYS), planner.extremes(ticks, among)
    # More rows than may be strays in the later half of the time: then no hole is longer than the time before it.
    if not reach and planner.count(among & ticks.having(operator.gt, least + (largest - least) / 2)) > most:
        return
    usual = item_at_rank(planner, ticks, among, count - 1 - most)
    later = np.append(usual, np.sort(planner.select(ticks, among & ticks.having(operator.gt, usual)).read()))
    holes, past = np.diff(later), later[:-1] - least
    is_stray = (holes > past) & (past > 0)
    if reach and (holes > reach / 2).any():
        before = planner.count(among & ticks.having(operator.gt, usual - reach) & ticks.having(operator.le, usual))
        is_thin = 2 * np.count_nonzero(later > later[-1] - reach) < before
        is_stray |= is_thin & (10 * np.arange(len(holes), 0, -1) <= before)
    if not (is_stray := is_stray & (holes > reach / 2)).any():
        return
    first = int(is_stray.argmax())
    last_usual, newest = (planner.first(among & ticks.having(operator.eq, later[at])) or 0 for at in (first, -1))
    end, stray = (
        str(time.read(at, at + 1)[0]).removesuffix(".000000").removesuffix("T00:00:00") for at in (last_usual, newest)
    )
    row = newest if rows is None else int(rows.read(newest, newest + 1)[0])
    verb, key = ("start", "since") if oldest else ("end", "until")
    context.remark(
        "stray-times",
        f"{place_of(context, row)} has the time {stray}, and all but {counted(len(holes) - first, 'row')} "
        f"{verb} at {end}. {effect} Mend that time, or leave it out with source.{key}.",
    )
