"""Where in time a version's examples lie, in a few hundred numbers, for the report to draw without the source."""

import numpy as np

from batchloom.core.kernels.indexing import TILE, Values, steps
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.views.fields import series_ids

_MOST_BINS = 300
_MOST_BREAKS = 100
_INTERVALS_SAMPLED = 10_000
_SERIES_BINS = 40
_SERIES_NAMED = 5


def summarize_time(context: Context, examples: Examples, subsets: list[str]) -> Facts | None:
    """Dates are in seconds since 1970. Windows without a time column are placed by their row numbers."""
    catalog = context.catalog
    if "time" not in catalog and "window" not in context.entries:
        return None
    time = catalog.read("time") if "time" in catalog else np.arange(context.schema.rows)
    unit = "row" if "time" not in catalog else "date" if time.dtype.kind == "M" else "count"
    ticks, per_unit = (time.view(np.int64), 1e6) if unit == "date" else (time, 1.0)
    first = float(ticks.min() / per_unit)
    span = float(ticks.max() / per_unit) - first
    if not np.isfinite(span):
        return None

    # A bin is a whole number of intervals, or regular rows would seem to come in waves.
    intervals = np.diff(np.unique(ticks[:_INTERVALS_SAMPLED] / per_unit))
    interval = max(float(np.median(intervals)) if len(intervals) else 1.0, span * 1e-12)
    width = interval * float(np.ceil((span / interval + 1) / _MOST_BINS))
    start = first - interval / 2
    bins = int((span + interval / 2) / width) + 1
    placed = {}
    for name in subsets:
        ids, ends, counts = examples.subset(name), [], np.zeros(bins, np.int64)
        for low, high in steps(len(ids), TILE):
            own = ticks.take(examples.rows(ids[low:high])) / per_unit
            counts += np.bincount(((own - start) / width).astype(np.int64).clip(0, bins - 1), minlength=bins)
            ends += [float(own.min()), float(own.max())]
        if ends:
            placed[name] = {"first": min(ends), "last": max(ends), "counts": counts.tolist()}
    summary = {"unit": unit, "start": start, "width": width, "subsets": placed}
    if "window" not in context.entries:
        return summary
    return summary | _runs(context, examples, ticks, per_unit) | {"series": _series(context, examples, ticks)}


def _runs(context: Context, examples: Examples, ticks: Values, per_unit: float) -> Facts:
    """`breaks`: the times on both sides of the longest places at which a run ends inside a series."""
    starts = context.entries["window"].read("runs")[1:-1]
    before, after = examples.timeline[starts - 1], examples.timeline[starts]
    if (series := context.catalog.read_if_present("series")) is not None:
        within = series[before] == series[after]
        before, after = before[within], after[within]
    breaks = np.column_stack([ticks[before], ticks[after]]) / per_unit
    longest = np.sort(np.argsort(-np.abs(breaks[:, 1] - breaks[:, 0]), kind="stable")[:_MOST_BREAKS])
    return {"runs": len(starts) + 1, "break_count": len(breaks), "breaks": breaks[longest].tolist()}


def _series(context: Context, examples: Examples, ticks: Values) -> Facts:
    """The series by their steps from first to last, and by the share of those that the source has no row for."""
    ids, series = series_ids(context), context.catalog.read_if_present("series")
    intervals = context.entries["window"].read("intervals")
    sources = resample.read("rows") if (resample := context.entries.get("resample")) else None
    present, absent = np.zeros((2, int(ids.max()) + 1), np.int64)
    for low, high in steps(len(examples.timeline), TILE):
        rows = examples.timeline[max(0, low - 1) : high]
        places = np.zeros(len(rows), np.int8) if series is None else series[rows]
        owners = ids[places]
        apart = np.diff(ticks[rows]) / np.maximum(intervals.take(owners[1:], mode="clip"), 1e-300)
        skipped = (np.diff(places) == 0) & (apart > 1.5)
        np.add.at(absent, owners[1:][skipped], np.round(np.minimum(apart[skipped], 2.0**40)).astype(np.int64) - 1)
        own = slice(bool(low), None)
        is_added = np.zeros(high - low, bool) if sources is None else sources[rows[own]] < 0
        np.add.at(absent, owners[own][is_added], 1)
        np.add.at(present, owners[own][~is_added], 1)

    (used,) = np.nonzero(lengths := present + absent)
    shares = absent[used] / lengths[used]
    worst = np.argsort(-shares, kind="stable")[:_SERIES_NAMED]
    return {
        "steps": int(lengths.sum()),
        "holes": int(absent.sum()),
        "lengths": _histogram(lengths[used], int(lengths.max())),
        "shortest": int(lengths[used].min()),
        "hole_shares": _histogram(shares, max(float(shares.max()), 0.01)),
        "most_holes": [[int(used[at]), float(shares[at])] for at in worst if shares[at]],
    }


def _histogram(values: Values, top: float) -> Facts:
    return {"top": top, "counts": np.histogram(values, _SERIES_BINS, (0, top))[0].tolist()}
