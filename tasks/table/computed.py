"""Which of a run's columns follow from the time and the series alone."""

from typing import TYPE_CHECKING

from batchloom.core.settings.derived import source_to_read
from batchloom.storage.cache.table import Table
from batchloom.tasks.context import Context

if TYPE_CHECKING:
    from batchloom.core.transforms.computed import Computed


def computed_of(context: Context, reading: str | None, zone: str | None) -> "Computed":
    # Imported here since they bring in Arrow.
    from batchloom.core.expressions.replay import steps_of
    from batchloom.core.transforms.computed import Computed
    from batchloom.tasks.table.lookups import obtain_lookups, read_lookup

    pipeline, layout, types = context.pipeline, context.inputs[0].layout, context.types
    lookups = {position: read_lookup(group) for position, group in obtain_lookups(context).items()}
    kinds = {name: context.table.kind(name) for name in layout.named}
    source = source_to_read(pipeline).model_copy(update={"kinds": kinds, "spelt": types.spelt, "timezone": types.zone})
    steps = steps_of(pipeline.preprocess, pipeline.source.time)
    return Computed(steps, lookups, types.kinds, layout, source, str(reading), zone)


def horizon_joins(context: Context) -> list[int] | None:
    """None where `future` needs rows of the source. Else the joins that have a match for most rows.

    Where such a table has no row ahead, it has run out or the series has ended. A list of holidays is no such table.
    """
    schema = context.schema
    if not (schema.layout.future and schema.layout.time) or (context.pipeline.history and context.pipeline.resample):
        return None
    if not computed_of(context, schema.time_format, schema.grid.zone).gives_future(
        context.pipeline.resample, schema.grid
    ):
        return None
    surplus: dict[int, int] = {}
    for _, block in Table.of(context.files).blocks(lambda block: "joins" in block.facts):
        for position, (looked_up, unmatched, _) in block.facts.get("joins", {}).items():
            surplus[int(position)] = surplus.get(int(position), 0) + looked_up - 2 * unmatched
    return [position for position, count in surplus.items() if count > 0]
