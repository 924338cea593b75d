"""Fit the centre and scale of each column on the train rows. They are applied when the rows are written."""

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Normalize, Pipeline
from batchloom.core.settings.derived import fills
from batchloom.core.wording import listed, quoted
from batchloom.storage.groups import Draft
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES
from batchloom.tasks.stage import Stage
from batchloom.tasks.views.statistics import channel_axis, feature_statistics, target_statistics


def settings(pipeline: Pipeline) -> object:
    return pipeline.normalize and [pipeline.normalize.model_dump(), pipeline.compress is not None]


def fit(statistics: dict[str, Values], wanted: Normalize, centred: bool = True) -> tuple[Values, Values]:
    """The centre and scale for x = (raw - center) / scale."""
    low, high = statistics["min"], statistics["max"]
    if wanted.method == "image":
        low, high = np.zeros(len(low)), np.full(len(low), 2.0**wanted.bits - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        if wanted.method == "standard":
            center, scale = statistics["mean"], statistics["std"]
        elif wanted.method == "maxabs":
            center, scale = np.zeros(len(low)), np.maximum(np.abs(low), np.abs(high))
        else:
            center, scale = low, (high - low) / (wanted.range[1] - wanted.range[0])
        # Neither a constant column nor one without a value has a spread to divide by.
        scale = np.where((scale == 0) | (statistics["count"] == 0) & np.isnan(scale), 1.0, scale)
        center = np.where(np.isnan(center), 0.0, center - wanted.range[0] * scale)
    return (center if centred else np.zeros(len(scale))), scale


def normalize(context: Context, draft: Draft) -> None:
    """The groups `normalizer` and `statistics`, as they are published."""
    pipeline, schema = context.pipeline, context.schema
    statistics = feature_statistics(context)
    encoding = schema.encoding
    names = encoding.features if encoding else None
    if (empty := statistics["count"] == 0).any():
        context.warn(f"No train row has a value for {_columns(empty, names)}, which cannot be scaled or filled.")

    fitted = {"fill": np.nan_to_num(statistics["mean"])} if fills(pipeline) else {}
    if wanted := pipeline.normalize:
        centred = not (schema.sparse or pipeline.compress)
        fitted["center"], fitted["scale"] = fit(statistics, wanted, centred)
        if not centred and wanted.range[0] != 0:
            context.warn(
                f"normalize.range = {quoted(wanted.range)} sets only the width of the features' range: "
                "sparse rows are scaled and not shifted, so that zeros stay zeros."
            )
        if encoding:
            fitted["center"][encoding.one_hot], fitted["scale"][encoding.one_hot] = 0, 1
        _refuse_overflow(fitted["center"], fitted["scale"], names)
    dimensions = len(schema.shape)
    if (axis := channel_axis(context, dimensions)) is not None:
        fitted = {name: values.reshape(-1, *[1] * (dimensions - 1 - axis)) for name, values in fitted.items()}

    if wanted and wanted.target:
        for_targets = Normalize() if wanted.method == "image" else wanted
        fitted["target_center"], fitted["target_scale"] = fit(target_statistics(context), for_targets)
        _refuse_overflow(fitted["target_center"], fitted["target_scale"], list(schema.layout.targets))
    if "columns" in statistics:
        fitted["columns"] = statistics["columns"]
    for group, arrays in (("normalizer", fitted), ("statistics", statistics)):
        for name, values in arrays.items():
            draft.put(f"{group}/{name}", values)


def _refuse_overflow(center: Values, scale: Values, names: list[str] | None) -> None:
    if (overflowing := ~(np.isfinite(center) & np.isfinite(scale))).any():
        raise InputError(
            f"The values of {_columns(overflowing, names)} are too large to scale, even in float64.\n"
            'If they mark missing values, add them to source.missing; otherwise use normalize.method = "maxabs".'
        )


def _columns(which: Mask, names: list[str] | None) -> str:
    return listed([f"column {quoted(names[number]) if names else number}" for number in np.flatnonzero(which)])


STAGE = Stage(
    name="normalize",
    compute=normalize,
    reads=EXAMPLES,
    wanted=lambda pipeline: pipeline.normalize or fills(pipeline),
    settings=settings,
    needs=lambda estimate, pipeline: None,
)
