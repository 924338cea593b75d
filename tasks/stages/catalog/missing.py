"""Missing values and others that a column cannot take: which rows have them, and what becomes of those rows."""

from collections import Counter
from collections.abc import Collection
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
from batchloom.tasks.table.blocks import by_block, by_rows
from batchloom.tasks.table.files import place_of
from batchloom.tasks.table.statistics import Tile, read_tile, tiles_of

_STRICT = ("drop", "error")


class Missing:
    """Of the feature columns, each under its own `on_missing`."""

    def __init__(self, context: Context, rules: Rules, usable: Plan) -> None:
        self._context, self._rules, self._usable = context, rules, usable
        self._counts: Counter[str] = Counter()
        self._complete: dict[object, list[Plan]] = {policy: [] for policy in _STRICT}

    def add(self, name: str, rows: Plan) -> None:
        self._counts[name] += self._context.planner.count(rows & self._usable)
        if self._counts[name] and (policy := self._policy(name)) in _STRICT:
            self._complete[policy].append(~rows)

    def add_numbers(self, names: list[str]) -> None:
        """The blocks know their counts. Values are read only where rows are left out, or have to be."""
        table, planner = self._context.table, self._context.planner
        counts = {name: int(count) for name, count in zip(names, table.numbers(names).missing(), strict=True) if count}
        if counts and planner.count(self._usable) < len(table):
            numbers = table.numbers(list(counts))
            tiles = tiles_of(self._context, numbers, self._usable)
            found = self._context.executor.map("counting", _count_missing, numbers, tiles)
            counts = dict(zip(counts, sum(found, np.zeros(len(counts), int)).tolist(), strict=True))
        self._counts.update(counts)
        for policy in _STRICT:
            if own := [name for name, count in counts.items() if count and self._policy(name) == policy]:
                self._complete[policy] += by_rows(self._context, _are_complete, table.numbers(own))

    def add_examples(self) -> None:
        """Where the features have no names."""
        table = self._context.table
        if any(block.facts["missing"].get("x") for _, block in table.all_blocks()):
            counts = by_block(self._context, _missing_by_row, table.examples())
            self._counts["x"] = int(sum(self._context.planner.map(np.sum, counts.where(self._usable, 0))))
            if (policy := self._policy("x")) in _STRICT:
                self._complete[policy].append(counts.having(np.equal, 0))

    def settle(self) -> tuple[dict[str, int], Plan]:
        """Refuse, or warn. Gives the count for each column, and the rows that are dropped."""
        context, planner = self._context, self._context.planner
        refused, dropped = (self._usable & ~all_of(self._complete[way], len(self._usable)) for way in ("error", "drop"))
        if self._under("error") and (row := planner.first(refused)) is not None:
            raise InputError(
                f"Values are missing, first in row {row:,}: {self._under('error')}.\n"
                'Fill them in, or set on_missing to "keep", "drop", "mean" or "forward".'
            )
        rules = context.pipeline.columns
        meant = [name for name, key in keys_for(list(self._counts), rules).items() if rules[key].on_missing == "keep"]
        if kept := self._under("keep", but=meant):
            context.remark(
                "missing-values",
                f'Missing values stay NaN: {kept}. Set source.on_missing to "drop", "mean" or "forward", or to "keep" '
                "if the model takes NaN.",
            )
        where = self._under("drop")
        count = context.leave_out_rows("rows with missing values", dropped) if where else 0
        if count and count == planner.count(self._usable):
            raise InputError(
                f"Every row has a missing value: {where}.\nAdd such columns to source.ignore, or fill them."
            )
        return {name: count for name, count in self._counts.items() if count}, dropped

    def _policy(self, name: str) -> object:
        if (rule := self._rules.get(name)) is None:
            return self._context.pipeline.source.on_missing
        return "code 0" if rule.is_coded and rule.on_missing == "keep" else rule.on_missing

    def _under(self, policy: str, but: Collection[str] = ()) -> str:
        counts = [(name, count) for name, count in self._counts.items() if name not in but]
        return listed([f"{quoted(name)} {count:,}" for name, count in counts if count and self._policy(name) == policy])


def _count_missing(numbers: Readable, tile: Tile) -> Values:
    return np.asarray(np.count_nonzero(np.isnan(dense(read_tile(numbers, tile))), axis=0))


def _are_complete(rows: Values) -> list[Mask]:
    return [np.asarray(~np.isnan(rows).any(axis=1))]


def _missing_by_row(examples: Array | CsrArray) -> Values:
    rows = examples.read()
    if isinstance(rows, Csr):
        return np.diff(offsets_of(np.isnan(rows.data))[rows.indptr])
    return np.asarray(np.count_nonzero(np.isnan(rows.reshape(len(rows), -1)), axis=1))


def refuse_outside_domains(context: Context, rules: Rules, usable: Plan) -> None:
    """Such as a negative amount under `apply = "log"`."""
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
