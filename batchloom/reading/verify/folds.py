"""Checks of a version's folds against each other, and of what they were cut by. They go `size` rows at a time."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.units import parse_duration
from batchloom.reading.verify.rows import NOWHERE, passes, within
from batchloom.reading.version import Part, Version, tiles
from batchloom.storage.folds import FOLDS

SERIES, TIME = f"{FOLDS}/series", f"{FOLDS}/time"


def shared_rows(version: Version, size: int, covers_all: bool) -> Iterator[str]:
    folds = version.folds
    for low, high in passes(version, size):
        validated_in = np.full(high - low, NOWHERE, np.int8)
        for number, fold in enumerate(folds):
            for _, rows in within(fold.parts("validation")[0], "row", low, high):
                if (taken := validated_in[rows] != NOWHERE).any():
                    row = rows[taken.argmax()]
                    yield f"Row {low + row:,} is in the validation sets of folds {validated_in[row]} and {number}."
                    return
                validated_in[rows] = number
    validated = sum(fold.subset("validation")["examples"] for fold in folds)
    if covers_all and validated != (train := version.subset("train")["examples"]):
        yield f"The folds validate on {validated:,} examples, and should on all {train:,} that are not for the test."


def same_test(version: Version) -> Iterator[str]:
    """With each fold's subsets apart, no fold then trains or validates on a test example."""
    wanted = version.parts("test")[0].array("row")
    for number, fold in enumerate(version.folds):
        test = fold.parts("test")[0].array("row")
        if len(test) != len(wanted) or any((wanted.read(at, at + len(rows)) != rows).any() for at, rows in tiles(test)):
            yield f"Fold {number} has another test set than the version."


def shared_series(version: Version, size: int) -> Iterator[str]:
    count = _series_count(version)
    for name, each in _version_and_folds(version):
        subsets = list(each.facts["subsets"])
        found_in = np.full(count, NOWHERE, np.int8)
        for number, subset in enumerate(subsets):
            for rows, series, _ in _examples(version, each.parts(subset), size):
                if (shared := ~np.isin(found_in[series], (NOWHERE, number))).any():
                    other = subsets[found_in[series[shared.argmax()]]]
                    yield f"In {name}, the series of row {rows[shared.argmax()]:,} is in both {other} and {subset}."
                    return
                found_in[series] = number


def out_of_order(version: Version, size: int) -> Iterator[str]:
    """The subsets must follow each other within each series. Held-out files have other series."""
    gap, dtype = _gap_of(version), version.group.array(TIME).dtype if TIME in version.group else np.int64
    for name, each in _version_and_folds(version):
        ends: dict[str, Values] = {}
        for subset in each.facts["subsets"]:
            latest = np.full(_series_count(version), np.iinfo(np.int64).min, dtype)
            for rows, series, times in _examples(version, each.parts(subset), size):
                np.maximum.at(latest, series, times)
                for earlier, end in ends.items():
                    if (early := times - (gap if earlier == "train" else 0) <= end[series]).any():
                        what = f"{earlier} and its gap" if gap and earlier == "train" else earlier
                        yield f"In {name}, row {rows[early.argmax()]:,} of {subset} does not come after {what}."
                        return
            ends[subset] = latest


def _gap_of(version: Version) -> float:
    """In ticks. Of a gap that counts rows only the order is checked, and local days may lack an hour."""
    pipeline, timing = version.facts["pipeline"], version.facts.get("timing") or {}
    if not isinstance(gap := pipeline["holdout"].get("gap", 0), str):
        return 0 if isinstance(gap, dict) else cast(float, gap)
    has_zone = pipeline["source"].get("timezone") or timing.get("grid", {}).get("zone")
    return round(max(0, parse_duration(gap) - (3600 if has_zone else 0)) * 1e6)


def _version_and_folds(version: Version) -> list[tuple[str, Version]]:
    return [("the version", version), *((f"fold {number}", fold) for number, fold in enumerate(version.folds))]


def _series_count(version: Version) -> int:
    return 1 + max(int(tile.max()) for _, tile in tiles(version.group.array(SERIES))) if SERIES in version.group else 1


def _examples(version: Version, parts: list[Part], size: int) -> Iterator[tuple[Index, Values, Values]]:
    """A chunk at a time: their rows, series and times. Without a time column, a row's number is its time."""
    group = version.group
    for low, high in passes(version, size):
        series = group.array(SERIES).read(low, high) if SERIES in group else np.zeros(high - low, np.int8)
        times = group.array(TIME).read(low, high) if TIME in group else np.arange(low, high)
        for part in parts:
            for _, rows in within(part, "row", low, high):
                yield low + rows, series[rows], times[rows]
