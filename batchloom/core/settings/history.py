"""The entries of `[[history]]`."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from batchloom.core.errors import InputError
from batchloom.core.settings.division import LastRows
from batchloom.core.settings.preprocess import Text, entries_of, too_long
from batchloom.core.settings.types import Duration, Number, OneOrMore, Positive, SettingsTable
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

_LONGEST = 2**56  # ticks, or over two thousand years: sums of a few cannot overflow
_ORDERED = ("aggregate", "derive")

Delay = Annotated[Number, Field(ge=0)] | Duration
"""A number counts in the units of a time column that is a plain counter."""
Extent = Positive | Duration | LastRows


class History(SettingsTable):
    by: OneOrMore[Text] | None = None
    """The columns of the key, by default those of the series."""
    over: Extent | Annotated[tuple[Extent, ...], Field(min_length=1)] | None = None
    delay: Delay | Annotated[tuple[Delay, ...], Field(min_length=1)] | None = None
    current: StrictBool = False
    aggregate: dict[Text, Text] = Field(default={})
    derive: dict[Text, Text] = Field(default={})

    @property
    def windows(self) -> list[tuple[str, Any, Any]]:
        """For each window: the suffix of its columns' names, its span and its delay."""
        if isinstance(self.over, tuple):
            return [(_suffix(over), over, self.delay) for over in self.over]
        if isinstance(self.delay, tuple):
            return [(_suffix(delay), self.over, delay) for delay in self.delay]
        return [("", self.over, self.delay)]

    @property
    def definitions(self) -> list[tuple[str, str]]:
        """The name of each column that the entry makes, with a text that changes whenever the column's meaning does."""
        windows = [(suffix, f"{self.by} {over} {delay} {self.current}") for suffix, over, delay in self.windows]
        made = [(name + suffix, f"{text} {how}") for name, text in self.aggregate.items() for suffix, how in windows]
        return [*made, *self.derive.items()]

    @property
    def makes(self) -> list[str]:
        return [name for name, _ in self.definitions]


def history_name(position: int) -> str:
    return f"[[history]] entry {position + 1}"


def entries_to_json(entries: Iterable[History]) -> list[dict[str, Any]]:
    """The entries as JSON. Their ordered tables become lists of pairs, so that sorting the keys changes no meaning."""
    tables = (entry.model_dump(mode="json") for entry in entries)
    return [table | {key: list(map(list, table[key].items())) for key in _ORDERED} for table in tables]


def entries_from_json(tables: Iterable[Mapping[str, Any]]) -> list[History]:
    return [History.model_validate({**table, **{key: dict(table[key]) for key in _ORDERED}}) for table in tables]


def length_of(span: float | str | None) -> float:
    """A span in seconds, or in a counter's units."""
    return parse_duration(span) if isinstance(span, str) else span or 0


def ticks_in(span: float | str | None) -> float:
    """A span in microseconds, or in a counter's units."""
    length = round(length_of(span) * 1e6) if isinstance(span, str) else length_of(span)
    return min(int(length), _LONGEST) if length == int(length) else length


def check_unit(setting: str, span: float | str, is_dated: bool) -> None:
    if isinstance(span, str) and not is_dated:
        raise InputError(
            f"{setting} = {quoted(span)} is a duration, and the time column is a plain counter.\n"
            "Give a number of the counter's units."
        )
    if is_dated and not isinstance(span, str):
        raise InputError(f'{setting} = {span:g} has no unit, and the times are dates.\nGive one, as in "{span:g}d".')


def _suffix(span: float | str | LastRows) -> str:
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
