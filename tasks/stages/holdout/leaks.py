"""Doubt a division that lets a model learn of what is held out."""

from batchloom.core.settings.derived import first_target, held_out, held_out_files, holdout_by, span_of
from batchloom.core.settings.division import Files, LastRows
from batchloom.core.transforms.column import columns_of
from batchloom.core.wording import listed, quoted
from batchloom.plans.plan import Plan, joined
from batchloom.tasks.context import Context
from batchloom.tasks.examples import Examples
from batchloom.tasks.stages.holdout.times import have_one_clock

_MOST_EARLY = 0.05  # series that cover the same times, less a row here and there, stay below this share


def doubt_leaks(context: Context, examples: Examples, chosen: dict[str, Plan]) -> None:
    """`chosen`: the examples of each subset."""
    pipeline, by = context.pipeline, holdout_by(context.pipeline)
    cuts = {name: cut for name, cut in held_out(pipeline).items() if not isinstance(cut, Files)}
    if (by == "series" and pipeline.holdout and (cuts or pipeline.holdout.folds)) or held_out_files(pipeline):
        for name, message in context.catalog.facts["remarks"]:
            if name == "look-alike-values":
                context.remark("shared-series", f"{message} Else one may be trained on while the other is held out.")
    if not cuts or len(held := joined([chosen[name] for name in cuts])) == 0:
        return
    if by in ("label", "random"):
        _doubt_forward_fill(context, by)
    if by != "time":
        return
    # Leaving out each series' last events is the usual protocol for them.
    is_decided = (pipeline.holdout and pipeline.holdout.by) or (pipeline.window and pipeline.window.events)
    if not is_decided and any(isinstance(cut, LastRows) for cut in cuts.values()) and have_one_clock(context):
        _doubt_early_examples(context, examples, chosen["train"], held)


def _doubt_forward_fill(context: Context, by: str) -> None:
    pipeline, schema = context.pipeline, context.schema
    rules = columns_of(pipeline, schema.layout, schema.observed)
    filled = [
        f"{quoted(name)} {count:,}"
        for name, count in schema.missing.items()
        if (rules[name].on_missing if name in rules else pipeline.source.on_missing) == "forward"
    ]
    if filled:
        context.remark(
            "forward-fill-leak",
            f'Filling forward copies values between held-out and train rows, which a holdout by "{by}" mixes: '
            f'{listed(filled)}. Hold out by "time" or "series", or set on_missing = "mean".',
        )


def _doubt_early_examples(context: Context, examples: Examples, train: Plan, held: Plan) -> None:
    planner, window = context.planner, context.pipeline.window
    to_last_target = span_of(window) - 1 - first_target(window) if window else 0
    newest = planner.extremes(examples.of("time", train, to_last_target))[1]
    early = planner.count(examples.of("time", held) < newest) / len(held)
    if early > _MOST_EARLY:
        is_dated = newest.dtype.kind == "M"
        one_cut = 'a span such as "28d", or a date' if is_dated else 'or the first count in quotes, as "150"'
        context.remark(
            "early-examples",
            f"{early:.0%} of the held-out examples lie before the last train target, so a model can learn their "
            "future from other series. A number of rows cuts each series on its own: "
            f"for one cut in all of them, give [holdout] a share, {one_cut}.",
        )
