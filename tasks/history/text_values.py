"""What some of the rows hold in a column that is coded block by block, such as the label or the series."""

from typing import Any

from batchloom.core.kernels.indexing import distinct, grouped, offsets_of, ranges
from batchloom.core.tables.vocabulary import means_missing
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.tasks.context import Context
from batchloom.tasks.plans.plan import Plan
from batchloom.tasks.views.files import file_codes, series_are_files

_BLOCKS_AT_A_TIME = 32  # each may hold all the values


def blocks_with(context: Context, chosen: Plan) -> list[tuple[StoredBlock, Plan, int]]:
    """The blocks that hold any chosen row, each with its share of the mask and the number of its input."""
    blocks = [(block, number) for number, parsed in enumerate(context.inputs) for block in parsed.blocks]
    masks = (chosen[start:stop] for start, stop in ranges(offsets_of([len(block) for block, _ in blocks])))
    return [(block, mask, number) for (block, number), mask in zip(blocks, masks, strict=True) if mask.read().any()]


def values_in(context: Context, column: str, chosen: Plan) -> set[str]:
    """The distinct values, without those that mean missing."""
    import pyarrow as pa

    from batchloom.core.tables import arrow

    if column == "series" and series_are_files(context):
        codes, names = file_codes(context)
        return set(
            names.filter(arrow.from_numpy(context.planner.tally(codes.where(chosen), len(names)) > 0)).to_pylist()
        )

    def used(each: tuple[StoredBlock, Plan, int]) -> object:
        block, mask, _ = each
        values, codes = block.values(column), distinct(block.array(f"{column}/codes").read()[mask.read()])
        codes = codes[codes >= 0]
        return values.take(arrow.from_numpy(codes[~means_missing(values)[codes]]))

    found: list[Any] = []
    for blocks in grouped(blocks_with(context, chosen), _BLOCKS_AT_A_TIME):
        found = [pa.concat_arrays([*found, *context.each(used, blocks)]).unique()]
    return set(found[0].to_pylist()) if found else set()
