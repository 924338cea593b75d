"""Each series on a regular grid. A step gets its value from its own rows, or from earlier ones, never from a later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import DAY, month_starts, months_of, ticks_of
from batchloom.core.kernels.indexing import Index, Mask, Values, changes, ramps, stable_order
from batchloom.core.settings.forecast import FORWARD, Resample, months_in
from batchloom.core.tables.blocks import Coded, Layout
from batchloom.core.tables.names import keys_for
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted

_MONDAY = 4 * DAY  # 5 January 1970
_MOST_GROWTH = 100
_ALWAYS_ALLOWED_STEPS = 1_000_000
_ROUNDING = 1e-9  # of a step, so that 0.3 falls in step 3 of 0.1


@dataclass(frozen=True)
class Grid:
    order: Index
    """The rows by series and time."""
    offsets: Index
    """Of the steps that have rows, the i-th has order[offsets[i]:offsets[i + 1]]."""
    held: Index
    """For each step, the last of those at or before it."""
    is_added: Mask
    series: Values
    time: Values

    @property
    def rows(self) -> Index:
        """For each step its first row, or -1."""
        return np.where(self.is_added, -1, self.order[self.offsets[:-1]][self.held])

    def between(self, start: int, stop: int) -> "tuple[Grid, int, int]":
        """Some of the steps, and the range of `order` that they need."""
        held, own = self.held[start:stop], slice(start, stop)
        offsets = self.offsets[held[0] : held[-1] + 2]
        low, high = int(offsets[0]), int(offsets[-1])
        steps = held - held[0], self.is_added[own], self.series[own], self.time[own]
        return Grid(self.order[low:high], offsets - low, *steps), low, high


def origin_of(time: Values, wanted: Resample) -> float:
    """Where the steps are counted from. Rows that are on a grid already keep it; else weeks start on Monday."""
    if months_in(wanted.every):
        return 0
    every = in_ticks(wanted.every, time, "every")
    phases = ticks_of(time) % every
    if time.dtype.kind != "f" and len(phases) and (phases == phases[0]).all():
        return int(phases[0]) if phases.dtype.kind == "i" else float(phases[0])
    return _MONDAY if time.dtype.kind == "M" and every % (7 * DAY) == 0 else 0


def grid_of(usable: Mask, series: Values, time: Values, wanted: Resample, origin: float) -> Grid:
    ticks, months = ticks_of(time), months_in(wanted.every)
    every = in_ticks(wanted.every, time, "every")
    order = np.flatnonzero(usable)
    order = order[stable_order(series[order])]
    owners, own = series[order], ticks[order]
    if ((own[1:] < own[:-1]) & (owners[1:] == owners[:-1])).any():
        by_time = np.lexsort((own, owners))
        order, own = order[by_time], own[by_time]
    if months:
        numbers = months_of(own) // months
    elif isinstance(every, int) and own.dtype.kind != "f":
        origin = int(origin)
        numbers = (own - origin) // every
    else:
        numbers = np.floor((own - origin) / every + _ROUNDING).astype(np.int64)

    firsts = np.flatnonzero(changes(owners) | changes(numbers))
    owners, numbers = owners[firsts], numbers[firsts]
    holes = np.where(owners[1:] == owners[:-1], np.diff(numbers) - 1, 0)
    if wanted.max_fill is not None:
        holes[holes * every > in_ticks(wanted.max_fill, time, "max_fill") * (1 + _ROUNDING)] = 0
    sizes = np.append(holes, 0)[: len(firsts)] + 1
    if (count := int(sizes.sum())) > max(_ALWAYS_ALLOWED_STEPS, _MOST_GROWTH * len(order)):
        raise InputError(
            f"resample.every = {quoted(wanted.every)} would turn {len(order):,} rows into {count:,} steps. The longest "
            f"hole follows {time[order[firsts[holes.argmax()]]]}.\n"
            "Mend that time, take a longer step, or set resample.max_fill."
        )
    held, numbers = np.repeat(np.arange(len(firsts)), sizes), ramps(numbers, sizes)
    starts = month_starts(numbers * months) if months else numbers * every + origin
    starts = starts.view(time.dtype) if time.dtype.kind == "M" else starts
    return Grid(order, np.append(firsts, len(order)), held, ~changes(held), owners[held], starts)


@dataclass(frozen=True)
class Way:
    """How one column is brought onto the grid."""

    aggregate: str
    fill: Any = None
    static: str | None = None
    """The column's name, where the rows of a step must agree."""


def ways_of(wanted: Resample, layout: Layout) -> dict[str, Way]:
    """A weight, and a column that names the series, are filled forward unless the table says otherwise."""
    numbers = [*layout.numbers, *layout.targets, *filter(None, [layout.weight])]
    texts = [*layout.categorical, *layout.carried, *layout.dates, *filter(None, [layout.label])]
    aggregates, fills = (keys_for([*numbers, *texts], table) for table in (wanted.aggregate, wanted.fill))
    ways = {}
    for names, usual in ((texts, "last"), (numbers, "mean")):
        for name in names:
            way = Way(wanted.aggregate.get(aggregates.get(name, ""), usual), wanted.fill.get(fills.get(name, "")))
            is_constant = name in (layout.weight, *layout.series_columns, *layout.static)
            way = replace(way, fill=FORWARD) if way.fill is None and is_constant else way
            # What a pattern asks for may suit only some of its columns.
            if (
                usual == "last"
                and way.aggregate not in ("first", "last")
                and ("*" in aggregates[name] or name in numbers)
            ):
                way = replace(way, aggregate=usual)
            ways[name] = Way("last", FORWARD, name) if name in layout.static else way
    return ways


def resampled_numbers(ordered: Values, grid: Grid, ways: Sequence[Way]) -> Values:
    """(steps, columns), from the rows in the grid's order. Missing values are passed over."""
    ordered, firsts = ordered.astype(np.float64, copy=False), grid.offsets[:-1]
    held = ordered
    if len(firsts) < len(ordered):
        held = np.empty((len(firsts), ordered.shape[1]))
        for at, way in enumerate(ways):
            _check_agreement(ordered[:, at], grid, way)
        for how in {way.aggregate for way in ways}:
            own = [at for at, way in enumerate(ways) if way.aggregate == how]
            held[:, own] = _aggregated(ordered[:, own], firsts, how)
    steps = held[grid.held]
    own = [at for at, way in enumerate(ways) if way.fill != FORWARD]
    steps[np.ix_(np.flatnonzero(grid.is_added), np.array(own, int))] = [
        np.nan if ways[at].fill is None else ways[at].fill for at in own
    ]
    return steps


def resampled_text(column: Coded, grid: Grid, way: Way) -> Coded:
    import pyarrow as pa
    import pyarrow.compute as pc

    from batchloom.core.tables import arrow
    from batchloom.core.tables.vocabulary import are_markers

    known = ~np.append(are_markers(column.values, True), True)[column.codes]
    codes, values = _picked(column.codes, known, grid, way, -1), column.values
    if way.fill not in (None, FORWARD):
        text = way.fill if isinstance(way.fill, str) else quoted(way.fill)
        found = np.flatnonzero(arrow.is_true(pc.equal(values, arrow.strings([text]).cast(values.type)[0])))
        codes[grid.is_added] = found[0] if len(found) else len(values)
        values = values if len(found) else pa.concat_arrays([values, arrow.strings([text]).cast(values.type)])
    return Coded(codes, values, column.kind)


def resampled_dates(dates: Values, grid: Grid, way: Way) -> Values:
    return _picked(dates, ~np.isnan(dates), grid, way, np.datetime64("NaT") if dates.dtype.kind == "M" else 0)


def without_invented_targets(targets: Values, grid: Grid, newest: Any) -> Values:
    """In place. Nothing is known after the `newest` time that has a target, so no step there is filled."""
    targets[grid.is_added & (grid.time > newest)] = np.nan
    return targets


def _picked(values: Values, known: Mask, grid: Grid, way: Way, missing: Any) -> Values:
    if way.static and len(grid.offsets) <= len(grid.order):
        _check_agreement(np.where(known, ticks_of(values), np.nan)[grid.order], grid, way)
    places = _known_place(known[grid.order], grid.offsets[:-1], way.aggregate)
    steps = np.where(places < 0, missing, values[grid.order[places]])[grid.held]
    if way.fill != FORWARD:
        steps[grid.is_added] = missing
    return steps


def _check_agreement(ordered: Values, grid: Grid, way: Way) -> None:
    """The catalog compares a series' steps with each other, and cannot see what a step was made of."""
    firsts = grid.offsets[:-1]
    if way.static and len(at := np.flatnonzero(np.fmin.reduceat(ordered, firsts) < np.fmax.reduceat(ordered, firsts))):
        time = grid.time[np.searchsorted(grid.held - grid.held[0], at[0])]
        raise InputError(
            f"Column {quoted(way.static)} is in source.static, and a series has two values in the step of {time}.\n"
            "Mend the data, or move the column to source.future or the plain features."
        )


def _known_place(known: Mask, firsts: Index, how: str) -> Index:
    """Of each step's first or last known value, or -1."""
    places = np.arange(len(known)).reshape(-1, *[1] * (known.ndim - 1))
    if how == "last":
        return np.maximum.reduceat(np.where(known, places, -1), firsts)
    found = np.minimum.reduceat(np.where(known, places, len(known)), firsts)
    return np.where(found == len(known), -1, found)


def _aggregated(values: Values, firsts: Index, how: str) -> Values:
    known = ~np.isnan(values)
    if how in ("first", "last"):
        places = _known_place(known, firsts, how)
        return np.where(places < 0, np.nan, np.take_along_axis(values, places, axis=0))
    if how in ("min", "max"):
        return np.asarray((np.fmin if how == "min" else np.fmax).reduceat(values, firsts))
    counts, sums = np.add.reduceat(known, firsts, dtype=np.int64), np.add.reduceat(np.where(known, values, 0), firsts)
    return np.where(counts, sums if how == "sum" else sums / np.maximum(counts, 1), np.nan)


def in_ticks(span: str | float, time: Values, key: str) -> float:
    if isinstance(span, str) != (time.dtype.kind == "M") and span != 0:
        holds, fix = (
            ("plain numbers", "a number in its unit") if isinstance(span, str) else ("dates", 'a span such as "1d"')
        )
        raise InputError(
            f"resample.{key} = {quoted(span)} does not fit the time column, which holds {holds}.\nGive {fix}."
        )
    if isinstance(span, str):
        return months_in(span) * 30 * DAY or round(parse_duration(span) * 1e6)
    return int(span) if span == int(span) else span
