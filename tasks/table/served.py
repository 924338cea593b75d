"""What a version holds of `[[preprocess]]`, for its transform."""

from batchloom.core.columns.names import column_key, list_of
from batchloom.core.settings.derived import has_entries, source_to_read, ways_with_missing
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context


def record_preprocessing(context: Context, draft: Draft) -> Facts:
    """Puts what serving needs of the joined tables into the version, and gives its attributes about the entries."""
    pipeline = context.pipeline
    if not has_entries(pipeline):
        return {}
    # Imported here since they bring in Arrow.
    from batchloom.core.columns import ipc
    from batchloom.core.expressions.lineage import needed_steps
    from batchloom.core.expressions.replay import steps_of
    from batchloom.core.expressions.serving import describe
    from batchloom.tasks.table.lookups import obtain_lookups, put_bytes, read_lookup

    kinds, facts = context.types.kinds, context.files[0].added[0].facts
    in_order = {name: kinds[name] for name in facts["in_file"] if name in kinds} | kinds
    described = describe(
        pipeline.preprocess,
        in_order,
        source_to_read(pipeline).model_copy(update={"timezone": context.types.zone}),
        facts["unread"],
    )
    unread = [set(map(column_key, own.get("unread", ()))) for own in described["entries"]]
    lookups = {position: read_lookup(group) for position, group in obtain_lookups(context).items()}
    wanted = [*_served_columns(context), *filter(None, [facts["examples"]])]
    if pipeline.history:
        history = context.entries["history"].facts["history"]
        described["history"] = {key: history[key] for key in history if key != "layout"}
        wanted += [*history["kinds"], *context.schema.layout.time]
    filters = bool(pipeline.window or pipeline.history)
    for step, used in needed_steps(
        steps_of(pipeline.preprocess, pipeline.source.time), lookups, unread, wanted, filters
    ):
        if step.entry.join:
            table = lookups[step.position].table
            table = table.drop_columns([name for name in lookups[step.position].added if name not in used])
            put_bytes(draft, f"joined/{step.position}", ipc.to_bytes(table))
    return {
        "preprocessing": described | {"examples": facts["examples"]},
        "ingredients": [{"path": each.name, "hash": each.hash} for each in context.surveyed[0].ingredients],
    }


def _served_columns(context: Context) -> list[str]:
    """The inputs, what puts rows in order where that matters, and what tells a series' past from its future."""
    pipeline, layout = context.pipeline, context.schema.layout
    names = list(context.schema.features)
    if pipeline.window or "forward" in ways_with_missing(pipeline):
        names += [*layout.series_columns, *layout.time]
    if pipeline.window:
        names += layout.targets or ([*layout.encoded_targets, layout.label or ""][:1] if layout.future else [])
    return [*names, *map(list_of, names)]
