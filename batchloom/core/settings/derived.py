"""What a pipeline's settings add up to, where one of them depends on others."""

import re
from collections.abc import Iterable
from itertools import takewhile

from batchloom.core.schemes import SCHEMES
from batchloom.core.settings import BALANCED, TIME_RANGE, Files, Pipeline, SourceToRead, Window
from batchloom.core.settings.bounds import Check
from batchloom.core.settings.columns import Rule
from batchloom.core.settings.declared import derived
from batchloom.core.settings.division import LastRows
from batchloom.core.settings.history import length_of
from batchloom.core.settings.types import recorded
from batchloom.core.urls import without_secrets


def first_target(window: Window) -> int:
    """The number of rows from a window's start to its first target."""
    return (window.length - 1) * window.step + window.horizon


def span_of(window: Window) -> int:
    """The number of rows that one window needs, from its start to its last target."""
    return first_target(window) + (window.target_length - 1) * window.step + 1


def padding_of(window: Window) -> int:
    """The number of rows of zeros that may come before a run."""
    if window.min_length == 0:
        return (window.length - 1) * window.step + 1
    return (window.length - (window.min_length or window.length)) * window.step


@derived
def cuts_targets(pipeline: Pipeline) -> bool:
    """Whether the loader cuts the targets from a timeline."""
    window = pipeline.window
    return window is not None and not window.materialize and window.targets != "written"


def per_series(pipeline: Pipeline) -> bool:
    """Whether any column has a scale for each series."""
    return any(table and table.per == "series" for table in (pipeline.normalize, *pipeline.columns.values()))


def ordering(window: Window | None) -> tuple[bool, float | str | None, bool]:
    """The arguments `sort`, `max_gap` and `events` of `arrange`. Events are always sorted by time."""
    return (window.sort or window.events, window.max_gap, window.events) if window else (False, None, False)


def held_out(pipeline: Pipeline) -> dict[str, float | str | Files | LastRows]:
    """The cut of each held-out subset: a share, a first time or a span, files, or a number of rows."""
    return pipeline.holdout.subsets if pipeline.holdout else {}


@derived
def held_out_files(pipeline: Pipeline) -> dict[str, Files]:
    return {name: cut for name, cut in held_out(pipeline).items() if isinstance(cut, Files)}


def names_in_source(pipeline: Pipeline, names: Iterable[str]) -> list[str]:
    """Strip file names of the folder that all the paths share, so that neither a move nor a new file changes them."""
    paths = [*pipeline.source.path, *(path for files in held_out_files(pipeline).values() for path in files.path)]
    folders = [re.split(r"[*?\[]", without_secrets(path))[0].split("/")[:-1] for path in paths]
    shared = takewhile(lambda parts: len(set(parts)) == 1, zip(*folders, strict=False))
    folder = "".join(f"{parts[0]}/" for parts in shared)
    return [name.removeprefix(folder) for name in names]


@derived
def holdout_by(pipeline: Pipeline) -> str:
    if pipeline.holdout and pipeline.holdout.by:
        return pipeline.holdout.by
    if pipeline.holdout and pipeline.holdout.counts_back_in_time:
        return "time"
    if pipeline.source.series is not None:
        return "series"
    if pipeline.window or (pipeline.source.time and not (pipeline.holdout and pipeline.holdout.stratify)):
        return "time"
    return "random" if pipeline.source.label is None else "label"


@derived
def scheme_of(pipeline: Pipeline) -> str | None:
    if pipeline.partition is None:
        return None
    return pipeline.partition.scheme or ("stratified" if pipeline.balance else "disjoint-random")


def shuffles(pipeline: Pipeline) -> bool:
    scheme = scheme_of(pipeline)
    return pipeline.shuffle is not None or (scheme is not None and SCHEMES[scheme].is_random)


def ways_with_missing(pipeline: Pipeline) -> set[object]:
    """Every `on_missing` that the pipeline has."""
    of_columns = (rule.on_missing for rule in pipeline.columns.values() if rule.on_missing is not None)
    return {pipeline.source.on_missing, *of_columns}


@derived
def needs_order(pipeline: Pipeline) -> bool:
    """Whether rows depend on their neighbours, so that one that is left out must still say which run it ends."""
    return pipeline.window is not None or "forward" in ways_with_missing(pipeline)


def has_entries(pipeline: Pipeline) -> bool:
    """Whether the columns take their roles only after `[[preprocess]]` and `[[history]]` have made theirs."""
    return bool(pipeline.preprocess or pipeline.history)


def fills(pipeline: Pipeline) -> bool:
    return bool(ways_with_missing(pipeline) - {"keep", "drop", "error"})


def scales(pipeline: Pipeline) -> bool:
    return pipeline.normalize is not None or any(rule.scale for rule in pipeline.columns.values())


@derived
def ruled_columns(pipeline: Pipeline) -> list[str]:
    """The keys of `[columns]` that give more than a type, and so must name features or targets."""
    return sorted(key for key, rule in pipeline.columns.items() if not rule.is_only_a_type)


@derived
def scaled_categories(pipeline: Pipeline) -> list[str]:
    """The keys of `[columns]` that give a scale to what may be text."""
    rules = pipeline.columns.items()
    return sorted(key for key, rule in rules if rule.scale and (rule.encode or pipeline.source.categorical))


@derived
def sees_only_the_past(pipeline: Pipeline) -> bool:
    """Whether an example's inputs end before the row of its answer, and the answers of their rows are known by then."""
    return has_a_horizon(pipeline) and not length_of(pipeline.source.label_delay)


@derived
def has_a_horizon(pipeline: Pipeline) -> bool:
    return pipeline.window is not None and pipeline.window.horizon > 0


def past_targets_are_features(pipeline: Pipeline) -> bool:
    return has_a_horizon(pipeline) and pipeline.source.features is None


@derived
def source_to_read(pipeline: Pipeline) -> SourceToRead:
    """`[source]` for the readers. It lacks what only later stages use, so that changing that parses no file again."""
    source, rules = pipeline.source, pipeline.columns
    changes: dict[str, object] = {"weight": None} if source.weight == BALANCED else {}
    column = pipeline.partition.column if pipeline.partition else None
    more = [*source.id, *[column] * (column not in (None, source.label, source.series))]
    changes |= {"carry": tuple(dict.fromkeys([*source.carry, *more])), "id": (), "on_repeat": "error"}
    changes["ignore"] = tuple(c for c in source.ignore if c in source.carry or c not in more)
    is_judged_later = (
        source.future or source.static or pipeline.resample or any(r.on_missing is not None for r in rules.values())
    )
    if source.on_missing != "error" or is_judged_later:
        changes["on_missing"] = "keep"  # the catalog refuses, where a column's own setting and the row's place allow
    # A rule for numbers matters only where it takes a column from a pattern that encodes.
    has_pattern = any("*" in key and (rule.encode or rule.type) for key, rule in rules.items())
    changes["columns"] = {
        key: _as_parsed(rule) for key, rule in rules.items() if rule.encode or rule.type or has_pattern
    }
    return recorded(SourceToRead, dict(source) | dict.fromkeys((*TIME_RANGE, "label_delay", "query")) | changes)


def _as_parsed(rule: Rule) -> Rule:
    if rule.encode in ("calendar", "multi-hot", None):
        return Rule(type=rule.type, encode=rule.encode, time_format=rule.time_format)
    return Rule(type=rule.type, encode="codes")


def fit_from(pipeline: Pipeline) -> str | None:
    """The setting `fit.from`, or None where everything is fitted afresh."""
    return getattr(pipeline.fit, "from", None) or None


def bounds_of(pipeline: Pipeline) -> Check | None:
    """The bounds that a run is checked by. A scheduled run has the default ones, unless `check = false`."""
    if isinstance(pipeline.check, Check):
        return pipeline.check
    return Check() if pipeline.check is None and pipeline.schedule else None
