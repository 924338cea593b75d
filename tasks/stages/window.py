"""Cut time series into windows. A window is only a start: no feature is touched here."""

from functools import partial
from itertools import pairwise

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import sampled_rows
from batchloom.core.kernels.grid import Clock
from batchloom.core.kernels.indexing import Mask
from batchloom.core.settings import Window
from batchloom.core.settings.declared import all_but
from batchloom.core.settings.derived import first_target, ordering, padding_of, span_of
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.resampling import Resampler
from batchloom.core.wording import counted, quoted
from batchloom.plans.latest import Forecast, latest_windows
from batchloom.plans.ordering import take
from batchloom.plans.plan import Counting, Made, Plan, constant
from batchloom.plans.planner import Planner
from batchloom.plans.timeline import GAP, SKIP, STALL, Timeline, arrange, differences, window_starts
from batchloom.storage.groups import Draft, Group
from batchloom.storage.texts import read_texts
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import WindowCount, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.fields import series_ids
from batchloom.tasks.table.left_out import doubt_losses
from batchloom.tasks.table.preprocessed import horizon_joins

_FEWEST_REGULAR_GAPS = 3
_STEPS_PER_HOLE = 20  # the fewest, in series that count as regular


def window(context: Context, draft: Draft) -> WindowCount:
    """Stores the timeline and the windows.

    `timeline` has the row at each position, unless that is all rows in their order, and `runs` the offsets of its
    runs. `starts` has the position of each window, which lies before its run if it is padded. `latest/…` describes the
    last window of each series, and `intervals` are those of the `Clock`.
    """
    pipeline, planner = context.pipeline, context.planner
    wanted = pipeline.window
    assert wanted is not None
    series, time, repeats = (context.plan_if_present("catalog", name) for name in ("series", "time", "repeated"))
    grid = context.schema.grid
    timeline = arrange(planner, context.plan("catalog", "usable"), series, time, *ordering(wanted), grid, repeats)
    starts = window_starts(planner, timeline.runs, span_of(wanted), wanted.stride, padding_of(wanted))
    gaps = _report_runs(context, wanted, timeline, len(starts))
    _doubt_joined_files(context)
    answered = context.plan("catalog", "has_target" if "has_target" in context.catalog else "answered")
    known = _in_timeline_order(context, timeline, answered)
    starts = _with_answers(context, wanted, timeline, known, starts)
    skipping = _skipping(planner, timeline, starts, span_of(wanted)) if wanted.max_gap else 0
    context.notes.counts["windows that skip a step"] = skipping
    context.put(draft, "runs", timeline.runs)
    context.put(draft, "starts", starts)
    if not isinstance(timeline.order, Counting):
        context.put(draft, "timeline", timeline.order)

    ids = series_ids(context)[: len(timeline.sizes)]
    usual = np.full(int(ids.max()) + 1, np.nan)
    usual[ids] = timeline.usual
    clock = Clock(grid, np.array([float(grid.step)])) if grid.step else Clock.of(grid, usual)
    past = context.plan_if_present("catalog", "past")
    joins, known = horizon_joins(context), known if past is None else _in_timeline_order(context, timeline, past)
    layout, name_of = context.schema.layout, partial(_series_name, context)
    goes_on = bool(pipeline.resample and Resampler(pipeline.resample, layout).goes_on)
    forecast = Forecast(wanted, clock, bool(layout.future), joins is not None, goes_on, name_of)
    latest = latest_windows(planner, timeline, known, ids, forecast)
    for name in ("starts", "late", "series", "times"):
        context.put(draft, f"latest/{name}", getattr(latest, name))
    context.put(draft, "intervals", clock.intervals)
    added = context.entries["resample"].facts["counts"]["filled steps"] if "resample" in context.entries else 0
    is_regular = not (wanted.events or wanted.max_gap or goes_on) and _STEPS_PER_HOLE * (gaps + added) < len(
        timeline.order
    )
    is_even = not (skipping or wanted.events)
    return WindowCount(len(starts), is_even, is_regular, joins, latest.is_computed, latest.warnings)


def _in_timeline_order(context: Context, timeline: Timeline, mask: Plan) -> Plan:
    """A mask that goes by row, in the order of the timeline."""
    planner = context.planner
    if planner.count(mask) == len(mask):
        return constant(len(timeline.order), True)
    return planner.hold(take(planner, mask, timeline.order))


def _with_answers(context: Context, wanted: Window, timeline: Timeline, known: Plan, starts: Plan) -> Plan:
    """The windows that have their label and their targets, or under a mask any of those."""
    catalog, planner, is_masked = context.catalog, context.planner, "has_target" in context.catalog
    has_labels = "labelled" in catalog
    if planner.count(known) == len(known) and not has_labels:
        return starts
    is_kept: Plan = Made(len(known), partial(_with_targets, known, wanted, is_masked))
    if has_labels:
        is_kept &= _in_timeline_order(context, timeline, context.plan("catalog", "labelled"))
    kept = planner.keep(is_kept.at(starts + first_target(wanted)))
    if not planner.count(kept):
        raise InputError("No window has its label and targets.\nCheck source.label, source.target and source.missing.")
    lost = ~kept
    if "ahead" in catalog:  # such rows are there for `latest`
        lost &= ~_in_timeline_order(context, timeline, context.plan("catalog", "ahead")).at(
            starts + (span_of(wanted) - 1)
        )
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
    """For each position, whether a window whose first target lies there has all its targets, or if masked any."""
    reach = wanted.target_length * wanted.step
    is_known = known.read(start, stop + reach)
    is_kept = is_known.copy()
    for ahead in range(wanted.step, reach, wanted.step):
        (np.logical_or if is_masked else np.logical_and)(is_kept[:-ahead], is_known[ahead:], out=is_kept[:-ahead])
    return is_kept[: stop - start]


def _skipping(planner: Planner, timeline: Timeline, starts: Plan, span: int) -> int:
    """How many of the windows hold a skip."""
    skips = planner.nonzero(timeline.has(SKIP))
    before_its_end, before_its_start = ((starts + rows).map(skips.search) for rows in (span, 1))
    return planner.count(before_its_end > before_its_start) if len(skips) else 0


def _series_name(context: Context, number: int) -> str:
    if "series_names" not in context.catalog:
        return "the only one"
    return quoted(series_text(read_texts(context.catalog, "series_names", number + 1)[number].as_py()))


def _report_runs(context: Context, wanted: Window, timeline: Timeline, windows: int) -> int:
    """Counts what ends the runs, and doubts or refuses too few windows. Gives the number of gaps."""
    planner, lengths, span = context.planner, differences(timeline.runs), span_of(wanted) - padding_of(wanted)
    gaps, stalls = (planner.count(timeline.has(flag)) for flag in (GAP, STALL))
    cut = f" Runs end at {_describe_breaks(gaps, stalls, wanted, context.pipeline.resample)}" if gaps or stalls else ""
    if not windows:
        raise InputError(
            f"A window needs {span:,} rows with its targets, and the longest run has {planner.extremes(lengths)[1]:,}."
            f"{cut}\nLower window.length, window.step or window.horizon, or set window.min_length."
        )
    context.notes.counts |= {
        "gaps": gaps,
        "places where the time does not advance": stalls,
        "series reversed": timeline.reversed_series,
    }
    rows = int(sum(planner.map(np.sum, lengths.where(lengths < span, 0))))
    context.notes.leave_out("rows in runs too short for a window", rows)
    fix = f"A window needs {span:,} rows: lower window.length, or set window.min_length.{cut}"
    doubt_losses(context, len(timeline.order), fix)
    unbroken = int(((timeline.sizes[timeline.sizes >= span] - span) // wanted.stride + 1).sum())
    if cut and 2 * windows < unbroken and 2 * rows <= len(timeline.order):
        counts = np.unique(lengths.look_up(sampled_rows(len(lengths))), return_counts=True)[1]
        is_regular = gaps >= _FEWEST_REGULAR_GAPS and 2 * counts.max() > counts.sum()
        found = f"There are {windows:,} windows, where unbroken series would give {unbroken:,}."
        if is_regular:
            context.remark("regular-gaps", f"{found} The gaps are regular, so some times are never a target.{cut}")
        else:
            context.remark("gaps", found + cut)
    return gaps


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


def _describe_breaks(gaps: int, stalls: int, wanted: Window, resample: Resample | None) -> str:
    causes, fixes = [], []
    if gaps:
        causes.append(counted(gaps, "gap"))
        without_grid = "[resample] fills them, and window.max_gap allows longer gaps"
        fixes.append("resample.max_fill leaves them" if resample else without_grid)
    if stalls:
        causes.append(f"{counted(stalls, 'place')} where the time does not advance")
        if wanted.sort:
            fixes.append("a time is repeated there: source.series tells series apart, and [resample] joins such rows")
        else:
            fixes.append("source.series tells series apart, and window.sort = true sorts each by time")
    if not resample:
        fixes.append("for clicks or purchases, window.events = true lets neither ties nor spacing end a run")
    return f"{' and '.join(causes)}. ({'; '.join(fixes)}.)"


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
    version=8,
    refine=_refine,
)
