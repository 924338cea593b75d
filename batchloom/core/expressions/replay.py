"""Replays the entries in their order, for a run and for serving alike, and finds those that a column depends on."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.expressions.calling import FunctionCall
from batchloom.core.expressions.code import Function
from batchloom.core.expressions.joining import Lookup, join
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.settings.preprocess import Entry, entry_name

if TYPE_CHECKING:
    from batchloom.core.expressions.expressions import Expression


@dataclass(frozen=True)
class Step:
    """An entry, or one name of a `derive`."""

    position: int
    entry: Entry
    derives: str | None = None
    time: tuple[str, ...] = ()
    """The source's time columns, which a join with `as_of` reads."""

    @property
    def expression(self) -> "Expression | None":
        if self.entry.join or self.entry.call:
            return None
        # Imported here since it brings in DuckDB.
        from batchloom.core.expressions.expressions import parse

        if self.entry.derive and self.derives:
            return parse(self.entry.derive[self.derives], f"{entry_name(self.position)}, {self.derives}")
        return parse(str(self.entry.where), f"{entry_name(self.position)}, where")

    @property
    def reads(self) -> Sequence[str]:
        """The columns that the step reads. Empty for a function, which may read anything."""
        return self.expression.columns if self.expression else (*self.entry.on, *self.time)

    def makes(self, lookups: Mapping[int, Lookup]) -> Sequence[str]:
        if self.position in lookups:
            return lookups[self.position].added
        return [self.derives] if self.derives else []


def steps_of(entries: Iterable[Entry], time: Sequence[str | int]) -> list[Step]:
    return [
        Step(position, entry, name, tuple(map(str, time if entry.as_of else ())))
        for position, entry in enumerate(entries)
        for name in entry.derive or [None]
    ]


@dataclass
class Replay:
    lookups: Mapping[int, Lookup]
    """The joined tables. They and the functions go by the position of their entries."""
    functions: Mapping[int, Function]
    calls: dict[int, FunctionCall] = field(default_factory=dict)
    is_trial: bool = False

    def __call__(self, steps: Sequence[Step], rows: EntryRows) -> bool:
        """Run the steps. Returns False if it stopped at a function, since no row was left to show its columns."""
        for batch in _batches(steps, rows):
            if (step := batch[0]).expression:
                self._evaluate(batch, rows)
            elif step.entry.join:
                join(rows, self.lookups[step.position], step.position, step.entry)
            else:
                call = self.calls.setdefault(step.position, FunctionCall(step.position, step.entry))
                if not call.apply(self.functions[step.position], rows):
                    return False
        return True

    def _evaluate(self, batch: list[Step], rows: EntryRows) -> None:
        from batchloom.core.expressions.evaluation import evaluate

        expressions = [expression for step in batch if (expression := step.expression)]
        results = evaluate(expressions, rows, self.is_trial)
        for step, expression, values in zip(batch, expressions, results, strict=True):
            if step.derives:
                rows.put(step.derives, values)
            elif pa.types.is_boolean(values.type) or pa.types.is_integer(values.type) or pa.types.is_null(values.type):
                rows.leave_out(step.position, ~arrow.is_true(values.cast(pa.bool_())))
            else:
                raise expression.mistake(f"it gives {values.type}, not true or false.\nCompare it with something.")


def _batches(steps: Sequence[Step], rows: EntryRows) -> Iterator[list[Step]]:
    """Group the steps that can share a query: none needs another's result, or follows a `where` that spares it rows."""
    batch: list[Step] = []
    for step in steps:
        made, expression = {column_key(each.derives or "") for each in batch}, step.expression
        is_apart = expression and all(rows.find(name) and column_key(name) not in made for name in expression.columns)
        if batch and not (batch[-1].derives and is_apart):
            yield batch
            batch = []
        batch.append(step)
    if batch:
        yield batch


def needed_steps(
    steps: Sequence[Step],
    lookups: Mapping[int, Lookup],
    unread: Sequence[set[str]],
    wanted: Collection[str],
    filters: bool,
) -> list[tuple[Step, list[str]]]:
    """The steps that the wanted columns depend on, each with the needed ones of the columns that it makes.

    A function always runs. It needs every column that is made before it, but for `unread[position]`.
    """
    needed, chosen = column_keys(wanted), []
    spared: set[str] | None = None
    for step in reversed(steps):
        makes = step.makes(lookups)
        needed |= set() if spared is None else column_keys(makes) - spared
        used = [name for name in makes if column_key(name) in needed]
        if step.entry.call:
            spared = unread[step.position] if spared is None else spared & unread[step.position]
        if used or step.entry.call or (filters and step.entry.where):
            needed = needed - column_keys(makes) | column_keys(step.reads)
            chosen.append((step, used))
    return chosen[::-1]


@dataclass
class Lineage:
    """Which source columns each derived column is made from, as far as the expressions tell."""

    made: dict[str, set[str]] = field(default_factory=dict)
    """The source columns of each derived one. All the names are `column_key`s."""
    keys: dict[str, set[str]] = field(default_factory=dict)
    """The source columns of each joined one's key. A joined column reveals its key, but is not revealed by it."""

    @classmethod
    def of(cls, steps: Sequence[Step], lookups: Mapping[int, Lookup]) -> "Lineage":
        lineage = cls()
        for step in steps:
            if step.derives and step.expression:
                lineage.add(step.derives, step.expression.columns)
            elif step.entry.join:
                lineage.keys |= dict.fromkeys(map(column_key, step.makes(lookups)), lineage._revealed(step.entry.on))
        return lineage

    def add(self, name: str, reads: Iterable[str]) -> None:
        self.made[column_key(name)] = self._origins(reads)

    def sharing(self, columns: Iterable[str], answers: Iterable[str]) -> list[str]:
        """The `columns` that share a source column with one of the `answers`."""
        of_answers = self._origins(answers)
        return [name for name in columns if self._revealed([name]) & of_answers]

    def _revealed(self, names: Iterable[str]) -> set[str]:
        origins = self._origins(names)
        return origins.union(*(self.keys.get(origin, ()) for origin in origins))

    def _origins(self, names: Iterable[str]) -> set[str]:
        return {origin for key in map(column_key, names) for origin in self.made.get(key, {key})}
