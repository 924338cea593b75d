"""Set examples aside for validation and test, so that appended rows never move an earlier one."""

import datetime
from fractions import Fraction

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, changes, offsets_of, positions_within, stable_order
from batchloom.core.kernels.randomness import random_below, stream
from batchloom.core.settings import SUBSETS, Pipeline
from batchloom.core.settings.derived import first_target, held_out, holdout_by, span_of
from batchloom.core.tables.vocabulary import as_number
from batchloom.core.wording import counted, quoted
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.examples import Examples
from batchloom.tasks.facts import SubsetSizes, facts_of
from batchloom.tasks.stage import Stage

TRAIN, VALIDATION, TEST = range(3)

Cuts = dict[int, float | str]
"""For `TEST` and then `VALIDATION`: a share of the source, or the first time that the subset holds."""


def settings(pipeline: Pipeline) -> object:
    cuts, by = _cuts(pipeline), holdout_by(pipeline)
    return [list(cuts.items()), by, None if by == "time" else pipeline.seed] if cuts else None


def one_of_each_cell(sizes: Index, streams: Values, share: Fraction) -> Index:
    """Cut each of the consecutive strata into cells of 1/share items, and pick one item of each cell at random."""
    counts = np.where(sizes, (sizes - 1) * share.numerator // share.denominator + 1, 0)
    cells, strata = positions_within(counts), np.repeat(np.arange(len(sizes)), counts)
    first, following = (-(-(cells + ahead) * share.denominator // share.numerator) for ahead in (0, 1))
    ranks = first + random_below(streams[strata], cells, following - first)
    # The pick of a last cell may be an item that is yet to be appended.
    picked: Index = (offsets_of(sizes)[strata] + ranks)[ranks < sizes[strata]]
    return picked


def by_cells(strata: Values, names: list[str], cuts: Cuts, seed: int) -> Values:
    """Each item's subset: within its stratum, test first, then validation from the rest."""
    subsets = np.zeros(len(strata), np.int8)
    rest, sizes, left = stable_order(strata), np.bincount(strata, minlength=len(names)), Fraction(1)
    for subset, cut in cuts.items():
        share = Fraction(cut).limit_denominator(10**9)
        streams = np.array([stream(seed, "holdout", SUBSETS[subset], name) for name in names], np.uint64)
        of_the_rest = max((share / left).limit_denominator(10**9), Fraction(1, 10**9))
        places = one_of_each_cell(sizes, streams, of_the_rest)
        subsets[rest[places]] = subset
        sizes -= np.bincount(strata[rest[places]], minlength=len(names))
        rest, left = np.delete(rest, places), left - share
    return subsets


def by_time(time: Values, series: Values, cuts: Cuts) -> Values:
    """Each row's subset. A share is the last part of each series, and rows of the same time stay together."""
    order = stable_order(series)
    if ((time[order[1:]] < time[order[:-1]]) & ~changes(series[order])[1:]).any():
        order = np.lexsort((time, series))
    sizes = np.bincount(series)
    starts = offsets_of(sizes)[:-1]
    subsets = np.zeros(len(time), np.int8)
    for subset, cut in cuts.items():
        is_train = subsets == TRAIN
        if isinstance(cut, str):
            late = time >= _first_time(SUBSETS[subset], cut, time)
        else:
            left = np.bincount(series[is_train], minlength=len(sizes))
            counts = np.minimum(np.floor(sizes * cut + 0.5).astype(np.int64), left)
            firsts = time[order[(starts + left - counts).clip(max=len(order) - 1)]]
            late = (counts > 0)[series] & (time >= firsts[series])
        subsets[late & is_train] = subset
    return subsets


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
        straddling = of_examples != of_rows[ids + span_of(window) - 1]
        of_examples[straddling] = -1
        count = int(straddling.sum())
        warning = f"Left out {counted(count, 'window')} whose targets lie in two subsets."
        context.notes.leave_out("windows across two subsets", count, warning)

    chosen = {name: ids[of_examples == SUBSETS.index(name)] for name in ("train", *held_out(pipeline))}
    _report(context, examples, chosen)
    for name, own in chosen.items():
        context.put(draft, name, own)
    train_rows = np.zeros(context.schema.rows, bool)
    train_rows[rows[of_rows == TRAIN]] = True
    context.put(draft, "train_rows", train_rows)
    return SubsetSizes({name: len(own) for name, own in chosen.items()})


def _cuts(pipeline: Pipeline) -> Cuts:
    asked = held_out(pipeline)
    return {SUBSETS.index(name): cut for name, cut in reversed(asked.items()) if isinstance(cut, float | str)}


def _divide(context: Context, examples: Examples, rows: Index) -> Values:
    """The subset of each of these rows. The source's come before those of held-out files."""
    pipeline, catalog = context.pipeline, context.catalog
    subsets = np.zeros(len(rows), np.int8)
    for name, (start, _) in context.schema.subsets.items():
        subsets[rows >= start] = SUBSETS.index(name)
    rows = rows[: np.count_nonzero(subsets == TRAIN)]
    cuts, by = _cuts(pipeline), holdout_by(pipeline)
    if not cuts or len(rows) == 0:
        return subsets

    if pipeline.source.on_missing == "forward" and context.schema.missing and by in ("label", "random"):
        context.warn(
            f'With holdout.by = "{by}", filling forward copies values between held-out and train rows. '
            'Hold out by "time" or "series", or set source.on_missing = "mean".'
        )
    series = catalog.read("series")[rows] if "series" in catalog else np.zeros(len(rows), np.int8)
    if by == "label":
        divided = by_cells(examples.labels(rows), examples.classes, cuts, pipeline.seed)
    elif by == "random":
        divided = by_cells(np.zeros(len(rows), np.int8), [""], cuts, pipeline.seed)
    elif by == "series":
        divided = by_cells(np.zeros(series.max() + 1, np.int8), [""], cuts, pipeline.seed)[series]
    else:
        divided = by_time(catalog.read("time")[rows] if "time" in catalog else rows, series, cuts)
    subsets[: len(rows)] = divided
    return subsets


def _first_time(subset: str, text: str, time: Values) -> np.datetime64 | float:
    if time.dtype.kind != "M":
        if (number := as_number(text)) is None:
            raise InputError(
                f"holdout.{subset} = {quoted(text)} is not a number, and the time column is a plain counter.\n"
                'Give a share, or the first count that the subset holds, in quotes: "150".'
            )
        return int(number) if number == int(number) else float(number)
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"holdout.{subset} = {quoted(text)} is not a date.\nWrite it as 2024-06-30, or 2024-06-30 18:00:00."
        ) from None
    if moment.tzinfo:
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    return np.datetime64(moment, "us")


def _report(context: Context, examples: Examples, chosen: dict[str, Index]) -> None:
    if len(chosen["train"]) == 0:
        raise InputError("[holdout] leaves no example to train on.\nHold out less, or from a later date.")
    present = examples.class_counts(examples.all()) > 0 if examples.classes else None
    for name, own in chosen.items():
        if len(own) == 0:
            context.warn(f"The {name} set is empty: holdout.{name} is too small or too late for this data.")
        elif present is not None and (absent := present & (examples.class_counts(own) == 0)).any():
            context.warn(f"The {name} set has no example of {examples.class_names(absent)}.")


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    if entry:
        sizes = facts_of(entry, SubsetSizes).examples
        estimate.train, estimate.held_out = sizes["train"], sum(sizes.values()) - sizes["train"]
    else:
        share = sum(cut for cut in held_out(setup.pipeline).values() if isinstance(cut, float))
        estimate.train, estimate.held_out = estimate.train * (1 - share), estimate.train * share
        estimate.examples_estimated = True


STAGE = Stage(
    name="holdout",
    compute=holdout,
    reads=("catalog", "window"),
    wanted=lambda pipeline: pipeline.holdout,
    settings=settings,
    refine=_refine,
)
