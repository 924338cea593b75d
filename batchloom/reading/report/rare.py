"""Rare classes, which a plot of shares hides: their rates over time and over the versions."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from batchloom.core.change import class_counts, percent, rare_classes
from batchloom.reading.report.drawing import COLOURS, Plot, panels, short
from batchloom.reading.version import Version

_DAY = 86400  # Matplotlib counts dates in days since 1970
_USUAL_COUNT = 20  # of a class in a bin, or its rate is mostly noise
_FEWEST_BINS = 8


def over_time(version: Version) -> Plot | None:
    if not (rare := (line := version.facts.get("time_line") or {}).get("rare_classes")):
        return None
    totals, is_dated = np.sum([own["counts"] for own in line["subsets"].values()], axis=0), line["unit"] == "date"
    figure, axes = _rate_panels(list(rare))
    for panel, counts in zip(axes, rare.values(), strict=True):
        size = -(-len(totals) // max(_FEWEST_BINS, sum(counts) // _USUAL_COUNT))
        starts = np.arange(0, len(totals), size)
        own, every = (np.add.reduceat(values, starts) for values in (counts, totals))
        edges = (line["start"] + line["width"] * np.append(starts, len(totals))) / (_DAY if is_dated else 1)
        panel.stairs(own / np.maximum(every, 1), edges, fill=True, color=COLOURS[0])
        panel.set_xlim(edges[0], edges[-1])
        if is_dated:
            locator = AutoDateLocator(maxticks=8)
            panel.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    return Plot.of(figure, "Rare classes over time", "Each one's share of the examples of its time, in all subsets.")


def over_the_versions(versions: list[Version]) -> tuple[Figure, list[Axes]] | None:
    """By each class's largest count, so that one which has vanished is shown too."""
    counts = [class_counts(version.facts) for version in versions]
    most = {name: max(own.get(name, 0) for own in counts) for name in {name: 0 for own in counts for name in own}}
    if not (names := rare_classes(most)):
        return None
    figure, axes = _rate_panels(names)
    for panel, name in zip(axes, names, strict=True):
        bars = panel.bar(
            range(len(counts)), [own.get(name, 0) / max(1, sum(own.values())) for own in counts], color=COLOURS[0]
        )
        panel.bar_label(bars, [f"{own.get(name, 0):,}" if len(counts) <= _USUAL_COUNT else "" for own in counts])
        panel.margins(y=0.2)
    return figure, axes


def _rate_panels(names: list[str]) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(len(names), 1, 1.9)
    for panel, name in zip(axes, names, strict=True):
        panel.set_title(short(name))
        panel.yaxis.set_major_formatter(FuncFormatter(lambda share, _: percent(share)))
    return figure, axes
