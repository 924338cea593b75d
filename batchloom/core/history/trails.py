"""What one entry remembers of each key while serving: only what the windows of later rows can still hold."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.columns.blocks import series_text
from batchloom.core.errors import InputError
from batchloom.core.history.entries import Entry
from batchloom.core.history.frames import before
from batchloom.core.kernels.aggregates import Summary, aggregate, known, merged, summary_of
from batchloom.core.kernels.indexing import Values
from batchloom.core.wording import quoted

_LATENESS = 0.1  # of a window's reach: so much more is kept, for records that arrive out of order


class Trail(NamedTuple):
    """One key's rows in the order of their time. It is never changed, so a record that fails leaves no trace."""

    columns: tuple[Values, ...]
    """The times, the ids, the arguments, and what those are made from where a label may yet change them."""
    floor: float | None = None
    """The time of the newest row that it no longer holds."""
    summaries: tuple[Summary, ...] = ()
    """For windows of all the past: by aggregate, what is left of those rows."""

    def place_of(self, id: str) -> int:
        return int(np.flatnonzero(self.columns[1] == id)[0])


@dataclass
class Trails:
    entry: Entry
    dtypes: Sequence[Any]
    """Of a trail's columns, but for the times."""
    awaited: Sequence[int]
    """The columns in which a missing value is a label that may yet come."""
    by_key: OrderedDict[str, Trail] = field(default_factory=OrderedDict)
    keys: dict[str, str] = field(default_factory=dict)
    """By the id of each row that is held."""
    floor: float | None = None
    """The newest time of the keys that are forgotten."""

    def __post_init__(self) -> None:
        self._reach = max(frame.reach for frame in self.entry.frames)
        self._rows = max(frame.rows for frame in self.entry.frames)
        self._slack = type(self._reach)(self._reach * _LATENESS)
        self.is_bounded = all(frame.over for frame in self.entry.frames)
        self._is_endless = not any(frame.over or frame.rows for frame in self.entry.frames)
        self._none = tuple(np.empty(0, dtype) for dtype in (np.int64, *self.dtypes))

    def of(self, key: str) -> Trail:
        return self.by_key.get(key) or Trail(self._none, self.floor)

    def with_row(self, key: str, row: Sequence[Any]) -> tuple[Trail, int]:
        """The key's trail as it would be with this row, and the row's place in it."""
        columns, floor, summaries = self.of(key)
        at = int(columns[0].searchsorted(row[0], "right"))
        added = (
            np.array([value], own.dtype if number else None)
            for number, (own, value) in enumerate(zip(columns, row, strict=True))
        )
        longer = [np.concatenate((own[:at], one, own[at:])) for own, one in zip(columns, added, strict=True)]
        return Trail(tuple(longer), floor, summaries), at

    def results(self, key: str, trail: Trail, at: int) -> list[Any]:
        """The aggregates of the row at this place."""
        times, _, *values = trail.columns
        time, frames, zone = times[at].item(), self.entry.frames, self.entry.zone
        bounds = [
            frame.bounds(lambda back, side: times.searchsorted(before(time, back, zone), side), at, 0)
            for frame in frames
        ]
        if trail.floor is not None and (
            before(time, self._reach, zone) <= trail.floor
            or any(high < own.rows for own, (_, high) in zip(frames, bounds, strict=True))
        ):
            raise self.too_old(key)
        low, high = np.array(bounds).T[:, :, None]
        found: list[Any] = []
        for number, each in enumerate(self.entry.aggregates):
            inside = trail.summaries[number] if trail.summaries else None
            found += aggregate(each.function, values[each.argument], low, high, inside).ravel().tolist()
        return found

    def too_old(self, key: str) -> InputError:
        whose = f" of {quoted(series_text(key))}" if key else ""
        return InputError(
            f"{self.entry.place}: a record{whose} is so old that rows which its windows hold are forgotten.\n"
            "Send records in the order of their time, or give old ones to transform.fields(rows, past=…)."
        )

    def put(self, key: str, trail: Trail, ids: Sequence[str | None]) -> None:
        self.by_key[key] = trail
        self.keys.update(dict.fromkeys(filter(None, ids), key))

    def with_rows(self, key: str, rows: Sequence[Values]) -> Trail:
        trail = self.of(key)
        if trail.floor is not None and (is_old := rows[0] <= trail.floor).any():
            if self._is_endless:
                raise self.too_old(key)
            rows = [own[~is_old] for own in rows]  # no window that can still be asked for holds them
        columns = [np.concatenate(pair) for pair in zip(trail.columns, rows, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        return trail._replace(columns=tuple(own[order] for own in columns))

    def forget(self, now: float | None, count: int) -> None:
        """Looks at so many keys, each in its turn. Without a time `now` that holds for all, no key is forgotten."""
        for _ in range(min(count, len(self.by_key))):
            key, trail = self.by_key.popitem(last=False)
            times, ids, *_ = trail.columns
            newest = times[-1].item() if len(times) else None
            if newest is None or (self.is_bounded and now is not None and newest < now - self._reach - self._slack):
                gone = len(times)
                self.floor = max((own for own in (self.floor, newest, trail.floor) if own is not None), default=None)
            else:
                latest = newest if now is None else min(newest, now)
                gone = max(0, int(times.searchsorted(latest - self._reach - self._slack)) - self._rows)
                for at in self.awaited if self._is_endless else ():
                    gone = int(np.append(known(trail.columns[at][:gone]), False).argmin())
                self.by_key[key] = self._without(trail, gone) if gone else trail
            for id in filter(None, ids[:gone].tolist()):
                del self.keys[id]

    def _without(self, trail: Trail, count: int) -> Trail:
        summaries = []
        for number, each in enumerate(self.entry.aggregates if self._is_endless else ()):
            more = summary_of(each.function, trail.columns[2 + each.argument][:count])
            summaries.append(merged(each.function, [*trail.summaries[number : number + 1], more]))
        floor = trail.columns[0][count - 1].item()
        return Trail(tuple(own[count:].copy() for own in trail.columns), floor, tuple(summaries))

    def to_json(self) -> Any:
        trails = [
            [
                key,
                [own.tolist() for own in columns],
                floor,
                [[rows, *map(np.ndarray.tolist, rest)] for rows, *rest in summaries],
            ]
            for key, (columns, floor, summaries) in self.by_key.items()
        ]
        return {"floor": self.floor, "trails": trails}

    def restore(self, saved: Any) -> None:
        self.floor = saved["floor"]
        for key, (times, *others), floor, summaries in saved["trails"]:
            columns = (np.array(times), *map(np.array, others, self.dtypes))
            restored = (
                Summary(rows, np.array(picks, self.dtypes[1 + each.argument]), np.array(sums), np.array(squares))
                for each, (rows, picks, sums, squares) in zip(self.entry.aggregates, summaries, strict=False)
            )
            self.put(key, Trail(columns, floor, tuple(restored)), others[0])
