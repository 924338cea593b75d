"""The transforms that the fitted statistics and the output's settings add up to."""

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.timeline import CALENDAR_FEATURES
from batchloom.core.transforms.transform import Transform
from batchloom.tasks.context import Context

_LEAVES_UNCHANGED = {"center": 0.0, "scale": 1.0, "fill": 0.0}


def has_calendar(context: Context) -> bool:
    return context.pipeline.window is not None and context.pipeline.window.calendar


def feature_names(context: Context) -> list[str] | None:
    if not (encoding := context.schema.encoding):
        return None
    return [*encoding.features, *(CALENDAR_FEATURES if has_calendar(context) else ())]


def normalizer(context: Context) -> dict[str, Values]:
    """Empty where nothing was fitted. The calendar features come last, and pass unchanged."""
    arrays = context.entries["normalize"].read_group("normalizer") if "normalize" in context.entries else {}
    if has_calendar(context):
        for name in arrays.keys() & _LEAVES_UNCHANGED:
            arrays[name] = np.append(arrays[name], [_LEAVES_UNCHANGED[name]] * len(CALENDAR_FEATURES))
    return arrays


def feature_transform(context: Context, dtype: str) -> Transform:
    threshold = context.pipeline.compress.threshold if context.pipeline.compress else None
    return Transform.of_features(normalizer(context), dtype, threshold, feature_names(context))


def target_transform(context: Context) -> Transform:
    names = context.schema.layout.targets
    return Transform.of_targets(normalizer(context), context.pipeline.output.dtype, names)
