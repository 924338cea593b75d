"""What later stages need of `[[preprocess]]`: unmatched rows, columns that can be computed ahead, and its record."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from batchloom.core.columns.names import column_keys, list_of
from batchloom.core.settings.derived import has_entries, source_to_read, ways_with_missing
from batchloom.core.settings.preprocess import Entry, entry_name, split_call
from batchloom.core.urls import without_any_secrets, without_secrets
from batchloom.core.wording import counted
from batchloom.storage.cache.table import Table
from batchloom.storage.groups import Draft, Facts
from batchloom.storage.sources.code import logic_hash
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import merged_codes

if TYPE_CHECKING:
    from batchloom.core.transforms.computed import Computed

_FEWEST_MISSES = 0.01  # as a share of the rows: a few stray keys are only counted
_MANY_KEYS = 10

_TYPING = {"type", "time_format"}


def report_unmatched(context: Context, position: int, blocks: list[Facts]) -> None:
    """Count the rows that a join did not match, and doubt keys that the two tables spell differently.

    Few matches are no doubt by themselves, as with a table of holidays.
    """
    entry, looked_up, count, first = context.pipeline.preprocess[position], 0, 0, None
    rows_by_key = defaultdict[str, float](float)  # estimated from each block's sample
    for block in (block for block in blocks if str(position) in block["joins"]):
        rows, unmatched, key = block["joins"][str(position)]
        looked_up, count, first = looked_up + rows, count + unmatched, first or key
        for key in filter(None, sample := block["unmatched_keys"].get(str(position), ())):
            rows_by_key[key] += unmatched / len(sample)
    if not count:
        return
    place, table = entry_name(position), os.path.basename(without_secrets(str(entry.join)))
    context.notes.unmatched[f"{table} (entry {position + 1})"] = f"{counted(count, 'row')}, the first with {first}"
    if count == looked_up:
        found = f"{place} found no match for any of {counted(count, 'row')}. The first has {first}."
        context.remark("unmatched-rows", f"{found} Check that both tables write their keys alike.")
    elif count >= _FEWEST_MISSES * looked_up:
        # Imported here since they bring in Arrow.
        from batchloom.core.expressions.joining import told_key
        from batchloom.tasks.table.lookups import obtain_lookups, read_lookup

        alike = read_lookup(obtain_lookups(context)[position]).look_alikes(list(rows_by_key))
        lost = round(sum(rows_by_key[key] for key in alike))
        if lost > looked_up - count or (len(alike) >= _MANY_KEYS and 2 * lost > count):
            ours, theirs = (told_key(entry.on, key) for key in next(iter(alike.items())))
            context.remark(
                "unmatched-rows",
                f"{place} found no match for {count:,} of {looked_up:,} rows. About {lost:,} of them would match but "
                f"for letter case or leading zeros: a row has {ours}, and {table} has {theirs}. "
                "Write the keys alike, or derive them with lower() or lpad() first.",
            )


def computed_of(context: Context, reading: str | None, zone: str | None) -> "Computed":
    """The columns that follow from the time and the series alone, and so can be computed for a step without rows."""
    # Imported here since they bring in Arrow.
    from batchloom.core.expressions.replay import steps_of
    from batchloom.core.transforms.computed import Computed
    from batchloom.tasks.table.lookups import read_lookups

    pipeline, layout, types = context.pipeline, context.inputs[0].layout, context.types
    lookups = read_lookups(context)
    kinds = {name: context.table.kind(name) for name in layout.named}
    source = source_to_read(pipeline).model_copy(update={"kinds": kinds, "spelt": types.spelt, "timezone": types.zone})
    steps = steps_of(pipeline.preprocess, pipeline.source.time)
    return Computed(steps, lookups, types.kinds, layout, source, str(reading), zone)


def horizon_joins(context: Context) -> list[int] | None:
    """The joins that match most rows, or None where `future` cannot be computed without rows of the source.

    Where such a table has no row ahead, it has run out or the series has ended. A list of holidays is no such table.
    """
    if (computed := _computed_future(context)) is None:
        return None
    # Imported here since it brings in Arrow.
    from batchloom.core.transforms.computed import CONSTANTS

    return _usually_matching(context) + [CONSTANTS] * (computed.constants is not None)


def _computed_future(context: Context) -> "Computed | None":
    schema = context.schema
    if not (schema.layout.future and schema.layout.time) or (context.pipeline.history and context.pipeline.resample):
        return None
    computed = computed_of(context, schema.time_format, schema.grid.zone)
    if not computed.gives_future(context.pipeline.resample, schema.grid):
        computed = replace(computed, constants=_constants(context, computed.ingredients_of_future()))
    return computed if computed.gives_future(context.pipeline.resample, schema.grid) else None


def _constants(context: Context, names: list[str]) -> Any:
    """A table of each series' name and its values of the named source columns that never change within it."""
    import pyarrow as pa

    from batchloom.core.columns import arrow

    table, layout = Table.of(context.files), context.files[0].layout
    if not (names and layout.series and all(map(table.tallies, layout.series_columns))):
        return None
    planner, as_parsed = context.planner.for_at_least(len(table)), Table([span[:1] for span in table.spans])
    series, keys = merged_codes(context, table.cells(layout.series_key))
    columns = {"": keys.cast(pa.string())}
    for name in names:
        codes, values = merged_codes(context, as_parsed.cells(name))
        owners = series.where(codes >= 0)
        most = planner.by_code(np.maximum, owners, codes, np.full(len(keys), -1, codes.dtype))
        if (planner.by_code(np.minimum, owners, codes, most.copy()) == most).all():
            columns[name] = values.cast(pa.string()).take(arrow.from_numpy(most, most < 0))
    return pa.table(columns)


def _usually_matching(context: Context) -> list[int]:
    """The positions of the joins that match most rows."""
    surplus: dict[int, int] = {}
    for _, block in Table.of(context.files).blocks(lambda block: "joins" in block.facts):
        for position, (looked_up, unmatched, _) in block.facts.get("joins", {}).items():
            surplus[int(position)] = surplus.get(int(position), 0) + looked_up - 2 * unmatched
    return [position for position, count in surplus.items() if count > 0]


def record_preprocessing(context: Context, draft: Draft) -> Facts:
    """Put what serving needs of the joined tables into the version, and give its attributes about the entries.

    `core/expressions/serving.py` reads both.
    """
    pipeline = context.pipeline
    if not has_entries(pipeline):
        return {}
    # Imported here since they bring in Arrow.
    from batchloom.core.columns import ipc
    from batchloom.core.expressions.replay import needed_steps, steps_of
    from batchloom.core.transforms.computed import CONSTANTS
    from batchloom.tasks.table.lookups import read_lookups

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
        "logic": logic_hashes(context),
        "usually_matching": _usually_matching(context),
    }
    wanted = [*_served_columns(context), *filter(None, [facts["examples"]])]
    if pipeline.history:
        history = context.entries["history"].facts["history"]
        saved["history"] = {key: history[key] for key in history if key != "layout"}
        wanted += [*history["kinds"], *context.schema.layout.time]
    lookups = read_lookups(context)
    steps, spared = steps_of(pipeline.preprocess, pipeline.source.time), [column_keys(each) for each in unread]
    for step, used in needed_steps(steps, lookups, spared, wanted, bool(pipeline.window or pipeline.history)):
        if lookup := lookups.get(step.position):
            draft.put(f"joined/{step.position}", ipc.to_bytes(lookup.with_only(used)))
    if pipeline.window and (computed := _computed_future(context)) and computed.constants is not None:
        draft.put(f"joined/{CONSTANTS}", ipc.to_bytes(computed.constants))
    ingredients = [{"path": each.name, "hash": each.hash} for each in context.surveyed[0].ingredients]
    return {"preprocessing": saved, "ingredients": ingredients}


def logic_hashes(context: Context) -> list[str]:
    """The `logic_hash` of each function that the entries call."""
    return [logic_hash(each.code) for each in context.surveyed[0].ingredients if each.code]


def _described(entry: Entry, unread: Sequence[str]) -> Facts:
    if entry.call:
        return {"call": split_call(entry.call)[1], "args": without_any_secrets(entry.args), "unread": unread}
    if entry.join:
        how = entry.model_dump(mode="json", include={"as_of", "within", "on_repeat"}, exclude_defaults=True)
        return {"join": os.path.basename(without_secrets(entry.join)), "on": list(entry.on)} | how
    return {"derive": [list(each) for each in entry.derive.items()]} if entry.derive else {"where": entry.where}


def _served_columns(context: Context) -> list[str]:
    """The columns that serving reads: the inputs, any that order the rows, and any that tell past from future."""
    pipeline, layout = context.pipeline, context.schema.layout
    names = list(context.schema.features)
    if pipeline.window or "forward" in ways_with_missing(pipeline):
        names += [*layout.series_columns, *layout.time]
    if pipeline.window:
        names += layout.targets or ([*layout.encoded_targets, layout.label or ""][:1] if layout.future else [])
    return [*names, *map(list_of, names)]
