"""Settings that are valid one by one and wrong together, as far as is known before any data is read."""

from collections.abc import Iterator

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.wording import quoted


def check_combinations(pipeline: Pipeline) -> None:
    for rules in (_source, _window, _holdout, _partition, _output):
        if refusal := next(rules(pipeline), None):
            raise InputError(refusal)


def _source(pipeline: Pipeline) -> Iterator[str]:
    source = pipeline.source
    if not source.path:
        yield "source.path is required: give a file, a folder, a glob or a list of them."
    for table in ("balance", "split_by_label"):
        if getattr(pipeline, table) and source.label is None:
            yield f"[{table}] needs classes. Set source.label to the column that holds them."
    if pipeline.normalize and pipeline.normalize.target and not source.target:
        yield "normalize.target = true has nothing to scale. Set source.target, or remove it."


def _window(pipeline: Pipeline) -> Iterator[str]:
    window = pipeline.window
    if window is None:
        return
    if pipeline.compress:
        yield "[window] cannot be combined with [compress]: windows are cut from dense rows. Remove one of them."
    for key in ("calendar", "max_gap", "sort"):
        if getattr(window, key) and not pipeline.source.time:
            yield f"window.{key} needs a time column. Set source.time."
    if window.target_length > 1 and not pipeline.source.target:
        yield "window.target_length needs a column to predict. Set source.target."


def _holdout(pipeline: Pipeline) -> Iterator[str]:
    holdout, source, by = pipeline.holdout, pipeline.source, pipeline.holdout_by
    if holdout is None:
        return
    if pipeline.window and by in ("label", "random"):
        yield (
            f'holdout.by = "{by}" cannot be combined with [window]: overlapping windows would leak held-out rows '
            'into training. Use by = "time" or by = "series".'
        )
    if pipeline.window and source.series is not None and holdout.by is None and holdout.divides_source:
        yield (
            "holdout.by must be given with both source.series and [window]: "
            '"series" holds out whole series, "time" the last part of each.'
        )
    if by in ("label", "series") and getattr(source, by) is None:
        yield f'holdout.by = "{by}" needs a {by} column. Set source.{by}.'
    if by == "time" and not source.time and not pipeline.window:
        yield 'holdout.by = "time" needs a time column. Set source.time.'
    for name, cut in holdout.cuts.items():
        if isinstance(cut, str) and (by != "time" or not source.time):
            yield (
                f"holdout.{name} = {quoted(cut)} is not a share. Give a number such as 0.1, "
                'or, if it is a date, set source.time and holdout.by = "time".'
            )


def _partition(pipeline: Pipeline) -> Iterator[str]:
    if pipeline.partition is None:
        return
    if pipeline.scheme == "stratified" and pipeline.source.label is None:
        yield 'partition.scheme = "stratified" needs classes. Set source.label, or choose another scheme.'
    if pipeline.partition.sizes == "ceil" and pipeline.scheme not in ("disjoint-random", "disjoint-contiguous"):
        yield (
            f'partition.sizes = "ceil" has no effect with the scheme "{pipeline.scheme}". '
            'Remove it, or set partition.scheme to "disjoint-random" or "disjoint-contiguous".'
        )


def _output(pipeline: Pipeline) -> Iterator[str]:
    dtype = pipeline.output.dtype
    if dtype == "float16" and pipeline.compress:
        yield 'output.dtype = "float16" is for dense rows only. Use "float32", or remove [compress].'
    if not dtype.startswith("float") and pipeline.normalize:
        yield f'output.dtype = "{dtype}" cannot hold scaled values. Use "float32", or remove [normalize].'
    if not dtype.startswith("float") and pipeline.window and pipeline.window.calendar:
        yield f'output.dtype = "{dtype}" cannot hold calendar features. Use "float32", or remove window.calendar.'
