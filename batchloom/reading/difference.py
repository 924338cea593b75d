"""What differs between two versions of a store. No example is read."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from batchloom.core.change import Numbering, class_changes, class_counts
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings.comparing import differing_settings
from batchloom.core.wording import listed, quoted
from batchloom.reading.summary import column_statistics, source_rows
from batchloom.reading.version import Version, explained
from batchloom.storage.cache import THE_DATA, is_spooled, shown_path
from batchloom.storage.codes import differing_codes
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Facts
from batchloom.storage.versions import Store

_MOST_MEANS = 5
_MOST_COLUMNS = 10_000
_LONGEST_VALUE = 100
_ROUNDING = 1e-9  # the same rows in other tiles give means that differ by about this much


@dataclass(frozen=True)
class Sources:
    """The paths of the files that differ."""

    new: list[str]
    lost: list[str]
    changed: list[str]


@dataclass(frozen=True)
class Difference:
    """What differs between two versions. Each pair holds the value in version `a`, and that in `b`."""

    a: str
    b: str
    settings: dict[str, list[Any]]
    """The settings that differ, by their dotted keys. None stands for one that is not set."""
    sources: Sources
    rows: list[int]
    """The number of rows in all the sources."""
    examples: dict[str, list[int]]
    """The examples of each subset, before balancing."""
    class_counts: dict[str, list[int]]
    """The examples of each class, in all the subsets."""
    classes: Numbering
    columns: Numbering
    """The features along the last axis of `x`, one-hot ones among them."""
    fields: dict[str, Numbering]
    """The columns of each other field in which they differ, such as `codes` or `target`."""
    codes: dict[str, Numbering]
    """The vocabularies that differ, of the columns with `encode = "codes"`."""
    means: dict[str, list[float]]
    """The means of the few columns that moved most, in the train rows before scaling."""

    def to_json(self) -> Facts:
        return asdict(self)

    def lines(self) -> list[tuple[str, str]]:
        """A heading and plain text, for each thing that differs. Long lists are cut."""
        lines = [("settings", f"{key}: {_shown(a)} to {_shown(b)}") for key, (a, b) in self.settings.items()]
        lines += [("sources", f"{how}: {listed(paths)}") for how, paths in vars(self.sources).items() if paths]
        counts = [("rows", "", self.rows), *(("examples", f"{name}: ", pair) for name, pair in self.examples.items())]
        lines += [(heading, f"{name}{a:,} to {b:,} ({b - a:+,})") for heading, name, (a, b) in counts if a != b]
        lines += [("classes", line) for line in (*class_changes(self.class_counts), *self.classes.lines())]
        lines += [("columns", line) for line in self.columns.lines()]
        lines += [("columns", f"of {name}, {line}") for name, field in self.fields.items() for line in field.lines()]
        lines += [("codes", f"{quoted(name)}, {line}") for name, codes in self.codes.items() for line in codes.lines()]
        return lines + [("means", f"{quoted(name)}: {a:.6g} to {b:.6g}") for name, (a, b) in self.means.items()]


def diff(store: str | os.PathLike[str], a: str | None = None, b: str | None = None) -> Difference:
    """What differs between two versions: settings, sources, rows, classes, columns, and codes that moved.

    Args:
        store: A path or URL.
        a: A version or a tag; by default the one before `b`.
        b: By default the newest version, also while a rollback holds another as the latest.
    """
    opened = Store(open_folder(store))
    with explained(opened):
        b = opened.resolve(opened.newest() if b is None else b)
        a = opened.before(b) if a is None else a
    versions = Version.open(store, a), Version.open(store, b)
    with explained(opened):
        return _compare(*versions)


def _compare(a: Version, b: Version) -> Difference:
    old, new = _hashes_by_path(a), _hashes_by_path(b)
    subsets = [{name: side.subset(name)["examples"] for name in side.facts["subsets"]} for side in (a, b)]
    paths = Numbering.of(list(old), list(new))
    means = [(name, pair) for name, pair, shift in column_means((a, b)) if shift]
    return Difference(
        a.name,
        b.name,
        differing_settings(_settings(a), _settings(b)),
        Sources(paths.new, paths.lost, [path for path in new if old.get(path, new[path]) != new[path]]),
        [source_rows(a), source_rows(b)],
        _pairs(*subsets),
        _pairs(class_counts(a.facts), class_counts(b.facts)),
        Numbering.of(a.classes, b.classes),
        Numbering.of(a.facts["features"], b.facts["features"]),
        _other_fields(a, b),
        differing_codes(a.group, b.group),
        dict(means[:_MOST_MEANS]),
    )


def _hashes_by_path(version: Version) -> dict[str, set[str]]:
    """The cache names spooled files by their content, so they all go by one name here, which stays the same."""
    hashes: dict[str, set[str]] = {}
    for file in (*version.facts["sources"], *version.facts.get("ingredients", ())):
        hashes.setdefault(shown_path(file["path"]), set()).add(file["hash"])
    return hashes


def _settings(version: Version) -> Facts:
    settings: Facts = version.facts["pipeline"]
    if not is_spooled(version.facts["sources"][0]["path"]):
        return settings
    return settings | {"source": settings["source"] | {"path": [THE_DATA]}}


def column_means(versions: Sequence[Version]) -> list[tuple[str, list[float], float]]:
    """Each column's name, its raw train mean in each version or NaN, and their range in its smallest deviation.

    The column that moved most comes first. Only a version's first `_MOST_COLUMNS` are looked at.
    """
    statistics = [column_statistics(version, _MOST_COLUMNS) for version in versions]
    names = list(dict.fromkeys(name for columns in reversed(statistics) for name in columns))

    def by_name_and_version(key: str) -> Values:
        figures = [[columns[name][key] if name in columns else np.nan for columns in statistics] for name in names]
        return np.reshape(figures, (-1, len(versions)))

    means, deviations = by_name_and_version("mean"), by_name_and_version("std")
    spans = np.fmax.reduce(means, axis=1) - np.fmin.reduce(means, axis=1)
    units = np.fmin.reduce(np.where(deviations > 0, deviations, np.nan), axis=1)
    with np.errstate(all="ignore"):
        # A column that is constant in every version is measured in its own value.
        shifts = spans / np.where(np.isnan(units), np.fmax.reduce(np.abs(means), axis=1), units)
    shifts = np.where(shifts > _ROUNDING, shifts, 0)
    return [(names[at], means[at].tolist(), float(shifts[at])) for at in np.argsort(-shifts, kind="stable")]


def _other_fields(a: Version, b: Version) -> dict[str, Numbering]:
    if "fields" not in a.facts or "fields" not in b.facts:  # format 1 may record none
        return {}
    old, new = ({field["name"]: field["names"] for field in version.facts["fields"]} for version in (a, b))
    changes = {name: Numbering.of(old.get(name), new.get(name)) for name in old | new if name != "x"}
    return {name: change for name, change in changes.items() if change}


def _pairs(a: dict[str, int], b: dict[str, int]) -> dict[str, list[int]]:
    return {key: [a.get(key, 0), b.get(key, 0)] for key in a | b}


def _shown(value: object) -> str:
    text = "unset" if value is None else quoted(value)
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE // 2]}…{text[-_LONGEST_VALUE // 2 :]}"
