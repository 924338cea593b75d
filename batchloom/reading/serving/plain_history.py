"""One record of plain values on its way through `[[history]]`, without Arrow."""

import datetime
import math
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import COUNTER, ISO
from batchloom.core.columns.kinds import TIMES, Kind
from batchloom.core.history.columns import WHOLE, result_kinds
from batchloom.core.history.entries import Argument
from batchloom.core.kernels.aggregates import NO_INTEGER
from batchloom.core.kernels.clock import from_local
from batchloom.reading.serving.past import Past
from batchloom.reading.serving.plain import NotPlainError
from batchloom.reading.serving.plain_entries import WHERE, PlainEntries, Record
from batchloom.reading.serving.trails import Id, Staged, Trails

_EPOCH = datetime.datetime(1970, 1, 1)
_TICK = datetime.timedelta(microseconds=1)


class PlainHistory:
    """`[[history]]` for one record. It raises `NotPlainError` where the entries or values need the general way."""

    def __init__(self, past: Past, trails: Sequence[Trails]) -> None:
        recipe = past.recipe
        wanted = [*recipe.columns, *past.kinds, *past.series, *recipe.layout.time]
        self._entries = PlainEntries(recipe, past.server, wanted, True)
        self._unanswered = dict.fromkeys(past.given_answers)
        kind, self._time = self._entries.reader(recipe.layout.time_key)
        is_dated, reading = kind in TIMES, recipe.saved["input"]["time_format"]
        if recipe.source.time_format or reading != (ISO if is_dated else COUNTER) or kind in ("text", "codes"):
            raise NotPlainError
        self._time_name, self._is_zoned = recipe.layout.time_key, kind == "zoned"
        self._is_local = recipe.grid.zone not in (None, "UTC")
        self._zone = recipe.grid.zone if kind != "zoned" else None
        self._tick = self._from_clocks if is_dated else int if past.saved["ticks"] == "int64" else float
        self._series = self._entries.key_reader(past.series)
        self._id = self._entries.key_reader(past.ids) if past.ids else lambda values: None
        self._observers = list(map(self._observer, trails))

    def __call__(self, record: Mapping[str, Any]) -> tuple[Record, float, Staged]:
        """Return the record's values with those that the entries make, its tick, and what it adds to the past."""
        values = self._entries({**self._unanswered, **record})
        is_kept = all(values[name] for name in values if name.startswith(WHERE))
        if (time := self._time(values)) is None or not is_kept or self._series(values) is None:
            raise NotPlainError
        # Times with an offset and times on local clocks are told apart by the parser.
        if self._is_local and _has_offset(record.get(self._time_name)) != self._is_zoned:
            raise NotPlainError
        tick, id, staged = self._tick(time), self._id(values), Staged()
        for observe in self._observers:
            observe(values, tick, id, staged)
        return values, tick, staged

    def _from_clocks(self, moment: datetime.date) -> int:
        return int(from_local(np.array(_ticks(moment)), self._zone)) if self._zone else _ticks(moment)

    def _observer(self, trails: Trails) -> Callable[[Record, float, Id, Staged], None]:
        entry, readers = trails.entry, list(map(self._argument, trails.arguments, trails.kinds))
        key = self._entries.key_reader(entry.by)
        made = list(zip(entry.aggregated, result_kinds(entry, trails.kinds), strict=True))
        for name, kind in made:
            self._entries.add(name, kind)
        derived = [self._entries.derive(name, expression) for name, expression in entry.derived.items()]

        def observe(values: Record, tick: float, id: Id, staged: Staged) -> None:
            aggregates = trails.observe(key(values), tick, id, [read(values) for read in readers], staged)
            for at, (name, kind) in enumerate(made):
                values[name] = _plain_value(aggregates[at], kind) if aggregates else None
            for derive in derived:
                derive(values)

        return observe

    def _argument(self, argument: Argument, kind: Kind) -> Callable[[Record], Any]:
        """A function that gives an argument's value in a record, in the form in which `kind` is aggregated."""
        if argument.expression is None:
            return lambda values: 1.0
        name = argument.column or "\0argument"
        derive = None if argument.column else self._entries.derive(name, argument.expression)
        given, read = self._entries.reader(name)
        if given == "float32" and not derive:  # whose value would have to be rounded first
            return lambda values: math.nan if (value := read(values)) is None else array("f", [value])[0]
        convert: Any = {"text": _plain_text, "number": float}.get(kind, _ticks if kind in TIMES else int)
        only_counts = argument.function == "count" and given not in ("number", "float32")
        missing = NO_INTEGER if kind in WHOLE else None if kind == "text" else math.nan

        def converted(values: Record) -> Any:
            if derive:
                derive(values)
            return missing if (value := read(values)) is None else 1.0 if only_counts else convert(value)

        return converted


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


def _plain_value(value: Any, kind: Kind) -> Any:
    if kind not in WHOLE:
        return value if kind == "text" or math.isfinite(value) else None
    if value == NO_INTEGER or kind == "integer":
        return None if value == NO_INTEGER else value
    if kind == "flag":
        return bool(value)
    moment = _EPOCH + value * _TICK
    return moment.date() if kind == "date" else moment.replace(tzinfo=datetime.UTC if kind == "zoned" else None)
