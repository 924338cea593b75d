"""One reading of a column of times for all the files. The whole column decides between day first and month first."""

import operator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from batchloom.core.columns.blocks import COUNTER, ISO
from batchloom.core.columns.zones import MIXED, zone_of
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import from_local
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings.columns import toml_key
from batchloom.core.unclear import UnclearError
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import by_block
from batchloom.tasks.table.files import file_at

# Two-digit years are 1969 to 2068. The later ones of these are more often meant as years of the last century.
_FIRST_SHORT_YEAR = 1969
_MAY_BE_PAST = 2030
_LIKELY_PAST = 2040


@dataclass(frozen=True)
class _Column:
    name: str
    key: str
    """What the blocks call it."""
    is_the_time: bool

    @property
    def format_key(self) -> str:
        return "source.time_format" if self.is_the_time else f"columns.{toml_key(self.name)}.time_format"


class Times(NamedTuple):
    values: Plan | None = None
    """NaT or NaN where a row has none. In UTC, if there is a zone."""
    reading: str | None = None
    zone: str | None = None
    has_mixed_offsets: bool = False
    were_local: bool = False
    """Whether some were written without an offset, so that an hour of each autumn is there twice."""


def read_time(context: Context, date: int | None = None) -> Times:
    """With `date`, of that column of `Layout.dates` in place of `source.time`."""
    layout = context.inputs[0].layout
    if date is None and not layout.time:
        return Times()
    column = (
        _Column(layout.time[0], layout.time_key, True)
        if date is None
        else _Column(layout.dates[date], layout.dates[date], False)
    )
    chosen, *others = _readings(context, column)
    time = _read(context, column, chosen)
    for other in others:
        rival = _read(context, column, other)
        if (row := context.planner.first(time.map(operator.ne, rival) & ~time.map(np.isnan))) is not None:
            steadiest = min([chosen, *others], key=lambda reading: _unsteadiness(context, column, reading))
            days = [each.read(row, row + 1)[0].astype("datetime64[D]") for each in (time, rival)]
            raise UnclearError(
                f"The dates in column {quoted(column.name)} can be read in two ways: row {row:,} "
                f"is {days[0]} or {days[1]}.\n"
                f"Set {column.format_key} to {quoted(chosen)} for the first or {quoted(other)} for the second.",
                {column.format_key: steadiest},
            )
    has_short_years = any(block.facts["has_short_years"] for _, block in context.table.times(column.key))
    if has_short_years and chosen != COUNTER and context.pipeline.source.century_start is None:
        _check_century(context, column, time)
    if time.dtype.kind != "M":
        return Times(time, chosen)
    blocks = [block for _, block in context.table.times(column.key) if block.find("times", column.key)]
    offsets = [block.find("offsets", column.key) for block in blocks]
    if zone := context.pipeline.source.timezone:
        return Times(time, chosen, zone, were_local=None in offsets)
    zone = zone_of(offsets)
    return Times(time, chosen, "UTC" if zone == MIXED else zone, zone == MIXED)


def _readings(context: Context, column: _Column) -> list[str]:
    """Those that fit every block."""
    fitting, narrowed_at = list[str](), 0
    for start, block in context.table.times(column.key):
        own = list(block.find("times", column.key))
        if not own or (ISO in own and fitting and COUNTER not in fitting):
            continue
        open_to_any = not fitting or (ISO in fitting and COUNTER not in own)
        common = own if open_to_any else [reading for reading in fitting if reading in own]
        if not common:
            raise InputError(
                f"The times in {file_at(context, start)} fit {quoted(own[0])}, and earlier ones in "
                f"{file_at(context, narrowed_at)} fit {quoted(fitting[0])}.\nWrite them all one way."
            )
        if common != fitting:
            fitting, narrowed_at = common, start
    return fitting or [COUNTER]


def _read(context: Context, column: _Column, reading: str) -> Plan:
    blocks = [block for _, block in context.table.times(column.key)]
    return by_block(context, partial(read_times_of, column.key, reading, zone=context.pipeline.source.timezone), blocks)


def read_times_of(key: str, reading: str, block: StoredBlock, zone: str | None = None) -> Values:
    """`zone`: of those that have no offset."""
    if own := block.readings(key):
        time = own[reading if reading in own else ISO].read()
        return from_local(time, zone) if reading != COUNTER and block.find("offsets", key) is None else time
    return np.full(len(block), np.nan if reading == COUNTER else np.datetime64("NaT", "us"))


def _unsteadiness(context: Context, column: _Column, reading: str) -> float:
    return sum(context.planner.map(days_between_rows, _read(context, column, reading)))


def days_between_rows(time: Values) -> float:
    """The days from each row to the next, added up."""
    return float(np.abs(np.diff(time[~np.isnat(time)]) / np.timedelta64(1, "D")).sum())


def _years(time: Values) -> Values:
    return np.unique(time[~np.isnat(time)].astype("datetime64[Y]")).astype(np.int64) + 1970


def _check_century(context: Context, column: _Column, time: Plan) -> None:
    """Ask where another century would bring the years closer together, since that changes their order."""
    years = context.planner.reduce(_years, np.union1d, time)
    years = years[(years >= _FIRST_SHORT_YEAR) & (years < _FIRST_SHORT_YEAR + 100)]
    if not len(years) or years[-1] < _MAY_BE_PAST:
        return
    found = f"The years in column {quoted(column.name)} have two digits"
    gaps = np.diff(years)
    if gaps.max(initial=0) >= years[0] + 100 - years[-1]:
        start = int(years[gaps.argmax() + 1]) - 100
        raise UnclearError(
            f"{found}: {start % 100:02} may be {start} or {start + 100}.\n"
            f"Set source.century_start to the first year that they can mean, such as {start}.",
            {"source.century_start": start},
        )
    if years[-1] >= _LIKELY_PAST or years[0] >= _MAY_BE_PAST:
        context.remark(
            "two-digit-years",
            f"{found}, and are read as {years[0]} to {years[-1]}. "
            f"Set source.century_start to the first year that they can mean, such as {years[0] - 100}.",
        )
