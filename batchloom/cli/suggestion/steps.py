"""How the rows of each series follow each other in time, and the settings that suit that."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.kernels.clock import DAY, sampled_rows, ticks_of
from batchloom.core.kernels.grid import MONTH, Grid
from batchloom.core.kernels.indexing import Index, Values, changes

_UNITS = {"w": 7 * DAY, "d": DAY, "h": DAY // 24, "m": 60_000_000, "s": 1_000_000, "ms": 1000}
_HELD_OUT_SHARE = 0.1
_LEAST_SHARE_ON_A_GRID = 0.8
_LEAST_SHARE_OF_STEPS = 0.1
_LONGEST_FILL = 30  # steps
_FEWEST_SERIES_TO_HOLD_OUT = 10


@dataclass(frozen=True)
class Steps:
    every: str | float | None
    """None where the rows come at no regular step."""
    missing: int
    repeated: int
    max_fill: str | float | None
    """Where a hole is too long to be filled."""
    are_in_order: bool
    usual_length: int
    holdout: dict[str, Any] | None
    """For several series."""

    @classmethod
    def of(cls, time: Values, series: Index, zone: str | None) -> "Steps":
        order = np.lexsort((ticks_of(time), series))
        within = ~changes(series[order])[1:]
        grid = Grid.of(time[sampled_rows(len(time))], zone)
        intervals = np.diff(grid.even(ticks_of(time))[order])[within]
        lengths, counts = np.unique(np.round(intervals[intervals > 0], 9), return_counts=True)
        step = lengths[counts.argmax()].item() if len(lengths) else 1
        every = _span(step, time)
        if grid.unit in ("month", "month-end"):
            every = f"{max(1, round(step / MONTH))}mo"
        elif grid.unit == "business-day" and step % DAY == 0:
            every = f"{step // DAY}b"
        taken = intervals[intervals > 0] / step
        holes = np.maximum(np.round(taken) - 1, 0)
        filled = int(holes[holes <= _LONGEST_FILL].sum())
        is_regular = (
            len(taken) > 0
            and (np.abs(taken - np.round(taken).clip(min=1)) < 0.05).mean() >= _LEAST_SHARE_ON_A_GRID
            and min(np.mean(np.round(taken) == 1), len(taken) / (len(taken) + filled)) >= _LEAST_SHARE_OF_STEPS
        )
        longest = _span(_LONGEST_FILL * step, time)
        moves = np.diff(order)[within]
        return cls(
            every if is_regular else None,
            int(holes.sum()),
            int(np.count_nonzero(intervals == 0)),
            longest if filled < holes.sum() else None,
            bool((moves > 0).all() or (moves < 0).all()),
            int(np.median(np.bincount(series))),
            _holdout(time, series) if series.any() else None,
        )


def _holdout(time: Values, series: Index) -> dict[str, Any] | None:
    """A share of each series would cut each at another time, and let a model train on another series' future."""
    moments = np.unique(ticks_of(time))
    count = max(1, int(_HELD_OUT_SHARE * len(moments)))
    if len(moments) <= 2 * count:
        return None
    if time.dtype.kind == "M":
        span = _span(int(moments[-1] - moments[-1 - count]), time)
        return {"validation": span, "test": span, "by": "time"}
    # A counter that starts again with each series, and ends anywhere, is an age and no clock.
    starts, ends = (np.count_nonzero(time == moment) for moment in (moments[0], moments[-1]))
    if _FEWEST_SERIES_TO_HOLD_OUT <= series.max() + 1 <= starts and 2 * ends < starts:
        return {"validation": _HELD_OUT_SHARE, "test": _HELD_OUT_SHARE, "by": "series"}
    return {"validation": str(moments[-2 * count]), "test": str(moments[-count]), "by": "time"}


def _span(ticks: float, time: Values) -> str | float:
    if time.dtype.kind != "M":
        return int(ticks) if ticks == int(ticks) else round(ticks, 9)
    units = _UNITS if ticks == _UNITS["w"] else {unit: size for unit, size in _UNITS.items() if unit != "w"}
    return next(
        (f"{ticks // size:.0f}{unit}" for unit, size in units.items() if ticks % size == 0), f"{ticks / 1000}ms"
    )
