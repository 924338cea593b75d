"""Missing values and others that a column cannot take: which rows have them, and what becomes of those rows."""

from collections import Counter
from functools import partial

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.kernels.rows import Csr, take
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.vocabulary import are_markers
from batchloom.core.transforms.column import Column, Columns
from batchloom.core.wording import listed, quoted
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.tasks.context import Context
from batchloom.tasks.plans.plan import Plan, all_of, as_plan, constant, joined
from batchloom.tasks.views.blocks import by_block
from batchloom.tasks.views.text import TextBlock, text_blocks

_STRICT = ("drop", "error")


def missing_text(context: Context, name: str, rule: Column) -> Plan:
    return by_block(context, partial(_is_marker, rule.na_is_a_value), text_blocks(context.inputs, "category", name))


def _is_marker(na_is_a_value: bool, block: TextBlock) -> Mask:
    if block.name in block.block.facts.get("unmarked", ()):
        return block.codes() < 0
    return np.append(are_markers(block.values(), na_is_a_value), True).take(block.codes())


class Missing:
    """Of the feature columns, each under its own `on_missing`."""

    def __init__(self, context: Context, rules: Columns, usable: Plan) -> None:
        self._context, self._rules, self._usable = context, rules, usable
        self._counts: Counter[str] = Counter()
        self._complete: dict[object, list[Plan]] = {policy: [] for policy in _STRICT}

    def add(self, name: str, rows: Plan) -> None:
        self._counts[name] += self._context.planner.count(rows & self._usable)
        if self._counts[name] and (policy := self._policy(name)) in _STRICT:
            self._complete[policy].append(~rows)

    def add_numbers(self, wanted: set[str]) -> None:
        blocks = _blocks(self._context)
        if any("missing" in block for _, block, _ in blocks):
            found = [self._of_block(*located, wanted) for located in blocks]
            for policy, pieces in zip(_STRICT, zip(*found, strict=True), strict=True):
                self._complete[policy].append(~joined(pieces))

    def settle(self) -> tuple[dict[str, int], Plan]:
        """Refuse, or warn. Gives the count for each column, and the rows that are dropped."""
        context, planner = self._context, self._context.planner
        refused, dropped = (self._usable & ~all_of(self._complete[way], len(self._usable)) for way in ("error", "drop"))
        if self._under("error") and (row := planner.first(refused)) is not None:
            raise InputError(
                f"Values are missing, first in row {row:,}: {self._under('error')}.\n"
                'Fill them in, or set on_missing to "keep", "drop", "mean" or "forward".'
            )
        if kept := self._under("keep"):
            context.remark(
                "missing-values",
                f'Missing values stay NaN: {kept}. Set source.on_missing to "drop", "mean" or "forward".',
            )
        where = self._under("drop")
        count = context.leave_out_rows("rows with missing values", dropped) if where else 0
        if count and count == planner.count(self._usable):
            raise InputError(
                f"Every row has a missing value: {where}.\nAdd such columns to source.ignore, or fill them."
            )
        return {name: count for name, count in self._counts.items() if count}, dropped

    def _of_block(self, parsed: ParsedInput, block: StoredBlock, rows: slice, wanted: set[str]) -> list[Plan]:
        """Counts its missing numbers. For each strict policy, gives the rows that have one."""
        first, lacking = self._context.inputs[0].layout.numbers, [constant(len(block), False) for _ in _STRICT]
        if "missing" not in block:
            return lacking
        counts = _missing_by_column(block, self._usable[rows].read())
        counts = counts[np.array(find_columns(first, parsed.layout.numbers))] if first else counts.sum(keepdims=True)
        found = {name: int(count) for name, count in zip(first or ["x"], counts, strict=True) if count}
        self._counts.update({name: count for name, count in found.items() if name in wanted})
        for at, policy in enumerate(_STRICT):
            own = [name for name in found if name in wanted and self._policy(name) == policy]
            if own and len(own) == len(found):
                lacking[at] = as_plan(block.array("incomplete"))
            elif own:
                values = block.numbers("x").read()[:, np.array(find_columns(own, parsed.layout.numbers))]
                lacking[at] = self._context.planner.put(np.asarray(np.isnan(values).any(axis=1)))
        return lacking

    def _policy(self, name: str) -> object:
        if (rule := self._rules.get(name)) is None:
            return self._context.pipeline.source.on_missing
        return "code 0" if rule.is_coded and rule.on_missing == "keep" else rule.on_missing

    def _under(self, policy: str) -> str:
        counts = self._counts.items()
        return listed([f"{quoted(name)} {count:,}" for name, count in counts if count and self._policy(name) == policy])


def _missing_by_column(block: StoredBlock, usable: Mask) -> Values:
    """A row that is left out already, as by `where` or the range of time, lacks nothing."""
    counts = block.array("missing").read()
    if usable.all() or usable[block.array("incomplete").read()].all():
        return counts
    rows = take(block.x.read(), np.flatnonzero(usable))
    unknown = np.isnan(rows.data if isinstance(rows, Csr) else rows)
    return np.asarray(np.count_nonzero(unknown.reshape(-1, len(counts)), axis=0))


def refuse_outside_domains(context: Context, rules: Columns, usable: Plan) -> None:
    """Such as a negative amount under `apply = "log"`."""
    applied = {name: rule for name, rule in rules.items() if rule.apply}

    def check(located: tuple[ParsedInput, StoredBlock, slice]) -> None:
        parsed, block, rows = located
        for array, names in (("x", parsed.layout.numbers), ("target", parsed.layout.targets)):
            own = {
                name: at for name, at in zip(applied, find_columns(list(applied), names), strict=True) if at is not None
            }
            values: Values = block.numbers(array).read() if own else np.empty(0)
            least = np.fmin.reduce(values, axis=None, initial=0) if own else 0
            for name, at in own.items():
                if not applied[name].outside_domain(np.array([least])).any():
                    continue
                if (outside := applied[name].outside_domain(values[:, at]) & usable[rows].read()).any():
                    before = sum(map(len, parsed.blocks[: parsed.blocks.index(block)]))
                    place = f"{parsed.input.name}, data row {before + int(outside.argmax()) + 1:,}"
                    raise applied[name].domain_error(place, name, float(values[outside.argmax(), at]))

    if applied:
        context.each(check, _blocks(context))


def _blocks(context: Context) -> list[tuple[ParsedInput, StoredBlock, slice]]:
    located, end = [], 0
    for parsed in context.inputs:
        for block in parsed.blocks:
            located.append((parsed, block, slice(end, end := end + len(block))))
    return located
