"""Which columns tell series apart, where a time comes more than once."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.times import read_times
from batchloom.core.columns.zones import MIXED, zone_of
from batchloom.core.kernels.indexing import Index, Mask, Values
from batchloom.core.settings import Source

_MOST_ADDED = 3
_MOST_CANDIDATES = 10
_JUDGED_ROWS = 100_000
_MOST_SHARE_REPEATED = 0.02
_FEWEST_TIMES = 5  # of the average series
_LEAST_SHARE_OF_TIMES = 0.2


@dataclass
class TimedRows:
    """The rows of some samples that have a time."""

    samples: Sequence[ArrowTable]
    has_time: Mask
    time: Values
    zone: str | None
    _codes: dict[str, Index] = field(default_factory=dict)

    @classmethod
    def of(cls, samples: Sequence[ArrowTable], time: Sequence[str], source: Source) -> "TimedRows | None":
        """Of several readings, the one with the shortest steps. None if there is none."""
        columns = {name: text_of(samples, name) for name in time}
        faults = Faults.of_rows("", 0, len(columns[time[0]]))
        readings, zone = read_times(columns, source, faults).values(), zone_of(list(faults.offsets.values()))
        if not readings:
            return None
        times = min(readings, key=lambda each: np.abs(np.diff(each[~np.isnan(each)]).astype(float)).sum())
        return cls(samples, known := ~np.isnan(times), times[known], None if zone == MIXED else zone)

    def codes(self, name: str) -> Index:
        if name not in self._codes:
            encoded = pc.dictionary_encode(text_of(self.samples, name), null_encoding="encode")
            self._codes[name] = arrow.to_numpy(encoded.indices)[self.has_time].astype(np.int64)
        return self._codes[name]

    def groups(self, names: Sequence[str], rows: Index | slice = slice(None)) -> Index:
        """From 0 on, equal where the rows have the same values."""
        groups = np.zeros(len(self.time[rows]), np.int64)
        for name in names:
            groups = _paired(groups, self.codes(name)[rows])
        return groups


def rest_of_key(rows: TimedRows, key: list[str], candidates: list[str], others: list[str]) -> list[str]:
    """The candidates that make the fewest series in which times no longer repeat. Earlier ones are preferred.

    `others` are further columns, which show whether a row is only a copy of another.
    """
    moments = _dense(rows.time)
    # Times repeat or not whatever the other times do, so some of them are enough.
    judged = np.flatnonzero(moments % (len(moments) // _JUDGED_ROWS + 1) == 0)
    candidates = [name for name in candidates if 1 < rows.codes(name).max() + 1 <= len(moments) // _FEWEST_TIMES]
    candidates = candidates[:_MOST_CANDIDATES]
    distinct = _count(_paired(moments[judged], rows.groups([*key, *candidates, *others], judged)))

    def settles(added: Sequence[str]) -> bool:
        steps = _count(_paired(moments[judged], rows.groups([*key, *added], judged)))
        return steps >= (1 - _MOST_SHARE_REPEATED) * distinct

    if settles([]) or not settles(candidates):
        return []
    found: list[tuple[str, ...]] = []
    for size in range(1, _MOST_ADDED + 1):
        new = (each for each in combinations(candidates, size) if not any(set(old) < set(each) for old in found))
        found += list(filter(settles, new))
    best = min(found, key=lambda added: _count(rows.groups([*key, *added], judged)), default=())
    return list(best) if best and _are_series(rows.groups([*key, *best]), moments) else []


def differ_at_one_time(rows: TimedRows, key: list[str], names: list[str]) -> bool:
    """Whether rows of one series and time have several values of these columns, and so are no mere copies."""
    moments = _dense(rows.time)
    return _count(_paired(moments, rows.groups([*key, *names]))) > _count(_paired(moments, rows.groups(key)))


def constant_within(rows: TimedRows, key: list[str], names: list[str]) -> list[str]:
    """The columns with one value a series, and not one for all."""
    series = rows.groups(key)
    return [
        name for name in names if rows.codes(name).any() and _count(_paired(series, rows.codes(name))) == _count(series)
    ]


def _are_series(groups: Index, moments: Index) -> bool:
    """A shop has a row on most days between its first and its last. A customer, who buys now and then, has not."""
    first, last = np.full(_count(groups), moments.max()), np.zeros(_count(groups), np.int64)
    np.minimum.at(first, groups, moments)
    np.maximum.at(last, groups, moments)
    return len(groups) >= max(_FEWEST_TIMES * len(first), _LEAST_SHARE_OF_TIMES * int((last - first + 1).sum()))


def text_of(samples: Sequence[ArrowTable], name: str) -> ArrowArray:
    parts = []
    for sample in samples:
        [place] = find_columns([name], sample.column_names)
        own = pa.nulls(len(sample)) if place is None else arrow.whole(sample.column(place))
        parts.append(pc.utf8_trim_whitespace(own.cast(pa.string())))
    return pa.concat_arrays(parts)


def _paired(first: Index, second: Index) -> Index:
    return _dense(first * (second.max() + 1) + second)


def _dense(values: Values) -> Index:
    return np.unique(values, return_inverse=True)[1]


def _count(groups: Index) -> int:
    return int(groups.max()) + 1
