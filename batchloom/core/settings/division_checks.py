"""What `[holdout]` and `[partition]` cannot be combined with."""

from collections.abc import Iterator

from batchloom.core.schemes import SCHEMES
from batchloom.core.settings import Pipeline
from batchloom.core.settings.derived import holdout_by, scheme_of
from batchloom.core.settings.division import Files, Holdout, LastRows, Partition, is_span
from batchloom.core.wording import either, quoted


def holdout_refusals(pipeline: Pipeline) -> Iterator[str]:
    holdout, source, by = pipeline.holdout, pipeline.source, holdout_by(pipeline)
    if holdout is None:
        return
    if pipeline.window and by in ("label", "random"):
        yield (
            f'holdout.by = "{by}" cannot be combined with [window]: overlapping windows would leak held-out rows '
            'into training. Use by = "time" or by = "series".'
        )
    divides_source = holdout.folds or any(not isinstance(cut, Files) for cut in holdout.subsets.values())
    is_clear = holdout.by or holdout.counts_back_in_time or holdout.stratify
    if pipeline.window and source.series is not None and divides_source and not is_clear:
        yield (
            "holdout.by must be given with both source.series and [window]: "
            '"series" holds out whole series, "time" the last part of each.'
        )
    if by in ("label", "series") and getattr(source, by) is None:
        yield f'holdout.by = "{by}" needs a {by} column. Set source.{by}.'
    for name in ("validation", "test", "gap"):
        yield from _cut(pipeline, name, getattr(holdout, name), by)
    if by == "time" and not source.time and not pipeline.window:
        yield 'holdout.by = "time" needs a time column. Set source.time.'
    if holdout.gap and not divides_source:
        yield "holdout.gap has no effect unless a part of the source is held out. Set holdout.test, or remove it."
    if holdout.stratify and source.label is None:
        yield "holdout.stratify needs classes. Set source.label to the column that holds them."
    if holdout.stratify and by not in ("label", "series"):
        yield f'holdout.stratify cannot be combined with by = "{by}". Use by = "series" or by = "label", or remove it.'
    if holdout.folds:
        yield from _folds(holdout, by)


def _cut(pipeline: Pipeline, name: str, cut: object, by: str) -> Iterator[str]:
    has_time = bool(pipeline.source.time)
    if is_span(cut) or isinstance(cut, LastRows) or (name == "gap" and cut):
        setting = f"holdout.{name} = " + (f"{{ rows = {cut.rows} }}" if isinstance(cut, LastRows) else quoted(cut))
        if by != "time":
            yield f'{setting} counts back in time, so it cannot be combined with by = "{by}". Use by = "time".'
        if not has_time and (is_span(cut) or not pipeline.window):
            yield f"{setting} needs a time column. Set source.time."
    elif isinstance(cut, str) and (by != "time" or not has_time):
        yield (
            f"holdout.{name} = {quoted(cut)} is not a share. Give a number such as 0.1, "
            f"or for a file {{ path = {quoted(cut)} }}. "
            'If it is a date, set source.time and holdout.by = "time".'
        )


def _folds(holdout: Holdout, by: str) -> Iterator[str]:
    validation = holdout.validation
    if validation and (by != "time" or isinstance(validation, Files)):
        yield "holdout.folds takes the place of holdout.validation: each fold has its own. Remove one of them."
    if isinstance(validation, str) and not is_span(validation):
        yield (
            f"holdout.validation = {quoted(validation)} is one point in time, and each fold needs its own. "
            'Give the length of a fold: a span such as "28d", { rows = 28 } or a share.'
        )


def partition_refusals(pipeline: Pipeline) -> Iterator[str]:
    if pipeline.partition is None:
        return
    name = str(scheme_of(pipeline))
    if SCHEMES[name].needs_classes and pipeline.source.label is None:
        yield f"partition.scheme = {quoted(name)} needs classes. Set source.label, or choose another scheme."
    for key, field in Partition.model_fields.items():
        takers = [other for other, scheme in SCHEMES.items() if key in scheme.settings]
        if takers and name not in takers and (value := getattr(pipeline.partition, key)) != field.default:
            yield (
                f"partition.{key} = {quoted(value)} has no effect with the scheme {quoted(name)}. "
                f"Remove it, or set partition.scheme to {either(takers)}."
            )
