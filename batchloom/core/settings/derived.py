"""What a pipeline's settings add up to, where one of them depends on others."""

from batchloom.core.schemes import SCHEMES
from batchloom.core.settings import HELD_OUT, Files, Pipeline, Window


def first_target(window: Window) -> int:
    """Rows from a window's start to its first target."""
    return (window.length - 1) * window.step + window.horizon


def span_of(window: Window) -> int:
    """Rows that one window needs, from its start to its last target."""
    return first_target(window) + (window.target_length - 1) * window.step + 1


def held_out(pipeline: Pipeline) -> dict[str, float | str | Files]:
    """The subsets that are asked for: a share, a first time, or files."""
    return {name: cut for name in HELD_OUT if (cut := getattr(pipeline.holdout, name, 0)) != 0}


def held_out_files(pipeline: Pipeline) -> dict[str, Files]:
    return {name: cut for name, cut in held_out(pipeline).items() if isinstance(cut, Files)}


def holdout_by(pipeline: Pipeline) -> str:
    if pipeline.holdout and pipeline.holdout.by:
        return pipeline.holdout.by
    if pipeline.source.series is not None:
        return "series"
    if pipeline.window:
        return "time"
    return "random" if pipeline.source.label is None else "label"


def scheme_of(pipeline: Pipeline) -> str | None:
    if pipeline.partition is None:
        return None
    return pipeline.partition.scheme or ("stratified" if pipeline.balance else "disjoint-random")


def shuffles(pipeline: Pipeline) -> bool:
    scheme = scheme_of(pipeline)
    return pipeline.shuffle is not None or (scheme is not None and SCHEMES[scheme].is_random)


def fills(pipeline: Pipeline) -> bool:
    return pipeline.source.on_missing in ("mean", "forward")


def past_targets_are_features(pipeline: Pipeline) -> bool:
    return pipeline.window is not None and pipeline.window.horizon > 0 and pipeline.source.features is None
