"""What a version holds of `[[preprocess]]`, for its transform. `core/expressions/serving.py` reads it."""

import os
from collections.abc import Sequence

from batchloom.core.columns.names import column_key, list_of
from batchloom.core.settings.derived import has_entries, source_to_read, ways_with_missing
from batchloom.core.settings.preprocess import Entry, split_call
from batchloom.core.urls import without_any_secrets, without_secrets
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context

_TYPING = {"type", "time_format"}


def record_preprocessing(context: Context, draft: Draft) -> Facts:
    """Put what serving needs of the joined tables into the version, and give its attributes about the entries."""
    pipeline = context.pipeline
    if not has_entries(pipeline):
        return {}
    # Imported here since they bring in Arrow.
    from batchloom.core.columns import ipc
    from batchloom.core.expressions.lineage import needed_steps
    from batchloom.core.expressions.replay import steps_of
    from batchloom.tasks.table.lookups import obtain_lookups, read_lookup

    kinds, facts, source = context.types.kinds, context.files[0].added[0].facts, source_to_read(pipeline)
    reading = source.model_dump(mode="json", include={"missing", "decimal", "time", "time_format"})
    declared = {key: rule.model_dump(include=_TYPING) for key, rule in source.columns.items() if rule.type}
    unread = [facts["unread"].get(str(position), []) for position in range(len(pipeline.preprocess))]
    # Lists of pairs where the order counts, since that of JSON's keys may change.
    saved: Facts = {
        "entries": list(map(_described, pipeline.preprocess, unread)),
        "columns": [[name, kinds[name]] for name in dict.fromkeys([*facts["in_file"], *kinds]) if name in kinds],
        "source": reading | {"timezone": context.types.zone, "columns": declared},
        "examples": facts["examples"],
    }
    wanted = [*_served_columns(context), *filter(None, [facts["examples"]])]
    if pipeline.history:
        history = context.entries["history"].facts["history"]
        saved["history"] = {key: history[key] for key in history if key != "layout"}
        wanted += [*history["kinds"], *context.schema.layout.time]
    lookups = {position: read_lookup(group) for position, group in obtain_lookups(context).items()}
    steps, spared = steps_of(pipeline.preprocess, pipeline.source.time), [set(map(column_key, each)) for each in unread]
    for step, used in needed_steps(steps, lookups, spared, wanted, bool(pipeline.window or pipeline.history)):
        if lookup := lookups.get(step.position):
            draft.put(f"joined/{step.position}", ipc.to_bytes(lookup.with_only(used)))
    ingredients = [{"path": each.name, "hash": each.hash} for each in context.surveyed[0].ingredients]
    return {"preprocessing": saved, "ingredients": ingredients}


def _described(entry: Entry, unread: Sequence[str]) -> Facts:
    if entry.call:
        return {"call": split_call(entry.call)[1], "args": without_any_secrets(entry.args), "unread": unread}
    if entry.join:
        how = entry.model_dump(mode="json", include={"as_of", "within", "on_repeat"}, exclude_defaults=True)
        return {"join": os.path.basename(without_secrets(entry.join)), "on": list(entry.on)} | how
    return {"derive": [list(each) for each in entry.derive.items()]} if entry.derive else {"where": entry.where}


def _served_columns(context: Context) -> list[str]:
    """The inputs, what puts rows in order where that matters, and what tells a series' past from its future."""
    pipeline, layout = context.pipeline, context.schema.layout
    names = list(context.schema.features)
    if pipeline.window or "forward" in ways_with_missing(pipeline):
        names += [*layout.series_columns, *layout.time]
    if pipeline.window:
        names += layout.targets or ([*layout.encoded_targets, layout.label or ""][:1] if layout.future else [])
    return [*names, *map(list_of, names)]
