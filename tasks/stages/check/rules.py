"""One function for each bound. It finds nothing where its bound is not set, or has nothing to compare with."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from batchloom.core.change import rounded, some_of
from batchloom.core.errors import Finding, InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings.bounds import Check
from batchloom.core.settings.columns import toml_key
from batchloom.core.tables.names import keys_for
from batchloom.core.units import parse_duration
from batchloom.core.wording import counted, listed, nearest, quoted
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.facts import OUTSIDE_RANGE, SubsetSizes, facts_of
from batchloom.tasks.history.baseline import complete_rows, newest_time, rows_in_range, ticks_by_row
from batchloom.tasks.history.columns import Shifts
from batchloom.tasks.history.new_rows import NewRows
from batchloom.tasks.views.stray_times import doubt_stray_times

Findings = Iterator[Finding]

_MOST_LISTED = 20  # columns, for one bound
_SMALLEST_COUNT = 2  # below it, min_rows is a share
_SLACK = 1 + 1e-12  # a value that equals its bound passes, however it is rounded


def empty_subsets(new: NewRows, bounds: Check) -> Findings:
    if holdout := new.context.entries.get("holdout"):
        for name, size in facts_of(holdout, SubsetSizes).examples.items():
            yield Finding("no empty subset", f"{name} has {counted(size, 'example')}", size > 0)


def rows(new: NewRows, bounds: Check) -> Findings:
    held_out = sum(parsed.rows for parsed in new.context.files if parsed.subset != "train")
    least, count = bounds.min_rows, rows_in_range(new.context) - held_out
    if least is not None and least >= _SMALLEST_COUNT:
        yield Finding(_typed("min_rows", least), counted(count, "row"), count >= least)
    elif least is not None and new.baseline:
        files = new.baseline.version.facts["sources"]
        before = new.baseline.rows - sum(file["rows"] for file in files if file["subset"] != "train")
        share = count / before
        found = f"{counted(count, 'row')}, which is {_beside(share, least)} of the last version's {before:,}"
        yield Finding(_typed("min_rows", least), found, share * _SLACK >= least)


def shifts(new: NewRows, bounds: Check) -> Findings:
    """The columns that are past their bounds, or else the one that comes nearest."""
    if bounds.max_shift is None:
        return
    judged: list[tuple[float, Finding]] = []
    for each in new.shifts:
        limits, keys = _limits(each, bounds.max_shift)
        bounded = np.flatnonzero(np.isfinite(limits))
        shares = each.sizes[bounded] / limits[bounded]
        for position in np.argsort(-shares, kind="stable")[:_MOST_LISTED]:
            moved, limit = each.moved(at := bounded[position]), float(limits[at])
            how = "was constant" if moved.shift is None else f"is off by {_beside(moved.shift, limit)} std"
            found = f"{quoted(moved.column)} {how} in {counted(new.count, 'new row')}: {moved.figures()}"
            bound = _typed(f"max_shift.{toml_key(keys[at])}" if keys else "max_shift", limit)
            judged.append((shares[position], Finding(bound, found, moved.size <= limit * _SLACK)))
    yield from _failed_or_first([finding for _, finding in sorted(judged, key=lambda pair: -pair[0])])


def missing(new: NewRows, bounds: Check) -> Findings:
    if (most := bounds.max_missing) is None or not new.count:
        return
    bound, rows = _typed("max_missing", most), counted(new.count, "new row")
    findings = [
        Finding(bound, f"{quoted(name)} is missing in {_beside(share, most)} of {rows}", share <= most * _SLACK)
        for name, share in islice(new.missing.items(), _MOST_LISTED)
    ]
    yield from _failed_or_first(findings or [Finding(bound, f"nothing is missing in {rows}", True)])


def left_out(new: NewRows, bounds: Check) -> Findings:
    if (most := bounds.max_left_out) is None:
        return
    reasons = {
        reason: count
        for entry in new.context.entries.values()
        for reason, count in facts_of(entry, Notes).left_out.items()
        if reason != OUTSIDE_RANGE and not reason.startswith("windows")
    }
    share = sum(reasons.values()) / (count := rows_in_range(new.context))
    which = listed([f"{number:,} {reason}" for reason, number in reasons.items()])
    found = f"{_beside(share, most)} of {counted(count, 'row')} are left out" + (f": {which}" if which else "")
    yield Finding(_typed("max_left_out", most), found, share <= most * _SLACK)


def lost_series(new: NewRows, bounds: Check) -> Findings:
    if (most := bounds.max_lost_series) is not None and new.baseline and new.baseline.newest_time is not None:
        count = len(new.lost_series)
        found = f"{counted(count, 'series has', 'series have')} stopped"
        found += f": {some_of(new.lost_series, count)}" if count else ""
        yield Finding(_typed("max_lost_series", most), found, count <= most)


def new_classes(new: NewRows, bounds: Check) -> Findings:
    if not bounds.new_classes and new.baseline:
        count = len(new.classes)
        found = counted(count, "new class", "new classes") + (f": {some_of(new.classes, count)}" if count else "")
        yield Finding("check.new_classes = false", found, not count)


OF_NEW_DATA = (empty_subsets, rows, shifts, missing, left_out, lost_series, new_classes)


def age(context: Context, bounds: Check, now: float) -> Findings:
    if bounds.max_age is None:
        return
    if context.catalog.array("time").dtype.kind != "M":
        raise InputError("check.max_age needs dates, and source.time is a plain counter.\nRemove check.max_age.")
    bound = f"check.max_age = {quoted(bounds.max_age)}"
    if (newest := newest_time(context, ticks_by_row(context))) is None:
        yield Finding(bound, "no row of the source has its label and targets", False)
        return
    effect = f"{bound} goes by it."
    doubt_stray_times(context, context.plan("catalog", "time"), complete_rows(context), effect)
    seconds, moment = now - newest / 1e6, str(np.datetime64(int(newest) // 10**6, "s")).replace("T", " ")
    unit, size = ("days", 86400) if seconds >= 2 * 86400 else ("hours", 3600) if seconds >= 7200 else ("minutes", 60)
    found = f"the newest row is of {moment} UTC, {rounded(max(0, seconds) / size)} {unit} ago"
    yield Finding(bound, found, seconds <= parse_duration(bounds.max_age))


def refuse_unknown_columns(context: Context, bounds: Check) -> None:
    """In every run, or a misspelt name would guard nothing."""
    if not isinstance(bounds.max_shift, dict):
        return
    schema = context.schema
    names = list(dict.fromkeys([*schema.layout.numbers, *schema.layout.targets]))
    for key in bounds.max_shift:
        is_position = not schema.features and (key == "*" or (key.isdecimal() and int(key) < max(schema.shape)))
        if not is_position and not keys_for(names, [key]):
            fix = nearest(key, names) if schema.features else 'Give a column\'s position from 0, or "*" for all.'
            raise InputError(f"check.max_shift has {quoted(key)}, which is no feature or target of numbers.\n{fix}")


def _limits(shifts: Shifts, bound: float | dict[str, float]) -> tuple[Values, list[str]]:
    """Each column's bound, and from a table the key that gives it."""
    if not isinstance(bound, dict):
        return np.full(len(shifts.sizes), bound), []
    names = list(map(str, shifts.now.keys.tolist()))
    by_name = keys_for(names, bound)
    limits = [bound[by_name[name]] if name in by_name else math.inf for name in names]
    return np.array(limits), [by_name.get(name, "") for name in names]


def _failed_or_first(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if not finding.passed] or findings[:1]


def _typed(key: str, bound: float) -> str:
    return f"check.{key} = {bound:.15g}"


def _beside(value: float, bound: float) -> str:
    """With more digits where it would else look like its bound."""
    return rounded(value) if rounded(value) != rounded(bound) else f"{value:.9g}"
