"""Count the entries that each row keeps, so that every writer knows where its share of the sparse output begins."""

from functools import partial

from batchloom.core.kernels.indexing import Index, steps
from batchloom.core.transforms.transform import Transform
from batchloom.plans.plan import joined
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.fields import Fields, filled_rows, indptr_of, tile_ranges

_TILES_HELD_BY_A_TASK = 4


def compress(context: Context, draft: Draft) -> None:
    """`sizes`: by source row."""
    fields = Fields(context)
    features = filled_rows(context, fields, fields.x)
    count = partial(_count, features, fields.transform(fields.x))
    ranges = tile_ranges(context, features, indptr_of(context, fields.x))
    held = _TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    (sizes,) = context.planner.of_data("counting", count, ranges, held)
    context.put(draft, "sizes", joined(sizes))


def _count(features: Readable, transform: Transform, tile: tuple[int, int]) -> list[Index]:
    return [transform.kept_per_row(features.read(*tile))]


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.sparse = True
    if entry:
        sizes = entry.array("sizes")
        estimate.values = sum(int(sizes.read(*own).sum()) for own in steps(len(sizes), sizes.chunk_rows)) / len(sizes)


STAGE = Stage(
    name="compress",
    compute=compress,
    reads=("catalog", "encode", "fill", "normalize"),
    wanted=lambda pipeline: pipeline.compress,
    settings=("compress",),
    refine=_refine,
)
