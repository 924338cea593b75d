"""The store over its versions: rows, class shares and column means, and which are tagged or held."""

from collections import Counter
from contextlib import suppress

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from batchloom.core.change import class_counts
from batchloom.core.errors import DamagedError
from batchloom.core.wording import counted
from batchloom.reading.history import column_means, marks, source_rows
from batchloom.reading.report import rare
from batchloom.reading.report.drawing import (
    COLOURS,
    GREY,
    Plot,
    column_name,
    legend,
    panels,
    short,
    spread,
    whole_numbers,
)
from batchloom.reading.version import Version
from batchloom.storage.groups import Group
from batchloom.storage.versions.root import names_in

_MOST_VERSIONS = 60
_MOST_NAMES = 30
_MOST_COLUMNS = 8
_SHORT_NAME = 6
_LEAST_MOVE = 0.01  # in deviations


def over_the_versions(shown: Version) -> list[Plot | None]:
    """The last versions, and the one that the report is about. A damaged one is left to `verify`."""
    store, versions = shown.store, []
    published = names_in(store.history())
    for name in published:
        if name == shown.name or name in published[-_MOST_VERSIONS:]:
            with suppress(DamagedError):
                group = Group.open(store.folder / name)
                group.read_group("statistics")
                versions.append(Version(store, name, group))
    if len(versions) < 2:
        return []
    pointers = store.latest(), store.held(), store.tags()
    labels = [short(", ".join(marks(version.name, *pointers)), 32) for version in versions]
    shares = _rare_classes(versions, labels) or _class_shares(versions, labels)
    return [_rows(versions, labels, shown.name), shares, _means(versions, shown.name)]


def _rows(versions: list[Version], labels: list[str], shown: str) -> Plot:
    figure, (panel,) = panels(1, 1, 2.4 + 0.8 * _is_crowded(versions))
    rows = list(map(source_rows, versions))
    bars = panel.bar(range(len(rows)), rows, color=[COLOURS[0] if each.name == shown else GREY for each in versions])
    if not _is_crowded(versions):
        panel.bar_label(bars, [f"{count:,}" for count in rows], padding=2)
    panel.set(ylabel="source rows", ylim=(0, 1.15 * max(rows)))
    whole_numbers(panel.yaxis)
    _name_the_versions(panel, versions, labels)
    note = f"{counted(len(versions), 'version')}, the oldest first. That of this report is blue."
    return Plot.of(figure, "Rows over the versions", note)


def _rare_classes(versions: list[Version], labels: list[str]) -> Plot | None:
    """Beside a rare class, the shares of all are bars that look alike."""
    if (drawn := rare.over_the_versions(versions)) is None:
        return None
    figure, axes = drawn
    for panel in axes:
        _name_the_versions(panel, versions, labels)
    return Plot.of(figure, "Rare classes over the versions", "Each one's share of all the examples, and their number.")


def _class_shares(versions: list[Version], labels: list[str]) -> Plot | None:
    """By the names of the classes, since their numbers may differ from version to version."""
    shares, largest = list(map(_shares, versions)), Counter[str]()
    for own in shares:
        largest.update(own)
    if not largest:
        return None
    chosen = {name for name, _ in largest.most_common(len(COLOURS))}
    names = [name for name in largest if name in chosen]
    layers, colours = [[own.get(name, 0) for own in shares] for name in names], list(COLOURS[: len(names)])
    if others := len(largest) - len(names):
        layers.append([sum(share for name, share in own.items() if name not in chosen) for own in shares])
        names, colours = [*names, counted(others, "other")], [*colours, GREY]
    figure, (panel,) = panels(1, 1, 2.6 + 0.8 * _is_crowded(versions))
    for layer, top, colour in zip(layers, np.cumsum(layers, axis=0), colours, strict=True):
        panel.bar(range(len(versions)), layer, bottom=top - layer, color=colour)
    panel.set_ylim(0, 1)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    _name_the_versions(panel, versions, labels)
    legend(figure, names, colours)
    return Plot.of(figure, "Class shares over the versions", "Of the examples of all subsets, before balancing.")


def _shares(version: Version) -> dict[str, float]:
    counts = class_counts(version.facts)
    total = sum(counts.values())
    return {name: count / total for name, count in counts.items()}


def _means(versions: list[Version], shown: str) -> Plot | None:
    if not (columns := [each for each in column_means(versions) if each[2] >= _LEAST_MOVE]):
        return None
    drawn, ends = columns[:_MOST_COLUMNS], [0, len(versions) - 1]
    figure, axes = panels(len(drawn), min(4, len(drawn)), 1.6)
    for panel, (name, means, _) in zip(axes, drawn, strict=True):
        panel.plot(means, color=GREY, marker="o", markersize=3)
        own = [mean if each.name == shown else np.nan for mean, each in zip(means, versions, strict=True)]
        panel.plot(own, color=COLOURS[0], marker="o", markersize=5)
        panel.set(title=short(column_name(name)), xlim=(-0.5, len(versions) - 0.5))
        panel.set_xticks(ends, [versions[end].name[:_SHORT_NAME] for end in ends])
    note = (
        "Of the train rows, before scaling: the columns that moved most, and by a hundredth of their deviation or more."
    )
    return Plot.of(figure, "Column means over the versions", note)


def _is_crowded(versions: list[Version]) -> bool:
    """Whether their names must be turned upright."""
    return len(versions) > 12


def _name_the_versions(panel: Axes, versions: list[Version], labels: list[str]) -> None:
    crowded = _is_crowded(versions)
    places = sorted({*spread(len(versions), _MOST_NAMES), *(at for at, label in enumerate(labels) if label)})
    parts = ([versions[at].name[:_SHORT_NAME], *filter(None, labels[at].split(", "))] for at in places)
    panel.set_xticks(places, [(" " if crowded else "\n").join(own) for own in parts], rotation=90 * crowded)
    panel.set_xlim(-0.6, len(versions) - 0.4)
