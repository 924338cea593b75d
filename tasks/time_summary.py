"""Where in time a version's examples lie, in a few hundred numbers, for the report to draw without the source."""

import numpy as np

from batchloom.core.indexing import Values
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples

_MOST_BINS = 300
_MOST_BREAKS = 100
_INTERVALS_SAMPLED = 10_000


def summarize_time(context: Context, examples: Examples, subsets: list[str]) -> Facts | None:
    """Dates are in seconds since 1970. Windows without a time column are placed by their row numbers."""
    catalog = context.catalog
    if "time" not in catalog and "window" not in context.entries:
        return None
    time = catalog.read("time") if "time" in catalog else np.arange(catalog.facts["rows"])
    unit = "row" if "time" not in catalog else "date" if time.dtype.kind == "M" else "count"
    ticks = time.view(np.int64) / 1e6 if unit == "date" else time.astype(np.float64)
    first, span = float(ticks.min()), float(ticks.max()) - float(ticks.min())
    if not np.isfinite(span):
        return None

    # A bin is a whole number of intervals, or regular rows would seem to come in waves.
    intervals = np.diff(np.unique(ticks[:_INTERVALS_SAMPLED]))
    interval = max(float(np.median(intervals)) if len(intervals) else 1.0, span * 1e-12)
    width = interval * float(np.ceil((span / interval + 1) / _MOST_BINS))
    start = first - interval / 2
    bins = int((span + interval / 2) / width) + 1
    placed = {}
    for name in subsets:
        if len(own := ticks[examples.rows(examples.subset(name))]):
            counts = np.bincount(((own - start) / width).astype(np.int64).clip(0, bins - 1), minlength=bins)
            placed[name] = {"first": float(own.min()), "last": float(own.max()), "counts": counts.tolist()}
    summary = {"unit": unit, "start": start, "width": width, "subsets": placed}
    return summary | (_runs(context, examples, ticks) if "window" in context.entries else {})


def _runs(context: Context, examples: Examples, ticks: Values) -> Facts:
    """`breaks`: the times on both sides of the longest places at which a run ends inside a series."""
    starts = context.entries["window"].read("runs")[1:-1]
    before, after = examples.timeline[starts - 1], examples.timeline[starts]
    if (series := context.catalog.read_if_present("series")) is not None:
        within = series[before] == series[after]
        before, after = before[within], after[within]
    breaks = np.column_stack([ticks[before], ticks[after]])
    longest = np.sort(np.argsort(-np.abs(breaks[:, 1] - breaks[:, 0]), kind="stable")[:_MOST_BREAKS])
    return {"runs": len(starts) + 1, "break_count": len(breaks), "breaks": breaks[longest].tolist()}
