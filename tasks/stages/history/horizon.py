"""A column of history is known in advance only as far as its delay reaches."""

import math
from collections.abc import Sequence

import numpy as np

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_key
from batchloom.core.errors import InputError
from batchloom.core.history.entries import Entry
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.settings.derived import span_of
from batchloom.core.wording import counted, quoted
from batchloom.tasks.context import Context
from batchloom.tasks.table.placing import Placed

_SAMPLED_ROWS = 1 << 20


def refuse_unknown_future(context: Context, entries: Sequence[Entry], layout: Layout, placed: Placed) -> None:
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


def _delays(entries: Sequence[Entry]) -> dict[str, float]:
    """By column, the shortest delay of what it is made from. -1 stands for `current`."""
    delays: dict[str, float] = {}
    for entry in entries:
        for each in entry.aggregates:
            for name, frame in zip(each.names, entry.frames, strict=True):
                delays[column_key(name)] = -1 if frame.current else frame.delay
        for name, expression in entry.derived.items():
            own = (delays.get(column_key(read), math.inf) for read in expression.columns)
            delays[column_key(name)] = min(own, default=math.inf)
    return delays


def _time_of(rows: int, placed: Placed) -> float:
    """That so many rows of a series take. Gaps end a window, and do not count, but weekends do."""
    assert placed.time is not None
    chosen = placed.usable.read(0, _SAMPLED_ROWS)
    ticks = ticks_of(placed.time.read(0, len(chosen)))[chosen]
    series = ticks * 0 if placed.series is None else placed.series.read(0, len(chosen))[chosen]
    order = np.lexsort((ticks, series))
    ticks, series = ticks[order], series[order]
    taken = (ticks[rows:] - ticks[:-rows])[series[rows:] == series[:-rows]]
    return float(np.quantile(taken, 0.75)) if len(taken) else 0
