"""The values of the steps of `[resample]`, from the rows that fall in them or from earlier ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.columns.blocks import Block, Coded, Layout, Numbers, without_examples
from batchloom.core.columns.names import keys_for
from batchloom.core.columns.vocabulary import are_markers
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import DAY, ticks_of
from batchloom.core.kernels.filling import filled_forward
from batchloom.core.kernels.grid import MONTH, Grid, Unit
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import Window
from batchloom.core.settings.forecast import FORWARD, Resample, business_days_in, months_in
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted


def grid_for(wanted: Resample, sample: Values, zone: str | None) -> Grid:
    step = in_ticks(wanted.every, sample, "every")
    unit: Unit = "day" if sample.dtype.kind == "M" and step % DAY == 0 else "tick"
    unit = "month" if months_in(wanted.every) else "business-day" if business_days_in(wanted.every) else unit
    return Grid(zone, unit, step).anchored(sample)


def in_ticks(span: str | float, time: Values, key: str) -> int | float:
    """Convert a span of `[resample]` to ticks on a grid's even axis."""
    if isinstance(span, str) != (time.dtype.kind == "M") and span != 0:
        holds, fix = (
            ("plain numbers", "a number in its unit") if isinstance(span, str) else ("dates", 'a span such as "1d"')
        )
        raise InputError(
            f"resample.{key} = {quoted(span)} does not fit the time column, which holds {holds}.\nGive {fix}."
        )
    if isinstance(span, str):
        return months_in(span) * MONTH or business_days_in(span) * DAY or round(parse_duration(span) * 1e6)
    return int(span) if span == int(span) else span


def horizon_of(window: Window | None) -> int:
    """The number of steps ahead within which a series may start, and still get a forecast."""
    return window.horizon + window.target_length * window.step if window and window.min_length == 0 else 0


@dataclass(frozen=True)
class Steps:
    """Consecutive steps, by series and time. A step is held if it has rows, and else added."""

    offsets: Index
    """The i-th held step has the rows from offsets[i] to offsets[i + 1]."""
    starts_run: Mask
    """For each held step, whether a new series or a gap lies before it."""
    held: Values
    """For each step, the number of the held step that it is filled from."""
    is_added: Mask
    is_ahead: Mask
    """For each step, whether it comes after the newest step that has a target."""
    series: Values
    time: Values

    def first_rows(self, rows: Index) -> Index:
        """For each step that is not added, its first row."""
        return rows[self.offsets[self.held[~self.is_added]]]


class StepColumns(NamedTuple):
    """The columns of some steps, or of the rows that fall in them."""

    numbers: Numbers
    texts: dict[str, Coded]
    dates: dict[str, Values]
    """The columns of dates, in local time."""

    @property
    def names(self) -> list[str]:
        return [*self.numbers.names, *self.texts, *self.dates]

    @property
    def block(self) -> Block:
        return Block(without_examples(len(self.numbers.rows)), (self.numbers,), self.texts)


@dataclass(frozen=True)
class Way:
    """How one column is brought onto the grid."""

    aggregate: str
    fill: Any = None
    is_answer: bool = False
    """Whether it is a label or a target. Then "forward" fills only added steps, and not a row that lacks it."""


@dataclass(frozen=True)
class Resampler:
    """Aggregates and fills steps, in one float64 matrix: NaN is missing, text is its code, and a date its tick."""

    wanted: Resample
    layout: Layout
    is_of_format_2: bool = False
    """Format 2 copied a missing value forward, summed unfinished steps, and ended each series at its last row."""

    @cached_property
    def ways(self) -> dict[str, Way]:
        """How each column is resampled. A weight and the series' columns are filled forward by default."""
        wanted, layout, ways = self.wanted, self.layout, {}
        numbers = [*layout.numbers, *layout.targets, *filter(None, [layout.weight])]
        texts = [*layout.categorical, *layout.carried, *layout.dates, *filter(None, [layout.label])]
        aggregates, fills = (keys_for([*numbers, *texts], table) for table in (wanted.aggregate, wanted.fill))
        for name, usual in (dict.fromkeys(texts, "last") | dict.fromkeys(numbers, "mean")).items():
            aggregate = wanted.aggregate.get(aggregates.get(name, ""), usual)
            fill = wanted.fill.get(fills.get(name, ""))
            if fill is None and name in (layout.weight, *layout.series_columns):
                fill = FORWARD
            # What a pattern asks for may suit only some of its columns.
            if usual == "last" and aggregate not in ("first", "last") and "*" in aggregates[name]:
                aggregate = usual
            is_answer = name in (layout.label, *layout.targets, *layout.encoded_targets)
            ways[name] = Way("last", FORWARD) if name in layout.static else Way(aggregate, fill, is_answer)
        return ways

    @property
    def needs_whole_steps(self) -> bool:
        """Whether unfinished steps are left out, since a sum over part of a step is no value of that step."""
        return "sum" in self.wanted.aggregate.values() and not self.is_of_format_2

    @property
    def goes_on(self) -> bool:
        """Whether a constant fills a target. A series without a recent row is then slow, and has not ended."""
        return not self.is_of_format_2 and any(
            self.ways[name].fill not in (None, FORWARD) for name in self.layout.targets
        )

    def __call__(self, rows: StepColumns, steps: Steps, before: Values | None = None) -> tuple[StepColumns, Values]:
        """Return the steps' columns, and the last values, which the series' next steps take as `before`."""
        rows, fills = self._with_fills(rows)
        ways, firsts, held = [self.ways[name] for name in rows.names], steps.offsets[:-1], _as_matrix(rows)
        if len(firsts) < len(held):
            matrix, held = held, np.empty((len(firsts), len(ways)))
            for how in {way.aggregate for way in ways}:
                columns = [at for at, way in enumerate(ways) if way.aggregate == how]
                held[:, columns] = _aggregated(matrix[:, columns], firsts, how)
        is_forward = np.array([way.fill == FORWARD for way in ways], bool)
        values, last = held.take(steps.held, axis=0), held[-1].copy()
        if not self.is_of_format_2 and is_forward.any() and (is_missing := np.isnan(held)).any():
            lacking = np.flatnonzero(is_forward & is_missing.any(axis=0))
            earlier = np.full(len(lacking), np.nan) if before is None else before[lacking]
            filled = dense(filled_forward(np.vstack([earlier, held[:, lacking]]), np.append(True, steps.starts_run)))
            stays = ~steps.is_added[:, None] & np.array([ways[at].is_answer for at in lacking], bool)
            values[:, lacking], last[lacking] = np.where(stays, values[:, lacking], filled[1:][steps.held]), filled[-1]
        values[np.ix_(steps.is_added, ~is_forward)] = fills[~is_forward]
        targets = [at for at, name in enumerate(rows.numbers.names) if name in self.layout.targets]
        values[np.ix_(steps.is_ahead, np.array(targets, int))] = np.nan
        return _from_matrix(values, rows), last

    def filled(self, steps: StepColumns, starts_run: Mask) -> StepColumns:
        """Fill what is missing in steps that have no rows, by each column's `fill`."""
        steps, fills = self._with_fills(steps)
        untouched = np.flatnonzero([self.ways[name].fill != FORWARD for name in steps.names])
        values = dense(filled_forward(_as_matrix(steps), starts_run, untouched))
        return _from_matrix(np.where(np.isnan(values), fills, values), steps)

    def changing_static(self, rows: StepColumns, steps: Steps) -> Iterator[tuple[str, Any]]:
        """The static columns that have two values within a step, each with the time of such a step."""
        firsts = steps.offsets[:-1]
        if self.layout.static and len(firsts) < steps.offsets[-1]:
            columns = dict(zip(rows.names, _as_matrix(rows).T, strict=True))
            for name in columns.keys() & self.layout.static:
                differs = np.fmin.reduceat(columns[name], firsts) < np.fmax.reduceat(columns[name], firsts)
                if differs.any():
                    yield name, steps.time[np.searchsorted(steps.held, differs.argmax())]

    def _with_fills(self, columns: StepColumns) -> tuple[StepColumns, Values]:
        """The columns, with any text that fills among their values, and each column's constant fill or NaN."""
        import pyarrow as pa

        from batchloom.core.columns import arrow

        fills = {name: fill for name in columns.names if (fill := self.ways[name].fill) not in (None, FORWARD)}
        texts = dict(columns.texts)
        for name in fills.keys() & texts.keys():
            values, fill = texts[name].values, fills[name]
            text = arrow.strings([fill if isinstance(fill, str) else quoted(fill)]).cast(values.type)
            if (code := values.index(text[0]).as_py()) < 0:
                code, texts[name] = len(values), replace(texts[name], values=pa.concat_arrays([values, text]))
            fills[name] = code
        return columns._replace(texts=texts), np.array([fills.get(name, np.nan) for name in columns.names], float)


def _as_matrix(columns: StepColumns) -> Values:
    """The columns side by side in float64. A marker such as `null` becomes NaN too."""
    others = [
        np.append(np.where(are_markers(text.values, True), np.nan, np.arange(len(text.values))), np.nan)[text.codes]
        for text in columns.texts.values()
    ]
    others += [np.where(np.isnan(dates), np.nan, ticks_of(dates)) for dates in columns.dates.values()]
    return np.asarray(np.column_stack([columns.numbers.rows, *others]) if others else columns.numbers.rows, np.float64)


def _from_matrix(values: Values, like: StepColumns) -> StepColumns:
    width = len(like.numbers.names)
    others = iter(values[:, width:].T)
    texts = {
        name: replace(text, codes=np.nan_to_num(next(others), nan=-1).astype(np.int32))
        for name, text in like.texts.items()
    }
    dates = {name: next(others).astype("M8[us]") for name in like.dates}
    return StepColumns(Numbers(like.numbers.names, values[:, :width]), texts, dates)


def _aggregated(values: Values, firsts: Index, how: str) -> Values:
    """Aggregate the groups of rows that begin at `firsts`, and pass over missing values."""
    known = ~np.isnan(values)
    if how in ("first", "last"):
        extreme, none = (np.maximum, -1) if how == "last" else (np.minimum, len(known))
        places = extreme.reduceat(np.where(known, np.arange(len(known))[:, None], none), firsts)
        return np.where(places == none, np.nan, np.take_along_axis(values, places % len(known), axis=0))
    if how in ("min", "max"):
        return np.asarray((np.fmin if how == "min" else np.fmax).reduceat(values, firsts))
    counts, sums = np.add.reduceat(known, firsts, dtype=np.int64), np.add.reduceat(np.where(known, values, 0), firsts)
    return np.where(counts, sums if how == "sum" else sums / np.maximum(counts, 1), np.nan)
