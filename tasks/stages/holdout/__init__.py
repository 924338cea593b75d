"""Set examples aside for validation and test, in a version or in one of its folds."""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.settings import SUBSETS, Pipeline
from batchloom.core.settings.declared import all_but, only_if
from batchloom.core.settings.derived import first_target, held_out, holdout_by, span_of
from batchloom.core.settings.division import Files, Fold, Holdout, LastRows, is_span
from batchloom.core.settings.history import length_of
from batchloom.core.wording import counted, quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Plan, as_plan, constant, counting
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.compare.baseline import complete_rows
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import Examples
from batchloom.tasks.facts import SubsetSizes, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.holdout.cells import Shares
from batchloom.tasks.stages.holdout.chance import Chance
from batchloom.tasks.stages.holdout.leaks import doubt_leaks, have_one_clock
from batchloom.tasks.stages.holdout.times import Remainder
from batchloom.tasks.table.stray_times import doubt_stray_times

TRAIN, VALIDATION, TEST, IN_GAP, AFTER_FOLD, STRADDLING = range(6)

_LEFT_OUT = {
    IN_GAP: "examples in the gap",
    AFTER_FOLD: "examples later than the fold",
    STRADDLING: "windows across two subsets",
}


def holdout(context: Context, draft: Draft) -> SubsetSizes:
    """The ids of each subset, and `train_rows`: by source row, those that statistics may see."""
    pipeline, examples = context.pipeline, Examples(context)
    window, planner, ids = pipeline.window, context.planner, examples.all()
    # Windows overlap, so it is the rows under them that are divided.
    rows = examples.timeline if window else ids
    of_examples = of_rows = as_plan(_divide(context, draft, examples, rows))
    if window:
        first, last = (planner.hold(of_rows.at(ids + at)) for at in (first_target(window), span_of(window) - 1))
        of_examples = planner.keep(first.where(first.map(operator.eq, last), STRADDLING))
    unused = planner.reduce(_count_unused, operator.add, of_examples)
    context.notes.left_out |= {reason: int(unused[code]) for code, reason in _LEFT_OUT.items() if unused[code]}

    chosen = {
        name: planner.select(ids, of_examples.having(operator.eq, SUBSETS.index(name)))
        for name in ("train", *held_out(pipeline))
    }
    _report(context, examples, chosen, of_examples)
    for name, own in chosen.items():
        context.put(draft, name, own)
    context.put(
        draft, "train_rows", ordering.spread(planner, rows, of_rows.having(operator.eq, TRAIN), context.schema.rows)
    )
    return SubsetSizes({name: len(own) for name, own in chosen.items()})


def _count_unused(subsets: Values) -> Index:
    return np.bincount(subsets[subsets > TEST], minlength=STRADDLING + 1)


def _wanted(pipeline: Pipeline) -> Holdout:
    assert pipeline.holdout is not None
    return pipeline.holdout


def _cuts(wanted: Holdout) -> dict[int, float | str | LastRows]:
    """What is taken from the source: test first, then validation."""
    return {SUBSETS.index(name): cut for name, cut in reversed(wanted.subsets.items()) if not isinstance(cut, Files)}


def _divides_source(pipeline: Pipeline) -> bool:
    """By chance, the version deals the folds too, since it records them."""
    return bool(_cuts(wanted := _wanted(pipeline)) or (wanted.folds and holdout_by(pipeline) != "time"))


def _shares(wanted: Holdout) -> Shares:
    return {subset: cut for subset, cut in _cuts(wanted).items() if isinstance(cut, float) and cut}


def _divide(context: Context, draft: Draft, examples: Examples, rows: Plan) -> Plan | Values:
    """The subset of each of these rows, as an array where plans are whole."""
    planner, files = context.planner, context.schema.subsets
    subsets = rows.map(partial(_by_file, files))
    if len(files) == 1 and _divides_source(context.pipeline):
        subsets = _divide_source(context, draft, examples, rows, lambda plan: plan)
    elif _divides_source(context.pipeline) and planner.count(is_source := subsets.having(operator.eq, TRAIN)):
        of_source = _divide_source(context, draft, examples, rows, partial(planner.select, mask=is_source))
        subsets |= ordering.spread(planner, planner.nonzero(is_source), of_source, len(rows))
    subsets = planner.keep(subsets)
    return subsets.read() if planner.is_whole else subsets


def _by_file(files: dict[str, tuple[int, int]], rows: Index) -> Values:
    subsets = np.zeros(len(rows), np.int8)
    for name, (start, _) in files.items():
        subsets[rows >= start] = SUBSETS.index(name)
    return subsets


def _divide_source(
    context: Context, draft: Draft, examples: Examples, rows: Plan, of_source: Callable[[Plan], Plan]
) -> Plan:
    """Those of the rows that are not of held-out files, which `of_source` picks."""
    pipeline, planner = context.pipeline, context.planner
    wanted, by = _wanted(pipeline), holdout_by(pipeline)

    def of_rows(name: str) -> Plan:
        return planner.hold(of_source(examples.along(name) if pipeline.window else examples.of(name, rows)))

    if by == "time":
        time, answered = of_rows("time"), of_rows("answered")
        if _counts_events(pipeline) or _is_one_time(context, time):
            time = counting(len(time))
        remainder = Remainder(
            planner, time, of_rows("series"), answered, have_one_clock(context), context.schema.grid.zone
        )
        subset, newest_cut = next(iter(_cuts(wanted).items()))
        if is_span(newest_cut):
            effect = f"holdout.{SUBSETS[subset]} = {quoted(newest_cut)} counts back from it."
            doubt_stray_times(
                context, time, answered, effect, remainder.span(SUBSETS[subset], str(newest_cut)), of_source(rows)
            )
        return _by_time(remainder, wanted, pipeline.source.label_delay)
    chance = Chance(context, draft, wanted, _shares(wanted))
    if by == "series":
        return chance.of_series(examples, of_rows("series"))
    is_example = complete_rows(context)[: context.schema.subsets["train"][1]]
    strata = examples.along("label")[: len(is_example)] if by == "label" else constant(len(is_example), np.int8(0))
    subsets = chance.of_rows(planner.hold(strata.where(is_example)), examples.classes if by == "label" else [""])
    return subsets if planner.count(is_example) == len(subsets) else planner.select(subsets, is_example)


def _is_one_time(context: Context, time: Plan) -> bool:
    """As on the first night of daily files. A share then takes the last rows in the order of the source."""
    wanted = _wanted(context.pipeline)
    are_shares = _cuts(wanted) == _shares(wanted) and not (wanted.gap or wanted.folds or context.pipeline.window)
    if is_one := are_shares and not context.pipeline.source.series and len(set(context.planner.extremes(time))) == 1:
        context.notes.counts["rows of one time, parted in their order"] = len(time)
    return is_one


def _counts_events(pipeline: Pipeline) -> bool:
    """Then the last rows are exactly so many, even where the one before them has their time."""
    wanted = _wanted(pipeline)
    are_rows = all(isinstance(cut, LastRows) for cut in (*_cuts(wanted).values(), *filter(None, [wanted.gap])))
    return bool(pipeline.window and pipeline.window.events) and are_rows and not wanted.folds


def _by_time(remainder: Remainder, wanted: Holdout, label_delay: float | str | None) -> Plan:
    """Where labels come late, a model is chosen without the last of them, so a gap lies before test too."""
    gap = wanted.gap or (label_delay if length_of(label_delay) else None)
    for number, (subset, cut) in enumerate(_cuts(wanted).items()):
        if number and gap and length_of(label_delay):
            remainder.take_gap(gap, IN_GAP)
        if subset == VALIDATION and isinstance(wanted, Fold):
            pieces = [AFTER_FOLD] * (wanted.folds - 1 - wanted.number) + [VALIDATION]
            if not cut:  # the first fold trains on as much as each is validated on
                remainder.take_parts(wanted.folds + 1, pieces)
            for piece in pieces if cut else ():
                remainder.take("validation", cut, piece)
        else:
            remainder.take(SUBSETS[subset], cut, subset)
    if gap:
        remainder.take_gap(gap, IN_GAP)
    return remainder.pieces


def _report(context: Context, examples: Examples, chosen: dict[str, Plan], of_examples: Plan) -> None:
    wanted = _wanted(context.pipeline)
    stop_on_doubts(context.notes.remarks, context.pipeline.accept)  # they explain an empty subset
    if isinstance(wanted, Fold) and (empty := [name for name in ("train", "validation") if len(chosen[name]) == 0]):
        raise InputError(_why_a_fold_is_empty(context, wanted, empty[0]))
    if len(chosen["train"]) == 0:
        fix = "Hold out less, or from a later date."
        if holdout_by(context.pipeline) == "time" and not (wanted.by or context.pipeline.window):
            fix += ' Rows of one time stay together: to part them, set holdout.by = "random" or "label".'
        raise InputError(f"[holdout] leaves no example to train on.\n{fix}")
    # The folds leak alike, so it is told once: by the version, or by the first fold where only the folds are divided.
    if not isinstance(wanted, Fold) or (wanted.number == 0 and TEST not in _cuts(wanted)):
        doubt_leaks(context, examples, chosen)
    held = _classes_by_subset(context, examples, of_examples) if examples.classes else None
    for name, own in chosen.items():
        if len(own) == 0:
            fix = "Check its files" if SUBSETS.index(name) not in _cuts(wanted) else "Hold out more, or add data"
            context.remark("empty-subset", f"The {name} set is empty, of {len(of_examples):,} examples in all. {fix}.")
        elif held is not None and (absent := held.any(axis=0) & ~held[SUBSETS.index(name)]).any():
            if name != "train":
                context.notes.counts[f"classes without a {name} example"] = int(absent.sum())
            else:
                context.remark("untrained-class", f"The train set has no example of {examples.class_names(absent)}.")


def _classes_by_subset(context: Context, examples: Examples, of_examples: Plan) -> Mask:
    count = len(examples.classes)
    pairs = of_examples.map(partial(_pairs, count), examples.labels(examples.all()))
    return context.planner.tally(pairs, (STRADDLING + 1) * count).reshape(-1, count) > 0


def _pairs(count: int, subsets: Values, labels: Values) -> Values:
    return np.asarray(subsets * np.int32(count) + labels)


def _why_a_fold_is_empty(context: Context, wanted: Fold, subset: str) -> str:
    by, window = holdout_by(context.pipeline), context.pipeline.window
    if by != "time":
        cause = f"there are too few {'series' if by == 'series' else 'examples'} for {wanted.folds} folds"
        return f"The {subset} set is empty: {cause}.\nLower holdout.folds."
    if subset == "train":
        return "No example comes before the validation set.\nLower holdout.folds, holdout.validation or holdout.gap."
    needs = f", and a window's targets take {counted(span_of(window) - first_target(window), 'row')}" if window else ""
    return f"The validation set is empty: its time holds too few rows{needs}.\nRaise holdout.validation."


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    if entry:
        sizes = facts_of(entry, SubsetSizes).examples
        estimate.train, estimate.held_out = sizes["train"], sum(sizes.values()) - sizes["train"]
        return
    wanted = _wanted(setup.pipeline)
    shares, later = _shares(wanted), 0.0
    if isinstance(wanted, Fold):
        by_time = holdout_by(setup.pipeline) == "time"
        if not wanted.validation:
            shares[VALIDATION] = (1 - shares.get(TEST, 0)) / (wanted.folds + by_time)
        later = shares.get(VALIDATION, 0) * (wanted.folds - 1 - wanted.number) * by_time
    share = sum(shares.values())
    estimate.train, estimate.held_out = estimate.train * (1 - share - later), estimate.train * share
    estimate.examples_estimated = True


STAGE = Stage(
    name="holdout",
    compute=holdout,
    reads=("catalog", "window"),
    wanted=lambda pipeline: pipeline.holdout,
    settings=(
        *all_but("holdout", Fold, "by"),
        holdout_by,
        only_if(lambda pipeline: holdout_by(pipeline) == "time", "holdout.by"),
        only_if(lambda pipeline: holdout_by(pipeline) != "time" and _divides_source(pipeline), "seed"),
    ),
    version=5,
    takes_the_subsets=True,
    refine=_refine,
)
