"""Serves `[[history]]` for one record after another."""

import json
import os
import statistics
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.names import column_key, column_keys, find_columns
from batchloom.core.errors import InputError
from batchloom.core.history.columns import add_history
from batchloom.core.kernels.indexing import Values, steps
from batchloom.reading.rebatching import as_one
from batchloom.reading.serving.one import RecordReader, check_record
from batchloom.reading.serving.past import Past, Timed
from batchloom.reading.serving.plain import NotPlainError
from batchloom.reading.serving.plain_history import PlainHistory
from batchloom.reading.serving.trails import Id, Staged, Trails
from batchloom.storage.fs import open_folder, save_file
from batchloom.storage.groups import digest

Inputs = dict[str, Values]

_MARK = b'{"batchloom_live": '
_RECENT = 21  # records, whose median is the time now: one with a stray date must not make all keys look old
_OBSERVED_AT_A_TIME = 256  # rows, after which the trails are trimmed again


class Live:
    """A transform with the past rows that its windows still need. It is thread-safe."""

    def __init__(self, past: Past, fields: Callable[[ArrowTable], Inputs], start: Any = None) -> None:
        if past.recipe.resample:
            raise InputError(
                "`live` takes one record at a time, and a step of [resample] may have many.\n"
                "Give the rows to `fields` or `forecast`."
            )
        self._past, self._fields, self._reader = past, fields, RecordReader(past.recipe)
        self._lock, self._recent, self._records = threading.Lock(), deque[float](maxlen=_RECENT), 0
        nothing = past.read(pa.table({name: pa.nulls(0) for name in past.server.kinds}))
        add_history(past.entries, *nothing)
        self._trails = [Trails(entry, past, nothing.rows) for entry in past.entries]
        made = column_keys(past.saved["made"])
        self._is_chained = any(column_key(name) in made for entry in past.entries for name in entry.sweeps)
        self._plain: PlainHistory | None = None
        with suppress(NotPlainError):
            self._plain = PlainHistory(past, self._trails)
        if isinstance(start, str | os.PathLike) and (content := _saved_state(start)):
            self._restore(content, start)
        elif start is not None:
            self.update(start)

    def __repr__(self) -> str:
        return f"<Live history of {sum(len(trails.by_key) for trails in self._trails):,} keys>"

    def one(self, record: Mapping[str, Any]) -> Inputs:
        """The record's input fields, as the store would hold them. The record then joins the past, once for each id."""
        check_record(record)
        with self._lock:
            fields, time, staged = self._of_plain_values(record) or self._of_any_values(record)
            self._commit(staged, [time])
            self._records += 1
            if not self._records % _RECENT:
                self._forget(2 * _RECENT)
            return as_one(fields, is_sparse=self._past.recipe.saved["threshold"] is not None)

    def update(self, rows: Any) -> None:
        """Add a frame, dicts or a path to the past. A row whose id is known only gives that row its label."""
        if len(table := self._past.table(rows)):
            with self._lock:
                self._update(table)
                self._forget(2 * len(table))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state for `transform.live(path)`. It holds values of the rows."""
        with self._lock:
            self._forget(max(len(trails.by_key) for trails in self._trails))
            state = {"batchloom_live": 1, "entries": self._key, "recent": list(self._recent)}
            state["trails"] = [trails.to_json() for trails in self._trails]
            content = json.dumps(state, default=lambda values: values.tolist())
        save_file(path, content)

    @property
    def _key(self) -> str:
        """A hash of the entries. Another version may go on from a saved state only if it has the same."""
        saved, kinds = self._past.saved, [trails.kinds for trails in self._trails]
        assert self._past.recipe.preprocessing is not None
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

    def _of_plain_values(self, record: Mapping[str, Any]) -> tuple[Inputs, float, Staged] | None:
        with suppress(KeyError, NotPlainError):
            if self._plain:
                values, time, staged = self._plain(record)
                return None if (fields := self._reader(values)) is None else (fields, time, staged)
        return None

    def _of_any_values(self, record: Mapping[str, Any]) -> tuple[Inputs, float, Staged]:
        """Observe a record by way of a table, which is slower, but knows every spelling and every message."""
        table = self._past.table([record])
        staged = self._staged(timed := self._past.read(table), Trails.observe_rows)
        fields = self._fields(self._past.beside(table, timed.rows))
        return {name: values[0] for name, values in fields.items()}, timed.ticks.item(), staged

    def _staged(self, timed: Timed, stage: Callable[[Trails, Timed, list[Id], Staged], None]) -> Staged:
        ids, staged = self._past.ids_of(timed.rows).to_pylist(), Staged()
        for trails in self._trails:
            stage(trails, timed, ids, staged)
        return staged

    def _commit(self, staged: Staged, times: list[float]) -> None:
        for (trails, key), (trail, ids) in staged.items():
            trails.put(key, trail, ids)
        self._recent.extend(times if staged else ())

    def _forget(self, keys: int) -> None:
        # Each series may count by itself, as an engine does its cycles.
        has_one_clock = self._past.saved["is_dated"] or self._past.recipe.layout.series is None
        now = statistics.median_low(self._recent) if self._recent and has_one_clock else None
        for trails in self._trails:
            trails.forget(now, keys)

    def _update(self, table: ArrowTable) -> None:
        past = self._past
        if not past.ids:
            self._add(table)
            return
        labels = past.labels(table)
        ids: list[Id] = past.ids_of(labels).to_pylist()
        firsts = dict(zip(reversed(ids), reversed(range(len(ids))), strict=True))
        known = {id for trails in self._trails for id in firsts.keys() & trails.key_of_id.keys()}
        is_new = np.array([id is None or (firsts[id] == at and id not in known) for at, id in enumerate(ids)], bool)
        # A label alone is no row, also where its row is forgotten.
        if any(map(past.is_answer, table.column_names)) and None in find_columns(past.time_reads, table.column_names):
            is_new[:] = False
        self._add(table if is_new.all() else table.filter(arrow.from_numpy(is_new)))
        for trails in () if is_new.all() else self._trails:
            trails.relabel([None if new else id for new, id in zip(is_new.tolist(), ids, strict=True)], labels)

    def _add(self, table: ArrowTable) -> None:
        if not len(table):
            return
        timed = self._past.read(table)
        order = np.flatnonzero(timed.rows.kept)[np.argsort(timed.ticks[timed.rows.kept], kind="stable")]
        if self._is_chained and any(trails.by_key for trails in self._trails):
            # An entry reads another's results, which need the rows that are held.
            for part in (timed.take(order[slice(*bounds)]) for bounds in steps(len(order), _OBSERVED_AT_A_TIME)):
                self._commit(self._staged(part, Trails.observe_rows), part.ticks.tolist())
                self._forget(2 * _OBSERVED_AT_A_TIME)
            return
        if self._is_chained:
            add_history(self._past.entries, *timed)
        self._commit(self._staged(timed, Trails.add_rows), timed.ticks[order[-_RECENT:]].tolist())


def _saved_state(path: str | os.PathLike[str]) -> bytes | None:
    """The file's content, or None where the path names rows."""
    (folder, name), start = os.path.split(os.fspath(path)), bytearray(len(_MARK))
    with suppress(OSError):
        if open_folder(folder).read_at(name, 0, memoryview(start)) and start == _MARK:
            return open_folder(folder).read(name)
    return None
