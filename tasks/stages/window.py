"""Cut time series into windows. A window is only a start: no feature is touched here."""

from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import Clock, ticks_of
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.timeline import Timeline, arrange, window_starts
from batchloom.core.settings import Pipeline, Window
from batchloom.core.settings.derived import first_target, ordering, padding_of, span_of
from batchloom.core.settings.forecast import Resample, months_in
from batchloom.core.tables.blocks import series_text
from batchloom.core.transforms.grid import in_ticks
from batchloom.core.transforms.latest import latest_windows
from batchloom.core.wording import counted, quoted
from batchloom.storage.groups import Draft, Group
from batchloom.storage.texts import read_texts
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import WindowCount, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.views.fields import series_ids


def settings(pipeline: Pipeline) -> object:
    return pipeline.window and pipeline.window.model_dump(exclude={"calendar", "materialize", "targets"})


def window(context: Context, draft: Draft) -> WindowCount:
    """`timeline`: the row at each position; `runs`: their offsets; `starts`: where the windows begin, which is before
    its run for one that is padded; `latest/…`: the last window of each series; `intervals`: those of the `Clock`."""
    pipeline, catalog = context.pipeline, context.catalog
    wanted = pipeline.window
    assert wanted is not None
    series, time = catalog.read_if_present("series"), catalog.read_if_present("time")
    timeline = arrange(catalog.read("usable"), series, time, *ordering(wanted, pipeline.resample))
    starts = window_starts(timeline.runs, span_of(wanted), wanted.stride, padding_of(wanted))
    if len(starts) == 0:
        raise InputError(_nothing_fits(wanted, timeline, pipeline.resample))
    _report_runs(context, wanted, timeline, series)
    starts = _answered(context, wanted, timeline, starts)
    skipping = int(np.count_nonzero(timeline.skipping(starts, span_of(wanted)))) if wanted.max_gap else 0
    if skipping:
        context.warn(
            f"{skipping:,} of {counted(len(starts), 'window')} skip a step, as window.max_gap allows, so their rows "
            "are not evenly spaced. [resample] puts each series on a regular grid."
        )
    for name, values in (("timeline", timeline.order), ("runs", timeline.runs), ("starts", starts)):
        context.put(draft, name, values)
    count = len(starts)
    del starts

    time = np.arange(context.schema.rows) if time is None else time
    ids = series_ids(context)
    usual = np.full(int(ids.max()) + 1, np.nan)
    usual[ids] = timeline.usual
    clock = _clock(pipeline.resample, time, usual)
    latest = latest_windows(
        timeline,
        wanted,
        catalog.read("has_target" if "has_target" in catalog else "answered"),
        np.zeros(len(time), np.int8) if series is None else ids[series],
        ticks_of(time),
        clock,
        bool(context.schema.layout.future),
        partial(_series_name, context),
    )
    for name in ("starts", "series", "times"):
        context.put(draft, f"latest/{name}", getattr(latest, name))
    context.put(draft, "intervals", clock.intervals)
    return WindowCount(count, clock.months, clock.at_month_end, not skipping, latest.warnings)


def _answered(context: Context, wanted: Window, timeline: Timeline, starts: Index) -> Index:
    """The windows that have their label and their targets, or under a mask any of those."""
    catalog, first = context.catalog, first_target(wanted)
    is_masked = "has_target" in catalog
    known = catalog.read("has_target" if is_masked else "answered")[timeline.order]
    has_label = catalog.read("label")[timeline.order] >= 0 if is_masked and "label" in catalog else None
    if known.all() and has_label is None:
        return starts
    # Along the timeline first, where each target costs a pass in sequence.
    is_kept = known.copy()
    for ahead in range(wanted.step, wanted.target_length * wanted.step, wanted.step):
        (np.logical_or if is_masked else np.logical_and)(is_kept[:-ahead], known[ahead:], out=is_kept[:-ahead])
    kept = (is_kept if has_label is None else is_kept & has_label)[starts + first]
    if not kept.any():
        raise InputError("No window has its label and targets.\nCheck source.label, source.target and source.missing.")
    lost = starts[~kept]
    if "ahead" in catalog:  # such rows are there for `latest`
        lost = lost[~catalog.read("ahead")[timeline.order[lost + span_of(wanted) - 1]]]
    fix = ' window.missing_targets = "mask" keeps those that have some.' * (wanted.target_length > 1 and not is_masked)
    warning = f"Left out {counted(len(lost), 'window')} without a label or a target.{fix}"
    context.notes.leave_out("windows without a label or target", len(lost), warning)
    return starts[kept]


def _clock(resample: Resample | None, time: Values, usual: Values) -> Clock:
    if resample is None:
        return Clock.of(time, usual)
    return Clock(np.array([float(in_ticks(resample.every, time, "every"))]), months_in(resample.every))


def _series_name(context: Context, number: int) -> str:
    if "series_names" not in context.catalog:
        return "the only one"
    return quoted(series_text(read_texts(context.catalog, "series_names", number + 1)[number].as_py()))


def _report_runs(context: Context, wanted: Window, timeline: Timeline, series: Values | None) -> None:
    lengths, resample = np.diff(timeline.runs), context.pipeline.resample
    if timeline.gaps or timeline.stalls:
        breaks = _breaks(timeline, wanted, resample)
        context.warn(f"The rows make {counted(len(lengths), 'run')}, which no window crosses: {breaks}")
    if timeline.reversed_series:
        context.warn(f"Reversed {counted(timeline.reversed_series, 'series', 'series')} that came newest first.")

    span = span_of(wanted) - padding_of(wanted)
    short = lengths < span
    rows = int(lengths[short].sum())
    warning = (
        f"No window comes from {counted(int(short.sum()), 'run')} shorter than the {span:,} rows that one needs "
        f"({counted(rows, 'row')} in all)"
    )
    if series is not None:
        owners = series[timeline.order[timeline.runs[:-1]]]
        if empty := len(np.setdiff1d(owners[short], owners[~short])):
            warning += f", so {counted(empty, 'series gives', 'series give')} none"
    context.notes.leave_out("rows in runs too short for a window", rows, warning + ".")


def _breaks(timeline: Timeline, wanted: Window, resample: Resample | None) -> str:
    causes, fixes = [], []
    if timeline.gaps:
        causes.append(counted(timeline.gaps, "gap"))
        fixes.append(
            "resample.max_fill leaves them"
            if resample
            else "[resample] fills them, and window.max_gap allows longer gaps"
        )
    if timeline.stalls:
        causes.append(f"{counted(timeline.stalls, 'place')} where the time does not advance")
        if wanted.sort:
            fixes.append("a time is repeated there: source.series tells series apart, and [resample] joins such rows")
        else:
            fixes.append("source.series tells series apart, and window.sort = true sorts each by time")
    return f"{' and '.join(causes)}. ({'; '.join(fixes)}.)"


def _nothing_fits(wanted: Window, timeline: Timeline, resample: Resample | None) -> str:
    cut = f" Runs end at {_breaks(timeline, wanted, resample)}" if timeline.gaps or timeline.stalls else ""
    return (
        f"A window needs {span_of(wanted) - padding_of(wanted):,} rows with its targets, and the longest run has "
        f"{int(np.diff(timeline.runs).max()):,}.{cut}\n"
        "Lower window.length, window.step or window.horizon, or set window.min_length."
    )


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    wanted = setup.pipeline.window
    assert wanted is not None
    estimate.values += 2 * wanted.calendar
    if entry:
        estimate.train = facts_of(entry, WindowCount).windows
    else:
        estimate.train, estimate.examples_estimated = max(0, estimate.rows - span_of(wanted)) // wanted.stride + 1, True


STAGE = Stage(
    name="window",
    compute=window,
    reads=("catalog",),
    wanted=lambda pipeline: pipeline.window,
    settings=settings,
    refine=_refine,
)
