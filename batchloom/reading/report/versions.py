"""The store over its versions: rows, class shares and column means, and how long the stages took."""

import operator
from collections import Counter
from contextlib import suppress
from functools import reduce

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from batchloom.core.change import class_counts, rare_classes
from batchloom.core.errors import DamagedError
from batchloom.core.wording import counted
from batchloom.reading.difference import column_means
from batchloom.reading.report import drawing
from batchloom.reading.report.drawing import COLOURS, GREY, Palette, Plot, panels, short, spaced
from batchloom.reading.summary import source_rows
from batchloom.reading.tables import marks
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts, Group

_MOST_VERSIONS = 60
_MOST_NAMES = 30
_MOST_COLUMNS = 8
_MOST_LEVEL_NAMES = 12  # more are turned upright, and their bars get no numbers
_MOST_COUNTS = 20
_SHORT_NAME = 6
_LEAST_MOVE = 0.01  # in deviations


def over_the_versions(shown: Version) -> list[Plot | None]:
    """Plots of the last versions, and of the one that the report is about. A damaged one is left to `verify`."""
    store, versions = shown.store, []
    published = [entry["version"] for entry in store.history()]
    for name in published:
        if name == shown.name or name in published[-_MOST_VERSIONS:]:
            with suppress(DamagedError):
                group = Group.open(store.folder / name)
                group.read_group("statistics")
                versions.append(Version(store, name, group))
    if len(versions) < 2:
        return []
    marked = marks(store)
    labels = [short(", ".join([each.name[:_SHORT_NAME], *marked.get(each.name, ())]), 40) for each in versions]
    counts = [Counter(class_counts(version.facts)) for version in versions]
    shares = _rare_classes(counts, labels) or _class_shares(counts, labels)
    return [_rows(versions, labels, shown.name), shares, _means(versions, shown.name)]


def _rows(versions: list[Version], labels: list[str], shown: str) -> Plot:
    figure, (panel,) = panels(1, 1, 2.4 + 0.8 * (len(labels) > _MOST_LEVEL_NAMES))
    rows = list(map(source_rows, versions))
    bars = panel.bar(range(len(rows)), rows, color=[COLOURS[0] if each.name == shown else GREY for each in versions])
    if len(rows) <= _MOST_LEVEL_NAMES:
        panel.bar_label(bars, [f"{count:,}" for count in rows], padding=2)
    panel.set(ylabel="source rows", ylim=(0, 1.15 * max(rows)))
    drawing.whole_numbers(panel.yaxis)
    _name_the_versions(panel, labels)
    note = f"{counted(len(versions), 'version')}, the oldest first. The one of this report is blue."
    return Plot(figure, "Rows over the versions", note)


def _rare_classes(counts: list[Counter[str]], labels: list[str]) -> Plot | None:
    """The rates of the rare classes. A class is rare by its largest count, so one that has vanished is shown too."""
    if not (names := rare_classes(reduce(operator.or_, counts))):
        return None
    figure, axes = drawing.rate_panels(names)
    for panel, name in zip(axes, names, strict=True):
        bars = panel.bar(range(len(counts)), [each[name] / max(1, each.total()) for each in counts], color=COLOURS[0])
        if len(counts) <= _MOST_COUNTS:
            panel.bar_label(bars, [f"{each[name]:,}" for each in counts])
        panel.margins(y=0.2)
        _name_the_versions(panel, labels)
    return Plot(figure, "Rare classes over the versions", "The share and the number of the examples of each.")


def _class_shares(counts: list[Counter[str]], labels: list[str]) -> Plot | None:
    """The share of each class. Classes go by their names, since their numbers may differ between versions."""
    if not (names := list(dict.fromkeys(name for each in counts for name in each))):
        return None
    shares = [np.divide([each[name] for name in names], max(1, each.total())) for each in counts]
    palette = Palette(names, np.sum(shares, axis=0))
    layers = np.transpose(list(map(palette.totals, shares)))
    figure, (panel,) = panels(1, 1, 2.6 + 0.8 * (len(labels) > _MOST_LEVEL_NAMES))
    for layer, top, colour in zip(layers, layers.cumsum(axis=0), palette.colours, strict=True):
        panel.bar(range(len(counts)), layer, bottom=top - layer, color=colour)
    panel.set_ylim(0, 1)
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    _name_the_versions(panel, labels)
    drawing.legend(figure, palette.names, palette.colours)
    return Plot(figure, "Class shares over the versions", "Of the examples of all subsets, before balancing.")


def _means(versions: list[Version], shown: str) -> Plot | None:
    if not (columns := [each for each in column_means(versions) if each[2] >= _LEAST_MOVE]):
        return None
    drawn, ends = columns[:_MOST_COLUMNS], [0, len(versions) - 1]
    figure, axes = panels(len(drawn), min(4, len(drawn)), 1.6)
    for panel, (name, means, _) in zip(axes, drawn, strict=True):
        panel.plot(means, color=GREY, marker="o", markersize=3)
        marked = [mean if each.name == shown else np.nan for mean, each in zip(means, versions, strict=True)]
        panel.plot(marked, color=COLOURS[0], marker="o", markersize=5)
        panel.set(title=drawing.column_name(name), xlim=(-0.5, len(versions) - 0.5))
        panel.set_xticks(ends, [versions[end].name[:_SHORT_NAME] for end in ends])
    note = "Of the train rows, before scaling: the columns that moved most, by a hundredth of a deviation or more."
    return Plot(figure, "Column means over the versions", note)


def _name_the_versions(panel: Axes, labels: list[str]) -> None:
    """Label the axis with the versions: among many, only a few and all that have a mark."""
    is_crowded = len(labels) > _MOST_LEVEL_NAMES
    places = sorted({*spaced(len(labels), _MOST_NAMES), *(at for at, label in enumerate(labels) if "," in label)})
    names = [labels[at].replace(", ", " " if is_crowded else "\n") for at in places]
    panel.set_xticks(places, names, rotation=90 * is_crowded)
    panel.set_xlim(-0.6, len(labels) - 0.4)


def stage_times(stages: list[Facts] | None) -> Plot | None:
    if not stages:
        return None
    seconds, cached = np.array([stage["seconds"] for stage in stages]), [stage["state"] == "cached" for stage in stages]
    figure, (panel,) = panels(1, 1, 0.22 * len(stages))
    labels = [f"{time:.2f} s{', cached' * hit}" for time, hit in zip(seconds, cached, strict=True)]
    drawing.stacked_bars(panel, seconds[None], [np.where(cached, GREY, COLOURS[0])], labels)
    panel.set_yticks(range(len(stages)), [stage["name"] for stage in stages])
    return Plot(figure, "Stage times", f"Of the run that published this version: {seconds.sum():.2f} s in all.")
