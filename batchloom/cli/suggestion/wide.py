"""A table with a column for each time, as the competitions M4 and M5 publish theirs."""

import re
from itertools import pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow, dates
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.numbers import parse_numbers
from batchloom.core.columns.unpivoting import stacked
from batchloom.core.settings import Source

_FEWEST_TIMES = 8
_NUMBERED = re.compile(r"(\D*)(\d+)")
_OF_TIME = re.compile(r"(d|day|w|wk|week|month|year|hour|period)[ _.-]?", re.IGNORECASE)


def guess_unpivot(sample: ArrowTable, source: Source) -> tuple[dict[str, Any], list[str]] | None:
    """The setting, and the other columns. Pixels and embeddings are numbered too, so a number alone tells nothing."""
    names = sample.column_names
    if len(names) < _FEWEST_TIMES:
        return None
    last = _NUMBERED.fullmatch(names[-1])
    prefix = last[1] if last else ""
    cells = list(takewhile(lambda name: re.fullmatch(rf"{re.escape(prefix)}\d+", name), reversed(names)))[::-1]
    is_date = np.any([~np.isnat(own) for own in dates.usual_readings(arrow.strings(names)).values()], axis=0)
    are_times = bool(_OF_TIME.fullmatch(prefix)) or (not prefix and all(re.match(r"(19|20)\d\d", own) for own in cells))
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
    name, value = (
        next(own for own in (word, f"{word}_", f"{word}__") if own not in others) for word in ("time", "value")
    )
    return {"columns": f"{prefix}*", "name": name, "value": value}, others


def _has_words(column: Any, source: Source) -> bool:
    return column.type == pa.string() and bool(parse_numbers(arrow.whole(column), source)[1].any())
