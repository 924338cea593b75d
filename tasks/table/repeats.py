"""Rows that have come twice: those of a file with another's content, and those with another's id."""

import operator

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import offsets_of
from batchloom.core.kernels.randomness import random_keys
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans.matching import equals
from batchloom.plans.ordering import mark, take
from batchloom.plans.plan import Plan, constant, repeated
from batchloom.storage.groups import digest
from batchloom.tasks.context import Context
from batchloom.tasks.facts import REPEATED
from batchloom.tasks.table.files import file_offsets, place_of, series_are_files
from batchloom.tasks.table.identity import has_ids, id_columns, read_values, row_keys


def leave_out_repeats(context: Context, readable: Plan, subsets: dict[str, tuple[int, int]]) -> Plan | None:
    """Gives a mask of the repeats, if there are any. The files of each subset are compared among themselves."""
    rows = readable & _in_copied_files(context)
    count = context.leave_out_rows(f"{REPEATED} file", rows)
    if has_ids(context):
        of_subset = repeated(offsets_of([stop - start for start, stop in subsets.values()]))
        keys = row_keys(context).map(random_keys, of_subset).where(readable & ~rows, 0)
        by_id = _with_repeated_ids(context, context.planner.keep(keys))
        count, rows = count + context.leave_out_rows(f"{REPEATED} id", by_id), rows | by_id
    return context.planner.keep(rows) if count else None


def _in_copied_files(context: Context) -> Plan:
    contents = [(each.subset, each.hash, digest(each.input.settings)) for each in context.inputs]
    firsts = {content: number for number, content in reversed(list(enumerate(contents)))}
    if len(firsts) == len(contents) or series_are_files(context):
        return constant(len(context.table), False)
    is_copy = np.array([firsts[content] != number for number, content in enumerate(contents)])
    return repeated(file_offsets(context)).through(is_copy)


def _with_repeated_ids(context: Context, keys: Plan) -> Plan:
    planner, on_repeat = context.planner, context.pipeline.source.on_repeat
    if (found := equals(planner, keys)) is None:
        return constant(len(keys), False)
    if on_repeat == "error":
        values = read_values(context)
        differs = take(planner, values, found.places).map(operator.ne, take(planner, values, found.firsts))
        if (at := planner.first(differs)) is not None:
            first, row = (int(plan.read(at, at + 1)[0]) for plan in (found.firsts, found.places))
            raise InputError(
                f"{counted(planner.count(differs), 'row has', 'rows have')} an earlier row's id, and other values: "
                f"{_id_of(context, row)} is in {place_of(context, first)}, and in {place_of(context, row)}.\n"
                'If later rows correct earlier ones, set source.on_repeat = "last". If they are other rows, '
                "add to source.id the columns that tell them apart."
            )
    kept = found.lasts if on_repeat == "last" else found.firsts
    return mark(planner, planner.select(found.places, found.places.map(operator.ne, kept)), len(keys))


def _id_of(context: Context, row: int) -> str:
    cells = (
        next(block for block in context.table.cells(name) if row < block.rows.stop) for name in id_columns(context)
    )
    return listed([f"{column.name} = {quoted(str(column.exact()[row - column.start].as_py()))}" for column in cells])
