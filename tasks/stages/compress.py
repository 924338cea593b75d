"""Count the entries that each row keeps, so that every writer knows where its share of the sparse output begins."""

from batchloom.core.kernels.indexing import steps
from batchloom.plans.plan import joined
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.stage import Stage
from batchloom.tasks.table.fields import Fields, filled_rows, indptr_of, tile_ranges

_TILES_HELD_BY_A_TASK = 4


def compress(context: Context, draft: Draft) -> None:
    """Stores `sizes`: for each source row, how many of its entries are kept."""
    fields = Fields(context)
    features, transform = filled_rows(context, fields, fields.x), fields.transform(fields.x)
    tiles = tile_ranges(context, features, indptr_of(context, fields.x))
    task_bytes = _TILES_HELD_BY_A_TASK * context.sizes.block_bytes
    (sizes,) = context.planner.of_data(
        "counting", lambda tile: [transform.kept_per_row(features.read(*tile))], tiles, task_bytes
    )
    context.put(draft, "sizes", joined(sizes))


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    estimate.sparse = True
    if entry:
        sizes = entry.array("sizes")
        estimate.values = sum(int(sizes.read(*rows).sum()) for rows in steps(len(sizes), sizes.chunk_rows)) / len(sizes)


STAGE = Stage(
    name="compress",
    compute=compress,
    reads=("catalog", "encode", "fill", "normalize"),
    wanted=lambda pipeline: pipeline.compress,
    settings=("compress",),
    refine=_refine,
)
