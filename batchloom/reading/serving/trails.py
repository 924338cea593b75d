"""What one entry of `[[history]]` remembers of each key while serving: the rows that later windows can still hold."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchloom.core.columns.blocks import series_text
from batchloom.core.columns.kinds import Kind
from batchloom.core.errors import InputError
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.columns import (
    arguments_of,
    dtype_of,
    in_order,
    key_of,
    put_results,
    result_kinds,
    to_column,
)
from batchloom.core.history.entries import Argument, HistoryEntry
from batchloom.core.history.frames import before
from batchloom.core.kernels.aggregates import Summary, aggregate, known, merged, missing_like, summary_of
from batchloom.core.kernels.indexing import Values, changes, ranges
from batchloom.core.wording import quoted
from batchloom.reading.serving.past import Past, Timed

Id = str | None

_LATENESS = 0.1  # of a window's reach: so much more is kept, for records that arrive out of order


class Trail(NamedTuple):
    """One key's rows in the order of their time."""

    times: Values
    ids: Values
    values: Sequence[Values]
    """The values of each argument."""
    floor: float | None = None
    """The time of the newest row that the trail no longer holds."""
    summaries: Sequence[Summary] = ()
    """For windows of all the past: each aggregate's summary of the rows that the trail no longer holds."""

    @property
    def columns(self) -> tuple[Values, ...]:
        return self.times, self.ids, *self.values

    def with_columns(self, times: Values, ids: Values, *values: Values) -> "Trail":
        return Trail(times, ids, values, self.floor, self.summaries)

    def place_of(self, id: Id) -> int:
        return int(np.flatnonzero(self.ids == id)[0])


Staged = dict[tuple["Trails", str], tuple[Trail, list[Id]]]
"""By entry and key, a longer trail and its new ids. They are committed last, so that a failure leaves no trace."""


class Trails:
    def __init__(self, entry: HistoryEntry, past: Past, no_rows: EntryRows) -> None:
        """`no_rows` has no row, but every column that the entry reads, in its type."""
        self.entry, self._past = entry, past
        self._late = [
            at for at, each in enumerate(entry.arguments) if past.ids and any(map(past.is_answer, each.reads))
        ]
        # Where a label may come later, an argument is computed again, so the columns that it reads are kept too.
        parts = dict.fromkeys(name for at in self._late for name in entry.arguments[at].reads)
        self._parts = {name: at for at, name in enumerate(parts, len(entry.arguments))}
        self.arguments = [*entry.arguments, *map(Argument.of_column, parts)]
        self.kinds: list[Kind] = [kind for _, kind in arguments_of(self.arguments, no_rows, entry.place)]
        self._empty = np.empty(0, np.int64), np.empty(0, object), [np.empty(0, dtype_of(kind)) for kind in self.kinds]
        self._reach = max(frame.reach for frame in entry.frames)
        self._holds_all_the_past = not any(frame.over or frame.rows for frame in entry.frames)
        self.by_key = OrderedDict[str, Trail]()
        self.key_of_id: dict[Id, str] = {}
        self._floor: float | None = None
        """The newest time of the keys that are forgotten."""

    def put(self, key: str, trail: Trail, ids: Sequence[Id]) -> None:
        self.by_key[key] = trail
        self.key_of_id.update(dict.fromkeys(filter(None, ids), key))

    def observe(self, key: str | None, time: float, id: Id, values: Sequence[Any], staged: Staged) -> list[Any]:
        """Stage a row unless its id is known, and return its aggregates. A row without a key has none."""
        if id in self.key_of_id:
            trail = self.by_key[key := self.key_of_id[id]]
            return self._aggregates(key, trail, trail.place_of(id))
        if key is None:
            return []
        trail, ids = staged.get((self, key)) or (self._trail(key), [])
        at = int(trail.times.searchsorted(time, "right"))
        row = [np.array([time]), *map(np.array, zip([id, *values]), (held.dtype for held in trail.columns[1:]))]
        trail = trail.with_columns(
            *(np.concatenate((held[:at], new, held[at:])) for held, new in zip(trail.columns, row, strict=True))
        )
        staged[self, key] = trail, [*ids, id]
        return self._aggregates(key, trail, at)

    def observe_rows(self, timed: Timed, ids: Sequence[Id], staged: Staged) -> None:
        """Observe each row in turn, and add the entry's columns to the rows."""
        entry, (rows, ticks) = self.entry, timed
        keys = key_of(entry.by, rows, entry.place).to_pylist()
        records = zip(keys, ticks.tolist(), ids, zip(*self._values(rows), strict=True), strict=True)
        aggregates, columns = [self.observe(*row, staged) for row in records], []
        for at, kind in enumerate(result_kinds(entry, self.kinds)):
            missing = missing_like(np.empty(0, dtype := dtype_of(kind)))
            columns.append(to_column(np.array([row[at] if row else missing for row in aggregates], dtype), kind))
        put_results(entry, rows, columns)

    def add_rows(self, timed: Timed, ids: Sequence[Id], staged: Staged) -> None:
        """Stage many rows at once, without computing their aggregates."""
        keys = key_of(self.entry.by, timed.rows, self.entry.place)
        (order, codes), names = in_order(keys, timed.ticks), keys.dictionary.to_pylist()
        columns = [column[order] for column in (timed.ticks, np.array(ids, object), *self._values(timed.rows))]
        for start, stop in ranges(np.append(np.flatnonzero(changes(codes)), len(codes))):
            trail = self._trail(key := names[codes[start]])
            if trail.floor is not None and columns[0][start] <= trail.floor:
                if self._holds_all_the_past:
                    raise self._too_old(key)
                # No window that can still be asked for holds the older ones.
                start += int(columns[0][start:stop].searchsorted(trail.floor, "right"))
            both = [np.concatenate((held, new[start:stop])) for held, new in zip(trail.columns, columns, strict=True)]
            by_time = np.argsort(both[0], kind="stable")
            staged[self, key] = trail.with_columns(*(each[by_time] for each in both)), columns[1][start:stop].tolist()

    def relabel(self, ids: Sequence[Id], labels: EntryRows) -> None:
        """Give the held rows that have these ids their labels. There is an id for each row of `labels`."""
        matched = [at for at, id in enumerate(ids) if id in self.key_of_id]
        if not (matched and self._late):
            return
        trails = [self.by_key[self.key_of_id[ids[at]]] for at in matched]
        places, columns = [(trail, trail.place_of(ids[at])) for trail, at in zip(trails, matched, strict=True)], {}
        for name, at in self._parts.items():
            held = np.array([trail.values[at][place] for trail, place in places], dtype_of(self.kinds[at]))
            columns[name] = to_column(held, self.kinds[at])
            if labels.find(name):
                (new,) = arguments_of([self.arguments[at]], labels, self.entry.place)
                columns[name] = pc.coalesce(to_column(new.array[matched], new.kind), columns[name])
        rows = EntryRows.of("the labels", columns, {}, self._past.server.source, len(matched))
        changed = [*self._late, *self._parts.values()]
        computed = arguments_of([self.arguments[at] for at in changed], rows, self.entry.place)
        for at, argument in zip(changed, computed, strict=True):
            for (trail, place), value in zip(places, argument.array, strict=True):
                trail.values[at][place] = value

    def forget(self, now: float | None, count: int) -> None:
        """Trim the next `count` keys. Without a time `now` that holds for all the keys, none is forgotten whole."""
        frames, kept_span = self.entry.frames, self._reach + type(self._reach)(self._reach * _LATENESS)
        is_bounded, most_rows = all(frame.over for frame in frames), max(frame.rows for frame in frames)
        awaited = [at for name, at in self._parts.items() if self._holds_all_the_past and self._past.is_answer(name)]
        for _ in range(min(count, len(self.by_key))):
            key, trail = self.by_key.popitem(last=False)
            newest = trail.times[-1].item() if len(trail.times) else None
            if newest is None or (is_bounded and now is not None and newest < now - kept_span):
                gone, floors = len(trail.times), (self._floor, newest, trail.floor)
                self._floor = max((floor for floor in floors if floor is not None), default=None)
            else:
                latest = newest if now is None else min(newest, now)
                gone = max(0, int(trail.times.searchsorted(latest - kept_span)) - most_rows)
                for at in awaited:  # a row stays until its label has come
                    gone = int(np.append(known(trail.values[at][:gone]), False).argmin())
                self.by_key[key] = self._without(trail, gone) if gone else trail
            for id in filter(None, trail.ids[:gone].tolist()):
                del self.key_of_id[id]

    def to_json(self) -> Any:
        """The state, in which arrays and NumPy's numbers are left for the JSON encoder."""
        trails = [[key, trail.columns, trail.floor, trail.summaries] for key, trail in self.by_key.items()]
        return {"floor": self._floor, "trails": trails}

    def restore(self, saved: Any) -> None:
        self._floor, dtypes = saved["floor"], list(map(dtype_of, self.kinds))
        for key, (times, ids, *values), floor, summaries in saved["trails"]:
            restored = [
                Summary(rows, np.array(picks, dtypes[each.argument]), np.array(sums), np.array(squares))
                for each, (rows, picks, sums, squares) in zip(self.entry.aggregates, summaries, strict=False)
            ]
            columns = list(map(np.array, values, dtypes))
            self.put(key, Trail(np.array(times), np.array(ids, object), columns, floor, restored), ids)

    def _trail(self, key: str) -> Trail:
        return self.by_key.get(key) or Trail(*self._empty, self._floor)

    def _values(self, rows: EntryRows) -> list[Values]:
        return [argument.array for argument in arguments_of(self.arguments, rows, self.entry.place)]

    def _aggregates(self, key: str, trail: Trail, at: int) -> list[Any]:
        times, time, frames, zone = trail.times, trail.times[at].item(), self.entry.frames, self.entry.zone
        bounds = [
            frame.bounds(lambda back, side: times.searchsorted(before(time, back, zone), side), at, 0)
            for frame in frames
        ]
        if trail.floor is not None and (
            before(time, self._reach, zone) <= trail.floor
            or any(high < frame.rows for frame, (_, high) in zip(frames, bounds, strict=True))
        ):
            raise self._too_old(key)
        low, high = np.array(bounds).T[:, :, None]
        aggregates: list[Any] = []
        for number, each in enumerate(self.entry.aggregates):
            inside = trail.summaries[number] if trail.summaries else None
            aggregates += aggregate(each.function, trail.values[each.argument], low, high, inside).ravel().tolist()
        return aggregates

    def _without(self, trail: Trail, count: int) -> Trail:
        """The trail without its first `count` rows."""
        summaries = []
        for number, each in enumerate(self.entry.aggregates if self._holds_all_the_past else ()):
            more = summary_of(each.function, trail.values[each.argument][:count])
            summaries.append(merged(each.function, [*trail.summaries[number : number + 1], more]))
        times, ids, *values = (column[count:].copy() for column in trail.columns)
        return Trail(times, ids, values, trail.times[count - 1].item(), summaries)

    def _too_old(self, key: str) -> InputError:
        whose = f" of {quoted(series_text(key))}" if key else ""
        return InputError(
            f"{self.entry.place}: a record{whose} is so old that rows which its windows hold are forgotten.\n"
            "Send records in the order of their time, or give old ones to transform.fields(rows, past=…)."
        )
