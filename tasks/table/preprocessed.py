"""What the entries of `[[preprocess]]` have left out, and what they found no match for."""

import operator
import os
from collections import defaultdict

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.settings.preprocess import entry_name
from batchloom.core.urls import without_secrets
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans.plan import Plan, as_plan, constant, joined
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context
from batchloom.tasks.facts import FAILS_WHERE

_FEWEST_MISSES = 0.01  # as a share of the rows: a few stray keys are only counted
_MANY_KEYS = 10


def left_out_by_where(context: Context) -> Plan:
    return left_out_by(context).having(np.not_equal, 0)


def left_out_by(context: Context) -> Plan:
    """For each row, the number of the entry whose `where` left it out, or 0."""
    blocks = [block for _, block in context.table.blocks()]
    if not any("left_out_by" in block for block in blocks):
        return constant(len(context.table), np.uint8(0))
    none = np.min_scalar_type(len(context.pipeline.preprocess)).type(0)
    return joined(
        [
            as_plan(block.array("left_out_by")) if "left_out_by" in block else constant(len(block), none)
            for block in blocks
        ]
    )


def without_filtered(context: Context, usable: Plan) -> Plan:
    """The usable rows less those that `where` left out. Tells of those, and of rows without a match."""
    facts = [block.facts for _, block in context.table.blocks()] if context.pipeline.preprocess else []
    filtered: dict[int, int] = {}
    for position, entry in enumerate(context.pipeline.preprocess):
        if entry.where and (count := sum(block["left_out"][position] for block in facts)):
            filtered[position] = count
        elif entry.join:
            _tell_of_join(context, position, facts)
    if not filtered:
        return usable
    failed = context.planner.hold(left_out_by(context))
    failed, usable = failed.where(usable, 0), usable & failed.having(operator.eq, 0)
    wheres = {position: quoted(context.pipeline.preprocess[position].where) for position in filtered}
    if not context.planner.count(usable):
        told = listed([f"{count:,} by {wheres[position]}" for position, count in filtered.items()])
        raise InputError(f"No row is left by `where`: {told}.\nCheck it. A condition on a missing value is not true.")
    for position, where in wheres.items():
        context.leave_out_rows(f"{FAILS_WHERE} {where}", failed.having(operator.eq, position + 1))
    return usable


def _tell_of_join(context: Context, position: int, blocks: list[Facts]) -> None:
    """Few matches are no doubt by themselves, as with a table of holidays. Keys that are written otherwise are one."""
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
