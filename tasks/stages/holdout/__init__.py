"""Set examples aside for validation and test, in a version or in one of its folds."""

from collections.abc import Callable, Sequence

import numpy as np

from batchloom.core.doubts import stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Mask
from batchloom.core.settings import SUBSETS, Pipeline
from batchloom.core.settings.declared import all_but, only_if
from batchloom.core.settings.derived import first_target, held_out, holdout_by, span_of
from batchloom.core.settings.division import Files, Fold, Holdout, LastRows, is_span
from batchloom.core.settings.history import length_of
from batchloom.core.wording import counted, quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Plan, constant, counting
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import Examples
from batchloom.tasks.facts import SubsetSizes, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.holdout.cells import Shares
from batchloom.tasks.stages.holdout.chance import subsets_by_chance
from batchloom.tasks.stages.holdout.leaks import doubt_leaks
from batchloom.tasks.stages.holdout.times import Remainder
from batchloom.tasks.table.times import doubt_stray_times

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
    of_examples = of_rows = _divide(context, draft, examples, rows)
    if window:
        first, last = (planner.hold(of_rows.at(ids + at)) for at in (first_target(window), span_of(window) - 1))
        of_examples = planner.keep(first.where(first.equals(last), STRADDLING))
    unused = planner.tally(of_examples, STRADDLING + 1)
    for code, reason in _LEFT_OUT.items():
        context.notes.leave_out(reason, unused[code])

    names = ("train", *held_out(pipeline))
    chosen = {name: planner.select(ids, of_examples.equals(SUBSETS.index(name))) for name in names}
    counts = _class_counts(context, examples, of_examples)
    _report(context, examples, chosen, len(of_examples), counts > 0)
    train_rows = ordering.spread(planner, rows, of_rows.equals(TRAIN), context.schema.rows)
    for name, plan in (chosen | {"train_rows": train_rows}).items():
        context.put(draft, name, plan)
    return SubsetSizes(
        {name: len(plan) for name, plan in chosen.items()},
        {name: counts[SUBSETS.index(name)].tolist() for name in names},
    )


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


def _divide(context: Context, draft: Draft, examples: Examples, rows: Plan) -> Plan:
    """The subset of each of these rows."""
    planner, files, wanted = context.planner, context.schema.subsets, _wanted(context.pipeline)
    subsets = constant(len(rows), np.int8(TRAIN))
    for name in (name for name in files if name != "train"):
        subsets = subsets.where(rows < files[name][0], SUBSETS.index(name))
    is_source = subsets.equals(TRAIN)
    if not _divides_source(context.pipeline) or (len(files) > 1 and not planner.count(is_source)):
        return planner.keep(subsets)

    def of_source(name: str) -> Plan:
        """An array of the catalog, or `row`, without the rows of held-out files."""
        plan = rows if name == "row" else examples.along(name) if context.pipeline.window else examples.of(name, rows)
        return planner.hold(plan if len(files) == 1 else planner.select(plan, is_source))

    if (by := holdout_by(context.pipeline)) == "time":
        found = _by_time(context, wanted, of_source)
    else:
        series = of_source("series") if by == "series" else None
        found = subsets_by_chance(context, draft, wanted, _shares(wanted), series)
    if len(files) > 1:
        found = subsets | ordering.spread(planner, planner.nonzero(is_source), found, len(rows))
    return planner.keep(found)


def _by_time(context: Context, wanted: Holdout, of_source: Callable[[str], Plan]) -> Plan:
    """Where labels come late, a model is chosen without the last of them, so a gap lies before test too."""
    time, answered, cuts = of_source("time"), of_source("answered"), _cuts(wanted)
    delay = context.pipeline.source.label_delay
    gap = wanted.gap or (delay if length_of(delay) else None)
    if not wanted.folds and _goes_by_order(context, time, [*cuts.values(), *filter(None, [gap])], bool(gap)):
        time = counting(len(time))
    remainder = Remainder(context, time, of_source("series"), answered)
    for number, (subset, cut) in enumerate(cuts.items()):
        name = SUBSETS[subset]
        if number == 0 and is_span(cut):
            effect = f"holdout.{name} = {quoted(cut)} counts back from it."
            doubt_stray_times(context, time, answered, effect, remainder.span(name, str(cut)), of_source("row"))
        if number and gap and length_of(delay):
            remainder.take_gap(gap, IN_GAP)
        pieces = [subset]
        if subset == VALIDATION and isinstance(wanted, Fold):
            pieces[:0] = [AFTER_FOLD] * (wanted.folds - 1 - wanted.number)
            if not cut:  # the first fold trains on as much as each is validated on
                remainder.take_parts(wanted.folds + 1, pieces)
        for piece in pieces if cut else ():
            remainder.take(name, cut, piece)
    if gap:
        remainder.take_gap(gap, IN_GAP)
    return remainder.pieces


def _goes_by_order(context: Context, time: Plan, cuts: Sequence[object], has_gap: bool) -> bool:
    """Rows of one time are parted if events are counted, or if all have one time, as on a first night."""
    window = context.pipeline.window
    if window:
        return window.events and all(isinstance(cut, LastRows) for cut in cuts)
    are_shares = all(isinstance(cut, float) for cut in cuts) and not has_gap
    if is_one := are_shares and not context.pipeline.source.series and len(set(context.planner.extremes(time))) == 1:
        context.notes.counts["rows of one time, parted in their order"] = len(time)
    return is_one


def _report(context: Context, examples: Examples, chosen: dict[str, Plan], count: int, held: Mask) -> None:
    """`count`: of all the examples. `held`: by subset and class, whether it has any."""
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
    for name, ids in chosen.items():
        if len(ids) == 0:
            fix = "Check its files" if SUBSETS.index(name) not in _cuts(wanted) else "Hold out more, or add data"
            context.remark("empty-subset", f"The {name} set is empty, of {count:,} examples in all. {fix}.")
        elif (absent := held.any(axis=0) & ~held[SUBSETS.index(name)]).any():
            if name != "train":
                context.notes.counts[f"classes without a {name} example"] = int(absent.sum())
            else:
                context.remark("untrained-class", f"The train set has no example of {examples.class_names(absent)}.")


def _class_counts(context: Context, examples: Examples, of_examples: Plan) -> Index:
    """By subset and class."""
    shape = STRADDLING + 1, len(examples.classes)
    if not examples.classes:
        return np.zeros(shape, np.int64)
    width = np.min_scalar_type(-shape[0] * shape[1]).type(shape[1])
    pairs = of_examples.map(lambda subsets, labels: subsets * width + labels, examples.labels(examples.all()))
    return context.planner.tally(pairs, shape[0] * shape[1]).reshape(shape)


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
    version=7,
    takes_the_subsets=True,
    refine=_refine,
)
