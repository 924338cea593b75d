"""Faults of an export that no mean or deviation shows. They are told from healthy rows by the old rows' own past."""

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from batchloom.core.columns.names import find_column
from batchloom.core.kernels.indexing import Index, Values
from batchloom.plans.plan import Plan, counting, joined
from batchloom.tasks.compare.baseline import ticks_by_row
from batchloom.tasks.compare.new_rows import NewRows
from batchloom.tasks.table.blocks import by_rows, lacking_text, merged_codes, texts_at

ENOUGH_ROWS = 10
_NEARLY_ALL, _USUALLY_FEW = 0.9, 1 / 3
_MOST_VALUES = 10_000  # in a block: more are ids, of which new ones are usual
_MOST_NIGHTS = 10_000
_TEN_YEARS = 3652 * 86_400_000_000
_FLAGS = {"0", "1", "true", "false"}


def count_beyond(new: NewRows, name: str, size: float) -> int:
    """How many new values of a column of numbers exceed a size, before `clip` and `apply`."""
    (is_beyond,) = by_rows(new.context, partial(_beyond, size), new.context.table.numbers([name]))
    return new.context.planner.count(is_beyond & new.chosen)


def lacking_ids(new: NewRows) -> Iterator[tuple[str, int, int, float]]:
    """Each column of `source.id`, how many of how many new rows lack it, and the share of the old rows that do."""
    context, count = new.context, new.context.planner.count
    for id in context.pipeline.source.id if new.baseline and new.count else ():
        if name := find_column(str(id), context.schema.layout.carried):
            lacks, old = lacking_text(context, name, False), _old(new)
            if lacking := count(lacks & new.chosen):
                yield name, lacking, new.count, count(lacks & old) / max(1, count(old))


def stray_time(new: NewRows) -> tuple[int, str] | None:
    """How many new rows lie decades from the old ones, and one's date, if most do. An archive borders on them."""
    context, planner = new.context, new.context.planner
    if "time" not in context.catalog or context.catalog.array("time").dtype.kind != "M":
        return None
    ticks, usable = ticks_by_row(context), context.plan("catalog", "usable")
    if planner.count(old := _old(new) & usable) < ENOUGH_ROWS:
        return None
    first, last = planner.extremes(ticks, old).tolist()
    hole, fresh = max(last - first, _TEN_YEARS), new.chosen & usable
    if planner.count((fresh & (ticks < first) & (ticks >= first - hole))[new.start :]):
        first = planner.extremes(ticks, fresh)[0].item()
    is_stray = fresh & ((ticks < first - hole) | (ticks > last + hole))
    if 2 * (count := planner.count(is_stray[new.start :])) <= new.count:
        return None
    return count, str(np.datetime64(int(ticks.item(planner.first(is_stray) or 0)), "us"))[:10]


def unknown_values(new: NewRows, column: str, is_label: bool = False) -> tuple[int, list[str]] | None:
    """How many new rows have a value that no old row has, and a few of those, if nearly all do and that is unusual.

    One new value, such as a month or a shop, is ordinary. So are new values in older rows, which fill in the past.
    """
    context, planner, blocks = new.context, new.context.planner, new.context.table.cells(column)
    if new.count < ENOUGH_ROWS or (old_rows := planner.count(old := _old(new))) < 2 * new.count:
        return None
    if any(not each.block.find("texts", column) or each.value_count > _MOST_VALUES for each in blocks):
        return None
    # The first block mostly shows that the values are known, which spares reading the other old ones.
    for read in ([each for each in blocks if not each.start or each.rows.stop > new.start], blocks):
        codes, values = merged_codes(context, read)
        masks = (joined([rows[each.rows] for each in read]) for rows in (old, new.chosen))
        before, now = (planner.tally(codes.where(rows), len(values)) for rows in masks)
        unknown = np.flatnonzero((before == 0) & (now > 0))
        if (count := int(now[unknown].sum())) < _NEARLY_ALL * new.count:
            return None
    if not before.any():
        return None
    some = texts_at(values, unknown[:3])
    if len(unknown) == 1 and not (is_label and some[0] in _FLAGS):
        return None
    places = ticks_by_row(context) if "time" in context.catalog else counting(len(codes))
    first, last = planner.extremes(places, old).tolist()
    if "time" in context.catalog and 2 * planner.count(new.chosen & (places >= last)) < new.count:
        return None
    # The old rows, as nights of this size: did any of the later half have many values that were new then?
    nights = min(_MOST_NIGHTS, old_rows // new.count)
    night = places.map(partial(_night, first, (last - first) / nights or 1, nights)).where(old & (codes >= 0))
    firsts = planner.by_code(np.minimum, codes.where(old), places, np.full(len(values), last, places.dtype))
    is_young = places.map(operator.sub, codes.through(firsts)) < ((last - first) / nights or 1)
    young, rows = (planner.tally(each, nights)[nights // 2 :] for each in (night.where(is_young), night))
    return (count, some) if rows.any() and (young <= _USUALLY_FEW * rows).all() else None


def _old(new: NewRows) -> Plan:
    return new.context.plan("catalog", "asked") & ~new.chosen


def _beyond(size: float, rows: Values) -> list[Values]:
    return [np.abs(rows[:, 0].astype(float)) > size]


def _night(first: float, length: float, nights: int, places: Values) -> Index:
    return np.nan_to_num((places - first) / length).clip(0, nights - 1).astype(np.int64)
