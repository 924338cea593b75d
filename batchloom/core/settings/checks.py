"""Settings that are valid one by one and wrong together, or wrong for the kind of data."""

from collections.abc import Iterator

from batchloom.core.errors import InputError
from batchloom.core.settings import BALANCED, BY_FILE, BY_MOMENTS, Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.derived import bounds_of, per_series
from batchloom.core.settings.division_checks import holdout_refusals, partition_refusals
from batchloom.core.wording import either


def check_combinations(pipeline: Pipeline) -> None:
    """What is known before any data is read."""
    for rules in (_source, _window, _forecast, _history, holdout_refusals, partition_refusals, _fit, _check, _output):
        if refusal := next(rules(pipeline), None):
            raise InputError(refusal)


def check_form(pipeline: Pipeline, sparse: bool, shape: tuple[int, ...], has_dates: bool) -> None:
    """What is known once the catalog is."""
    if sparse and pipeline.window:
        raise InputError("[window] cannot be used with sparse input, which is never made dense.\nRemove [window].")
    if sparse and pipeline.output.dtype == "float16":
        raise InputError('output.dtype = "float16" is for dense rows only, and the source is sparse.\nUse "float32".')
    if pipeline.window and pipeline.window.calendar and not (has_dates and len(shape) == 1):
        raise InputError("window.calendar needs dates, and source.time is a plain counter.\nRemove window.calendar.")


def _source(pipeline: Pipeline) -> Iterator[str]:
    source = pipeline.source
    if not source.path and not source.query:
        yield "source.path is required: give a file, a folder, a glob or a list of them. Or give source.query."
    if source.path and source.query:
        yield "source.query is given beside source.path or data. Remove one of them."
    for table in ("balance", "split_by_label"):
        if getattr(pipeline, table) and source.label is None:
            yield f"[{table}] needs classes. Set source.label to the column that holds them."
    if source.century_start and not (source.time or any(r.encode == "calendar" for r in pipeline.columns.values())):
        yield "source.century_start has no effect without source.time."
    if (source.classes or source.weight == BALANCED) and source.label is None:
        key = "classes" if source.classes else "weight"
        yield f"source.{key} needs classes. Set source.label to the column that holds them."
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
    if window.events and (window.max_gap or pipeline.resample):
        other = "[resample]" if pipeline.resample else "window.max_gap"
        yield f"window.events cannot be combined with {other}: events have no spacing to keep. Remove one of them."
    if window.target_length > 1 and not pipeline.source.target:
        yield "window.target_length needs a column to predict. Set source.target."


def _forecast(pipeline: Pipeline) -> Iterator[str]:
    source, window = pipeline.source, pipeline.window
    asked = {
        "source.future": source.future,
        "source.static": source.static,
        "[resample]": pipeline.resample,
    }
    if window is None:
        for key in (key for key, value in asked.items() if value and not pipeline.history):
            yield f"{key} is for time series. Add [window] or [[history]], or remove it."
        if per_series(pipeline):
            yield "normalize.per is for time series. Add [window], or remove it."
        return
    if per_series(pipeline) and source.series is None:
        yield 'normalize.per = "series" needs a series column. Set source.series.'
    for name, rule in pipeline.columns.items():
        method = rule.scale or (pipeline.normalize and pipeline.normalize.method)
        if rule.per and not (method in BY_MOMENTS or (method and rule.per == "all")):
            yield f"columns.{toml_key(name)}.per needs a scale of {either(BY_MOMENTS)}. Set one, or remove it."
    if window.targets and not source.target:
        yield "window.targets needs a column to predict. Set source.target."
    if window.missing_targets == "mask" and not source.target:
        yield 'window.missing_targets = "mask" needs a column to predict. Set source.target.'
    if pipeline.resample and not source.time:
        yield "[resample] needs a time column. Set source.time."
    if pipeline.resample and window.max_gap:
        yield "window.max_gap has no effect with [resample]. resample.max_fill says which holes are filled."
    if pipeline.resample and window.materialize:
        yield "window.materialize cannot be combined with [resample]: only its start tells one added step from another."


def _history(pipeline: Pipeline) -> Iterator[str]:
    source = pipeline.source
    if pipeline.history and not source.time:
        yield "[[history]] needs a time column. Set source.time."
    if source.series == BY_FILE and any(entry.by is None for entry in pipeline.history):
        yield '[[history]] goes by the series, and source.series = "file" is no column. Give each entry a `by`.'
    has_named_time = bool(source.time) and all(isinstance(name, str) for name in source.time)
    if any(entry.as_of for entry in pipeline.preprocess) and not has_named_time:
        yield "A join with as_of needs each row's time. Set source.time to the name of its column."


def _fit(pipeline: Pipeline) -> Iterator[str]:
    if pipeline.fit is None:
        return
    if pipeline.fit.on_new == "append" and pipeline.window and pipeline.window.calendar:
        yield (
            'fit.on_new = "append" cannot be combined with window.calendar, whose features must stay last. '
            'Give the time column encode = "calendar" in [columns] instead.'
        )


def _check(pipeline: Pipeline) -> Iterator[str]:
    check, source = bounds_of(pipeline), pipeline.source
    if check is None:
        return
    if not check.new_classes and source.label is None:
        yield "check.new_classes needs classes. Set source.label to the column that holds them."
    if check.max_class_change and source.label is None:
        yield "check.max_class_change needs classes. Set source.label to the column that holds them."
    if check.max_age and not source.time:
        yield "check.max_age needs a time column. Set source.time."
    if type(check.max_lost_series) is int and (source.series is None or not source.time):
        yield "check.max_lost_series needs both source.series and source.time."


def _output(pipeline: Pipeline) -> Iterator[str]:
    dtype = pipeline.output.dtype
    if dtype == "float16" and pipeline.compress:
        yield 'output.dtype = "float16" is for dense rows only. Use "float32", or remove [compress].'
    if not dtype.startswith("float") and pipeline.normalize:
        yield f'output.dtype = "{dtype}" cannot hold scaled values. Use "float32", or remove [normalize].'
    if not dtype.startswith("float") and pipeline.window and pipeline.window.calendar:
        yield f'output.dtype = "{dtype}" cannot hold calendar features. Use "float32", or remove window.calendar.'
