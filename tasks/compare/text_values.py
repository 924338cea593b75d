"""What some of the rows hold in a column that is coded block by block, such as the label or the series."""

from typing import Any

from batchloom.core.columns.vocabulary import means_missing
from batchloom.core.kernels.indexing import distinct, grouped
from batchloom.storage.cache.table import Cells
from batchloom.tasks.context import Context
from batchloom.tasks.plans.plan import Plan
from batchloom.tasks.table.files import file_codes, series_are_files

_BLOCKS_AT_A_TIME = 32  # each may hold all the values


def values_in(context: Context, column: str, chosen: Plan) -> set[str]:
    """The distinct values, without those that mean missing."""
    import pyarrow as pa

    from batchloom.core.columns import arrow

    if column == "series" and series_are_files(context):
        codes, names = file_codes(context)
        return set(
            names.filter(arrow.from_numpy(context.planner.tally(codes.where(chosen), len(names)) > 0)).to_pylist()
        )

    def used(block: Cells) -> object:
        values, codes = block.values(), distinct(block.codes()[chosen[block.rows].read()])
        codes = codes[codes >= 0]
        return values.take(arrow.from_numpy(codes[~means_missing(values)[codes]]))

    layout, found = context.inputs[0].layout, list[Any]()
    blocks = context.table.cells(layout.series_key if column == "series" else str(layout.label))
    for some in grouped([block for block in blocks if chosen[block.rows].read().any()], _BLOCKS_AT_A_TIME):
        found = [pa.concat_arrays([*found, *context.each(used, some)]).unique()]
    return set(found[0].to_pylist()) if found else set()
