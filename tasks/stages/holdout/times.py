"""Divide rows by their time: one piece after another is taken from the end."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchloom.core.columns.vocabulary import as_number
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import earlier, moment_of, ticks_of
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of
from batchloom.core.settings.division import LastRows, is_span
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted
from batchloom.plans import ordering
from batchloom.plans.plan import Plan, constant, joined
from batchloom.tasks.context import Context

_LEFT = 0
_LONGEST_SPAN = 2**55  # microseconds, over a thousand years: a hundred of them cannot overflow


def have_one_clock(context: Context) -> bool:
    """Whether series share their time. A counter that starts alike in all, as cycles do, counts for each by itself."""
    if "time" not in context.catalog or context.schema.layout.series is None:
        return False
    planner, rows = context.planner, context.schema.subsets["train"][1]
    time, series = (context.plan("catalog", name)[:rows] for name in ("time", "series"))
    if time.dtype.kind == "M":
        return True
    firsts = planner.by_code(np.minimum, series, time, np.full(planner.code_count(series), planner.extremes(time)[1]))
    return bool((firsts != firsts[0]).any())


class _Edge(NamedTuple):
    """Where the last piece begins."""

    time: Any
    """One for all the series, or one for each."""
    holds_its_time: bool
    applies: Mask | None = None
    """By series."""


class Remainder:
    """The rows that no piece has taken yet. Rows of the same time stay together.

    `answered` says which rows have their label or target: spans and numbers of rows count back from the newest of them.
    Where the series have one clock, a share is one cut for all of them, or one's past would be another's future.
    """

    def __init__(self, context: Context, time: Plan, series: Plan, answered: Plan) -> None:
        self._planner, self._time, self._series, self._answered = context.planner, time, series, answered
        self._sizes, self._zone = self._planner.tally(series), context.schema.grid.zone
        self._one_clock = np.count_nonzero(self._sizes) > 1 and have_one_clock(context)
        self._edge: _Edge | None = None
        self.pieces = constant(len(time), np.int8(_LEFT))
        """The number of the piece that has taken each row."""

    def take(self, name: str, cut: float | str | LastRows, piece: int) -> None:
        """The last piece of what is left: a share, all from a time on, a span, or so many rows of each series."""
        if isinstance(cut, float) and self._one_clock:
            edge = self._before_last_of_all(len(self._time) * cut, self._left)
        elif isinstance(cut, float):
            edge = self._before_last(np.floor(self._sizes * cut + 0.5).astype(np.int64), self._left_by_series())
        elif isinstance(cut, LastRows):
            edge = self._before_last(cut.rows, self._lengths())
        elif is_span(cut):
            edge = self._edge if self._edge and np.ndim(self._edge.time) == 0 else self._after_newest()
            edge = self._earlier(edge, name, cut)
        else:
            edge = _Edge(_first_time(name, cut, self._time.read(0, 0), self._zone), holds_its_time=True)
        self._take_from(edge, piece)

    def take_parts(self, parts: int, pieces: list[int]) -> None:
        """Cuts what is left into equal parts, of which each piece takes the last."""
        lengths = self._lengths()
        each = lengths // parts
        count = each.sum() if each.all() and (lengths == lengths[0]).all() else lengths.sum() // parts
        for piece in pieces:
            if self._one_clock:
                up_to_newest = self._time <= self._after_newest().time
                self._take_from(self._before_last_of_all(count, self._left & up_to_newest), piece)
            else:
                self._take_from(self._before_last(each, self._lengths()), piece)

    def take_gap(self, gap: float | str | LastRows, piece: int) -> None:
        """What lies just before the last piece."""
        assert self._edge is not None
        if isinstance(gap, LastRows):
            self.take("gap", gap, piece)
        else:
            self._take_from(self._earlier(self._edge, "gap", gap), piece)

    def _earlier(self, edge: _Edge, name: str, span: float | str) -> _Edge:
        return edge._replace(time=earlier(edge.time, self.span(name, span), self._zone))

    def _lengths(self) -> Index:
        """By series, the rows that are left, up to its newest that is answered."""
        return np.minimum(self._left_by_series(), self._up_to_newest)

    @property
    def _left(self) -> Plan:
        return self.pieces.equals(_LEFT)

    def _take_from(self, edge: _Edge, piece: int) -> None:
        def take(pieces: Values, time: Values, series: Values) -> Values:
            start = edge.time[series] if np.ndim(edge.time) else edge.time
            taken = (time >= start if edge.holds_its_time else time > start) & (pieces == _LEFT)
            return np.where(taken if edge.applies is None else taken & edge.applies[series], np.int8(piece), pieces)

        self.pieces, self._edge = self._planner.make(take, self.pieces, self._time, self._series), edge

    def _after_newest(self) -> _Edge:
        ends = self._planner.extremes(self._time, self._left & self._answered)
        return _Edge(ends[1] if len(ends) else self._planner.extremes(self._time)[0], holds_its_time=False)

    def _before_last(self, counts: Index | int, lengths: Index) -> _Edge:
        # Where nothing is taken, the edge stays at the piece before, for a gap to count from.
        kept = np.maximum(lengths - counts, 0)
        firsts = (offsets_of(self._sizes)[:-1] + kept).clip(max=len(self._time) - 1)
        return _Edge(self._sorted_time.look_up(firsts), True, kept < self._sizes)

    def _before_last_of_all(self, count: float, among: Plan) -> _Edge:
        """The change of time that comes nearest to taking `count` rows."""
        planner, time = self._planner, self._time
        if not (left := planner.count(among)):
            return self._edge or self._after_newest()
        rank = left - min(left, max(1, math.ceil(count)))
        edge = np.array(ordering.item_at_rank(planner, time.map(ticks_of), among, rank)).view(time.dtype)[()]
        most, fewest = planner.count(among & (time >= edge)), planner.count(among & (time > edge))
        if fewest and most + fewest > 2 * count + 1e-6:
            edge = planner.extremes(time, among & (time > edge))[0]
        return _Edge(edge, holds_its_time=True)

    def _left_by_series(self) -> Index:
        if self._edge is None:
            return self._sizes
        return self._planner.tally(self._series.where(self._left), len(self._sizes))

    def _sorted(self, plan: Plan) -> Plan:
        """The plan in the order of the series, and then of the time."""
        return ordering.by_series(self._planner, self._series, self._sizes, self._time, plan)[0]

    @cached_property
    def _sorted_time(self) -> Plan:
        return self._sorted(self._time)

    @cached_property
    def _up_to_newest(self) -> Index:
        if self._planner.count(self._answered) == len(self._answered):
            return self._sizes
        offsets = offsets_of(self._sizes)
        # Entry i: one past the last of the first i answered rows.
        ends = joined([constant(1, np.int64(0)), self._planner.nonzero(self._sorted(self._answered)) + 1])
        lengths: Index = np.maximum(ends.look_up(ends.search(offsets[1:] + 1) - 1) - offsets[:-1], 0)
        return lengths

    def span(self, name: str, span: float | str) -> np.timedelta64 | float:
        has_dates = self._time.dtype.kind == "M"
        if isinstance(span, str) and has_dates:
            return np.timedelta64(round(min(parse_duration(span) * 1e6, _LONGEST_SPAN)), "us")
        if isinstance(span, str):
            raise InputError(
                f"holdout.{name} = {quoted(span)} is a span, and the time column is a plain counter.\n"
                "Count rows instead: { rows = 28 }."
            )
        if has_dates:
            raise InputError(
                f"holdout.{name} = {span:g} has no unit, and the time column holds dates.\n"
                f'Give a span such as "{span:g}d", or count rows: {{ rows = {span:g} }}.'
            )
        return int(span) if span.is_integer() and span < _LONGEST_SPAN else span


def _first_time(subset: str, text: str, time: Values, zone: str | None) -> np.datetime64 | float:
    if time.dtype.kind != "M":
        if (number := as_number(text)) is None:
            raise InputError(
                f"holdout.{subset} = {quoted(text)} is not a number, and the time column is a plain counter.\n"
                'Give a share, { rows = 28 }, or the first count that the subset holds, in quotes: "150".'
            )
        return int(number) if number == int(number) else float(number)
    try:
        return moment_of(text, zone)
    except ValueError:
        raise InputError(
            f"holdout.{subset} = {quoted(text)} is not a date or a span.\n"
            'Write it as 2024-06-30, 2024-06-30 18:00:00 or "28d". For months, count rows: { rows = 12 }.'
        ) from None
