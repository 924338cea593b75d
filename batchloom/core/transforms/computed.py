"""The columns that follow from the time and the series alone, for steps that no row of the source has."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR, Block, Coded, Layout, Numbers, without_examples
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.dates import NO_TIME
from batchloom.core.columns.kinds import NUMBERS, TEXTS, TIMES, Kind
from batchloom.core.columns.names import column_key, find_columns, keys_for
from batchloom.core.columns.times import read_times
from batchloom.core.columns.values import TYPES
from batchloom.core.expressions.joining import Lookup
from batchloom.core.expressions.lineage import needed_steps
from batchloom.core.expressions.replay import Replay, Step
from batchloom.core.expressions.rows import Rows
from batchloom.core.kernels.clock import DAY, from_local, ticks_of, to_local
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import SourceToRead
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.steps import Steps

Zones = Mapping[str, str | None]
"""By column of dates, whose clocks give its calendar parts."""


class Columns(NamedTuple):
    """Of some steps."""

    numbers: Numbers
    texts: dict[str, Coded]
    dates: dict[str, Values]
    """As local clocks show them."""
    unmatched: dict[int, Mask] = {}  # noqa: RUF012
    """By the position of a join."""

    @property
    def block(self) -> Block:
        return Block(without_examples(len(self.numbers.rows)), (self.numbers,), self.texts)


@dataclass(frozen=True)
class Computed:
    steps: Sequence[Step]
    lookups: Mapping[int, Lookup]
    kinds: Mapping[str, Kind]
    """Of the source's columns, as the entries see them."""
    layout: Layout
    source: SourceToRead
    """By which the results take their roles."""
    reading: str
    """Of the time."""
    zone: str | None

    @cached_property
    def names(self) -> list[str]:
        """The inputs that are computed. A static column has its series' value anyway, and an answer is never made."""
        layout, known = self.layout, self._lineage[1]
        others = {*layout.static, *layout.targets, *layout.encoded_targets, layout.label, *self._given}
        inputs = dict.fromkeys([*layout.numbers, *layout.categorical, *layout.dates])
        return [name for name in inputs if column_key(name) in known and name not in others]

    def gives_future(self, wanted: Resample | None, grid: Grid) -> bool:
        """An aggregate over several times, such as the holidays of a week, needs the rows of those times."""
        has_one_time = (grid.step or 1) <= 1 or (grid.step == DAY and self._kind in ("date", None, *TEXTS))
        aggregated = keys_for(self.names, wanted.aggregate) if wanted and not has_one_time else {}
        return len(self.layout.time) == 1 and {*self.layout.future} <= {*self.names, *self._given} - aggregated.keys()

    def put(self, into: Columns, wanted: Resample, steps: Steps, row_times: Values, series: Any, zones: Zones) -> None:
        """In place. A step keeps what it has where nothing is found, and so does one with rows under an `aggregate`."""
        firsts, lasts = (row_times[own][steps.held] for own in (steps.offsets[:-1], steps.offsets[1:] - 1))
        rows = np.flatnonzero(steps.is_added | (firsts != steps.time) | (lasts != steps.time))
        names = [name for name in self.names if name in (*into.numbers.names, *into.texts, *into.dates)]
        if not (names and len(rows)):
            return
        found = self(None if series is None else Coded(steps.series[rows], series), steps.time[rows], names, zones)
        aggregated = keys_for(names, wanted.aggregate)

        def put(name: str, old: Values, new: Values, is_known: Mask) -> None:
            is_put = is_known & (steps.is_added[rows] | (name not in aggregated))
            old[rows[is_put]] = new[is_put]

        for name, new in zip(found.numbers.names, found.numbers.rows.T, strict=True):
            put(name, into.numbers.rows[:, into.numbers.names.index(name)], new, ~np.isnan(new))
        for name, new in found.dates.items():
            put(name, into.dates[name], new, ~np.isnat(new))
        for name, cells in found.texts.items():
            old = into.texts[name]
            both = pa.concat_arrays([old.values, cells.values.cast(old.values.type)]).dictionary_encode()
            table = np.append(arrow.to_numpy(both.indices), -1)
            into.texts[name] = replace(old, codes=table[old.codes], values=both.dictionary)
            put(name, into.texts[name].codes, table[len(old.values) + cells.codes], cells.codes >= 0)

    def __call__(self, series: Coded | None, time: Values, names: Collection[str], zones: Zones) -> Columns:
        """Some of `names`, which may include the series' columns."""
        columns, kinds = self._of_the_time(time), dict(self.kinds)
        if series is not None:
            parts, codes = pc.split_pattern(series.values.cast(pa.string()), ITEM_SEPARATOR), series.codes
            for at, name in enumerate(self.layout.series_columns):
                indices = arrow.from_numpy(codes.astype(np.int32))
                columns[name] = pa.DictionaryArray.from_arrays(indices, pc.list_element(parts, at))
                kinds.setdefault(name, self.source.kinds.get(name, "text"))
        source = self.source.model_copy(update={"on_bad_row": "skip", "on_missing": "keep", "missing": ()})
        faults, unmatched = Faults.of_rows("the added steps", 0, len(time)), {}
        kinds = {name: kinds[name] for name in columns if name in kinds}
        kinds |= {name: kind for name, kind in self._calendar_kinds.items() if name in columns}
        rows = Rows(columns, kinds, source, faults, np.ones(len(time), bool))
        for position in (step.position for step in [self._lineage[2]] if step):
            unmatched[position] = arrow.is_null(columns[self._time])
        for step, used in needed_steps(self._lineage[0], self.lookups, [], names, False):
            Replay(self.lookups, {})([step], rows)
            if step.entry.join:
                unmatched[step.position] = arrow.is_null(rows.columns[used[0]].indices)

        def among(own: Sequence[str]) -> tuple[str, ...]:
            return tuple(name for name in own if name in names)

        known = self.layout
        layout = Layout(numbers=among(known.numbers), categorical=among(known.categorical), dates=among(known.dates))
        table = pa.table({name: rows.columns[str(rows.find(name))] for name in names} or {"": pa.nulls(len(time))})
        block, dates = to_block(table, layout, source), {}
        for name in layout.dates:
            own = next(iter(block.times[name].values()), np.full(len(time), NO_TIME))
            dates[name] = to_local(own, zones.get(name)) if name in block.offsets else own
        return Columns(Numbers(layout.numbers, block.matrix(layout.numbers)), block.texts, dates, unmatched)

    @property
    def _time(self) -> str:
        return self.layout.time[0]

    @property
    def _given(self) -> list[str]:
        return [*self.layout.time, *self.layout.series_columns]

    @cached_property
    def _lineage(self) -> tuple[list[Step], set[str], Step | None]:
        """The steps that can run, the columns that are then known, and a calendar that gives the source its time."""
        if len(self.layout.time) != 1:
            return [], set(), None
        time, given = column_key(self._time), set(map(column_key, self._given))
        last_made = {column_key(name): step for step in self.steps for name in step.makes(self.lookups)}
        known, chosen, calendar = given - last_made.keys(), list[Step](), None
        for step in self.steps:
            reads, makes = set(map(column_key, step.reads)), set(map(column_key, step.makes(self.lookups)))
            if step.entry.call:  # it may change any column
                known, chosen, calendar = known & given, [], None
            elif step.entry.join and last_made.get(time) is step and self._by_time(step, self._time) is not None:
                known, calendar = known | makes | reads, step
            elif final := {name for name in makes & given if last_made[name] is step}:
                known = known - makes | final
            elif makes and reads <= known and self._can_run(step, time in reads and time not in last_made):
                known, chosen = known | makes, [*chosen, step]
            else:
                known -= makes
        return chosen, known, calendar

    def _can_run(self, step: Step, reads_the_time: bool) -> bool:
        """An expression needs the time as the source spells it. A join finds that among its own keys."""
        return self._is_spelt or not reads_the_time or bool(step.entry.join and not step.entry.as_of)

    @cached_property
    def _kind(self) -> Kind | None:
        """Of the time. None where an entry makes it."""
        is_made = any(find_columns([self._time], step.makes(self.lookups)) != [None] for step in self.steps)
        place = find_columns([self._time], list(self.kinds))[0]
        return None if is_made or place is None else list(self.kinds.values())[place]

    @property
    def _is_spelt(self) -> bool:
        is_count = self.reading == COUNTER and self._kind in NUMBERS
        return is_count or self._kind in (None, *TIMES) or "%" in (self.source.time_format or "")

    @cached_property
    def _calendar_kinds(self) -> dict[str, Kind]:
        return self.lookups[step.position].kinds if (step := self._lineage[2]) else {}

    def _of_the_time(self, time: Values) -> dict[str, ArrowArray]:
        """Its column, and those of a calendar."""
        if step := self._lineage[2]:
            rows = pc.index_in(arrow.from_numpy(ticks_of(time)), value_set=self._by_time(step, self._time))
            return {name: column.take(rows) for name, column in self._columns(step).items()}
        if not self._is_spelt:
            joins = [step for step in self._lineage[0] if step.entry.join and self._time in self._columns(step)]
            keys = pc.unique(pa.chunked_array([self._columns(step)[self._time] for step in joins], pa.string()))
            return {self._time: keys.take(pc.index_in(arrow.from_numpy(ticks_of(time)), value_set=self._ticks(keys)))}
        if time.dtype.kind != "M":
            return {self._time: arrow.from_numpy(time)}
        local = to_local(ticks_of(time), self.zone)
        kind = self._kind or ("date" if not (local % DAY).any() else "time")
        stamps = arrow.from_numpy(ticks_of(time) if kind == "zoned" else local).cast(TYPES["time"])
        if kind in TIMES:
            return {self._time: stamps.cast(TYPES[kind], safe=False)}
        return {self._time: pc.strftime(stamps.cast(pa.timestamp("s"), safe=False), self.source.time_format)}

    def _columns(self, step: Step) -> dict[str, ArrowArray]:
        """Of a joined table, with its keys as text."""
        table = self.lookups[step.position].table
        keys = pc.split_pattern(arrow.whole(table.column(0)), ITEM_SEPARATOR)
        columns = {name: pc.list_element(keys, at) for at, name in enumerate(step.entry.on)}
        columns |= {name: arrow.whole(table[name]) for name in table.column_names[1:]}
        return {self._time if column_key(name) == column_key(self._time) else name: columns[name] for name in columns}

    def _by_time(self, step: Step, name: str) -> ArrowArray | None:
        """The time of each row of a joined table, if no two have the same."""
        ticks = self._ticks(self._columns(step)[name])
        return ticks if len(pc.unique(ticks.drop_null())) == len(ticks) - ticks.null_count else None

    def _ticks(self, column: ArrowArray) -> Any:
        faults = Faults.of_rows("a joined table", 0, len(column))
        readings = read_times({self._time: column}, self.source, faults)
        if (time := readings.get(self.reading, readings.get(ISO))) is None:
            return pa.nulls(len(column), pa.int64())
        time = time if faults.offsets or self.reading == COUNTER else from_local(time, self.zone)
        return arrow.from_numpy(ticks_of(time), np.isnan(time))
