"""The values on a grid, from rows in its order. A step gets them from its own rows or earlier ones, never later."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.settings.forecast import FORWARD, Resample
from batchloom.core.tables.blocks import Coded, Layout
from batchloom.core.tables.names import keys_for
from batchloom.core.transforms.grid import Grid
from batchloom.core.wording import quoted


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
    """(steps, columns). Missing values are passed over."""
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
    if len(grid.offsets) <= len(values):
        if way.static:
            _check_agreement(np.where(known, ticks_of(values), np.nan), grid, way)
        places = _known_place(known, grid.offsets[:-1], way.aggregate)
        values, known = values[places], places >= 0
    steps = np.where(known, values, missing)[grid.held]
    if way.fill != FORWARD:
        steps[grid.is_added] = missing
    return steps


def _check_agreement(ordered: Values, grid: Grid, way: Way) -> None:
    """The catalog compares a series' steps with each other, and cannot see what a step was made of."""
    firsts = grid.offsets[:-1]
    if way.static and len(at := np.flatnonzero(np.fmin.reduceat(ordered, firsts) < np.fmax.reduceat(ordered, firsts))):
        time = grid.time[np.searchsorted(grid.held, at[0])]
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
