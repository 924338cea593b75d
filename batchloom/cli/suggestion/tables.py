"""The settings for a table: each guess in its turn, on the columns that the earlier ones have left."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.cli.suggestion import leaks, markers, roles, time_columns
from batchloom.cli.suggestion.profiles import Profile, profiles
from batchloom.cli.suggestion.proposal import Proposal, Section, holdout_by
from batchloom.cli.suggestion.series import FEWEST_SERIES_TO_HOLD_OUT, Intervals, TimedRows
from batchloom.core.columns import arrow, dates
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.names import keys_for
from batchloom.core.columns.numbers import parse_numbers
from batchloom.core.columns.roles import ROLES, columns_in, distinct_names
from batchloom.core.columns.unpivoting import stacked, unpivoted
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline, Source
from batchloom.core.wording import listed, quoted
from batchloom.storage.pipeline_file import load_pipeline

_OF_READING_TIMES = {"time", "time_format", "century_start", "missing", "decimal"}
_COMPARED = 8  # columns
_FEWEST_ROWS_TO_HOLD_OUT = 20
_FEWEST_TIMES = 8
_NUMBERED = re.compile(r"(\D*)(\d+)")
_OF_TIME = re.compile(r"(d|day|w|wk|week|month|year|hour|period)[ _.-]?", re.IGNORECASE)


class TableGuesser:
    """Completes a proposal for a table. Roles that are given stay, and their columns get no other."""

    def __init__(self, proposal: Proposal, samples: list[ArrowTable], source: Source) -> None:
        self._proposal, self._settings, self._samples, self._source = proposal, proposal.source, samples, source

    def guess(self, more_rows: Callable[[], list[ArrowTable]], is_all: bool) -> None:
        """Make every guess. `more_rows` gives larger samples, to find series in. `is_all`: the samples lack no row."""
        proposal, settings = self._proposal, self._settings
        if not settings.keys() & {*ROLES, "unpivot"} and (wide := _wide_layout(self._samples[0], self._source)):
            self._guess_wide(*wide)
            return
        proposal.columns = time_columns.with_usual_names(profiles(self._samples, self._source))
        has_series = "series" in settings
        self._add(time_columns.guess_time(self._free(), "time" in settings))
        if rows := self._timed_rows(more_rows):
            self._guess_series(rows, has_series)
        steps = Intervals(rows, self._names("series")) if rows else None
        if "time" not in settings and (parts := time_columns.year_and_month(self._free())):
            proposal.hints.append(("time", parts, "if the rows are months"))
        if not settings.keys() & {"label", "target"}:
            self._add(roles.guess_answer([each for each in self._free() if each.kind != "empty"], "time" in settings))
        by_series = any(map(self._guard_against_leaks, self._named("label", "target")[:1]))
        self._guess_uses()
        self._offer_history()
        if rows and steps:
            self._guess_windows(rows, steps)
        self._guess_missing(is_all)
        self._guess_holdout(steps, by_series)

    def _named(self, *roles: str) -> list[Profile]:
        """The columns that have these roles, in the order in which the settings name them."""
        columns, names = self._proposal.columns, [column.name for column in self._proposal.columns]
        checked = Pipeline(source={role: self._settings[role] for role in roles if role in self._settings}).source
        written = [column for role in roles for column in columns_in(checked, role)]
        keys = [names[each] if isinstance(each, int) and each < len(names) else str(each) for each in written]
        found = keys_for(names, [key for key in keys if key != "*"])  # that takes what the guesses leave
        return sorted((each for each in columns if each.name in found), key=lambda each: keys.index(found[each.name]))

    def _names(self, role: str) -> list[str]:
        return [column.name for column in self._named(role)]

    def _free(self) -> list[Profile]:
        taken = set(self._named(*(role for role in ROLES if role != "features")))
        return [column for column in self._proposal.columns if column not in taken]

    def _features(self) -> list[Profile]:
        features = set(self._named("features") or self._proposal.columns)
        return [column for column in self._free() if column in features]

    def _as_written(self, value: Any) -> Any:
        """Columns as the pipeline file names them: one without a name goes by its position."""
        if isinstance(value, list):
            return list(map(self._as_written, value))
        columns = self._proposal.columns
        is_position = value.isdigit() and int(value) < len(columns) and columns[int(value)].name == value
        return int(value) if is_position else value

    def _add(self, guessed: Mapping[str, Any]) -> None:
        for key, value in guessed.items():
            if isinstance(value, list):
                self._proposal.add(key, self._as_written(value))
            else:
                self._settings.setdefault(key, self._as_written(value))

    def _timed_rows(self, samples: Callable[[], list[ArrowTable]]) -> TimedRows | None:
        """The rows that have a time. None if the times cannot be read, which the trial then reports."""
        time, keys = self._named("time"), self._settings.keys() & _OF_READING_TIMES
        with suppress(InputError):
            if time and all(column.is_plain for column in time):
                source = Pipeline(source={key: self._settings[key] for key in keys}).source
                rows = TimedRows(samples(), [column.name for column in time], source)
                return rows if len(rows.time) else None
        return None

    def _guess_series(self, rows: TimedRows, is_given: bool) -> None:
        proposal, key, free = self._proposal, self._names("series"), self._free()
        others = [each.name for each in (*self._named("target", "label"), *free) if each.holds_numbers][:_COMPARED]
        candidates = time_columns.may_name_series([each for each in free if not roles.is_named_as_an_answer(each)])
        if added := rows.rest_of_key(key, candidates, others):
            whole = self._as_written([each.name for each in proposal.columns if each.name in (*key, *added)])
            cause = f"times repeat within {listed(list(map(quoted, key)))}" if key else "times repeat"
            if is_given:
                proposal.hints.append(("series", whole, cause))
                proposal.warnings.append(f"The {cause}. With source.series = {quoted(whole)} they do not.")
            else:
                self._settings["series"], key = whole[0] if len(whole) == 1 else whole, key + added
                proposal.reasons["series"] = cause
        if key and (static := rows.constant_within(key, [name for name in candidates if name not in key][:_COMPARED])):
            proposal.hints.append(("static", self._as_written(static), "with [window]: one value a series"))

    def _guard_against_leaks(self, answer: Profile) -> bool:
        """Keep columns from giving the answer away. Returns True if each series has one answer, and must stay whole."""
        if not answer.is_plain:
            return False
        columns, series = [] if "features" in self._settings else self._free(), self._named("series")
        if "label" in self._settings:
            copies = leaks.copies_of_label(self._samples, columns, answer)
            copies += leaks.present_by_label(self._samples, [c for c in columns if c.name not in copies], answer)
        else:
            copies = leaks.parts_of_target(columns, answer)
        if copies:
            self._add({"ignore": copies})
            self._proposal.reasons["ignore"] = f"{quoted(answer.name)} follows from {listed(list(map(quoted, copies)))}"
        ids = series[:1] or [column for column in columns if column.name not in copies and leaks.may_be_an_id(column)]
        for column in sorted(ids, key=lambda each: each.distinct):
            if leaks.has_one_answer_each(self._samples, column, answer):
                if not series:
                    self._add({"series": column.name})
                    reason = f"each has one {quoted(answer.name)}, which a split by row would give away"
                    self._proposal.reasons["series"] = reason
                return True
        return False

    def _guess_uses(self) -> None:
        for column in (columns := self._features()):
            use = roles.guess_use(column, is_first=column is self._proposal.columns[0] and len(columns) > 1)
            if isinstance(use, str):
                self._add({use: [column.name]})
            elif use:
                self._proposal.rules[column.name] = use

    def _offer_history(self) -> None:
        """Where an id comes again, offer an entry that reads no answer, and so fits any holdout."""
        columns, rules = self._proposal.columns, self._proposal.rules
        series, taken = self._named("series"), self._named("label", "target", "time")
        coded = {name for name, rule in rules.items() if rule.get("encode") == "codes"} | {each.name for each in series}
        ids = [each for each in columns if each.name in coded or each.is_named_as_an_id or each.looks_like_an_id]
        keys = [column for column in ids if column not in taken and 1 < column.distinct < column.rows]
        if "time" not in self._settings or not keys:
            return
        aggregate = {"earlier_rows": "count(*)"}
        amounts = [column for column in self._free() if column.holds_numbers and column not in ids]
        if amount := min(amounts, key=lambda column: column.kind != "number", default=None):
            aggregate["earlier_mean"] = 'avg("{}")'.format(amount.name.replace('"', '""'))
        is_dated = any(column.kind == "date" for column in self._named("time"))
        by = {} if any(key in series for key in keys) else {"by": keys[0].name}
        entry = by | {"over": ["1d", "30d"] if is_dated else {"rows": 20}, "aggregate": aggregate}
        self._proposal.in_time.append(Section("[history]", entry, "features from the earlier rows of the same key"))

    def _guess_windows(self, rows: TimedRows, steps: Intervals) -> None:
        """Offer windows, or set them where a target's past is the only feature.

        The guesses for `[resample]` drop no sale, and make no copied value a target.
        """
        proposal, target, key = self._proposal, self._settings.get("target"), self._names("series")
        is_set = target is not None and all(target == "*" and each.holds_numbers for each in self._features())
        aggregate, fill, guesses = {"*": "last"}, dict[str, object]({"*": "forward"}), []
        if target is not None:
            targets = self._named("target") or [each for each in self._free() if each.holds_numbers]
            names, are_sales = [each.name for each in targets], all(map(roles.counts_sales, targets))
            if steps.repeated and rows.steps([*key, *names[:_COMPARED]]) > rows.steps(key):  # no mere copies
                aggregate = ({} if is_set else aggregate) | dict.fromkeys(names, "sum" if are_sales else "mean")
                guesses.append(f"the rows of one time are {'added up' if are_sales else 'averaged'}")
            fill = ({} if is_set else fill) | dict.fromkeys(names, 0) if are_sales else {}
            if steps.missing and are_sales:
                guesses.append("a step without a row is 0")
            # The past of a target is an input too.
            if is_set and ((steps.missing and not are_sales) or any(each.rows < len(rows.time) for each in targets)):
                self._settings.setdefault("on_missing", "forward")
        if is_set and steps.needs_grid and guesses:
            proposal.warnings.append(f"Check [resample]: {' and '.join(guesses)}, which is a guess.")
        proposal.in_time += steps.sections(is_set, aggregate, fill)

    def _guess_missing(self, is_all: bool) -> None:
        encodings = {name: rule["encode"] for name, rule in self._proposal.rules.items() if "encode" in rule}
        read = (*self._free(), *self._named("target", "time"))
        measured = [column for column in read if column.kind == "date" or column.name not in encodings]
        markers.propose(self._proposal, measured, self._named("label", "series", "carry"))
        features = (*self._features(), *self._named("categorical"))
        rows, filled = sum(map(len, self._samples)), (each for each in features if each.kind != "empty")
        numbers = (column for column in filled if encodings.get(column.name) not in ("codes", "multi-hot"))
        if not is_all or any(column.rows < rows or markers.sentinels(column) for column in numbers):
            self._settings.setdefault("on_missing", "mean")

    def _guess_holdout(self, steps: Intervals | None, by_series: bool) -> None:
        holdout, series, has_time = self._proposal.holdout, self._named("series"), "time" in self._settings
        if by_series:
            holdout = holdout_by("series", "whole series, since each has one answer")
        elif has_time:
            note = "the last rows" + " of each series" * ("series" in self._settings)
            holdout = (steps and steps.holdout()) or holdout_by("time", note)
        has_few = (by_series or not has_time) and len(series) == 1 and series[0].distinct < FEWEST_SERIES_TO_HOLD_OUT
        is_set = sum(map(len, self._samples)) >= _FEWEST_ROWS_TO_HOLD_OUT and not has_few
        self._proposal.holdout = holdout._replace(is_set=is_set)

    def _guess_wide(self, unpivot: dict[str, Any], others: list[str]) -> None:
        """Guess for a wide table. Each row is a series, named by its `id` or its other columns. The rest are static."""
        proposal, settings, sample = self._proposal, self._settings, self._samples[0]
        described = profiles([sample.select(others)], self._source) if others else []
        key = [each.name for each in described if each.rows == len(sample)]
        key = key[:1] if key and key[0].lower() == "id" else key
        settings |= {"unpivot": unpivot, "time": unpivot["name"], "target": unpivot["value"], "on_missing": "mean"}
        settings |= {"series": key[0] if len(key) == 1 else key} if key else {}
        if static := [each for each in described if each.name not in key]:
            settings["static"] = [each.name for each in static]
            proposal.rules = {each.name: {"encode": "codes"} for each in static if not each.holds_numbers}
        self._samples = [unpivoted(sample, load_pipeline({"source": settings}).source, "the data")]
        proposal.columns = profiles(self._samples, self._source)
        self._offer_history()
        proposal.holdout = holdout_by("time", "the last rows" + " of each series" * bool(key))
        if rows := self._timed_rows(lambda: self._samples):
            steps = Intervals(rows, key)
            proposal.in_time += steps.sections(True, {"*": "last"}, {"*": "forward"})
            last = {"rows": max(1, steps.usual_length // 10)}  # by a counter, the series may differ in length
            by_count = holdout_by("time", proposal.holdout.note, last, last)
            proposal.holdout = (steps.holdout() or proposal.holdout) if rows.time.dtype.kind == "M" else by_count


def _wide_layout(sample: ArrowTable, source: Source) -> tuple[dict[str, Any], list[str]] | None:
    """The setting `unpivot` and the other columns, if the table has a column for each time, as M4 and M5 have."""
    names = sample.column_names
    if len(names) < _FEWEST_TIMES:
        return None
    # Pixels and embeddings are numbered too, so a number alone tells nothing.
    last = _NUMBERED.fullmatch(names[-1])
    prefix = last[1] if last else ""
    cells = list(takewhile(lambda name: re.fullmatch(rf"{re.escape(prefix)}\d+", name), reversed(names)))[::-1]
    is_date = np.any([~np.isnat(read) for read in dates.usual_readings(arrow.strings(names)).values()], axis=0)
    are_times = bool(_OF_TIME.fullmatch(prefix)) or (not prefix and all(re.match(r"(19|20)\d\d", at) for at in cells))
    if is_date[-_FEWEST_TIMES:].all():
        cells, prefix, are_times = np.array(names)[is_date].tolist(), "", True
    elif not all(int(a[len(prefix) :]) < int(b[len(prefix) :]) for a, b in pairwise(cells)):
        return None
    if cells[:1] == names[:1] and _has_words(sample[cells[0]], source):
        cells = cells[1:]  # the names of the series, as V1 is
    others = names[: len(names) - len(cells)]
    if len(cells) < _FEWEST_TIMES or names[len(others) :] != cells or (not others and len(sample) > 1):
        return None
    values = stacked(sample.select(cells).columns, source)
    is_empty = arrow.is_null(values).reshape(len(sample), -1)
    is_ragged = bool(prefix) and is_empty[:, -1].any() and (np.diff(is_empty.astype(np.int8)) >= 0).all()
    if not (are_times or is_ragged) or _has_words(values, source):
        return None
    name, value = distinct_names([*others, "time", "value"])[-2:]
    return {"columns": f"{prefix}*", "name": name, "value": value}, others


def _has_words(column: Any, source: Source) -> bool:
    return column.type == pa.string() and bool(parse_numbers(arrow.whole(column), source)[1].any())
