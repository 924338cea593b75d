"""Cut time series into windows. A window is only a start: no feature is touched here."""

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.timeline import Timeline, arrange, window_starts
from batchloom.core.settings import Pipeline, Window
from batchloom.core.settings.derived import first_target, span_of
from batchloom.core.wording import counted
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import WindowCount, facts_of
from batchloom.tasks.stage import Stage


def settings(pipeline: Pipeline) -> object:
    return pipeline.window and pipeline.window.model_dump(exclude={"calendar", "materialize"})


def window(context: Context, draft: Draft) -> WindowCount:
    """`timeline`: the source row at each position; `runs`: their offsets; `starts`: where the windows begin."""
    wanted, catalog = context.pipeline.window, context.catalog
    assert wanted is not None
    series = catalog.read_if_present("series")
    timeline = arrange(catalog.read("usable"), series, catalog.read_if_present("time"), wanted.sort, wanted.max_gap)
    starts = window_starts(timeline.runs, span_of(wanted), wanted.stride)
    if len(starts) == 0:
        raise InputError(_nothing_fits(wanted, timeline))
    _report_runs(context, wanted, timeline, series)

    unanswered = ~catalog.read("answered")
    if unanswered.any() and (lacking := unanswered[timeline.order]).any():
        incomplete = np.zeros(len(starts), bool)
        for target in range(wanted.target_length):
            incomplete |= lacking[starts + first_target(wanted) + target * wanted.step]
        count, starts = int(incomplete.sum()), starts[~incomplete]
        warning = f"Left out {counted(count, 'window')} without a label or a target."
        context.notes.leave_out("windows without a label or target", count, warning)
        if len(starts) == 0:
            raise InputError(
                "No window has its label and targets.\nCheck source.label, source.target and source.missing."
            )

    context.put(draft, "timeline", timeline.order)
    context.put(draft, "runs", timeline.runs)
    context.put(draft, "starts", starts)
    return WindowCount(len(starts))


def _report_runs(context: Context, wanted: Window, timeline: Timeline, series: Values | None) -> None:
    lengths = np.diff(timeline.runs)
    if timeline.gaps or timeline.stalls:
        context.warn(
            f"The rows make {counted(len(lengths), 'run')}, which no window crosses: {_breaks(timeline, wanted)}"
        )
    if timeline.reversed_series:
        context.warn(f"Reversed {counted(timeline.reversed_series, 'series', 'series')} that came newest first.")

    span = span_of(wanted)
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


def _breaks(timeline: Timeline, wanted: Window) -> str:
    causes, fixes = [], []
    if timeline.gaps:
        causes.append(counted(timeline.gaps, "gap"))
        fixes.append("window.max_gap allows longer gaps")
    if timeline.stalls:
        causes.append(f"{counted(timeline.stalls, 'place')} where the time does not advance")
        if wanted.sort:
            fixes.append("a time is repeated there: source.series tells series apart")
        else:
            fixes.append("source.series tells series apart, and window.sort = true sorts each by time")
    return f"{' and '.join(causes)}. ({'; '.join(fixes)}.)"


def _nothing_fits(wanted: Window, timeline: Timeline) -> str:
    cut = f" Runs end at {_breaks(timeline, wanted)}" if timeline.gaps or timeline.stalls else ""
    return (
        f"A window needs {span_of(wanted):,} rows with its targets, and the longest run has "
        f"{int(np.diff(timeline.runs).max()):,}.{cut}\nLower window.length, window.step or window.horizon."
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
