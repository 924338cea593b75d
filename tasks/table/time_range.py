"""`source.since`, `until` and `last`: which rows lie outside the range of time that is asked for."""

import operator
from functools import partial

import numpy as np

from batchloom.core.columns.vocabulary import as_number, means_missing
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import earlier, moment_of
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import TIME_RANGE, Source
from batchloom.core.settings.history import check_unit, ticks_in
from batchloom.core.units import parse_duration
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan, all_of, constant, joined
from batchloom.storage.cache.table import Cells
from batchloom.tasks.context import Context
from batchloom.tasks.facts import OUTSIDE_RANGE
from batchloom.tasks.table.blocks import by_block, lacking_numbers
from batchloom.tasks.table.stray_times import doubt_stray_times

_LONGEST_SECONDS = 1e12  # spans all dates, and its microseconds still fit int64


def asked_range(source: Source) -> dict[str, object]:
    return source.model_dump(include=set(TIME_RANGE), exclude_none=True)


def within_range(context: Context, time: Plan, usable: Plan, zone: str | None) -> Plan:
    """`time`: of the source's rows. Held-out files stay whole."""
    own = usable[: len(time)]
    outside = _outside(context, time, own, zone)
    reason = OUTSIDE_RANGE + " after [resample]" * context.rows_are_steps
    context.leave_out_rows(reason, joined([own & outside, constant(len(usable) - len(own), False)]))
    return context.planner.keep(joined([own & ~outside, usable[len(time) :]]))


def with_known_labels(context: Context, time: Plan, usable: Plan, zone: str | None) -> Plan:
    """The rows that lie `source.label_delay` or more before the newest, also where that is out of range."""
    delay = context.pipeline.source.label_delay
    assert delay is not None
    check_unit("source.label_delay", delay, time.dtype.kind == "M")
    span = np.timedelta64(int(ticks_in(delay)), "us") if isinstance(delay, str) else ticks_in(delay)
    doubt_stray_times(context, time, usable, f"source.label_delay = {quoted(delay)} counts back from it.", span)
    is_known = time.having(operator.le, earlier(context.planner.extremes(time)[1], span, zone))
    if not context.planner.count(usable & is_known):
        raise InputError(
            f"All the rows are within source.label_delay = {quoted(delay)} of the newest, so none has its label yet.\n"
            "Add earlier rows, or lower it."
        )
    return is_known


def _outside(context: Context, time: Plan, usable: Plan, zone: str | None) -> Plan:
    """`last` counts back from the newest row in range that is answered. A row without a time is not outside."""
    source, planner, like = context.pipeline.source, context.planner, time.read(0, 0)
    outside, known = constant(len(time), False), ~time.map(np.isnan)
    if source.since is not None:
        outside |= time.having(operator.lt, _moment("since", source.since, like, zone))
    if source.until is not None:
        outside |= time.having(operator.ge, _moment("until", source.until, like, zone))
    if not planner.count(known & ~outside):
        asked = " and ".join(f"source.{key} = {quoted(value)}" for key, value in asked_range(source).items())
        ends = [str(end).removesuffix(".000000") for end in planner.extremes(time, known)]
        found = f"the times go from {ends[0]} to {ends[1]}" if ends else "none has a time"
        raise InputError(f"No row is left by {asked}: {found}.\nWiden the range.")
    if source.last is not None:
        answered = _answered(context)
        among = planner.hold(usable & answered[: len(time)] & known & ~outside)
        if len(extremes := planner.extremes(time, among)):
            span = _span(source.last, like)
            doubt_stray_times(context, time, among, f"source.last = {quoted(source.last)} counts back from it.", span)
            span = extremes[1] - earlier(extremes[1], span, zone) if zone else span
            outside |= time.map(partial(_is_older, extremes[1], span))
    return outside


def _answered(context: Context) -> Plan:
    layout, table = context.inputs[0].layout, context.table
    lacking = lacking_numbers(context, layout.targets)
    if layout.label:
        lacking.append(by_block(context, _lacks_a_label, table.cells(layout.label)))
    return all_of([~own for own in lacking], len(table))


def _lacks_a_label(block: Cells) -> Mask:
    return np.append(means_missing(block.values()), True)[block.codes()]


def _is_older(newest: Values, span: np.timedelta64 | float, time: Values) -> Mask:
    """By distances, since a counter may be too large for a float to hold."""
    return np.asarray(newest - time >= span)


def _moment(key: str, value: str | float, time: Values, zone: str | None) -> np.datetime64 | float:
    if time.dtype.kind != "M":
        if (number := as_number(str(value))) is None:
            raise InputError(
                f"source.{key} = {quoted(value)} is not a number, and the time column is a plain counter.\n"
                "Give one of its values."
            )
        return int(number) if number == int(number) else float(number)
    try:
        return moment_of(value if isinstance(value, str) else "", zone)
    except ValueError:
        raise InputError(
            f"source.{key} = {quoted(value)} is not a date.\nWrite it as 2024-06-30, or 2024-06-30 18:00:00."
        ) from None


def _span(last: str | float, time: Values) -> np.timedelta64 | float:
    if time.dtype.kind == "M" and isinstance(last, str):
        if parse_duration(last) == 0:
            raise InputError(f"source.last = {quoted(last)} keeps no row.\nGive a longer span.")
        return np.timedelta64(round(min(parse_duration(last), _LONGEST_SECONDS) * 1e6), "us")
    if time.dtype.kind == "M":
        raise InputError(f'source.last = {last:g} has no unit, and the times are dates.\nGive one, as in "{last:g}d".')
    if isinstance(last, str):
        raise InputError(
            f"source.last = {quoted(last)} is a duration, and the time column is a plain counter.\n"
            "Give a number of the counter's units."
        )
    return int(last) if last.is_integer() else last
