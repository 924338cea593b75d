"""Where in time a version's examples lie, in a few hundred numbers, for the report to draw without the source."""

import operator
from functools import partial

import numpy as np

from batchloom.core.change import rare_classes
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import TILE, Index, Values, steps
from batchloom.plans.ordering import take
from batchloom.plans.plan import Plan, counting
from batchloom.plans.timeline import differences
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.table.fields import series_ids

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
    planner, time = context.planner, context.plan_if_present("catalog", "time")
    unit = "row" if time is None else "date" if time.dtype.kind == "M" else "count"
    ticks, per_unit = (
        counting(context.schema.rows) if time is None else time.map(ticks_of),
        1e6 if unit == "date" else 1.0,
    )
    first, last = (planner.extremes(ticks) / per_unit).tolist()
    span = last - first
    if not np.isfinite(span):
        return None

    # A bin is a whole number of intervals, or regular rows would seem to come in waves.
    intervals = np.diff(np.unique(ticks.read(0, _INTERVALS_SAMPLED) / per_unit))
    interval = max(float(np.median(intervals)) if len(intervals) else 1.0, span * 1e-12)
    width = interval * float(np.ceil((span / interval + 1) / _MOST_BINS))
    start = first - interval / 2
    bins = int((span + interval / 2) / width) + 1
    in_classes = np.sum(list(map(examples.class_counts_in, subsets)), axis=0).tolist() if examples.classes else []
    rare = rare_classes(dict(zip(examples.classes, in_classes, strict=True))) if examples.classes else []
    binned = partial(_binned, per_unit, start, width, bins, list(map(examples.classes.index, rare)))
    placed, of_rare = {}, np.zeros((len(rare), bins), np.int64)
    for name in subsets:
        if len(ids := examples.subset(name)):
            labels = [examples.labels(ids)] if rare else []
            found = planner.map(binned, examples.of_rising("time", ids).map(ticks_of), *labels)
            firsts, lasts, counts = zip(*found, strict=True)
            totals = np.sum(counts, axis=0)
            of_rare += totals[1:]
            placed[name] = {"first": min(firsts), "last": max(lasts), "counts": totals[0].tolist()}
    summary: Facts = {"unit": unit, "start": start, "width": width, "subsets": placed}
    if examples.classes:
        summary["rare_classes"] = dict(zip(rare, of_rare.tolist(), strict=True))
    if "window" not in context.entries:
        return summary
    along = examples.along("series"), examples.along("time").map(ticks_of)
    return summary | _runs(context, *along, per_unit) | {"series": _series(context, examples, *along)}


def _binned(
    per_unit: float, start: float, width: float, bins: int, rare: list[int], ticks: Values, labels: Values | None = None
) -> tuple[float, float, Index]:
    """The first and last time, and the examples in each bin: a line for all, and one for each rare class."""
    counts = np.zeros((1 + len(rare), bins), np.int64)
    for low, high in steps(len(ticks), TILE):
        places = ((ticks[low:high] / per_unit - start) / width).astype(np.int64).clip(0, bins - 1)
        of_rare = [] if labels is None else [places[labels[low:high] == code] for code in rare]
        counts += [np.bincount(each, minlength=bins) for each in (places, *of_rare)]
    return float(ticks.min() / per_unit), float(ticks.max() / per_unit), counts


def _runs(context: Context, series: Plan, ticks: Plan, per_unit: float) -> Facts:
    """`breaks`: the times on both sides of the longest places at which a run ends inside a series."""
    starts = context.plan("window", "runs")[1:-1]
    found = context.planner.map(partial(_breaks, series, ticks, per_unit), starts)
    breaks = _longest(np.concatenate([times for _, times in found]))
    return {"runs": len(starts) + 1, "break_count": sum(count for count, _ in found), "breaks": breaks.tolist()}


def _breaks(series: Plan, ticks: Plan, per_unit: float, starts: Index) -> tuple[int, Values]:
    starts = starts[series.look_up(starts - 1) == series.look_up(starts)]
    return len(starts), _longest(np.column_stack([ticks.look_up(starts - 1), ticks.look_up(starts)]) / per_unit)


def _longest(breaks: Values) -> Values:
    return breaks[np.sort(np.argsort(-np.abs(breaks[:, 1] - breaks[:, 0]), kind="stable")[:_MOST_BREAKS])]


def _series(context: Context, examples: Examples, series: Plan, ticks: Plan) -> Facts:
    """The series by their steps from first to last, and by the share of those that the source has no row for."""
    planner, ids, intervals = context.planner, series_ids(context), context.entries["window"].read("intervals")
    absent = np.zeros(len(ids), np.int64)
    if "resample" in context.entries:
        is_added = take(planner, context.plan("resample", "added"), examples.timeline)
        absent += planner.tally(planner.select(series, is_added), len(ids))
    present = planner.tally(series, len(ids)) - absent
    if not (context.pipeline.window and context.pipeline.window.events):
        even = planner.hold(ticks.map(context.schema.grid.even))
        holes = planner.nonzero(differences(even) > intervals.min())
        pairs = (plan.at(holes) for plan in (series[:-1], series[1:], even[:-1], even[1:]))
        absent += planner.reduce(partial(_skipped, intervals.take(ids, mode="clip")), operator.add, *pairs)
    # Held-out files may have a series of the source's again.
    present, absent = (np.bincount(ids, counts).astype(np.int64) for counts in (present, absent))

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


def _skipped(intervals: Values, before: Values, series: Values, earlier: Values, ticks: Values) -> Index:
    """By series, the steps that lie between its rows."""
    absent, apart = np.zeros(len(intervals), np.int64), (ticks - earlier) / np.maximum(intervals[series], 1e-300)
    skipped = (series == before) & (apart > 1.5)
    np.add.at(absent, series[skipped], np.round(np.minimum(apart[skipped], 2.0**40)).astype(np.int64) - 1)
    return absent


def _histogram(values: Values, top: float) -> Facts:
    return {"top": top, "counts": np.histogram(values, _SERIES_BINS, (0, top))[0].tolist()}
