"""The rows that are left out before there are examples, as repeats or by a `where`, and the record of why."""

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import offsets_of
from batchloom.core.kernels.randomness import random_keys
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans.ordering import mark, take
from batchloom.plans.plan import Plan, as_plan, constant, joined, repeated
from batchloom.storage.groups import Draft, digest
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.facts import FAILS_WHERE, OUTSIDE_RANGE, REPEATED, TOO_YOUNG, facts_of
from batchloom.tasks.table.blocks import file_offsets, place_of, series_are_files
from batchloom.tasks.table.identity import equal_rows, has_ids, id_columns, read_values, row_keys
from batchloom.tasks.table.preprocessed import report_unmatched

_ASKED_FOR = (TOO_YOUNG, OUTSIDE_RANGE, FAILS_WHERE, REPEATED)
_MEND_OR_FILTER = "Mend the data, fill what is missing, or leave such rows out with a `where`."


def record_left_out(context: Context, draft: Draft, rows: int) -> None:
    """Store `left_out`: for each row 0, or the number of its reason among the stage's sorted reasons, from 1."""
    if not context.left_out_rows:
        return
    reasons = sorted(context.notes.left_out)
    codes = constant(rows, np.min_scalar_type(len(reasons)).type(0))
    for reason, mask in context.left_out_rows.items():
        codes = codes.where(~mask, reasons.index(reason) + 1)
    context.put(draft, "left_out", codes)


def left_out_by_row(context: Context) -> tuple[list[str], Plan | None]:
    """The sorted reasons, and the array `left_out`, by source row. Under `[resample]` it is that stage's."""
    stage = "resample" if "resample" in context.entries else "catalog"
    codes = context.plan_if_present(stage, "left_out")
    return [] if codes is None else sorted(facts_of(context.entries[stage], Notes).left_out), codes


def leave_out_repeats(context: Context, readable: Plan, subsets: dict[str, tuple[int, int]]) -> Plan | None:
    """Leave out the rows of a copied file, or with a repeated id, within each subset. Gives their mask, if any."""
    rows = readable & _in_copied_files(context)
    count = context.leave_out_rows(f"{REPEATED} file", rows)
    if has_ids(context):
        of_subset = repeated(offsets_of([stop - start for start, stop in subsets.values()]))
        keys = row_keys(context)
        keys = context.planner.keep(keys.map(random_keys, of_subset)) if len(subsets) > 1 else keys
        by_id = _with_repeated_ids(context, keys.where(readable & ~rows, 0))
        count, rows = count + context.leave_out_rows(f"{REPEATED} id", by_id), rows | by_id
    return context.planner.keep(rows) if count else None


def _in_copied_files(context: Context) -> Plan:
    contents = [(each.subset, each.hash, digest(each.input.settings)) for each in context.inputs]
    # Under on_repeat = "last", a copy undoes the corrections that came before it.
    numbered = list(enumerate(contents))[:: 1 if context.pipeline.source.on_repeat == "last" else -1]
    kept = {content: number for number, content in numbered}
    if len(kept) == len(contents) or series_are_files(context):
        return constant(len(context.table), False)
    is_copy = np.array([kept[content] != number for number, content in enumerate(contents)])
    return repeated(file_offsets(context)).through(is_copy)


def _with_repeated_ids(context: Context, keys: Plan) -> Plan:
    planner, on_repeat = context.planner, context.pipeline.source.on_repeat
    if (found := equal_rows(context, "ids", keys)) is None:
        return constant(len(keys), False)
    if on_repeat == "error":
        values = read_values(context)
        differs = ~take(planner, values, found.places).equals(take(planner, values, found.firsts))
        if (at := planner.first(differs)) is not None:
            first, row = (int(plan.item(at)) for plan in (found.firsts, found.places))
            raise InputError(
                f"{counted(planner.count(differs), 'row has', 'rows have')} an earlier row's id, and other values: "
                f"{_id_of(context, row)} is in {place_of(context, first)}, and in {place_of(context, row)}.\n"
                'If later rows correct earlier ones, set source.on_repeat = "last". If they are other rows, '
                "add to source.id the columns that tell them apart."
            )
    kept = found.lasts if on_repeat == "last" else found.firsts
    return mark(planner, planner.select(found.places, ~found.places.equals(kept)), len(keys))


def _id_of(context: Context, row: int) -> str:
    cells = (
        next(block for block in context.table.cells(name) if row < block.rows.stop) for name in id_columns(context)
    )
    return listed([f"{column.name} = {quoted(str(column.exact()[row - column.start].as_py()))}" for column in cells])


def left_out_by_where(context: Context) -> Plan:
    return _failed_entry(context).having(np.not_equal, 0)


def _failed_entry(context: Context) -> Plan:
    """For each row, the number of the entry whose `where` left it out, or 0."""
    blocks, name = [block for _, block in context.table.blocks()], "left_out_by"
    if not any(name in block for block in blocks):
        return constant(len(context.table), np.uint8(0))
    none = np.min_scalar_type(len(context.pipeline.preprocess)).type(0)
    return joined([as_plan(block.array(name)) if name in block else constant(len(block), none) for block in blocks])


def without_filtered(context: Context, usable: Plan) -> Plan:
    """The usable rows less those that a `where` left out. It reports those, and the rows that no join matched."""
    facts = [block.facts for _, block in context.table.blocks()] if context.pipeline.preprocess else []
    filtered: dict[int, int] = {}
    for position, entry in enumerate(context.pipeline.preprocess):
        if entry.where and (count := sum(block["left_out"][position] for block in facts)):
            filtered[position] = count
        elif entry.join:
            report_unmatched(context, position, facts)
    if not filtered:
        return usable
    failed = context.planner.hold(_failed_entry(context))
    failed, usable = failed.where(usable, 0), usable & failed.equals(0)
    wheres = {position: quoted(context.pipeline.preprocess[position].where) for position in filtered}
    if not context.planner.count(usable):
        told = listed([f"{count:,} by {wheres[position]}" for position, count in filtered.items()])
        raise InputError(f"No row is left by `where`: {told}.\nCheck it. A condition on a missing value is not true.")
    for position, where in wheres.items():
        context.leave_out_rows(f"{FAILS_WHERE} {where}", failed.equals(position + 1))
    return usable


def doubt_losses(context: Context, rows: int, fix: str = _MEND_OR_FILTER) -> None:
    """Doubts a stage that leaves out most of the rows that the settings ask for."""
    lost = {reason: count for reason, count in context.notes.left_out.items() if not reason.startswith(_ASKED_FOR)}
    rows -= sum(count for reason, count in context.notes.left_out.items() if reason not in lost)
    if 2 * sum(lost.values()) > rows:
        causes = listed([f"{count:,} {reason}" for reason, count in lost.items()])
        context.remark("lost-rows", f"Most of the {rows:,} rows are left out: {causes}. {fix}")
