"""Time: that of the data, with its gaps and held-out ranges, and that which the stages took."""

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from batchloom.core.wording import counted
from batchloom.reading.folds import as_date
from batchloom.reading.report.drawing import (
    COLOURS,
    GREY,
    SUBSET_COLOURS,
    Plot,
    column_name,
    legend,
    panels,
    whole_numbers,
)
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts

_BREAK_COLOUR = "#d55e00"
_DAY = 86400  # Matplotlib counts dates in days since 1970


def time_line(version: Version) -> Plot | None:
    if not (line := version.facts.get("time_line")):
        return None
    subsets, scale = line["subsets"], _DAY if line["unit"] == "date" else 1
    names, colours = list(subsets), [SUBSET_COLOURS[name] for name in subsets]
    counts = np.array([subset["counts"] for subset in subsets.values()])
    edges = (line["start"] + line["width"] * np.arange(counts.shape[1] + 1)) / scale
    figure, (panel,) = panels(1, 1, 2.3)
    for own, top, colour in zip(counts, counts.cumsum(axis=0), colours, strict=True):
        panel.stairs(top, edges, baseline=top - own, fill=True, color=colour, linewidth=0)
    # Above the bars, where breaks hide nothing however many they are.
    for sides in line.get("breaks", []):
        panel.axvspan(min(sides) / scale, max(sides) / scale, 0.92, 1, color=_BREAK_COLOUR, linewidth=0.8)

    kind = "windows" if version.window else "examples"
    panel.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.15 * counts.sum(axis=0).max()), ylabel=kind)
    whole_numbers(panel.yaxis)
    if line["unit"] == "date":
        locator = AutoDateLocator()
        panel.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    else:
        panel.set_xlabel(", ".join(map(column_name, version.facts["input"]["layout"]["time"])) or "row")
    if line.get("breaks"):
        names, colours = [*names, "gap or break"], [*colours, _BREAK_COLOUR]
    legend(figure, names, colours)
    return Plot.of(figure, "Time line", _ranges(line, version))


def _ranges(line: Facts, version: Version) -> str:
    def told(tick: float) -> str:
        return as_date(tick, version) if line["unit"] == "date" else f"{tick:,.12g}"

    ranges = "; ".join(f"{name} {told(own['first'])} to {told(own['last'])}" for name, own in line["subsets"].items())
    if "runs" not in line:
        return f"Examples by their time: {ranges}."
    breaks = counted(line["break_count"], "gap or other break", "gaps or other breaks") if line["breaks"] else "no gap"
    marked = f", of which the {len(line['breaks'])} longest are marked" * (len(line["breaks"]) < line["break_count"])
    return (
        f"Windows by the time of their first target: {ranges}. {counted(line['runs'], 'run')}, with {breaks}{marked}."
    )


def stage_times(entry: Facts) -> Plot | None:
    """`entry`: the version's own in the store's history."""
    if not (stages := entry.get("stages")):
        return None
    seconds = [stage["seconds"] for stage in stages]
    cached = [stage["state"] == "cached" for stage in stages]
    figure, (panel,) = panels(1, 1, 0.22 * len(stages))
    bars = panel.barh(
        [stage["name"] for stage in stages], seconds, color=[GREY if hit else COLOURS[0] for hit in cached]
    )
    labels = [f"{time:.2f} s{', cached' * hit}" for time, hit in zip(seconds, cached, strict=True)]
    panel.bar_label(bars, labels, padding=3)
    panel.set(xticks=[], xlim=(0, 1.2 * max(*seconds, 0.001)), ylim=(len(stages) - 0.4, -0.6))
    panel.spines["bottom"].set_visible(False)
    return Plot.of(figure, "Stage times", f"Of the run that published this version: {sum(seconds):.2f} s in all.")
