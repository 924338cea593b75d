"""The values of the steps, from their own rows or earlier ones. A run and serving compute them alike.

All columns lie side by side as float64 with NaN for what is missing: text as its codes, and dates as their ticks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import Coded, Layout
from batchloom.core.columns.names import keys_for
from batchloom.core.columns.vocabulary import are_markers
from batchloom.core.kernels.clock import ticks_of
from batchloom.core.kernels.filling import filled_forward
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.kernels.rows import dense
from batchloom.core.settings import Window
from batchloom.core.settings.forecast import FORWARD, Resample
from batchloom.core.transforms.steps import Steps
from batchloom.core.wording import quoted


@dataclass(frozen=True)
class Way:
    """How one column is brought onto the grid."""

    aggregate: str
    fill: Any = None
    is_answer: bool = False
    """A row that lacks it is not given a copy, as it is of any other value under "forward"."""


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
            way = replace(way, is_answer=name in (layout.label, *layout.targets, *layout.encoded_targets))
            ways[name] = Way("last", FORWARD) if name in layout.static else way
    return ways


def has_sums(wanted: Resample) -> bool:
    """A sum over part of a step is no value of that step."""
    return "sum" in wanted.aggregate.values()


def goes_on(wanted: Resample | None, layout: Layout) -> bool:
    """Whether a constant fills a target. A series without a recent row is then slow, and has not ended."""
    ways = ways_of(wanted, layout) if wanted else {}
    return any(ways[name].fill not in (None, FORWARD) for name in layout.targets if name in ways)


def horizon_of(window: Window | None) -> int:
    """The steps within which a series may start, and still get a forecast."""
    return window.horizon + window.target_length * window.step if window and window.min_length == 0 else 0


@dataclass(frozen=True)
class Resampler:
    numbers: tuple[str, ...]
    texts: dict[str, Any]
    """By column, what its codes stand for."""
    dates: tuple[str, ...]
    ways: list[Way]
    """Of all these in turn."""
    targets: list[int]
    is_of_format_2: bool
    """Which copied a missing value forward."""

    @classmethod
    def of(
        cls,
        wanted: Resample,
        layout: Layout,
        numbers: Sequence[str],
        texts: Mapping[str, Any],
        dates: Sequence[str],
        is_of_format_2: bool = False,
    ) -> "Resampler":
        import pyarrow as pa

        from batchloom.core.columns import arrow

        ways, texts = ways_of(wanted, layout), dict(texts)
        of_texts = []
        for name, values in texts.items():
            if (way := ways[name]).fill not in (None, FORWARD):
                fill = arrow.strings([way.fill if isinstance(way.fill, str) else quoted(way.fill)]).cast(values.type)
                found = values.index(fill[0]).as_py()
                texts[name] = values if found >= 0 else pa.concat_arrays([values, fill])
                way = replace(way, fill=found if found >= 0 else len(values))
            of_texts.append(way)
        in_turn = [*map(ways.__getitem__, numbers), *of_texts, *map(ways.__getitem__, dates)]
        targets = [at for at, name in enumerate(numbers) if name in layout.targets]
        return cls(tuple(numbers), texts, tuple(dates), in_turn, targets, is_of_format_2)

    def __call__(self, rows: Values, steps: Steps, before: Values | None = None) -> tuple[Values, Values]:
        """The steps' values, and what the next steps of a series take as `before`, to be filled forward from."""
        firsts, held = steps.offsets[:-1], rows
        if len(firsts) < len(rows):
            held = np.empty((len(firsts), rows.shape[1]))
            for how in {way.aggregate for way in self.ways}:
                own = [at for at, way in enumerate(self.ways) if way.aggregate == how]
                held[:, own] = _aggregated(rows[:, own], firsts, how)
        is_forward = np.array([way.fill == FORWARD for way in self.ways], bool)
        values, last = held[steps.held], held[-1].copy()
        lacking = np.flatnonzero(is_forward & np.isnan(held).any(axis=0) & (not self.is_of_format_2))
        if len(lacking):
            earlier = np.full(len(lacking), np.nan) if before is None else before[lacking]
            filled = dense(filled_forward(np.vstack([earlier, held[:, lacking]]), np.append(True, steps.starts_run)))[
                1:
            ]
            stays = ~steps.is_added[:, None] & [self.ways[at].is_answer for at in lacking]
            values[:, lacking], last[lacking] = np.where(stays, values[:, lacking], filled[steps.held]), filled[-1]
        fills = [np.nan if way.fill is None else way.fill for way in self.ways if way.fill != FORWARD]
        values[np.ix_(steps.is_added, ~is_forward)] = fills
        values[np.ix_(steps.is_ahead, np.array(self.targets, int))] = np.nan
        return values, last

    def filled(self, values: Values, starts_run: Mask) -> Values:
        """Steps that have no rows, with each column's `fill` for what they lack."""
        untouched = np.flatnonzero([way.fill != FORWARD for way in self.ways])
        values = dense(filled_forward(values, starts_run, untouched))
        return np.where(
            np.isnan(values), [np.nan if way.fill in (None, FORWARD) else way.fill for way in self.ways], values
        )

    def changing(self, rows: Values, steps: Steps, among: Sequence[str]) -> Iterator[tuple[str, Any]]:
        """Those of these columns that have two values within a step, each with the time of one."""
        firsts, names = steps.offsets[:-1], [*self.numbers, *self.texts, *self.dates]
        for name in (name for name in among if name in names and len(firsts) < len(rows)):
            own = rows[:, names.index(name)]
            for at in np.flatnonzero(np.fmin.reduceat(own, firsts) < np.fmax.reduceat(own, firsts))[:1]:
                yield name, steps.time[np.searchsorted(steps.held, at)]

    def packed(self, numbers: Values, codes: Sequence[Values], dates: Sequence[Values]) -> Values:
        """`codes` are -1 for whatever is missing: see `without_markers`."""
        others = [np.where(own < 0, np.nan, own) for own in codes]
        others += [np.where(np.isnan(own), np.nan, ticks_of(own)) for own in dates]
        return np.column_stack([numbers, *others]).astype(np.float64, copy=False)

    def unpacked(self, values: Values) -> tuple[Values, dict[str, Coded], dict[str, Values]]:
        others = iter(values[:, len(self.numbers) :].T)
        texts = {
            name: Coded(np.nan_to_num(next(others), nan=-1).astype(np.int32), own) for name, own in self.texts.items()
        }
        dates = {name: next(others).astype("M8[us]") for name in self.dates}
        return values[:, : len(self.numbers)], texts, dates


def without_markers(values: Any) -> Index:
    """For each code into these values, and last for -1: itself, or -1 for a word such as `null`."""
    return np.where(np.append(are_markers(values, True), True), -1, np.arange(len(values) + 1, dtype=np.int32))


def _known_place(known: Mask, firsts: Index, how: str) -> Index:
    """Of each step's first or last known value, or -1."""
    places = np.arange(len(known))[:, None]
    if how == "last":
        return np.maximum.reduceat(np.where(known, places, -1), firsts)
    found = np.minimum.reduceat(np.where(known, places, len(known)), firsts)
    return np.where(found == len(known), -1, found)


def _aggregated(values: Values, firsts: Index, how: str) -> Values:
    """Missing values are passed over."""
    known = ~np.isnan(values)
    if how in ("first", "last"):
        places = _known_place(known, firsts, how)
        return np.where(places < 0, np.nan, np.take_along_axis(values, places, axis=0))
    if how in ("min", "max"):
        return np.asarray((np.fmin if how == "min" else np.fmax).reduceat(values, firsts))
    counts, sums = np.add.reduceat(known, firsts, dtype=np.int64), np.add.reduceat(np.where(known, values, 0), firsts)
    return np.where(counts, sums if how == "sum" else sums / np.maximum(counts, 1), np.nan)
