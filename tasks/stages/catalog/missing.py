"""Missing values and others that a column cannot take: which rows have them, and what becomes of those rows."""

from collections import Counter

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.kernels.rows import Csr, take
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.vocabulary import are_markers
from batchloom.core.transforms.column import Column, Columns
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage.cache.parsed import ParsedInput, StoredBlock
from batchloom.tasks.context import Context
from batchloom.tasks.views.text import TextBlock, text_blocks

_STRICT = ("drop", "error")


def missing_text(context: Context, name: str, rule: Column) -> Mask:
    def look(block: TextBlock) -> Mask:
        return np.append(are_markers(block.values(), rule.na_is_a_value), True).take(block.codes())

    return np.concatenate(context.each(look, text_blocks(context.inputs, "category", name)))


class Missing:
    """Of the feature columns, each under its own `on_missing`."""

    def __init__(self, context: Context, rules: Columns, usable: Mask) -> None:
        self._context, self._rules, self._usable = context, rules, usable
        self._counts: Counter[str] = Counter()
        self._rows = {policy: np.zeros(len(usable), bool) for policy in _STRICT}

    def add(self, name: str, rows: Mask) -> None:
        self._counts[name] += int(np.count_nonzero(rows & self._usable))
        if (policy := self._policy(name)) in _STRICT:
            self._rows[str(policy)] |= rows & self._usable

    def add_numbers(self, wanted: set[str]) -> None:
        first = self._context.inputs[0].layout.numbers
        for parsed, block, rows in _blocks(self._context):
            if "missing" not in block:
                continue
            counts = _missing_by_column(block, self._usable[rows])
            counts = (
                counts[np.array(find_columns(first, parsed.layout.numbers))] if first else counts.sum(keepdims=True)
            )
            found = {name: int(count) for name, count in zip(first or ["x"], counts, strict=True) if count}
            self._counts.update({name: count for name, count in found.items() if name in wanted})
            for policy in _STRICT:
                own = [name for name in found if name in wanted and self._policy(name) == policy]
                if own and len(own) == len(found):
                    self._rows[policy][rows] |= block.array("incomplete").read()
                elif own:
                    values = block.array("x").read()[:, np.array(find_columns(own, parsed.layout.numbers))]
                    self._rows[policy][rows] |= np.isnan(values).any(axis=1)

    def settle(self) -> dict[str, int]:
        """Refuse, warn, or mark rows as unusable. Gives the count for each column."""
        context, usable = self._context, self._usable
        if (refused := self._rows["error"] & usable).any():
            raise InputError(
                f"Values are missing, first in row {int(refused.argmax()):,}: {self._under('error')}.\n"
                'Fill them in, or set on_missing to "keep", "drop", "mean" or "forward".'
            )
        if kept := self._under("keep"):
            context.warn(f'Missing values stay NaN: {kept}. Set source.on_missing to "drop", "mean" or "forward".')
        dropped, where = int((usable & self._rows["drop"]).sum()), self._under("drop")
        warning = f"Dropped {counted(dropped, 'row')} with missing values: {where}."
        context.notes.leave_out("rows with missing values", dropped, warning)
        usable &= ~self._rows["drop"]
        if dropped and not usable.any():
            raise InputError(
                f"Every row has a missing value: {where}.\nAdd such columns to source.ignore, or fill them."
            )
        return {name: count for name, count in self._counts.items() if count}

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
    if usable.all():
        return counts
    rows = take(block.x.read(), np.flatnonzero(usable))
    unknown = np.isnan(rows.data if isinstance(rows, Csr) else rows)
    return np.asarray(np.count_nonzero(unknown.reshape(-1, len(counts)), axis=0))


def refuse_outside_domains(context: Context, rules: Columns, usable: Mask) -> None:
    """Such as a negative amount under `apply = "log"`."""
    applied = {name: rule for name, rule in rules.items() if rule.apply}

    def check(located: tuple[ParsedInput, StoredBlock, slice]) -> None:
        parsed, block, rows = located
        for array, names in (("x", parsed.layout.numbers), ("target", parsed.layout.targets)):
            own = {
                name: at for name, at in zip(applied, find_columns(list(applied), names), strict=True) if at is not None
            }
            values: Values = block.array(array).read() if own else np.empty(0)
            for name, at in own.items():
                if (outside := applied[name].outside_domain(values[:, at]) & usable[rows]).any():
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
