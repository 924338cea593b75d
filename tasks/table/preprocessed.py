"""What the entries of `[[preprocess]]` have left out, and what they found no match for."""

import operator
import os

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.settings.preprocess import entry_name
from batchloom.core.urls import without_secrets
from batchloom.core.wording import counted, listed, quoted
from batchloom.tasks.context import Context
from batchloom.tasks.facts import FAILS_WHERE
from batchloom.tasks.plans.plan import Plan, as_plan, constant, joined


def left_out_by_where(context: Context) -> Plan:
    return left_out_by(context).having(np.not_equal, 0)


def left_out_by(context: Context) -> Plan:
    """For each row, the number of the entry whose `where` left it out, or 0."""
    blocks = [block for _, block in context.table.blocks()]
    if not any("left_out_by" in block for block in blocks):
        return constant(len(context.table), np.uint8(0))
    none = np.min_scalar_type(len(context.pipeline.preprocess)).type(0)
    return joined(
        [as_plan(own.array("left_out_by")) if "left_out_by" in own else constant(len(own), none) for own in blocks]
    )


def without_filtered(context: Context, usable: Plan) -> Plan:
    """The usable rows less those that `where` left out. Tells of those, and of rows without a match."""
    facts = [block.facts for _, block in context.table.blocks()] if context.pipeline.preprocess else []
    filtered: dict[int, int] = {}
    for position, entry in enumerate(context.pipeline.preprocess):
        if entry.where and (count := sum(own["left_out"][position] for own in facts)):
            filtered[position] = count
        elif entry.join:
            joins = [own["joins"][str(position)] for own in facts if str(position) in own["joins"]]
            _tell_of_join(context, position, os.path.basename(without_secrets(entry.join)), joins)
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


def _tell_of_join(context: Context, position: int, table: str, joins: list[tuple[int, int, str | None]]) -> None:
    """`joins`: for each block, as in `Rows.joins`."""
    if not (count := sum(unmatched for _, unmatched, _ in joins)):
        return
    key = next(key for _, _, key in joins if key)
    context.notes.unmatched[f"{table} (entry {position + 1})"] = f"{counted(count, 'row')}, the first with {key}"
    if count == sum(looked_up for looked_up, _, _ in joins):
        context.remark(
            "unmatched-rows",
            f"{entry_name(position)} found no match for any of {counted(count, 'row')}. The first has {key}. "
            "Check that both tables write their keys alike.",
        )
