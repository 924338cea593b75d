"""The entries as they are computed: each aggregate taken apart into its function and what it is taken of."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from batchloom.core.expressions.engine import enclosed, in_quotes
from batchloom.core.expressions.errors import EntryError
from batchloom.core.expressions.expressions import Expression, parse
from batchloom.core.history.frames import Frame
from batchloom.core.kernels.aggregates import DISTINCT, FUNCTIONS, OF_NUMBERS
from batchloom.core.settings.history import History, from_key, history_name
from batchloom.core.wording import quoted

_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|--[^\n]*""")
_CALL = re.compile(r"\s*(\w+)\s*\(\s*(distinct\b)?", re.IGNORECASE)
_FILTER = re.compile(r"\s*(?:filter\s*\(\s*where\b(.*)\)\s*)?", re.IGNORECASE | re.DOTALL)


class Argument(NamedTuple):
    expression: Expression | None
    """None for `count(*)`."""
    function: str
    """`count`, `sum`, `last` or `DISTINCT`, each for the functions that need their values in the same form."""

    @classmethod
    def of_column(cls, name: str) -> "Argument":
        return cls(parse(in_quotes(name), name), "last")

    @property
    def reads(self) -> tuple[str, ...]:
        return self.expression.columns if self.expression else ()

    @property
    def column(self) -> str | None:
        """The column that is taken as it stands, and so needs no query."""
        text = self.expression.text if self.expression else ""
        return next((name for name in self.reads if text in (name, in_quotes(name))), None)


class Aggregate(NamedTuple):
    names: tuple[str, ...]
    """One for each frame."""
    function: str
    argument: int


@dataclass(frozen=True)
class Entry:
    place: str
    by: tuple[str, ...]
    frames: tuple[Frame, ...]
    arguments: tuple[Argument, ...]
    aggregates: tuple[Aggregate, ...]
    derived: Mapping[str, Expression]
    zone: str | None = None
    """On whose clocks whole days are counted."""

    @classmethod
    def of(cls, position: int, settings: History, zone: str | None = None) -> "Entry":
        place, arguments, aggregates = history_name(position), dict[object, Argument](), []
        for name, text in settings.aggregate.items():
            function, inner = _taken_apart(text, f"{place}, {name}")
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
        """The columns that its keys and its aggregates read."""
        return [*self.by, *(name for each in self.arguments for name in each.reads)]

    @property
    def expressions(self) -> list[Expression]:
        return [*(each.expression for each in self.arguments if each.expression), *self.derived.values()]

    @property
    def reads(self) -> list[str]:
        return [*self.by, *(name for each in self.expressions for name in each.columns)]


def saved_entries(saved: Mapping[str, Any], zone: str | None) -> list[Entry]:
    """The entries that `resolve` has given as JSON."""
    return [Entry.of(position, each, zone) for position, each in enumerate(from_key(saved["entries"]))]


def _taken_apart(text: str, place: str) -> tuple[str, str | None]:
    """The function, and an expression that is missing where the filter fails."""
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
