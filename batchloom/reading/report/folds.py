"""The folds side by side: where each lies in time, or what each validates on."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from batchloom.reading.folds import fold_table, summarize_folds
from batchloom.reading.report.classes import Palette
from batchloom.reading.report.drawing import SUBSET_COLOURS, Plot, legend, panels, whole_numbers
from batchloom.reading.report.overview import Table
from batchloom.reading.version import Version

_MOST_CLASS_COLUMNS = 4
_MOST_INCHES = 6


def side_by_side(version: Version) -> Plot | None:
    if not (folds := version.folds):
        return None
    names, line = list(folds[0].facts["subsets"]), version.facts["time_line"]
    in_time = version.facts["folds_by"] == "time" and line is not None
    shows_classes = bool(version.classes) and not in_time
    height = min(_MOST_INCHES, 0.9 + 0.25 * len(folds))
    figure, axes = panels(1 + shows_classes, 1 + shows_classes, height, sharey=True)
    numbers, right = np.arange(len(folds)), np.zeros(len(folds))
    for name in names:
        if not in_time:
            left, right = right, right + [fold.subset(name)["examples"] for fold in folds]
        elif name in folds[0].facts["time_line"]["subsets"]:
            placed = [fold.facts["time_line"]["subsets"][name] for fold in folds]
            per_unit = 86400 if line["unit"] == "date" else 1  # Matplotlib counts dates in days since 1970
            left, right = (np.array([own[end] for own in placed]) / per_unit for end in ("first", "last"))
            right += _reach(version) / per_unit
        else:
            continue
        # The edge shows a subset of a single time.
        axes[0].barh(numbers, right - left, left=left, color=SUBSET_COLOURS[name], edgecolor=SUBSET_COLOURS[name])
    axes[0].set(ylabel="fold", ylim=(len(folds) - 0.4, -0.6))
    whole_numbers(axes[0].yaxis)
    if in_time and line["unit"] == "date":
        axes[0].xaxis.set_major_locator(locator := AutoDateLocator())
        axes[0].xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        whole_numbers(axes[0].xaxis)
    labels, colours = names, [SUBSET_COLOURS[name] for name in names]
    if shows_classes:
        palette = Palette(version, skip=len(SUBSET_COLOURS))
        widths = np.transpose([palette.totals(fold.subset("validation")["class_counts"]) for fold in folds])
        for width, end, colour in zip(widths, widths.cumsum(axis=0), palette.colours, strict=True):
            axes[1].barh(numbers, width, left=end - width, color=colour)
        axes[0].set_title("examples")
        axes[1].set_title("validation examples, by class")
        whole_numbers(axes[1].xaxis)
        labels, colours = labels + palette.names, colours + palette.colours
    legend(figure, labels, colours)
    what = "Each subset, from its first target to its last" if in_time else "Each fold's examples"
    return Plot.of(figure, "Folds", f"{what}. The rest of this page is of the version, whose train set they divide.")


def _reach(version: Version) -> float:
    """From a window's first target to its last, in seconds or counts."""
    if not (window := version.window) or "series/interval" not in version.group:
        return 0
    interval = version.group.read("series/interval")[-1] / (1e6 if version.facts["timing"]["is_dated"] else 1)
    return float((window.target_length - 1) * window.step * interval)


def table(version: Version) -> Table:
    headings, rows = fold_table(summarize_folds(version), version.facts.get("folds_by"), _MOST_CLASS_COLUMNS)
    cells = [[f"{cell:,}" if isinstance(cell, int | float) else str(cell or "") for cell in row] for row in rows]
    return Table("Folds", headings, cells, note="`batchloom report --fold` shows one of them.")
