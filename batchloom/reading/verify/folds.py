"""Checks of a version's folds against each other, and of what they were cut by. They go `size` rows at a time."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.units import parse_duration
from batchloom.reading.verify.rows import NOWHERE, passes, within
from batchloom.reading.version import Part, Version, tiles
from batchloom.storage.folds import FOLDS

SERIES, TIME = f"{FOLDS}/series", f"{FOLDS}/time"


def checks(version: Version, size: int) -> list[tuple[str, Callable[[Version], Iterator[str]], bool]]:
    """Each one's promise, the check, and whether it applies."""
    by = version.facts.get("folds_by")
    once = (
        "no example is validated on in two folds"
        if _may_leave_out(version)
        else "the folds validate on each example once"
    )
    has_one_test = by is not None and "test" in version.facts["subsets"] and not version.coded_label
    return [
        (once, partial(shared_rows, size=size), by is not None),
        ("every fold has the same test set", same_test, has_one_test),
        ("no series is in two subsets of a fold", partial(shared_series, size=size), by == "series"),
        ("every fold trains on the past of what it holds out", partial(out_of_order, size=size), by == "time"),
    ]


def _may_leave_out(version: Version) -> bool:
    """A backtest never validates on the first rows, nor a fold on a label that its own codes lack."""
    return version.facts.get("folds_by") == "time" or version.coded_label is not None


def shared_rows(version: Version, size: int) -> Iterator[str]:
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
    if not _may_leave_out(version) and validated != (train := version.subset("train")["examples"]):
        yield f"The folds validate on {validated:,} examples, and should on all {train:,} that are not for the test."


def same_test(version: Version) -> Iterator[str]:
    """With each fold's own subsets apart, no fold then trains or validates on a test example."""
    wanted = version.parts("test")[0].array("row")
    for number, fold in enumerate(version.folds):
        own = fold.parts("test")[0].array("row")
        if len(own) != len(wanted) or any((wanted.read(at, at + len(rows)) != rows).any() for at, rows in tiles(own)):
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
    """Within each series. Held-out files have series of their own."""
    given = version.facts["pipeline"]["holdout"].get("gap", 0)
    # Of a gap that counts rows, only the order is checked.
    gap = round(parse_duration(given) * 1e6) if isinstance(given, str) else 0 if isinstance(given, dict) else given
    for name, each in _version_and_folds(version):
        ends: dict[str, Values] = {}
        for subset in each.facts["subsets"]:
            own = np.full(_series_count(version), np.iinfo(np.int64).min, _time_dtype(version))
            for rows, series, times in _examples(version, each.parts(subset), size):
                np.maximum.at(own, series, times)
                for earlier, end in ends.items():
                    if (early := times - (gap if earlier == "train" else 0) <= end[series]).any():
                        what = f"{earlier} and its gap" if gap and earlier == "train" else earlier
                        yield f"In {name}, row {rows[early.argmax()]:,} of {subset} does not come after {what}."
                        return
            ends[subset] = own


def _version_and_folds(version: Version) -> list[tuple[str, Version]]:
    return [("the version", version), *((f"fold {number}", fold) for number, fold in enumerate(version.folds))]


def _series_count(version: Version) -> int:
    return 1 + max(int(tile.max()) for _, tile in tiles(version.group.array(SERIES))) if SERIES in version.group else 1


def _time_dtype(version: Version) -> np.dtype[np.generic]:
    return version.group.array(TIME).dtype if TIME in version.group else np.dtype(np.int64)


def _examples(version: Version, parts: list[Part], size: int) -> Iterator[tuple[Index, Values, Values]]:
    """A chunk at a time: their rows, series and times. Without a time column, a row's number is its time."""
    group = version.group
    for low, high in passes(version, size):
        series = group.array(SERIES).read(low, high) if SERIES in group else np.zeros(high - low, np.int8)
        times = group.array(TIME).read(low, high) if TIME in group else np.arange(low, high)
        for part in parts:
            for _, rows in within(part, "row", low, high):
                yield low + rows, series[rows], times[rows]
