"""`[[history]]` for one record after another."""

import json
import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import column_key, find_columns
from batchloom.core.errors import BatchloomError, InputError
from batchloom.core.expressions.rows import Rows
from batchloom.core.history.columns import (
    add_history,
    arguments_of,
    dtype_of,
    in_order,
    key_of,
    put_results,
    result_kinds,
    unpacked,
)
from batchloom.core.history.entries import Argument, Entry
from batchloom.core.history.trails import Trail, Trails
from batchloom.core.kernels.aggregates import missing_like
from batchloom.core.kernels.indexing import Values, changes, ranges
from batchloom.reading.serving.one import RecordReader, check_record
from batchloom.reading.serving.past import Past, Timed
from batchloom.reading.serving.plain import NotPlainError
from batchloom.reading.serving.plain_history import PlainHistory
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import digest

Fields = dict[str, Values]

_MARK = b'{"batchloom_live": '
_RECENT = 21  # records, whose median is the time now: one with a stray date must not make all keys look old


class Row(Protocol):
    """One record on its way through the entries."""

    time: float | None
    """None where it has none, or a `where` leaves it out."""
    id: str | None

    def read(self, number: int) -> tuple[str | None, list[Any]]:
        """The key and the values that an entry keeps."""

    def put(self, number: int, results: list[Any] | None) -> None:
        """Takes an entry's aggregates, or None for missing ones."""


class Live:
    """A transform with the rows that its windows still need. It is safe among threads."""

    def __init__(self, past: Past, fields: Callable[[ArrowTable], Fields], start: Any = None) -> None:
        if past.recipe.resample:
            raise InputError(
                "`live` takes one record at a time, and a step of [resample] may have many.\n"
                "Give the rows to `fields` or `forecast`."
            )
        self._past, self._fields, self._reader = past, fields, RecordReader(past.recipe)
        self._lock, self._recent, self._count = threading.Lock(), deque[float](maxlen=_RECENT), 0
        self._kept = [_Kept(entry, past) for entry in past.entries]
        self._trails = [own.trails for own in self._kept]
        made = set(map(column_key, past.saved["made"]))
        self._is_chained = any(column_key(name) in made for own in past.entries for name in own.sweeps)
        self._plain: PlainHistory | None = None
        with suppress(NotPlainError):
            self._plain = PlainHistory(past, [(own.arguments, own.kinds) for own in self._kept])
        if isinstance(start, str | os.PathLike) and (content := _saved_state(start)):
            self._restore(content, start)
        elif start is not None:
            self.update(start)

    def __repr__(self) -> str:
        return f"<Live history of {sum(len(own.by_key) for own in self._trails):,} keys>"

    def one(self, record: Mapping[str, Any]) -> Fields:
        """The record's input fields, as the store would hold them. It then belongs to the past, once for each id."""
        check_record(record)
        with self._lock:
            if self._plain:
                with suppress(KeyError, NotPlainError):
                    plain = self._plain(record)
                    staged = self._through_entries(plain)
                    if (fields := self._reader(plain.values)) is not None:
                        self._commit(plain, staged)
                        return fields
            (table,) = self._past.tables([record])
            row = _AnyRow(self._past, self._kept, self._past.read(table))
            staged = self._through_entries(row)
            fields = {name: own[0] for name, own in self._fields(self._past.beside(table, row.rows)).items()}
            self._commit(row, staged)
            return fields

    def update(self, rows: Any) -> None:
        """Adds a frame, dicts or a path to the past. A row whose id is known only gives that row its label."""
        for table in self._past.tables(rows):
            with self._lock:
                self._update(table)
                self._forget(2 * len(table))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state for `transform.live(path)`. It holds values of the rows."""
        with self._lock:
            self._forget()
            trails = [own.to_json() for own in self._trails]
            state = {"batchloom_live": 1, "entries": self._key, "recent": list(self._recent), "trails": trails}
        folder, name = os.path.split(os.fspath(path))
        try:
            open_folder(folder).replace_durably(name, json.dumps(state).encode())
        except OSError as error:
            raise BatchloomError(
                f"{open_folder(path)} cannot be written: {error.strerror or error}.\nGive the path of a file to write."
            ) from error

    @property
    def _key(self) -> str:
        """Another version may go on from a state, unless its entries differ."""
        saved = self._past.saved
        assert self._past.recipe.preprocessing is not None
        kinds = [own.kinds for own in self._kept]
        return digest([self._past.recipe.preprocessing.saved["entries"], saved["entries"], saved["id"], kinds])

    def _restore(self, content: bytes, path: str | os.PathLike[str]) -> None:
        try:
            state = json.loads(content)
            if (state["batchloom_live"], state["entries"]) != (1, self._key):
                raise InputError(f"{open_folder(path)} was saved under other entries.\nStart from the past rows.")
            self._recent.extend(state["recent"])
            for trails, saved in zip(self._trails, state["trails"], strict=True):
                trails.restore(saved)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{open_folder(path)} is damaged.\nStart from the past rows.") from None

    def _through_entries(self, row: Row) -> list[tuple[Trails, str, Trail]]:
        staged = []
        for number, trails in enumerate(self._trails):
            key, values = row.read(number)
            if row.id in trails.keys:
                trail = trails.of(key := trails.keys[row.id])
                row.put(number, trails.results(key, trail, trail.place_of(row.id)))
            elif key is None or row.time is None:
                row.put(number, None)
            else:
                trail, at = trails.with_row(key, [row.time, row.id, *values])
                row.put(number, trails.results(key, trail, at))
                staged.append((trails, key, trail))
        return staged

    def _commit(self, row: Row, staged: Sequence[tuple[Trails, str, Trail]]) -> None:
        for trails, key, trail in staged:
            trails.put(key, trail, [row.id])
        if staged and row.time is not None:
            self._recent.append(row.time)
            self._count += 1
            if not self._count % _RECENT:
                self._forget(2 * _RECENT)

    def _forget(self, count: int | None = None) -> None:
        recipe = self._past.recipe
        # A counter may be each series' own, as an engine's cycles are.
        has_one_clock = self._past.saved["is_dated"] or recipe.layout.series is None
        now = statistics.median_low(self._recent) if self._recent and has_one_clock else None
        for trails in self._trails:
            trails.forget(now, len(trails.by_key) if count is None else count)

    def _update(self, table: ArrowTable) -> None:
        past, is_new = self._past, np.ones(len(table), bool)
        if past.ids:
            answers = [name for name in past.kinds if past.is_answer(name)]
            found, _ = past.server(table, (), (), False, lambda _: None, [*past.ids, *answers])
            answers = [
                name
                for name, at in zip(answers, find_columns(answers, found.column_names), strict=True)
                if at is not None
            ]
            labels = past.rows_of(found, [*past.ids, *answers])
            ids: list[str | None] = past.ids_of(labels).to_pylist()
            firsts = dict(zip(reversed(ids), range(len(ids) - 1, -1, -1), strict=True))
            known = {id for trails in self._trails for id in firsts.keys() & trails.keys.keys()}
            is_new = np.array([id is None or (firsts[id] == at and id not in known) for at, id in enumerate(ids)], bool)
            # A label alone is no row, also where its row is forgotten.
            if answers and find_columns(past.time_reads, table.column_names).count(None):
                is_new[:] = False
        if is_new.any():
            self._add(past.read(table if is_new.all() else table.filter(arrow.from_numpy(is_new))))
        if not is_new.all():
            for kept in self._kept:
                kept.relabel([None if new else id for new, id in zip(is_new.tolist(), ids, strict=True)], labels)

    def _add(self, timed: Timed) -> None:
        rows, ticks = timed
        if self._is_chained and any(own.by_key for own in self._trails):  # an entry needs another's values as they were
            for at in np.argsort(ticks, kind="stable"):
                row = _AnyRow(self._past, self._kept, timed.take(np.array([at])))
                self._commit(row, self._through_entries(row))
            return
        if self._is_chained:
            add_history(self._past.entries, rows, ticks)
        ids, staged = np.array(self._past.ids_of(rows).to_pylist(), object), []
        for kept in self._kept:
            keys = key_of(kept.entry.by, rows, kept.entry.place)
            order, codes = in_order(keys, ticks)
            values = (own.array for own in arguments_of(kept.arguments, rows, kept.entry.place))
            columns, names = [own[order] for own in (ticks, ids, *values)], keys.dictionary.to_pylist()
            for start, stop in ranges(np.append(np.flatnonzero(changes(codes)), len(codes))):
                key = names[codes[start]]
                staged.append((kept.trails, key, kept.trails.with_rows(key, [own[start:stop] for own in columns])))
        for trails, key, trail in staged:
            trails.put(key, trail, trail.columns[1].tolist())
        self._recent.extend(np.sort(ticks[rows.kept])[-_RECENT:].tolist())


class _Kept:
    """What one entry keeps of a row. Where a label may come later, that includes all that its arguments read."""

    def __init__(self, entry: Entry, past: Past) -> None:
        self.entry, self._source = entry, past.server.source.model_copy(update={"missing": ()})
        self._late = [at for at, own in enumerate(entry.arguments) if past.ids and any(map(past.is_answer, own.reads))]
        self._parts = list(dict.fromkeys(name for at in self._late for name in entry.arguments[at].reads))
        self.arguments = [*entry.arguments, *map(Argument.of_column, self._parts)]
        none = past.read(pa.table({name: pa.nulls(0) for name in past.server.kinds}))
        add_history(past.entries, *none)
        self.kinds: list[Kind] = [own.kind for own in arguments_of(self.arguments, none.rows, entry.place)]
        self._first_part = 2 + len(entry.arguments)
        awaited = [at for at, name in enumerate(self._parts, self._first_part) if past.is_answer(name)]
        self.trails = Trails(entry, [object, *map(dtype_of, self.kinds)], awaited)

    def relabel(self, ids: Sequence[str | None], labels: Rows) -> None:
        trails, first = self.trails, self._first_part
        found = [(at, id, trails.of(trails.keys[id])) for at, id in enumerate(ids) if id in trails.keys and id]
        if not (found and self._late):
            return
        places = [(trail.columns, trail.place_of(id)) for _, id, trail in found]
        given, columns = arrow.from_numpy(np.array([at for at, _, _ in found])), {}
        for at, name in enumerate(self._parts, first):
            held = np.array([own[at][place] for own, place in places], trails.dtypes[at - 1])
            columns[name] = unpacked(held, self.kinds[at - 2])
            if labels.find(name):
                (new,) = arguments_of([Argument.of_column(name)], labels, self.entry.place)
                columns[name] = pc.coalesce(unpacked(new.array, new.kind).take(given), columns[name])
        rows = Rows(columns, {}, self._source, Faults.of_rows("the labels", 0, len(found)), np.ones(len(found), bool))
        changed = [*self._late, *range(first - 2, len(self.arguments))]
        packed = arguments_of([self.arguments[at] for at in changed], rows, self.entry.place)
        for at, values in zip(changed, packed, strict=True):
            for (own, place), value in zip(places, values.array, strict=True):
                own[2 + at][place] = value


class _AnyRow:
    """By the way of a table, which knows every spelling and every message."""

    def __init__(self, past: Past, kept: Sequence[_Kept], timed: Timed) -> None:
        self.rows, self._kept = timed.rows, kept
        self.time = timed.ticks.item() if self.rows.kept[0] else None
        self.id = past.ids_of(self.rows)[0].as_py()

    def read(self, number: int) -> tuple[str | None, list[Any]]:
        entry, arguments = self._kept[number].entry, self._kept[number].arguments
        key = key_of(entry.by, self.rows, entry.place)[0].as_py()
        return key, [own.array[0] for own in arguments_of(arguments, self.rows, entry.place)]

    def put(self, number: int, results: list[Any] | None) -> None:
        entry, columns = self._kept[number].entry, []
        for at, kind in enumerate(result_kinds(entry, self._kept[number].kinds)):
            values: Values = np.empty(1, dtype_of(kind))
            values[0] = missing_like(values) if results is None else results[at]
            columns.append(unpacked(values, kind))
        put_results(entry, self.rows, columns)


def _saved_state(path: str | os.PathLike[str]) -> bytes | None:
    """None for a path of rows."""
    (folder, name), start = os.path.split(os.fspath(path)), bytearray(len(_MARK))
    with suppress(OSError):
        if open_folder(folder).read_at(name, 0, memoryview(start)) and start == _MARK:
            return open_folder(folder).read(name)
    return None
