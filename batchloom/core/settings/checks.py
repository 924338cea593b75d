"""Settings that are valid one by one and wrong together, or wrong for the kind of data."""

from collections.abc import Iterator

from batchloom.core.errors import InputError
from batchloom.core.schemes import SCHEMES
from batchloom.core.settings import BALANCED, BY_FILE, BY_MOMENTS, Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.derived import bounds_of, holdout_by, per_series, scheme_of
from batchloom.core.settings.division import Files, Holdout, LastRows, Partition, is_span
from batchloom.core.wording import either, quoted


def check_combinations(pipeline: Pipeline) -> None:
    """Refuse the combinations that are wrong whatever the data is."""
    for rules in (_source, _roles, _window, _forecast, _history, _holdout, _partition, _output):
        if refusal := next(rules(pipeline), None):
            raise InputError(refusal)


def check_form(pipeline: Pipeline, sparse: bool, shape: tuple[int, ...], has_dates: bool) -> None:
    """Refuse the settings that do not suit the data's form, which is known once the catalog is."""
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
    if source.path and source.query and source.database:  # a query that has been fetched has no database
        yield "source.query is given beside source.path or data. Remove one of them."
    if source.century_start and not (source.time or any(r.encode == "calendar" for r in pipeline.columns.values())):
        yield "source.century_start has no effect without source.time."
    if pipeline.normalize and pipeline.normalize.target and not source.target:
        yield "normalize.target = true has nothing to scale. Set source.target, or remove it."
    if type(getattr(pipeline.check, "max_lost_series", None)) is int and (source.series is None or not source.time):
        yield "check.max_lost_series needs both source.series and source.time."


def _roles(pipeline: Pipeline) -> Iterator[str]:
    """Complain of settings that need a label, a time or a target, where the source has none."""
    source, window, holdout, check = pipeline.source, pipeline.window, pipeline.holdout, bounds_of(pipeline)
    of_classes = {
        "[balance]": pipeline.balance,
        "[split_by_label]": pipeline.split_by_label,
        "source.classes": source.classes,
        "source.weight": source.weight == BALANCED,
        "holdout.stratify": holdout and holdout.stratify,
        "check.new_classes": check and not check.new_classes,
        "check.max_class_change": check and check.max_class_change,
    }
    of_time = {f"window.{key}": window and getattr(window, key) for key in ("calendar", "max_gap", "sort")} | {
        "[resample]": window and pipeline.resample,
        "[[history]]": pipeline.history,
        "check.max_age": check and check.max_age,
    }
    of_targets = {
        "window.target_length": window and window.target_length > 1,
        "window.targets": window and window.targets,
        'window.missing_targets = "mask"': window and window.missing_targets == "mask",
    }
    for settings, is_there, need in (
        (of_classes, source.label is not None, "classes. Set source.label to the column that holds them"),
        (of_time, source.time, "a time column. Set source.time"),
        (of_targets, source.target, "a column to predict. Set source.target"),
    ):
        yield from (f"{name} needs {need}." for name, is_set in settings.items() if is_set and not is_there)


def _window(pipeline: Pipeline) -> Iterator[str]:
    window = pipeline.window
    if window is None:
        return
    if pipeline.compress:
        yield "[window] cannot be combined with [compress]: windows are cut from dense rows. Remove one of them."
    if window.events and (window.max_gap or pipeline.resample):
        other = "[resample]" if pipeline.resample else "window.max_gap"
        yield f"window.events cannot be combined with {other}: events have no spacing to keep. Remove one of them."
    if pipeline.fit and pipeline.fit.on_new == "append" and window.calendar:
        yield (
            'fit.on_new = "append" cannot be combined with window.calendar, whose features must stay last. '
            'Give the time column encode = "calendar" in [columns] instead.'
        )


def _forecast(pipeline: Pipeline) -> Iterator[str]:
    source, window = pipeline.source, pipeline.window
    asked = {"source.future": source.future, "source.static": source.static, "[resample]": pipeline.resample}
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
    if pipeline.resample and window.max_gap:
        yield "window.max_gap has no effect with [resample]. resample.max_fill says which holes are filled."
    if pipeline.resample and window.materialize:
        yield "window.materialize cannot be combined with [resample]: only its start tells one added step from another."


def _history(pipeline: Pipeline) -> Iterator[str]:
    source = pipeline.source
    if source.series == BY_FILE and any(entry.by is None for entry in pipeline.history):
        yield '[[history]] goes by the series, and source.series = "file" is no column. Give each entry a `by`.'
    has_named_time = bool(source.time) and all(isinstance(name, str) for name in source.time)
    if any(entry.as_of for entry in pipeline.preprocess) and not has_named_time:
        yield "A join with as_of needs each row's time. Set source.time to the name of its column."


def _output(pipeline: Pipeline) -> Iterator[str]:
    dtype = pipeline.output.dtype
    if dtype == "float16" and pipeline.compress:
        yield 'output.dtype = "float16" is for dense rows only. Use "float32", or remove [compress].'
    if not dtype.startswith("float") and pipeline.normalize:
        yield f'output.dtype = "{dtype}" cannot hold scaled values. Use "float32", or remove [normalize].'
    if not dtype.startswith("float") and pipeline.window and pipeline.window.calendar:
        yield f'output.dtype = "{dtype}" cannot hold calendar features. Use "float32", or remove window.calendar.'


def _holdout(pipeline: Pipeline) -> Iterator[str]:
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


def _partition(pipeline: Pipeline) -> Iterator[str]:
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
