"""The entries of `[[history]]`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from batchloom.core.settings.division import LastRows
from batchloom.core.settings.preprocess import Text, entries_of, too_long
from batchloom.core.settings.types import Duration, Number, OneOrMore, Positive, Table
from batchloom.core.units import parse_duration

Delay = Annotated[Number, Field(ge=0)] | Duration
"""A number counts in the units of a time column that is a plain counter."""
Span = Positive | Duration | LastRows


class History(Table):
    by: OneOrMore[Text] | None = None
    """By default the series."""
    over: Span | Annotated[tuple[Span, ...], Field(min_length=1)] | None = None
    delay: Delay | Annotated[tuple[Delay, ...], Field(min_length=1)] | None = None
    current: StrictBool = False
    aggregate: dict[Text, Text] = Field(default={})
    derive: dict[Text, Text] = Field(default={})

    @property
    def windows(self) -> list[tuple[str, Any, Any]]:
        """Each one's ending of the names, its span and its delay."""
        if isinstance(self.over, tuple):
            return [(_ending(over), over, self.delay) for over in self.over]
        if isinstance(self.delay, tuple):
            return [(_ending(delay), self.over, delay) for delay in self.delay]
        return [("", self.over, self.delay)]

    @property
    def makes(self) -> list[str]:
        return [*(name + ending for name in self.aggregate for ending, _, _ in self.windows), *self.derive]


def history_name(position: int) -> str:
    return f"[[history]] entry {position + 1}"


def length_of(span: float | str | None) -> float:
    """In seconds, or in a counter's units."""
    return parse_duration(span) if isinstance(span, str) else span or 0


def _ending(span: float | str | LastRows) -> str:
    return f"_{span.rows}" if isinstance(span, LastRows) else "_" + str(span).removesuffix(".0").replace(" ", "")


def _fault_of(entry: History) -> str | None:
    if not entry.aggregate:
        return 'aggregate is required.\nName what to compute, as in aggregate = { spent = "sum(amount)" }.'
    if isinstance(entry.over, tuple) and isinstance(entry.delay, tuple):
        return "only one of over and delay may be a list.\nWrite an entry for each delay."
    if entry.current and any(length_of(delay) for _, _, delay in entry.windows):
        return "current = true ends a window at its row, and delay ends it earlier.\nRemove one of them."
    if any(isinstance(over, str) and not length_of(over) for _, over, _ in entry.windows):
        return "over holds no time.\nGive a longer span, or remove it for all the past."
    return too_long([*entry.aggregate.values(), *entry.derive.values()])


Histories = Annotated[tuple[History, ...], BeforeValidator(entries_of("history", History, _fault_of))]
