"""Refusals of history that would bring a model what it cannot know: the future, or held-out answers."""

import math
from collections.abc import Sequence

import numpy as np

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_key
from batchloom.core.errors import InputError
from batchloom.core.history.entries import HistoryEntry
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index
from batchloom.core.settings.derived import span_of
from batchloom.core.wording import counted, quoted
from batchloom.plans.plan import Plan, repeated
from batchloom.plans.planner import Planner
from batchloom.tasks.context import Context
from batchloom.tasks.table.placing import Placement

_SAMPLED_ROWS = 1 << 20


def refuse_held_out_past(context: Context, planner: Planner, entry: HistoryEntry, offsets: Index, rows: Plan) -> None:
    """Refuse held-out files with a row that comes before a train row of its key. `rows` go by key and time."""
    train = sum(parsed.rows for parsed in context.inputs if parsed.subset == "train")
    if train == len(context.table) or len(rows) < 2:
        return
    keys, is_held_out = repeated(offsets), rows >= train
    if planner.count(is_held_out[:-1] & ~is_held_out[1:] & keys[:-1].equals(keys[1:])):
        raise InputError(
            f"{entry.place} reads what is predicted, and held-out files have rows that come before train rows of the "
            "same key, so their answers would reach train.\nHold out a later time, or other keys."
        )


def refuse_unknown_future(context: Context, entries: Sequence[HistoryEntry], layout: Layout, placed: Placement) -> None:
    """Refuse a column of history in `source.future` whose delay is shorter than the horizon."""
    delays = _delays(entries)
    ahead = [name for name in layout.future if delays.get(column_key(name), math.inf) < math.inf]
    if not ahead or not (window := context.pipeline.window):
        return
    rows = span_of(window) - 1 - (window.length - 1) * window.step
    name = min(ahead, key=lambda name: delays[column_key(name)])
    delay = delays[column_key(name)]
    # Without a delay, a row sees the one before it, which is known where the horizon is one row.
    if rows and (delay < 0 or (rows > 1 and delay < _time_of(rows, placed))):
        raise InputError(
            f"Column {quoted(name)} is in source.future, and its delay in [[history]] does not cover the "
            f"{counted(rows, 'row')} that are predicted ahead.\nRaise the delay, or make it a plain feature."
        )


def _delays(entries: Sequence[HistoryEntry]) -> dict[str, float]:
    """By column, the shortest delay of what it is made from. -1 stands for `current`."""
    delays: dict[str, float] = {}
    for entry in entries:
        for each in entry.aggregates:
            for name, frame in zip(each.names, entry.frames, strict=True):
                delays[column_key(name)] = -1 if frame.current else frame.delay
        for name, expression in entry.derived.items():
            of_reads = (delays.get(column_key(read), math.inf) for read in expression.columns)
            delays[column_key(name)] = min(of_reads, default=math.inf)
    return delays


def _time_of(rows: int, placed: Placement) -> float:
    """The time that so many rows of a series take. Gaps end a window, and do not count, but weekends do."""
    assert placed.time is not None
    chosen = placed.usable.read(0, _SAMPLED_ROWS)
    ticks = ticks_of(placed.time.read(0, len(chosen)))[chosen]
    series = ticks * 0 if placed.series is None else placed.series.read(0, len(chosen))[chosen]
    order = np.lexsort((ticks, series))
    ticks, series = ticks[order], series[order]
    taken = (ticks[rows:] - ticks[:-rows])[series[rows:] == series[:-rows]]
    return float(np.quantile(taken, 0.75)) if len(taken) else 0
