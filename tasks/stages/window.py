"""Cut time series into windows. A window is only a start: no feature is touched here."""

import operator
from functools import partial
from itertools import pairwise

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import sampled_rows
from batchloom.core.kernels.grid import Clock
from batchloom.core.kernels.indexing import Mask, offsets_of
from batchloom.core.kernels.timeline import SKIP, has
from batchloom.core.settings import Window
from batchloom.core.settings.declared import all_but
from batchloom.core.settings.derived import first_target, ordering, padding_of, span_of
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.latest import Ends, Forecast, Latest, newest_ends, windows_at
from batchloom.core.transforms.resampling import goes_on
from batchloom.core.wording import counted, quoted
from batchloom.storage.groups import Draft, Group
from batchloom.storage.texts import read_texts
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import WindowCount, facts_of
from batchloom.tasks.plans.ordering import take
from batchloom.tasks.plans.plan import Made, Plan, constant, joined, repeated
from batchloom.tasks.plans.planner import Planner
from batchloom.tasks.plans.timeline import Timeline, arrange, window_starts
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.computed import horizon_joins
from batchloom.tasks.table.fields import series_ids
from batchloom.tasks.table.placing import doubt_losses

_FEWEST_REGULAR_GAPS = 3
_FEW_HOLES = 20  # steps for each


def window(context: Context, draft: Draft) -> WindowCount:
    """`timeline`: the row at each position; `runs`: their offsets; `starts`: where the windows begin, which is before
    its run for one that is padded; `latest/…`: the last window of each series; `intervals`: those of the `Clock`."""
    pipeline, planner = context.pipeline, context.planner
    wanted = pipeline.window
    assert wanted is not None
    series, time, repeats = (context.plan_if_present("catalog", name) for name in ("series", "time", "repeated"))
    grid = context.schema.grid
    timeline = arrange(planner, context.plan("catalog", "usable"), series, time, *ordering(wanted), grid, repeats)
    starts = window_starts(planner, timeline.runs, span_of(wanted), wanted.stride, padding_of(wanted))
    if len(starts) == 0:
        raise InputError(_nothing_fits(context, wanted, timeline))
    _report_runs(context, wanted, timeline, len(starts))
    _doubt_joined_files(context)
    known = _along(
        context, timeline, context.plan("catalog", "has_target" if "has_target" in context.catalog else "answered")
    )
    starts = _answered(context, wanted, timeline, known, starts)
    skipping = _skipping(planner, timeline, starts, span_of(wanted)) if wanted.max_gap else 0
    context.notes.counts["windows that skip a step"] = skipping
    for name, plan in (("timeline", timeline.order), ("runs", timeline.runs), ("starts", starts)):
        context.put(draft, name, plan)

    ids = series_ids(context)[: len(timeline.sizes)]
    usual = np.full(int(ids.max()) + 1, np.nan)
    usual[ids] = timeline.usual
    clock = Clock(grid, np.array([float(grid.step)])) if grid.step else Clock.of(grid, usual)
    past = context.plan_if_present("catalog", "past")
    joins, known = horizon_joins(context), known if past is None else _along(context, timeline, past)
    latest = _latest(context, wanted, timeline, known, clock, joins is not None)
    for name in ("starts", "late", "series", "times"):
        context.put(draft, f"latest/{name}", getattr(latest, name))
    context.put(draft, "intervals", clock.intervals)
    return WindowCount(
        len(starts),
        not (skipping or wanted.events),
        _is_regular(context, wanted, timeline),
        joins,
        latest.is_computed,
        latest.warnings,
    )


def _is_regular(context: Context, wanted: Window, timeline: Timeline) -> bool:
    if wanted.events or wanted.max_gap or goes_on(context.pipeline.resample, context.schema.layout):
        return False
    added = context.entries["resample"].facts["counts"]["filled steps"] if "resample" in context.entries else 0
    return bool(_FEW_HOLES * (timeline.gaps + added) < len(timeline.order))


def _along(context: Context, timeline: Timeline, mask: Plan) -> Plan:
    """A mask by row, by position."""
    planner = context.planner
    if planner.count(mask) == len(mask):
        return constant(len(timeline.order), True)
    return planner.hold(take(planner, mask, timeline.order))


def _answered(context: Context, wanted: Window, timeline: Timeline, known: Plan, starts: Plan) -> Plan:
    """The windows that have their label and their targets, or under a mask any of those."""
    catalog, planner, is_masked = context.catalog, context.planner, "has_target" in context.catalog
    has_labels = "labelled" in catalog
    if planner.count(known) == len(known) and not has_labels:
        return starts
    is_kept: Plan = Made(len(known), partial(_with_targets, known, wanted, is_masked))
    if has_labels:
        is_kept &= _along(context, timeline, context.plan("catalog", "labelled"))
    kept = planner.keep(is_kept.at(starts + first_target(wanted)))
    if not planner.count(kept):
        raise InputError("No window has its label and targets.\nCheck source.label, source.target and source.missing.")
    lost = ~kept
    if "ahead" in catalog:  # such rows are there for `latest`
        lost &= ~_along(context, timeline, context.plan("catalog", "ahead")).at(starts + (span_of(wanted) - 1))
    context.notes.leave_out("windows without a label or target", count := planner.count(lost))
    if 2 * count > len(starts):
        fix = 'window.missing_targets = "mask" keeps those that have some.'
        context.remark(
            "lost-rows",
            f"Most of the {len(starts):,} windows are left out: {count:,} lack a label or a target. "
            + (fix if wanted.target_length > 1 and not is_masked else "Check source.missing, and the data."),
        )
    return planner.select(starts, kept)


def _with_targets(known: Plan, wanted: Window, is_masked: bool, start: int, stop: int) -> Mask:
    """For a first target at each position. Along the timeline, each target costs a pass in sequence."""
    reach = wanted.target_length * wanted.step
    own = known.read(start, stop + reach)
    is_kept = own.copy()
    for ahead in range(wanted.step, reach, wanted.step):
        (np.logical_or if is_masked else np.logical_and)(is_kept[:-ahead], own[ahead:], out=is_kept[:-ahead])
    return is_kept[: stop - start]


def _skipping(planner: Planner, timeline: Timeline, starts: Plan, span: int) -> int:
    """How many of the windows hold a skip."""
    skips = planner.nonzero(timeline.links.having(has, SKIP))
    return (
        planner.count((starts + span).map(skips.search).map(operator.gt, (starts + 1).map(skips.search)))
        if len(skips)
        else 0
    )


def _latest(context: Context, wanted: Window, timeline: Timeline, known: Plan, clock: Clock, computes: bool) -> Latest:
    ids = series_ids(context)[: len(timeline.sizes)]
    owners = context.planner.hold(repeated(offsets_of(timeline.sizes)).through(ids))
    is_end = known & joined([~known[1:] | owners[1:].map(operator.ne, owners[:-1]), constant(1, True)])
    positions = context.planner.nonzero(is_end)
    ends = context.planner.reduce(newest_ends, _newer, positions, owners.at(positions), timeline.ticks.at(positions))
    starts = offsets_of(timeline.sizes)[:-1][timeline.sizes > 0]
    firsts, layout = (starts, ids[timeline.sizes > 0], timeline.ticks.look_up(starts)), context.schema.layout
    slow = goes_on(context.pipeline.resample, layout)
    forecast = Forecast(wanted, clock, bool(layout.future), computes, slow, partial(_series_name, context))
    return windows_at(ends, firsts, timeline.runs.search, timeline.runs.look_up, timeline.ticks.look_up, forecast)


def _newer(first: Ends, second: Ends) -> Ends:
    return newest_ends(*map(np.concatenate, zip(first, second, strict=True)))


def _series_name(context: Context, number: int) -> str:
    if "series_names" not in context.catalog:
        return "the only one"
    return quoted(series_text(read_texts(context.catalog, "series_names", number + 1)[number].as_py()))


def _report_runs(context: Context, wanted: Window, timeline: Timeline, windows: int) -> None:
    planner, lengths, span = context.planner, _lengths(timeline), span_of(wanted) - padding_of(wanted)
    context.notes.counts |= {
        "gaps": timeline.gaps,
        "places where the time does not advance": timeline.stalls,
        "series reversed": timeline.reversed_series,
    }
    rows = int(sum(planner.map(np.sum, lengths.where(lengths.having(operator.lt, span), 0))))
    context.notes.leave_out("rows in runs too short for a window", rows)
    is_cut = timeline.gaps or timeline.stalls
    cut = f" Runs end at {_breaks(timeline, wanted, context.pipeline.resample)}" if is_cut else ""
    fix = f"A window needs {span:,} rows: lower window.length, or set window.min_length.{cut}"
    doubt_losses(context, len(timeline.order), fix)
    unbroken = int(((timeline.sizes[timeline.sizes >= span] - span) // wanted.stride + 1).sum())
    if is_cut and 2 * windows < unbroken and 2 * rows <= len(timeline.order):
        counts = np.unique(lengths.look_up(sampled_rows(len(lengths))), return_counts=True)[1]
        is_regular = timeline.gaps >= _FEWEST_REGULAR_GAPS and 2 * counts.max() > counts.sum()
        found = f"There are {windows:,} windows, where unbroken series would give {unbroken:,}."
        if is_regular:
            context.remark("regular-gaps", f"{found} The gaps are regular, so some times are never a target.{cut}")
        else:
            context.remark("gaps", found + cut)


def _doubt_joined_files(context: Context) -> None:
    source = context.pipeline.source
    for first, second in pairwise(() if source.time or source.series is not None else context.inputs):
        if first.subset == second.subset:
            context.remark(
                "joined-files",
                f"Without a time or a series, windows run from the end of {first.input.name} into {second.input.name}. "
                'If each file is a recording of its own, set source.series = "file".',
            )
            return


def _lengths(timeline: Timeline) -> Plan:
    return timeline.runs[1:].map(operator.sub, timeline.runs[:-1])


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
    if not resample:
        fixes.append("for clicks or purchases, window.events = true lets neither ties nor spacing end a run")
    return f"{' and '.join(causes)}. ({'; '.join(fixes)}.)"


def _nothing_fits(context: Context, wanted: Window, timeline: Timeline) -> str:
    resample, longest = context.pipeline.resample, context.planner.extremes(_lengths(timeline))[1]
    cut = f" Runs end at {_breaks(timeline, wanted, resample)}" if timeline.gaps or timeline.stalls else ""
    return (
        f"A window needs {span_of(wanted) - padding_of(wanted):,} rows with its targets, and the longest run has "
        f"{longest:,}.{cut}\n"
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
    reads=("catalog", "resample"),
    wanted=lambda pipeline: pipeline.window,
    settings=all_but("window", Window, "calendar", "materialize", "targets"),
    version=5,
    refine=_refine,
)
