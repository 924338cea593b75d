"""What is shown of several versions side by side."""

from collections.abc import Mapping, Sequence

import numpy as np

from batchloom.reading.version import Version
from batchloom.storage.groups import Facts

MOST_COLUMNS = 10_000

_RECENT = 20  # a table is cut some rows after these, and should not lose a tag by that
_ROUNDING = 1e-9  # the same rows in other tiles give means that differ by about this much


def marks(version: str, latest: str | None, held: str | None, tags: Mapping[str, str]) -> list[str]:
    """What sets a version apart in a list of them."""
    own = [f"tag {tag}" for tag, tagged in sorted(tags.items()) if tagged == version]
    return ["latest"] * (version == latest) + ["held"] * (version == held) + own


def version_rows(
    history: list[Facts], latest: str | None, held: str | None, tags: Mapping[str, str]
) -> list[tuple[str, str, str]]:
    """Each version, its time and its marks: the newest first, but of the old ones first those that have a mark."""
    rows = [
        (entry["version"], entry["published"], ", ".join(marks(entry["version"], latest, held, tags)))
        for entry in reversed(history)
    ]
    return rows[:_RECENT] + sorted(rows[_RECENT:], key=lambda row: not row[2])


def source_rows(version: Version) -> int:
    return sum(source["rows"] for source in version.facts["sources"])


def column_means(versions: Sequence[Version]) -> list[tuple[str, list[float], float]]:
    """Each column's name, its raw train mean in each version or NaN, and their range in its least deviation.

    The column that moved most comes first. Only a version's first `MOST_COLUMNS` are looked at.
    """
    each = list(map(_statistics, versions))
    names = list(dict.fromkeys(name for statistics in reversed(each) for name in statistics))
    table = np.array([[own.get(name, (np.nan, np.nan)) for own in each] for name in names]).reshape(-1, len(each), 2)
    means, deviations = table[..., 0], table[..., 1]
    spans = np.fmax.reduce(means, axis=1) - np.fmin.reduce(means, axis=1)
    units = np.fmin.reduce(np.where(deviations > 0, deviations, np.nan), axis=1)
    with np.errstate(all="ignore"):
        # A column that is constant in every version is measured in its own value.
        shifts = spans / np.where(np.isnan(units), np.fmax.reduce(np.abs(means), axis=1), units)
    shifts = np.where(shifts > _ROUNDING, shifts, 0)
    return [(names[at], means[at].tolist(), float(shifts[at])) for at in np.argsort(-shifts, kind="stable")]


def _statistics(version: Version) -> dict[str, tuple[float, float]]:
    def first(name: str) -> list[float]:
        array = version.group.array(f"statistics/{name}")
        return list(array.read(0, min(len(array), MOST_COLUMNS)).tolist())

    means, dimensions = first("mean"), len(version.facts["input"]["shape"])
    numbers = first("columns") if "statistics/columns" in version.group else range(len(means))
    unnamed = (
        "all values" if dimensions == 2 else f"{'column' if dimensions == 1 else 'channel'} {n}" for n in numbers
    )
    features = version.facts["features"]
    names = (features[int(number)] for number in numbers) if features else unnamed
    return dict(zip(names, zip(means, first("std"), strict=True), strict=True))
