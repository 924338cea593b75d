"""Count the entries that each row keeps, so that every writer knows where its share of the sparse output begins."""

import numpy as np

from batchloom.core.kernels.indexing import Index
from batchloom.core.settings import Pipeline
from batchloom.core.transforms.transform import Transform
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context
from batchloom.tasks.stages.fill import filled_features
from batchloom.tasks.views.features import Readable, tiles
from batchloom.tasks.views.fitted import feature_transform

_TILES_HELD_BY_A_TASK = 4


def settings(pipeline: Pipeline) -> object:
    return pipeline.compress and pipeline.compress.threshold


def compress(context: Context, draft: Draft) -> Facts:
    """`sizes`: by source row."""
    features = filled_features(context)
    shared = features, feature_transform(context, "float64")
    ranges = tiles(context, features, context.catalog.read_if_present("indptr"))
    sizes = context.pool.map("counting", _count, shared, ranges, _TILES_HELD_BY_A_TASK * context.sizes.block_bytes)
    draft.put("sizes", np.concatenate(sizes))
    return {}


def _count(shared: tuple[Readable, Transform], tile: tuple[int, int]) -> Index:
    features, transform = shared
    return transform.kept_per_row(features.read(*tile))
