"""One record of plain values on its way through `[[history]]`, without Arrow."""

import datetime
import math
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR
from batchloom.core.columns.kinds import TIMES, Kind
from batchloom.core.history.columns import WHOLE, result_kinds
from batchloom.core.history.entries import Argument, Entry
from batchloom.core.kernels.aggregates import NO_INTEGER
from batchloom.core.kernels.clock import from_local
from batchloom.reading.serving.past import Past
from batchloom.reading.serving.plain import NotPlainError
from batchloom.reading.serving.plain_entries import WHERE, PlainEntries, Record

_EPOCH = datetime.datetime(1970, 1, 1)
_TICK = datetime.timedelta(microseconds=1)


class PlainHistory:
    """Raises `NotPlainError` where the entries, or a record's values, need the general way."""

    def __init__(self, past: Past, kept: Sequence[tuple[Sequence[Argument], Sequence[Kind]]]) -> None:
        """`kept`: by entry, the arguments that it keeps, and what each is aggregated as."""
        recipe = past.recipe
        self._entries = PlainEntries(
            recipe, past.server, [*recipe.columns, *past.kinds, *past.series, *recipe.layout.time], True
        )
        self._unanswered = dict.fromkeys(past.given_answers)
        kind, self._time = self._entries.reader(recipe.layout.time_key)
        is_dated, reading = kind in TIMES, recipe.saved["input"]["time_format"]
        if recipe.source.time_format or reading != (ISO if is_dated else COUNTER) or kind in ("text", "codes"):
            raise NotPlainError
        self._time_name, self._is_zoned = recipe.layout.time_key, kind == "zoned"
        self._is_local = recipe.grid.zone not in (None, "UTC")
        self._zone = recipe.grid.zone if kind != "zoned" else None
        self._tick = self._from_clocks if is_dated else int if past.saved["ticks"] == "int64" else float
        self._series = self._key(past.series)
        self._id = self._key(past.ids) if past.ids else lambda values: None
        self._steps = [self._step(entry, *own) for entry, own in zip(past.entries, kept, strict=True)]

    def __call__(self, record: Mapping[str, Any]) -> "PlainRow":
        values = self._entries({**self._unanswered, **record})
        if (time := self._time(values)) is None or not all(values[name] for name in values if name.startswith(WHERE)):
            raise NotPlainError
        if self._series(values) is None:
            raise NotPlainError
        # Times with an offset and times on local clocks are told apart by the parser.
        if self._is_local and _has_offset(record.get(self._time_name)) != self._is_zoned:
            raise NotPlainError
        return PlainRow(values, self._tick(time), self._id(values), self._steps)

    def _from_clocks(self, moment: datetime.date) -> int:
        return int(from_local(np.array(_ticks(moment)), self._zone)) if self._zone else _ticks(moment)

    def _key(self, names: Sequence[str]) -> Callable[[Record], str | None]:
        readers = [self._entries.reader(name) for name in names]
        if any(kind not in ("integer", "text", "codes") for kind, _ in readers):
            raise NotPlainError

        def key(values: Record) -> str | None:
            parts = [read(values) for _, read in readers]
            return None if None in parts else ITEM_SEPARATOR.join(map(str, parts))

        return key

    def _step(self, entry: Entry, arguments: Sequence[Argument], kinds: Sequence[Kind]) -> "_Step":
        readers = [self._argument(*own) for own in zip(arguments, kinds, strict=True)]
        key, made = self._key(entry.by), list(zip(entry.aggregated, result_kinds(entry, kinds), strict=True))
        for name, kind in made:
            self._entries.add(name, kind)
        return _Step(key, readers, made, [self._entries.derive(*own) for own in entry.derived.items()])

    def _argument(self, argument: Argument, kind: Kind) -> Callable[[Record], Any]:
        if argument.expression is None:
            return lambda values: 1.0
        name = argument.column or "\0argument"
        derive = None if argument.column else self._entries.derive(name, argument.expression)
        own_kind, read = self._entries.reader(name)
        if own_kind == "float32" and not derive:  # whose value would have to be rounded first
            return lambda values: math.nan if (value := read(values)) is None else array("f", [value])[0]
        pack: Any = {"text": _plain_text, "number": float}.get(kind, _ticks if kind in TIMES else int)
        pack = (lambda value: 1.0) if argument.function == "count" and own_kind not in ("number", "float32") else pack
        missing = NO_INTEGER if kind in WHOLE else None if kind == "text" else math.nan

        def packed(values: Record) -> Any:
            if derive:
                derive(values)
            return missing if (value := read(values)) is None else pack(value)

        return packed


@dataclass(frozen=True)
class _Step:
    key: Callable[[Record], str | None]
    arguments: Sequence[Callable[[Record], Any]]
    made: Sequence[tuple[str, Kind]]
    derived: Sequence[Callable[[Record], None]]


@dataclass
class PlainRow:
    values: Record
    time: float | None
    id: str | None
    _steps: Sequence[_Step]

    def read(self, number: int) -> tuple[str | None, list[Any]]:
        step = self._steps[number]
        return step.key(self.values), [read(self.values) for read in step.arguments]

    def put(self, number: int, results: list[Any] | None) -> None:
        step = self._steps[number]
        for at, (name, kind) in enumerate(step.made):
            self.values[name] = None if results is None else _unpacked(results[at], kind)
        for derive in step.derived:
            derive(self.values)


def _ticks(moment: datetime.date) -> int:
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return (moment.replace(tzinfo=None) - (moment.utcoffset() or 0 * _TICK) - _EPOCH) // _TICK


def _has_offset(value: Any) -> bool:
    return bool(re.search("[-+Z]", value[10:]) if isinstance(value, str) else getattr(value, "tzinfo", None))


def _plain_text(value: Any) -> str:
    if not (isinstance(value, str) and value.isascii() and value == value.strip()):
        raise NotPlainError
    return value


def _unpacked(value: Any, kind: Kind) -> Any:
    if kind not in WHOLE:
        return value if kind == "text" or math.isfinite(value) else None
    if value == NO_INTEGER or kind == "integer":
        return None if value == NO_INTEGER else value
    if kind == "flag":
        return bool(value)
    moment = _EPOCH + value * _TICK
    return moment.date() if kind == "date" else moment.replace(tzinfo=datetime.UTC if kind == "zoned" else None)
