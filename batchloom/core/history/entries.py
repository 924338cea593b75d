"""The entries of `[[history]]` as they are computed: their aggregates, keys and delays, and what they may not read."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.errors import EntryError
from batchloom.core.expressions.engine import enclosed, in_quotes
from batchloom.core.expressions.expressions import Expression, parse
from batchloom.core.expressions.joining import Lookup
from batchloom.core.expressions.replay import Lineage, Step
from batchloom.core.history.frames import Frame
from batchloom.core.kernels.aggregates import DISTINCT, FUNCTIONS, OF_NUMBERS
from batchloom.core.settings.history import History, entries_from_json, entries_to_json, history_name, length_of
from batchloom.core.wording import quoted

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*""")
_CALL = re.compile(r"\s*(\w+)\s*\(\s*(distinct\b)?", re.IGNORECASE)
_FILTER = re.compile(r"\s*(?:filter\s*\(\s*where\b(.*)\)\s*)?", re.IGNORECASE | re.DOTALL)


class Argument(NamedTuple):
    expression: Expression | None
    """What is aggregated, or None for `count(*)`."""
    function: str
    """The form that the values are needed in, named by a function that needs it: count, sum, last or `DISTINCT`."""

    @classmethod
    def of_column(cls, name: str) -> "Argument":
        return cls(parse(in_quotes(name), name), "last")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.expression.columns if self.expression else ()

    @property
    def column(self) -> str | None:
        """The column's name, where the argument is just a column, and so needs no query."""
        text = self.expression.text if self.expression else ""
        return next((name for name in self.reads if text in (name, in_quotes(name))), None)


class Aggregate(NamedTuple):
    names: tuple[str, ...]
    """The columns that it makes, one for each frame."""
    function: str
    argument: int
    """The position among the entry's `arguments`."""


@dataclass(frozen=True)
class HistoryEntry:
    place: str
    by: tuple[str, ...]
    frames: tuple[Frame, ...]
    arguments: tuple[Argument, ...]
    aggregates: tuple[Aggregate, ...]
    derived: Mapping[str, Expression]
    zone: str | None = None
    """The time zone in which whole days are counted."""

    @classmethod
    def of(cls, position: int, settings: History, zone: str | None = None) -> "HistoryEntry":
        place, arguments, aggregates = history_name(position), dict[object, Argument](), []
        for name, text in settings.aggregate.items():
            function, inner = _parse_aggregate(text, f"{place}, {name}")
            form = function if function in ("count", DISTINCT) else "sum" if function in OF_NUMBERS else "last"
            arguments.setdefault((inner, form), Argument(parse(inner, f"{place}, {name}") if inner else None, form))
            names = tuple(name + ending for ending, _, _ in settings.windows)
            aggregates.append(Aggregate(names, function, list(arguments).index((inner, form))))
        frames = tuple(Frame.of(over, delay, settings.current) for _, over, delay in settings.windows)
        derived = {name: parse(text, f"{place}, {name}") for name, text in settings.derive.items()}
        return cls(place, settings.by or (), frames, tuple(arguments.values()), tuple(aggregates), derived, zone)

    @property
    def aggregated(self) -> list[str]:
        return [name for each in self.aggregates for name in each.names]

    @property
    def are_counts(self) -> list[bool]:
        return [each.function in ("count", DISTINCT) for each in self.aggregates for _ in each.names]

    @property
    def makes(self) -> list[str]:
        return [*self.aggregated, *self.derived]

    @property
    def sweeps(self) -> list[str]:
        """The columns that the entry's keys and aggregates read, in other rows too."""
        return [*self.by, *(name for each in self.arguments for name in each.reads)]

    @property
    def expressions(self) -> list[Expression]:
        return [*(each.expression for each in self.arguments if each.expression), *self.derived.values()]

    @property
    def reads(self) -> list[str]:
        return [*self.by, *(name for each in self.expressions for name in each.columns)]


def saved_entries(saved: Mapping[str, Any], zone: str | None) -> list[HistoryEntry]:
    """Load the entries from the JSON that `resolve` returned."""
    return [HistoryEntry.of(position, each, zone) for position, each in enumerate(entries_from_json(saved["entries"]))]


def with_history(
    steps: Sequence[Step], lookups: Mapping[int, Lookup], entries: Sequence[HistoryEntry], answers: Collection[str]
) -> Lineage:
    """The lineage of every column. An aggregate holds nothing of the row that gets it, unless it is `current`."""
    lineage, predicted = Lineage.of(steps, lookups), column_keys(answers)
    for entry in entries:
        for each in entry.aggregates:
            for name in each.names:
                lineage.add(name, entry.arguments[each.argument].reads if entry.frames[0].current else ())
                lineage.made[column_key(name)] |= predicted & {column_key(name)}
        for name, expression in entry.derived.items():
            lineage.add(name, expression.columns)
    return lineage


def resolve(
    histories: Sequence[History],
    label_delay: float | str | None,
    steps: Sequence[Step],
    lookups: Mapping[int, Lookup],
    layout: Layout,
) -> dict[str, Any]:
    """Give each entry its key and its delay, refuse any that would give an answer away, and return them as JSON.

    Beside the entries stand `answers`, the columns that reveal their row's label or target, and `telling`, which says
    for each entry whether it carries an answer to other rows.
    """
    entries = [HistoryEntry.of(*each) for each in enumerate(histories)]
    made = {column_key(name) for entry in entries for name in entry.makes}
    for name in (name for name in (*layout.time, *layout.series_columns) if column_key(name) in made):
        raise EntryError(f"[[history]] makes {quoted(name)}, and needs it as the time or the series.\nRename it.")
    labels = [layout.label] if layout.label else []
    lineage = with_history(steps, lookups, entries, answers := layout.answers)
    parts_of_answers, carriers = _needed_by(answers, entries), set[str]()
    saved, telling = [], []
    for entry, settings in zip(entries, histories, strict=True):
        delay = settings.delay
        for each in entry.aggregates:
            reads = entry.arguments[each.argument].reads
            revealing = lineage.sharing(reads, answers)
            if revealing and settings.current and parts_of_answers.isdisjoint(map(column_key, each.names)):
                raise EntryError(
                    f"{entry.place}: {each.names[0]} reads {quoted(revealing[0])}, and with current = true it would "
                    "give each row's answer away.\nRemove current, or move this aggregate to an entry without it."
                )
            if (revealing := lineage.sharing(reads, labels)) and not settings.current:
                delay = _delay_of_labels(entry, settings, label_delay, revealing[0])
        for name in lineage.sharing(entry.by, answers):
            raise EntryError(f"{entry.place}: by = {quoted(name)} would give each row's answer away.\nRemove it.")
        telling.append(bool(lineage.sharing(entry.sweeps, answers) or carriers & column_keys(entry.sweeps)))
        if telling[-1] or carriers & column_keys(entry.reads):
            carriers |= column_keys(entry.makes)
        by = layout.series_columns if settings.by is None else settings.by
        saved.append(settings.model_copy(update={"by": by, "delay": delay}))
    read = [*(name for step in steps for name in step.reads), *(name for entry in entries for name in entry.reads)]
    of_answers = sorted(column_keys(lineage.sharing([*read, *answers], answers)))
    return {"entries": entries_to_json(saved), "answers": of_answers, "telling": telling}


def _needed_by(names: Collection[str], entries: Sequence[HistoryEntry]) -> set[str]:
    """The named columns, and those that the entries derive them from."""
    needed = column_keys(names)
    for name, expression in reversed([each for entry in entries for each in entry.derived.items()]):
        needed |= column_keys(expression.columns) if column_key(name) in needed else set()
    return needed


def _delay_of_labels(entry: HistoryEntry, settings: History, label_delay: float | str | None, column: str) -> Any:
    if settings.delay is None and label_delay is None:
        raise EntryError(
            f"{entry.place} reads the label, by way of {quoted(column)}, and labels are seldom known at once.\n"
            'Set source.label_delay to how long one takes, as in "7d", or to "0s".'
        )
    for _, _, delay in settings.windows:
        if delay is not None and length_of(delay) < length_of(label_delay):
            raise EntryError(
                f"{entry.place} reads labels after delay = {quoted(delay)}, and they are known only after "
                f"source.label_delay = {quoted(label_delay)}.\nRaise the delay, or remove it."
            )
    return label_delay if settings.delay is None else settings.delay


def _parse_aggregate(text: str, place: str) -> tuple[str, str | None]:
    """Split an aggregate into its function and its argument, which is made missing where its filter fails."""
    bare, call, depth = _QUOTED.sub(lambda found: "_" * len(found[0]), text), _CALL.match(text), 0
    end = next(
        (at for at, mark in enumerate(bare) if (depth := depth + (mark == "(") - (mark == ")")) == 0 and mark == ")"), 0
    )
    rest, function = _FILTER.fullmatch(text, end + 1), call[1].lower() if call else ""
    if not (call and end and rest and function in FUNCTIONS) or (call[2] and function != "count"):
        raise EntryError(
            f"{place} = {quoted(text)}: it is not one aggregate.\nWrite {', '.join(FUNCTIONS)} or count(distinct …) "
            "of an expression, perhaps with filter (where …). Combine aggregates in `derive`."
        )
    inner, function = text[call.end() : end].strip(), DISTINCT if call[2] else function
    counts_rows = (function, inner) == ("count", "*")
    for part in filter(None, [None if counts_rows else inner or " ", rest[1]]):
        parse(part, place)  # so that a mistake is told in the user's own words
    if rest[1]:
        return function, f"case when {enclosed(rest[1].strip())} then {enclosed('1' if counts_rows else inner)} end"
    return function, None if counts_rows else inner
