"""Set examples aside for validation and test, in a version or in one of its folds."""

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.kernels.randomness import stream
from batchloom.core.settings import SUBSETS, Pipeline
from batchloom.core.settings.derived import first_target, held_out, holdout_by, span_of
from batchloom.core.settings.division import Files, Fold, Holdout, LastRows
from batchloom.core.wording import counted
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import Examples
from batchloom.tasks.facts import SubsetSizes, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.holdout.cells import Shares, by_cells, folds_by_cells, of_the_rest
from batchloom.tasks.stages.holdout.leaks import warn_of_leaks
from batchloom.tasks.stages.holdout.stratified import class_counts, stratify
from batchloom.tasks.stages.holdout.times import Remainder

TRAIN, VALIDATION, TEST, IN_GAP, AFTER_FOLD, STRADDLING = range(6)

_LEFT_OUT = {
    IN_GAP: "examples in the gap",
    AFTER_FOLD: "examples later than the fold",
    STRADDLING: "windows across two subsets",
}


def settings(pipeline: Pipeline) -> object:
    wanted, by = _wanted(pipeline), holdout_by(pipeline)
    table = wanted.model_dump(mode="json")
    if not (cuts := {SUBSETS[subset]: table[SUBSETS[subset]] for subset in _cuts(wanted)}):
        return None
    fold = [wanted.number, wanted.folds] if isinstance(wanted, Fold) else None
    return [cuts, fold, by, table["gap"] if by == "time" else [pipeline.seed, by == "series" and wanted.stratify]]


def holdout(context: Context, draft: Draft) -> SubsetSizes:
    """The ids of each subset, and `train_rows`: by source row, those that statistics may see."""
    pipeline, examples = context.pipeline, Examples(context)
    window, ids = pipeline.window, examples.all()
    # Windows overlap, so it is the rows under them that are divided.
    rows = examples.timeline if window else ids
    of_rows = _divide(context, examples, rows)
    of_examples = of_rows
    if window:
        of_examples = of_rows[ids + first_target(window)]
        of_examples[of_examples != of_rows[ids + span_of(window) - 1]] = STRADDLING
    # No warning: each of these is what the settings ask for.
    unused = np.bincount(of_examples[of_examples > TEST], minlength=STRADDLING + 1)
    context.notes.left_out |= {reason: int(unused[code]) for code, reason in _LEFT_OUT.items() if unused[code]}

    chosen = {name: ids[of_examples == SUBSETS.index(name)] for name in ("train", *held_out(pipeline))}
    _report(context, examples, chosen)
    for name, own in chosen.items():
        context.put(draft, name, own)
    train_rows = np.zeros(context.schema.rows, bool)
    train_rows[rows[of_rows == TRAIN]] = True
    context.put(draft, "train_rows", train_rows)
    return SubsetSizes({name: len(own) for name, own in chosen.items()})


def _wanted(pipeline: Pipeline) -> Holdout:
    assert pipeline.holdout is not None
    return pipeline.holdout


def _cuts(wanted: Holdout) -> dict[int, float | str | LastRows]:
    """What is taken from the source: test first, then validation."""
    return {SUBSETS.index(name): cut for name, cut in reversed(wanted.subsets.items()) if not isinstance(cut, Files)}


def _shares(wanted: Holdout) -> Shares:
    return {subset: cut for subset, cut in _cuts(wanted).items() if isinstance(cut, float) and cut}


def _divide(context: Context, examples: Examples, rows: Index) -> Values:
    """The subset of each of these rows. The source's come before those of held-out files."""
    pipeline, catalog = context.pipeline, context.catalog
    subsets = np.zeros(len(rows), np.int8)
    for name, (start, _) in context.schema.subsets.items():
        subsets[rows >= start] = SUBSETS.index(name)
    rows = rows[: np.count_nonzero(subsets == TRAIN)]
    wanted, by, seed = _wanted(pipeline), holdout_by(pipeline), pipeline.seed
    if not _cuts(wanted) or len(rows) == 0:
        return subsets

    series = catalog.read("series")[rows] if "series" in catalog else np.zeros(len(rows), np.int8)
    if by == "time":
        time = catalog.read("time")[rows] if "time" in catalog else rows
        divided = _by_time(Remainder(time, series, catalog.read("answered")[rows]), len(rows), wanted)
    elif by == "label":
        divided = _by_chance(examples.labels(rows), examples.classes, wanted, seed)
    elif by == "random":
        divided = _by_chance(np.zeros(len(rows), np.int8), [""], wanted, seed)
    elif wanted.stratify:
        divided = _by_even_series(context, examples, int(series.max()) + 1)[series]
    else:
        divided = _by_chance(np.zeros(series.max() + 1, np.int8), [""], wanted, seed)[series]
    subsets[: len(rows)] = divided
    return subsets


def _by_chance(strata: Values, names: list[str], wanted: Holdout, seed: int) -> Values:
    subsets = by_cells(strata, names, _shares(wanted), seed)
    if isinstance(wanted, Fold):
        rest = np.flatnonzero(subsets == TRAIN)
        subsets[rest[folds_by_cells(strata[rest], names, wanted.folds, seed) == wanted.number]] = VALIDATION
    return subsets


def _by_even_series(context: Context, examples: Examples, count: int) -> Values:
    """The subset of each of the source's series."""
    wanted, ids = _wanted(context.pipeline), examples.all()
    series = context.catalog.read("series")[examples.rows(ids)]
    ids, series = ids[series < count], series[series < count]
    counts = class_counts(series, examples.labels(ids), (count, len(examples.classes)))
    steps = [(subset, [float(1 - share), float(share)], 1) for subset, share in of_the_rest(_shares(wanted))]
    if isinstance(wanted, Fold):
        steps.append((VALIDATION, [1 / wanted.folds] * wanted.folds, wanted.number))
    subsets = np.zeros(count, np.int8)
    for subset, shares, part in steps:
        if len(rest := np.flatnonzero(subsets == TRAIN)):
            parts = stratify(counts[rest], np.array(shares), stream(context.pipeline.seed, "stratify", SUBSETS[subset]))
            subsets[rest[parts == part]] = subset
    return subsets


def _by_time(remainder: Remainder, rows: int, wanted: Holdout) -> Values:
    subsets = np.zeros(rows, np.int8)
    for subset, cut in _cuts(wanted).items():
        if subset == VALIDATION and isinstance(wanted, Fold):
            # Without a length, the first fold trains on as much as each is validated on.
            length = cut or remainder.lengths() // (wanted.folds + 1)
            for number in reversed(range(wanted.number, wanted.folds)):
                subsets[remainder.take("validation", length)] = subset if number == wanted.number else AFTER_FOLD
        else:
            subsets[remainder.take(SUBSETS[subset], cut)] = subset
    if wanted.gap:
        subsets[remainder.take_gap(wanted.gap)] = IN_GAP
    return subsets


def _report(context: Context, examples: Examples, chosen: dict[str, Index]) -> None:
    wanted = _wanted(context.pipeline)
    if isinstance(wanted, Fold) and (empty := [name for name in ("train", "validation") if len(chosen[name]) == 0]):
        raise InputError(_why_a_fold_is_empty(context, wanted, empty[0]))
    if len(chosen["train"]) == 0:
        raise InputError("[holdout] leaves no example to train on.\nHold out less, or from a later date.")
    # The folds leak alike, so it is told once: by the version, or by the first fold where only the folds are divided.
    if not isinstance(wanted, Fold) or (wanted.number == 0 and TEST not in _cuts(wanted)):
        warn_of_leaks(context, examples, chosen)
    present = examples.class_counts(examples.all()) > 0 if examples.classes else None
    for name, own in chosen.items():
        if len(own) == 0:
            context.warn(f"The {name} set is empty: holdout.{name} is too small or too late for this data.")
        elif present is not None and (absent := present & (examples.class_counts(own) == 0)).any():
            context.warn(f"The {name} set has no example of {examples.class_names(absent)}.")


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
    settings=settings,
    version=2,
    refine=_refine,
)
