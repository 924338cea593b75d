"""Refuse to publish data that is outside the bounds of `[check]`.

Each bound has a function, which finds nothing where the bound is lifted, or has nothing to compare with.
"""

import math
import re
import time
from collections.abc import Iterator
from itertools import islice

import numpy as np

from batchloom.core.change import class_counts, percent, rounded, some_of
from batchloom.core.columns.names import keys_for
from batchloom.core.errors import CheckError, Finding, InputError
from batchloom.core.settings.bounds import Check
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.derived import bounds_of, held_out
from batchloom.core.units import parse_duration
from batchloom.core.wording import counted, listed, nearest, quoted
from batchloom.plans.plan import Plan
from batchloom.tasks.compare.accidents import count_beyond, lacking_ids, stray_time, unknown_values
from batchloom.tasks.compare.baseline import Baseline, complete_rows, newest_time, rows_in_range, ticks_by_row
from batchloom.tasks.compare.new_rows import NewRows
from batchloom.tasks.compare.shifts import Shifts
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.examples import EXAMPLES, Examples
from batchloom.tasks.facts import OUTSIDE_RANGE, REPEATED, TOO_YOUNG, Checked, SubsetSizes, facts_of
from batchloom.tasks.stage import Gate
from batchloom.tasks.table.fields import Fields
from batchloom.tasks.table.times import doubt_stray_times

Findings = Iterator[Finding]

_MOST_LISTED = 20  # columns, for one bound
_SMALLEST_COUNT = 2  # below it, min_rows is a share
# The defaults. docs/performance.md has the measurements behind them.
_MIN_ROWS, _MORE_MISSING, _MAX_CLASS_CHANGE = 0.5, 0.5, 5
_ENOUGH_ROWS, _SELDOM, _YOUNG_GROWTH = 10, 0.01, 1.5
_MOST_OUTLIERS = 3
_SLACK = 1 + 1e-12  # a value that equals its bound passes, however it is rounded


def check(context: Context, is_published: bool) -> Checked:
    """Data that is published already can only have grown old."""
    bounds = bounds_of(context.pipeline)
    assert bounds is not None
    refuse_unknown_columns(context, bounds)
    findings = list(age(context, bounds, time.time()))
    checked = Checked(findings)
    if not is_published:
        rules = (empty_subsets, rows, shifts, missing, class_shares, left_out, lost_series, new_classes, accidents)
        new = NewRows(context, baseline := Baseline.of(context))
        findings = [finding for rule in rules for finding in rule(new, bounds)] + findings
        checked = Checked(findings, baseline.name, new.summary()) if baseline else Checked(findings)
    if failed := "".join(f"  {each.bound}: {each.found}\n" for each in findings if not each.passed):
        fix = "Mend the data or the bound, or accept the data once with `batchloom run --no-check`."
        raise CheckError(f"The data fails [check], so nothing was published.\n{failed}{fix}", tuple(findings))
    return checked


def empty_subsets(new: NewRows, bounds: Check) -> Findings:
    if holdout := new.context.entries.get("holdout"):
        for name, size in facts_of(holdout, SubsetSizes).examples.items():
            yield Finding("no empty subset", f"{name} has {counted(size, 'example')}", size > 0)


def rows(new: NewRows, bounds: Check) -> Findings:
    if (least := bounds.min_rows) is False or (least is None and new.is_edited):
        return
    count = rows_in_range(new.context) - sum(parsed.rows for parsed in new.context.files if parsed.subset != "train")
    if least is not None and least >= _SMALLEST_COUNT:
        yield Finding(_typed("min_rows", least), counted(count, "row"), count >= least)
    elif new.baseline:
        facts, findings = new.baseline.version.facts, []
        counts = {
            "row": (count, new.baseline.rows - sum(f["rows"] for f in facts["sources"] if f["subset"] != "train"))
        }
        if least is None:  # a join or a `where` may take the rows that the source still has
            before = sum(subset["examples"] for subset in facts["subsets"].values())
            counts["example"] = sum(map(len, _subsets(Examples(new.context), new))), before
        bound, least = _typed("min_rows", least or _MIN_ROWS, least is None), least or _MIN_ROWS
        for noun, (now, before) in counts.items():
            if before > 0:
                found = (
                    f"{counted(now, noun)}, which is {_beside(now / before, least)} of the last version's {before:,}"
                )
                findings.append(Finding(bound, found, now / before * _SLACK >= least))
        yield from _failed_or_first(findings)[:1]


def shifts(new: NewRows, bounds: Check) -> Findings:
    """Finds the columns that are past their bounds, or else the one that comes nearest."""
    judged: list[tuple[float, Finding]] = []
    rows = counted(new.measured, "new row")
    for each in new.shifts if bounds.max_shift is not False else ():
        by_column = _by_column("max_shift", bounds.max_shift, list(map(str, each.now.keys.tolist())))
        limits = np.array([limit or math.inf for _, limit in by_column])
        bounded = np.flatnonzero(np.isfinite(limits))
        shares = each.sizes[bounded] / limits[bounded]
        for position in np.argsort(-shares, kind="stable")[:_MOST_LISTED]:
            moved, limit = each.moved(at := bounded[position]), float(limits[at])
            how = "was constant" if moved.shift is None else f"is off by {_beside(moved.shift, limit)} std"
            found = f"{quoted(moved.column)} {how} in {rows}: {moved.figures()}"
            judged.append(
                (shares[position], Finding(_typed(by_column[at][0], limit), found, moved.size <= limit * _SLACK))
            )
        changes = islice(_changes_of_unit(new, each, [limit is None for _, limit in by_column]), _MOST_LISTED)
        judged += [(math.inf, Finding(_default("max_shift"), found, False)) for found in changes]
    findings = [finding for _, finding in sorted(judged, key=lambda pair: -pair[0])]
    if new.shifts and bounds.max_shift is None:
        findings.append(Finding(_default("max_shift"), f"every column has its usual size in {rows}", True))
    yield from _failed_or_first(findings)


def _changes_of_unit(new: NewRows, shifts: Shifts, is_judged: list[bool]) -> Iterator[str]:
    """A few large amounts are no change of unit. And `clip` hides one, so its column's values are counted too."""
    rows, rules = counted(new.measured, "new row"), Fields(new.context).rules
    clips = {name: rule.clip for name, rule in rules.items() if rule.clip}
    is_suspect = (shifts.factors != 1) | np.isin(shifts.now.keys.astype(str), [*clips])
    for at in np.flatnonzero(is_suspect & np.array(is_judged, bool)).tolist():
        moved, factor, count = shifts.moved(at), shifts.factors[at], shifts.now.count[at]
        name, size = moved.column, shifts.far_above(at)
        few = min(_MOST_OUTLIERS, max(1, count // 10))
        if factor > 1 and shifts.now.is_named and count > 2 and 0 < count_beyond(new, name, size) <= few:
            continue
        if factor != 1:
            yield f"{quoted(name)} is {rounded(factor)} times its usual size in {rows}: {moved.figures()}"
        elif size and min(count, shifts.before.count[at]) >= _ENOUGH_ROWS:
            size = max([size, *(abs(end) for end in clips[name] if math.isfinite(end))])
            if 2 * (large := count_beyond(new, name, size)) > count:
                yield f"{quoted(name)} is beyond {rounded(size)} in {large:,} of {rows}, which its clip hides"


def accidents(new: NewRows, bounds: Check) -> Findings:
    """Each belongs to the default of the nearest bound, which lifts it."""
    if not (new.baseline and new.count) or new.is_edited:
        return
    layout, rows = new.context.inputs[0].layout, counted(new.count, "new row")
    if bounds.max_age is not False and (stray := stray_time(new)):
        found = f"{stray[0]:,} of {rows} lie more than ten years from all the others, as on {stray[1]}"
        yield Finding(_default("max_age"), found, False)
    limits = _by_column("max_shift", bounds.max_shift, list(layout.categorical))
    keys = {name: "max_shift" for name, (_, most) in zip(layout.categorical, limits, strict=True) if most is not False}
    if layout.series and bounds.max_lost_series is None:
        keys[layout.series_key] = "max_lost_series"
    if layout.label and bounds.max_class_change is not False:
        keys[layout.label] = "max_class_change"
    for column, key in keys.items():
        if unknown := unknown_values(new, column, column == layout.label):
            name = layout.series if key == "max_lost_series" else column
            found = f"{quoted(name)} has values that no earlier row has in {unknown[0]:,} of {rows}"
            yield Finding(_default(key), f"{found}, such as {listed(list(map(quoted, unknown[1])))}", False)


def missing(new: NewRows, bounds: Check) -> Findings:
    """A bound for all columns spares the columns that were past it in the last version. They have the default."""
    if bounds.max_missing is False:
        return
    count, findings, is_table = new.measured, [], isinstance(bounds.max_missing, dict)
    filtered = [*new.filtered_missing(), *new.filled_missing(), *lacking_ids(new)]
    names = [*new.missing, *(name for name, *_ in filtered)]
    limits = dict(zip(names, _by_column("max_missing", bounds.max_missing, names), strict=True))
    for name, share in new.missing.items():
        (key, most), usual, lacking = limits[name], new.usually_missing(name), math.ceil(round(share * count, 6))
        if most is not None and most is not False and (is_table or usual <= most):
            findings.append(Finding(_typed(key, most), _lack(name, lacking, count), share <= most * _SLACK))
        elif most is not False and new.baseline:
            # Answers that come late are missing in the newest rows of every night.
            is_late = name in new.answers and 2 * new.baseline.recorded.get("unanswered", math.inf) >= lacking
            findings += [] if is_late else [_against_the_usual(name, lacking, count, usual)]
    findings += [_against_the_usual(*each) for each in filtered if limits[each[0]][1] is not False]
    if not findings and count and isinstance(bound := bounds.max_missing, float):
        findings = [Finding(_typed("max_missing", bound), f"nothing is missing in {counted(count, 'new row')}", True)]
    yield from _failed_or_first(findings)[:_MOST_LISTED]


def class_shares(new: NewRows, bounds: Check) -> Findings:
    """The shares are those of all the examples, since a label that is corrected or joined anew changes old rows."""
    if (most := bounds.max_class_change) is False or not new.baseline or not new.context.schema.classes:
        return
    if most is None and new.is_edited:
        return
    examples, before = Examples(new.context), class_counts(new.baseline.version.facts)
    counts = sum(map(examples.class_counts_in, ("train", *held_out(new.context.pipeline))))
    now = dict(zip(examples.classes, np.asarray(counts).tolist(), strict=True))
    totals, judged = (max(1, sum(before.values())), max(1, sum(now.values()))), []
    for name, (was, count) in {name: (was, now.get(name, 0)) for name, was in before.items() if was}.items():
        ratio = count / totals[1] / (was / totals[0])
        # By default: a class that others have only outgrown has lost nothing, and a young store has no usual shares.
        is_telling = count < was if ratio < 1 else totals[1] <= _YOUNG_GROWTH * totals[0]
        if max(was, count) >= _ENOUGH_ROWS if most else was >= _ENOUGH_ROWS and is_telling:
            found = f"{quoted(name)} went from {was:,} to {counted(count, 'example')}"
            found += f", {percent(was / totals[0])} to {percent(count / totals[1])} of all"
            judged.append((max(ratio, 1 / ratio) if ratio else math.inf, found))
    bound, most = _typed("max_class_change", most or _MAX_CLASS_CHANGE, most is None), most or _MAX_CLASS_CHANGE
    findings = [Finding(bound, found, factor <= most * _SLACK) for factor, found in sorted(judged, reverse=True)]
    yield from _failed_or_first(findings)[:_MOST_LISTED]


def left_out(new: NewRows, bounds: Check) -> Findings:
    if (most := bounds.max_left_out) is None or most is False:
        return
    reasons = {
        reason: count
        for entry in new.context.entries.values()
        for reason, count in facts_of(entry, Notes).left_out.items()
        if not reason.startswith((OUTSIDE_RANGE, REPEATED, TOO_YOUNG, "windows"))
    }
    share = sum(reasons.values()) / (count := rows_in_range(new.context))
    which = listed([f"{number:,} {reason}" for reason, number in reasons.items()])
    found = f"{_beside(share, most)} of {counted(count, 'row')} are left out" + (f": {which}" if which else "")
    yield Finding(_typed("max_left_out", most), found, share <= most * _SLACK)


def lost_series(new: NewRows, bounds: Check) -> Findings:
    most = bounds.max_lost_series
    if most is not None and most is not False and new.baseline and new.baseline.newest_time is not None:
        count = len(new.lost_series)
        found = f"{counted(count, 'series has', 'series have')} stopped"
        found += f": {some_of(new.lost_series, count)}" if count else ""
        yield Finding(_typed("max_lost_series", most), found, count <= most)


def new_classes(new: NewRows, bounds: Check) -> Findings:
    if not bounds.new_classes and new.baseline:
        count = len(new.classes)
        found = counted(count, "new class", "new classes") + (f": {some_of(new.classes, count)}" if count else "")
        yield Finding("check.new_classes = false", found, not count)


def age(context: Context, bounds: Check, now: float) -> Findings:
    if not isinstance(bounds.max_age, str):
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
    """It runs every time, or a misspelt name would guard nothing."""
    schema, layout = context.schema, context.schema.layout
    numbers, others = [*layout.numbers, *layout.targets], [*layout.columns, *layout.named, *layout.time]
    shift_by_column = bounds.max_shift if isinstance(bounds.max_shift, dict) else {}
    lifted = [name for name in layout.categorical if shift_by_column.get(name) is False]
    for bound, names, what in (
        ("max_shift", [*numbers, *lifted], "feature or target of numbers"),
        ("max_missing", [*numbers, *others, *context.types.kinds], "column in use"),
    ):
        for key in table if isinstance(table := getattr(bounds, bound), dict) else ():
            is_position = not schema.features and (key == "*" or (key.isdecimal() and int(key) < max(schema.shape)))
            if not is_position and not keys_for(names, [key]):
                by_position = 'Give a column\'s position from 0, or "*" for all.'
                fix = nearest(key, set(names)) if schema.features else by_position
                raise InputError(f"check.{bound} has {quoted(key)}, which is no {what}.\n{fix}")


def _subsets(examples: Examples, new: NewRows) -> list[Plan]:
    return [examples.subset(name) for name in ("train", *held_out(new.context.pipeline))]


def _by_column(
    setting: str, bound: float | dict[str, float | bool] | None, names: list[str]
) -> list[tuple[str, float | None]]:
    """Each column's setting and its bound: False where that is lifted, and None for the default."""
    if not isinstance(bound, dict):
        return [(setting, bound)] * len(names)
    names = [re.sub(r"^(column|channel) (?=\d+$)", "", name) if name not in bound else name for name in names]
    keys = keys_for(names, bound)
    return [
        (f"{setting}.{toml_key(keys[name])}", bound[keys[name]]) if name in keys else (setting, None) for name in names
    ]


def _against_the_usual(name: str, lacking: int, count: int, usual: float) -> Finding:
    """A column that has had gaps before may be out for a day of hourly rows."""
    enough = _ENOUGH_ROWS * (1 if usual < _SELDOM else 3)
    found = f"{_lack(name, lacking, count)}, and was in {percent(usual)} of the last version's"
    return Finding(_default("max_missing"), found, lacking < enough or lacking / count - usual <= _MORE_MISSING)


def _lack(name: str, lacking: int, count: int) -> str:
    return f"{quoted(name)} is missing in {lacking:,} of {counted(count, 'new row')}"


def _failed_or_first(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if not finding.passed] or findings[:1]


def _typed(key: str, bound: float, is_default: bool = False) -> str:
    return f"check.{key} = {bound:.15g}" + ", by default" * is_default


def _default(key: str) -> str:
    return f"check.{key}, by default"


def _beside(value: float, bound: float) -> str:
    """The value, with more digits where it would else look like its bound."""
    return rounded(value) if rounded(value) != rounded(bound) else f"{value:.9g}"


STAGE = Gate(
    name="check",
    judge=check,
    guards="write",
    reads=("resample", *EXAMPLES, "encode"),
    wanted=bounds_of,
    needs=lambda estimate, pipeline: None,
)
