"""Missing values and others that a column cannot take: which rows have them, and what becomes of those rows."""

from functools import partial

import numpy as np

from batchloom.core.columns.names import keys_for
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.kernels.rows import Csr, dense
from batchloom.core.transforms.column import Column, Rules
from batchloom.core.wording import listed, quoted
from batchloom.plans.plan import Plan, all_of
from batchloom.storage.arrays import Array
from batchloom.storage.groups import CsrArray
from batchloom.tasks.context import Context
from batchloom.tasks.mover.rows import Readable
from batchloom.tasks.table.blocks import by_block, by_rows, place_of
from batchloom.tasks.table.statistics import Tile, read_tile, tiles_of


def handle_missing(
    context: Context, rules: Rules, features: tuple[str, ...], lacking: dict[str, Plan], judged: Plan
) -> tuple[dict[str, int], Plan]:
    """Refuses, drops or warns, by each feature's `on_missing`. Gives each one's count, and the rows that are dropped.

    `lacking`: by column, the rows without a value, for all but the columns of plain numbers.
    """
    planner, table = context.planner, context.table
    counts = {name: planner.count(lacking[name] & judged) for name in features if name in lacking}
    if features:
        wanted = set(features) - set(context.inputs[0].layout.static)
        counts |= _count_numbers(context, [name for name in context.inputs[0].layout.numbers if name in wanted], judged)
    elif any(block.facts["missing"].get("x") for _, block in table.all_blocks()):
        by_row = by_block(context, _missing_by_row, table.examples())
        counts, lacking = {"x": int(sum(planner.map(np.sum, by_row.where(judged, 0))))}, {"x": by_row > 0}
    counts = {name: count for name, count in counts.items() if count}

    def under(policy: str) -> list[str]:
        return [name for name in counts if _policy_of(context, rules, name) == policy]

    def told(names: list[str]) -> str:
        return listed([f"{quoted(name)} {counts[name]:,}" for name in names])

    def incomplete(names: list[str]) -> Plan:
        complete = [~lacking[name] for name in names if name in lacking]
        if numbers := [name for name in names if name not in lacking]:
            complete += by_rows(context, lambda rows: [np.asarray(~np.isnan(rows).any(axis=1))], table.numbers(numbers))
        return judged & ~all_of(complete, len(judged))

    if (names := under("error")) and (row := planner.first(incomplete(names))) is not None:
        raise InputError(
            f"Values are missing, first in row {row:,}: {told(names)}.\n"
            'Fill them in, or set on_missing to "keep", "drop", "mean" or "forward".'
        )
    written = context.pipeline.columns
    meant = {name for name, key in keys_for(list(counts), written).items() if written[key].on_missing == "keep"}
    if names := [name for name in under("keep") if name not in meant]:
        context.remark(
            "missing-values",
            f'Missing values stay NaN: {told(names)}. Set source.on_missing to "drop", "mean" or "forward", or to '
            '"keep" if the model takes NaN.',
        )
    dropped = incomplete(names := under("drop"))
    if names and context.leave_out_rows("rows with missing values", dropped) == planner.count(judged):
        raise InputError(
            f"Every row has a missing value: {told(names)}.\nAdd such columns to source.ignore, or fill them."
        )
    return counts, dropped


def _policy_of(context: Context, rules: Rules, name: str) -> object:
    if (rule := rules.get(name)) is None:
        return context.pipeline.source.on_missing
    return "code 0" if rule.is_coded and rule.on_missing == "keep" else rule.on_missing


def _count_numbers(context: Context, names: list[str], judged: Plan) -> dict[str, int]:
    """The blocks know their counts of missing values. The values are read only where some rows are not judged."""
    table = context.table
    counts = {name: int(count) for name, count in zip(names, table.numbers(names).missing(), strict=True) if count}
    if not counts or context.planner.count(judged) == len(table):
        return counts
    numbers = table.numbers(list(counts))
    found = context.executor.map("counting", _count_missing, numbers, tiles_of(context, numbers, judged))
    return dict(zip(counts, sum(found, np.zeros(len(counts), int)).tolist(), strict=True))


def _count_missing(numbers: Readable, tile: Tile) -> Values:
    return np.asarray(np.count_nonzero(np.isnan(dense(read_tile(numbers, tile))), axis=0))


def _missing_by_row(examples: Array | CsrArray) -> Values:
    rows = examples.read()
    if isinstance(rows, Csr):
        return np.diff(offsets_of(np.isnan(rows.data))[rows.indptr])
    return np.asarray(np.count_nonzero(np.isnan(rows.reshape(len(rows), -1)), axis=1))


def refuse_outside_domains(context: Context, rules: Rules, usable: Plan) -> None:
    """Refuses a value that its column's function does not take, such as a negative amount under `apply = "log"`."""
    layout = context.inputs[0].layout
    names = [name for name in dict.fromkeys((*layout.numbers, *layout.targets)) if name in rules and rules[name].apply]
    if not names:
        return
    numbers = context.table.numbers(names)
    (outside,) = by_rows(context, partial(_outside_domains, [rules[name] for name in names]), numbers)
    if (row := context.planner.first(outside & usable)) is not None:
        for name, value in zip(names, numbers.read(row, row + 1)[0], strict=True):
            if rules[name].outside_domain(np.array(value)):
                raise rules[name].domain_error(place_of(context, row), name, float(value))


def _outside_domains(rules: list[Column], rows: Values) -> list[Mask]:
    outside, least = np.zeros(len(rows), bool), np.array(np.fmin.reduce(rows, axis=None))
    for at, rule in enumerate(rules):
        if rule.outside_domain(least):
            outside |= rule.outside_domain(rows[:, at])
    return [outside]
