"""What the columns of a table are for, guessed from their names and their first values."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source
from batchloom.core.tables import arrow, dates, matrix
from batchloom.core.tables.arrow import ArrowArray, ArrowTable
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.numbers import parse_numbers, present

_MOST_CATEGORIES = 50
_MOST_CLASSES = 20
_LABEL = re.compile(r"labels?|class(es)?|target|y|category|species|outcome|quality|diagnosis|survived|churn|is_.*")
_SERIES = re.compile(
    r"(series|station|sensor|device|unit|engine|machine|patient|subject|store|symbol|ticker)[ _]?(id)?"
)
_COUNTER = re.compile(r"t|time|timestamp|step|cycle|epoch")
_IDENTIFIER = re.compile(r"(?i:id|no|index|row[ _]?(number|num|no)?|.*[ _]id)|.*[a-z]I[dD]")
_TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    kind: str
    """One of: whole number, number, date, time of day, text, list, empty, other."""
    example: str
    distinct: int
    rows: int
    numbers: Values | None = None

    @property
    def key(self) -> str:
        return self.name.casefold()

    def repeats(self, most: int) -> bool:
        return self.kind in ("text", "whole number") and self.distinct <= min(most, max(2, self.rows // 2))


def profiles(sample: ArrowTable) -> list[Profile]:
    return [
        _profile(name, arrow.whole(column)) for name, column in zip(sample.column_names, sample.columns, strict=True)
    ]


def guess_roles(columns: list[Profile], given: Mapping[str, Any]) -> dict[str, Any]:
    """Settings of `[source]` by column name. Those that are `given` stay, and their columns get no other role."""
    roles = dict(given)

    def free() -> list[Profile]:
        taken = [name for names in roles.values() for name in ([names] if isinstance(names, str) else names)]
        positions = set(find_columns(taken, [column.name for column in columns]))
        return [column for position, column in enumerate(columns) if position not in positions]

    if "time" not in roles:
        roles = {**_time_and_series(free()), **roles}
    if "series" not in roles and (named := [c for c in free() if _SERIES.fullmatch(c.key) and c.distinct < c.rows]):
        roles["series"] = named[0].name
    if not roles.keys() & {"label", "target"} and len(free()) > 1:
        roles |= _answer(free(), is_series="time" in roles)
    text = [column for column in free() if column.kind in ("text", "date", "time of day", "other")]
    roles["categorical"] = [column.name for column in text if column.repeats(_MOST_CATEGORIES)]
    roles["ignore"] = [column.name for column in free() if column in text or _numbers_the_rows(column)]
    return {role: names for role, names in roles.items() if names}


def _time_and_series(columns: list[Profile]) -> dict[str, Any]:
    by_key = {column.key: column for column in columns if column.kind == "whole number"}
    if stamps := [column.name for column in columns if column.kind == "date"]:
        clocks = [column.name for column in columns if column.kind == "time of day"]
        return {"time": [stamps[0], clocks[0]] if clocks else stamps[0]}
    count = next((count for count, part in enumerate(_TIME_PARTS) if part not in by_key), len(_TIME_PARTS))
    if count >= 3:
        return {"time": [by_key[part].name for part in _TIME_PARTS[:count]]}
    if len(columns) > 2 and _counts_within(columns[1], columns[0]):
        return {"series": columns[0].name, "time": columns[1].name}
    rising = [column.name for column in columns if _COUNTER.fullmatch(column.key) and _rises(column)]
    return {"time": rising[0]} if rising and len(columns) > 1 else {}


def _rises(column: Profile) -> bool:
    return column.numbers is not None and bool(np.mean(np.diff(column.numbers, prepend=-np.inf) > 0) > 0.9)


def _counts_within(counter: Profile, series: Profile) -> bool:
    """Whether one column counts up and starts again just where the other changes."""
    if counter.numbers is None or series.numbers is None or not 1 < series.distinct <= series.rows // 5:
        return False
    return bool(np.array_equal(np.diff(counter.numbers) == 1, np.diff(series.numbers) == 0))


def _answer(columns: list[Profile], is_series: bool) -> dict[str, str]:
    for column in columns:
        if _LABEL.fullmatch(column.key) and (column.kind == "text" or column.repeats(1000)):
            return {"label": column.name}
    answers = ("target",) if any(column.key == "z" for column in columns) else ("target", "y")  # y may be an axis
    if named := [column for column in columns if column.key in answers and column.numbers is not None]:
        return {"target": named[0].name}
    last = columns[-1]
    if is_series:
        return {"label": last.name} if last.repeats(2) and last.distinct == 2 else {}
    texts = [column for column in columns if column.kind == "text"]
    candidates = [last, *texts] if len(texts) == 1 else [last]
    return next(({"label": column.name} for column in candidates if column.repeats(_MOST_CLASSES)), {})


def _numbers_the_rows(column: Profile) -> bool:
    is_unique = column.kind == "whole number" and column.distinct == column.rows
    return is_unique and _IDENTIFIER.fullmatch(column.name) is not None


def _profile(name: str, column: ArrowArray) -> Profile:
    if matrix.is_list(column.type):
        return Profile(name, "list", f"shape {matrix.list_shape(column)}", len(column), len(column))
    if (
        pa.types.is_nested(column.type)
        or pa.types.is_binary(column.type)
        or isinstance(column.type, pa.BaseExtensionType)
    ):
        return Profile(name, "other", str(column.type), len(column), len(column))
    text = present(column.cast(pa.string()), Source()).drop_null()
    if not len(text):
        return Profile(name, "empty", "", 0, 0)
    kind, numbers = _kind(text)
    if pa.types.is_duration(column.type):
        kind, numbers = "other", None
    return Profile(name, kind, text[0].as_py(), pc.count_distinct(text).as_py(), len(text), numbers)


def _kind(text: ArrowArray) -> tuple[str, Values | None]:
    for decimal in (None, ".", ","):
        numbers, bad = parse_numbers(text, Source(decimal=decimal))
        if not bad.any():
            values = arrow.to_numpy(numbers)
            return "whole number" if np.array_equal(values, values.round()) else "number", values
    if any(not np.isnat(reading).any() for reading in dates.usual_readings(text).values()):
        return "date", None
    is_clock = pc.match_substring_regex(text, r"^\d\d?(:\d\d|\.\d\d\.\d\d|:\d\d:\d\d(\.\d+)?)$").false_count == 0
    return "time of day" if is_clock else "text", None
