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
from batchloom.core.columns.blocks import COUNTER, ISO, ITEM_SEPARATOR, Coded, Layout, Numbers
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.dates import NO_TIME
from batchloom.core.columns.kinds import NUMBERS, TEXTS, TIMES, Kind
from batchloom.core.columns.names import column_key, column_keys, find_column, keys_for
from batchloom.core.columns.times import read_times
from batchloom.core.columns.values import TYPES
from batchloom.core.expressions.joining import Lookup
from batchloom.core.expressions.replay import Replay, Step, needed_steps
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.kernels.clock import DAY, from_local, ticks_of, to_local
from batchloom.core.kernels.grid import Grid
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import SourceToRead
from batchloom.core.settings.forecast import Resample
from batchloom.core.transforms.resampling import StepColumns, Steps

Zones = Mapping[str, str | None]
"""The time zone that gives the calendar parts of each column of dates."""


CONSTANTS = -1
"""The position among a version's joined tables of the one with `Computed.constants`."""


class _Computable(NamedTuple):
    steps: list[Step]
    """The steps that can run on the time and the series alone."""
    known: set[str]
    """The `column_key` of each column that is known after those steps."""
    calendar: Step | None
    """The join that gives the source its time, if there is one."""


@dataclass(frozen=True)
class Computed:
    steps: Sequence[Step]
    lookups: Mapping[int, Lookup]
    kinds: Mapping[str, Kind]
    """The kinds of the source's columns, as the entries see them."""
    layout: Layout
    source: SourceToRead
    """The settings by which the results take their roles."""
    reading: str
    """The reading of the source's times, such as `ISO` or `COUNTER`."""
    zone: str | None
    constants: Any = None
    """An Arrow table of the series' names, and of source columns that are constant in each, as a shop's state is."""

    def ingredients_of_future(self) -> list[str]:
        """The source's columns that `future` is made from, besides the time and the series."""
        layout = self.layout
        steps = needed_steps(
            self.steps, self.lookups, [set()] * (self.steps[-1].position + 1 if self.steps else 0), layout.future, False
        )
        read = column_keys(name for step, _ in steps for name in step.reads)
        read -= column_keys([*self._given, *layout.future, *layout.answers])
        return [name for name in self.kinds if column_key(name) in read]

    @cached_property
    def names(self) -> list[str]:
        """The inputs that are computed. A static column has its series' value anyway, and an answer is never made."""
        layout, known = self.layout, self._computable.known
        others = {*layout.static, *layout.targets, *layout.encoded_targets, layout.label, *self._given}
        inputs = dict.fromkeys([*layout.numbers, *layout.categorical, *layout.dates])
        return [name for name in inputs if column_key(name) in known and name not in others]

    def gives_future(self, wanted: Resample | None, grid: Grid) -> bool:
        """Whether all of `source.future` can be computed. An aggregate, as of a week's holidays, needs its rows."""
        has_one_time = (grid.step or 1) <= 1 or (grid.step == DAY and self._kind in ("date", None, *TEXTS))
        aggregated = keys_for(self.names, wanted.aggregate) if wanted and not has_one_time else {}
        return len(self.layout.time) == 1 and {*self.layout.future} <= {*self.names, *self._given} - aggregated.keys()

    def put(
        self, into: StepColumns, wanted: Resample, steps: Steps, row_times: Values, series: Any, zones: Zones
    ) -> None:
        """Overwrite the computed columns of `into`. A value stays if none is found, or if an `aggregate` made it."""
        if not (names := [name for name in self.names if name in into.names]):
            return
        firsts, lasts = (row_times[rows][steps.held] for rows in (steps.offsets[:-1], steps.offsets[1:] - 1))
        if not len(rows := np.flatnonzero(steps.is_added | (firsts != steps.time) | (lasts != steps.time))):
            return
        made, _ = self(None if series is None else Coded(steps.series[rows], series), steps.time[rows], names, zones)
        aggregated = keys_for(names, wanted.aggregate)

        def put(name: str, old: Values, new: Values, is_known: Mask) -> None:
            is_put = is_known & (steps.is_added[rows] | (name not in aggregated))
            old[rows[is_put]] = new[is_put]

        for name, new in zip(made.numbers.names, made.numbers.rows.T, strict=True):
            put(name, into.numbers.rows[:, into.numbers.names.index(name)], new, ~np.isnan(new))
        for name, new in made.dates.items():
            put(name, into.dates[name], new, ~np.isnat(new))
        for name, cells in made.texts.items():
            old = into.texts[name]
            both = pa.concat_arrays([old.values, cells.values.cast(old.values.type)]).dictionary_encode()
            table = np.append(arrow.to_numpy(both.indices), -1)
            into.texts[name] = replace(old, codes=table[old.codes], values=both.dictionary)
            put(name, into.texts[name].codes, table[len(old.values) + cells.codes], cells.codes >= 0)

    def __call__(
        self, series: Coded | None, time: Values, names: Collection[str], zones: Zones
    ) -> tuple[StepColumns, dict[int, Mask]]:
        """Compute the columns `names` at these times. Also returns, by each join's position, the steps it lacks."""
        columns, kinds = self._time_columns(time), dict(self.kinds)
        if series is not None:
            for name, values in key_columns(series.values, self.layout.series_columns).items():
                columns[name] = pa.DictionaryArray.from_arrays(arrow.from_numpy(series.codes.astype(np.int32)), values)
                kinds.setdefault(name, self.source.kinds.get(name, "text"))
        source = self.source.model_copy(update={"on_bad_row": "skip", "on_missing": "keep", "missing": ()})
        faults, unmatched = Faults.of_rows("the added steps", 0, len(time)), {}
        if series is not None and (constants := self.constants) is not None:
            places = pc.index_in(series.values.cast(pa.string()), value_set=arrow.whole(constants.column(0)))
            places = places.take(arrow.from_numpy(series.codes))
            columns |= {name: arrow.whole(constants[name]).take(places) for name in constants.column_names[1:]}
            unmatched[CONSTANTS] = arrow.is_null(places)
        if calendar := self._computable.calendar:
            kinds |= self.lookups[calendar.position].kinds
            unmatched[calendar.position] = arrow.is_null(columns[self._time])
        kinds = {name: kinds[name] for name in columns if name in kinds}
        rows = EntryRows(columns, kinds, source, faults, np.ones(len(time), bool))
        for step, used in needed_steps(self._computable.steps, self.lookups, [], names, False):
            Replay(self.lookups, {})([step], rows)
            if step.entry.join:
                unmatched[step.position] = arrow.is_null(rows.columns[used[0]].indices)

        roles = self.layout.only(names)
        layout = Layout(numbers=roles.numbers, categorical=roles.categorical, dates=roles.dates)
        table = pa.table({name: rows.columns[str(rows.find(name))] for name in names} or {"": pa.nulls(len(time))})
        block, dates = to_block(table, layout, source), {}
        for name in layout.dates:
            read = next(iter(block.times[name].values()), np.full(len(time), NO_TIME))
            dates[name] = to_local(read, zones.get(name)) if name in block.offsets else read
        return StepColumns(Numbers(layout.numbers, block.matrix(layout.numbers)), block.texts, dates), unmatched

    def as_keys(self, time: Values) -> dict[str, ArrowArray]:
        """The source's time columns at these times, where a join needs them spelt as its table has them."""
        is_key = self._joins_by_time and self.reading != COUNTER and self._kind not in (None, *TIMES)
        columns = self._time_columns(time) if self._computable.calendar or is_key else {}
        return {name: columns[name] for name in columns if find_column(name, self.kinds)}

    @property
    def _time(self) -> str:
        return self.layout.time[0]

    @property
    def _given(self) -> list[str]:
        return [*self.layout.time, *self.layout.series_columns]

    @cached_property
    def _computable(self) -> _Computable:
        if len(self.layout.time) != 1:
            return _Computable([], set(), None)
        time, given = column_key(self._time), column_keys(self._given)
        last_made = {column_key(name): step for step in self.steps for name in step.makes(self.lookups)}
        known, chosen, calendar = given - last_made.keys(), list[Step](), None
        known |= column_keys(() if self.constants is None else self.constants.column_names[1:])
        for step in self.steps:
            reads, makes = column_keys(step.reads), column_keys(step.makes(self.lookups))
            if step.entry.call:  # it may change any column
                known, chosen, calendar = known & given, [], None
            elif step.entry.join and last_made.get(time) is step and self._times_in(step) is not None:
                known, calendar = known | makes | reads, step
            elif final := {name for name in makes & given if last_made[name] is step}:
                known = known - makes | final
            elif makes and reads <= known and self._can_run(step, time in reads and time not in last_made):
                known, chosen = known | makes, [*chosen, step]
            else:
                known -= makes
        return _Computable(chosen, known, calendar)

    def _can_run(self, step: Step, reads_the_time: bool) -> bool:
        """Whether a step can run. An expression needs the time as the source spells it, and a join has its keys."""
        return self._is_spelt or not reads_the_time or bool(step.entry.join and not step.entry.as_of)

    @cached_property
    def _kind(self) -> Kind | None:
        """The kind of the time column, or None where an entry makes it."""
        is_made = any(find_column(self._time, step.makes(self.lookups)) for step in self.steps)
        name = find_column(self._time, self.kinds)
        return None if is_made or name is None else self.kinds[name]

    @property
    def _is_spelt(self) -> bool:
        """Whether any time can be written just as the source would spell it."""
        is_count = self.reading == COUNTER and self._kind in NUMBERS
        return is_count or self._kind in (None, *TIMES) or "%" in (self.source.time_format or "")

    @cached_property
    def _joins_by_time(self) -> list[Step]:
        return [step for step in self._computable.steps if step.entry.join and self._time in self._columns(step)]

    def _time_columns(self, time: Values) -> dict[str, ArrowArray]:
        """The time column as the entries would see it, with the other columns of a calendar."""
        if step := self._computable.calendar:
            rows = pc.index_in(arrow.from_numpy(ticks_of(time)), value_set=self._times_in(step))
            return {name: column.take(rows) for name, column in self._columns(step).items()}
        if not self._is_spelt:
            spellings = [self._columns(step)[self._time] for step in self._joins_by_time]
            keys = pc.unique(pa.chunked_array(spellings, pa.string()))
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
        """The columns of a joined table, with its keys as text."""
        table = self.lookups[step.position].table
        columns = key_columns(arrow.whole(table.column(0)), step.entry.on)
        columns |= {name: arrow.whole(table[name]) for name in table.column_names[1:]}
        return {self._time if column_key(name) == column_key(self._time) else name: columns[name] for name in columns}

    def _times_in(self, step: Step) -> ArrowArray | None:
        """The tick of each row of a joined table, or None if two rows have the same."""
        ticks = self._ticks(self._columns(step)[self._time])
        return ticks if len(pc.unique(ticks.drop_null())) == len(ticks) - ticks.null_count else None

    def _ticks(self, column: ArrowArray) -> Any:
        faults = Faults.of_rows("a joined table", 0, len(column))
        readings = read_times({self._time: column}, self.source, faults)
        if (time := readings.get(self.reading, readings.get(ISO))) is None:
            return pa.nulls(len(column), pa.int64())
        time = time if faults.offsets or self.reading == COUNTER else from_local(time, self.zone)
        return arrow.from_numpy(ticks_of(time), np.isnan(time))


def key_columns(keys: ArrowArray, names: Sequence[str]) -> dict[str, ArrowArray]:
    """Split keys, such as the names of series, into the columns that they were joined from, as text."""
    parts = pc.split_pattern(keys.cast(pa.string()), ITEM_SEPARATOR)
    return {name: pc.list_element(parts, at) for at, name in enumerate(names)}
