"""Warn where a division is as it was asked for, and still lets a model learn of what is held out."""

import operator
from functools import partial

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.core.settings.derived import first_target, held_out, holdout_by, span_of
from batchloom.core.settings.division import Files, LastRows
from batchloom.core.wording import counted
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.plans.plan import Plan, joined
from batchloom.tasks.plans.planner import least

_MOST_EARLY = 0.05  # series that cover the same times, less a row here and there, stay below this share


def warn_of_leaks(context: Context, examples: Examples, chosen: dict[str, Plan]) -> None:
    """`chosen`: the examples of each subset."""
    pipeline, by = context.pipeline, holdout_by(context.pipeline)
    cuts = {name: cut for name, cut in held_out(pipeline).items() if not isinstance(cut, Files)}
    if not cuts:
        return
    held = joined([chosen[name] for name in cuts])
    if by in ("label", "random") and pipeline.source.on_missing == "forward" and context.schema.missing:
        context.remark(
            "forward-fill-leak",
            f'With holdout.by = "{by}", filling forward copies values between held-out and train rows. '
            'Hold out by "time" or "series", or set source.on_missing = "mean".',
        )
    if pipeline.source.series is None or len(held) == 0:
        return
    if by in ("label", "random"):
        _warn_of_shared_series(context, examples, by, chosen["train"], held)
    elif by == "time" and pipeline.source.time and any(isinstance(cut, float | LastRows) for cut in cuts.values()):
        _warn_of_early_examples(context, examples, chosen["train"], held)


def _warn_of_shared_series(context: Context, examples: Examples, by: str, train: Plan, held: Plan) -> None:
    count = int(context.planner.extremes(examples.along("series"))[1]) + 1
    in_train, in_held = (context.planner.tally(examples.of("series", ids), count) > 0 for ids in (train, held))
    if shared := int((in_train & in_held).sum()):
        context.remark(
            "shared-series",
            f'With holdout.by = "{by}", {counted(shared, "series has", "series have")} rows both in train and held '
            'out, so a model is tested on series that it has seen. Set holdout.by = "series" to keep each whole'
            + (", and holdout.stratify = true to keep the classes even." if by == "label" else "."),
        )


def _warn_of_early_examples(context: Context, examples: Examples, train: Plan, held: Plan) -> None:
    planner, window = context.planner, context.pipeline.window
    newest = planner.extremes(examples.of("time", train, span_of(window) - 1 - first_target(window) if window else 0))[
        1
    ]
    early = planner.count(examples.of("time", held).having(operator.lt, newest)) / len(held)
    if early > _MOST_EARLY and (newest.dtype.kind == "M" or not _counts_on_its_own(context)):
        one_cut = (
            'a span such as "28d", or a date' if newest.dtype.kind == "M" else 'the first count in quotes, as "150"'
        )
        context.remark(
            "early-examples",
            f"{early:.0%} of the held-out examples lie before the last train target, so a model can learn their "
            "future from other series. A share or a number of rows cuts each series on its own: "
            f"for one cut in all of them, give [holdout] {one_cut}.",
        )


def _counts_on_its_own(context: Context) -> bool:
    """A counter that starts anew in every series, as an engine's cycles do, is no clock that they share."""
    planner, time, series = context.planner, context.plan("catalog", "time"), context.plan("catalog", "series")
    latest = np.full(int(planner.extremes(series)[1]) + 1, planner.extremes(time)[1])
    firsts = planner.reduce(partial(_first_times, latest), least, time, series)
    return bool((firsts == firsts[0]).all())


def _first_times(latest: Values, time: Values, series: Values) -> Values:
    firsts = latest.copy()
    np.minimum.at(firsts, series, time)
    return firsts
