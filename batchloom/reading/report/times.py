"""The data in time: its subsets, gaps and rare classes, the lengths of its series, and its folds."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import PercentFormatter

from batchloom.core.columns.blocks import series_text
from batchloom.core.kernels.indexing import Values
from batchloom.core.wording import counted
from batchloom.reading.report import drawing
from batchloom.reading.report.classes import palette_of
from batchloom.reading.report.drawing import COLOURS, SUBSET_COLOURS, Plot, legend, panels, whole_numbers
from batchloom.reading.summary import as_date
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts
from batchloom.storage.texts import read_texts

_BREAK_COLOUR = "#d55e00"
_USUAL_COUNT = 20  # of a class in a bin, or its rate is mostly noise
_FEWEST_BINS = 8
_MOST_INCHES = 6


def _time_axis(panel: Axes, line: Facts) -> int:
    """Label the panel's axis with the time line's times, and return how many ticks make one unit of the axis."""
    if line["unit"] != "date":
        return 1
    locator = AutoDateLocator()
    panel.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
    return 86400  # Matplotlib counts dates in days since 1970


def time_line(version: Version) -> Plot | None:
    if not (line := version.facts.get("time_line")):
        return None
    names, colours = list(line["subsets"]), [SUBSET_COLOURS[name] for name in line["subsets"]]
    figure, (panel,) = panels(1, 1, 2.3)
    counts, unit = _counts(line), _time_axis(panel, line)
    edges = line["start"] + line["width"] * np.arange(counts.shape[1] + 1)
    drawing.stacked_areas(panel, counts, colours, edges / unit)
    # Above the bars, where breaks hide nothing however many they are.
    for sides in line.get("breaks", []):
        panel.axvspan(min(sides) / unit, max(sides) / unit, 0.92, 1, color=_BREAK_COLOUR, linewidth=0.8)
    panel.set(ylim=(0, 1.15 * counts.sum(axis=0).max()), ylabel="windows" if version.window else "examples")
    whole_numbers(panel.yaxis)
    if line["unit"] != "date":
        panel.set_xlabel(", ".join(map(drawing.column_name, version.facts["input"]["layout"]["time"])) or "row")
    legend(figure, names + ["gap or break"] * bool(line.get("breaks")), [*colours, _BREAK_COLOUR])
    return Plot(figure, "Time line", _ranges(line, version))


def _counts(line: Facts) -> Values:
    """The examples of each subset in each bin of time."""
    return np.array([subset["counts"] for subset in line["subsets"].values()])


def _ranges(line: Facts, version: Version) -> str:
    def told(tick: float) -> str:
        return as_date(tick, version) if line["unit"] == "date" else f"{tick:,.12g}"

    ranges = "; ".join(f"{name} {told(at['first'])} to {told(at['last'])}" for name, at in line["subsets"].items())
    if "runs" not in line:
        return f"Examples by their time: {ranges}."
    breaks = counted(line["break_count"], "gap or other break", "gaps or other breaks") if line["breaks"] else "no gap"
    breaks += f", of which the {len(line['breaks'])} longest are marked" * (len(line["breaks"]) < line["break_count"])
    return f"Windows by the time of their first target: {ranges}. {counted(line['runs'], 'run')}, with {breaks}."


def rare_classes(version: Version) -> Plot | None:
    line = version.facts.get("time_line") or {}
    if not (rare := line.get("rare_classes")):
        return None
    totals = _counts(line).sum(axis=0)
    figure, axes = drawing.rate_panels(list(rare))
    for panel, counts in zip(axes, rare.values(), strict=True):
        starts = np.arange(0, len(totals), -(-len(totals) // max(_FEWEST_BINS, sum(counts) // _USUAL_COUNT)))
        rates = np.add.reduceat(counts, starts) / np.maximum(np.add.reduceat(totals, starts), 1)
        edges = line["start"] + line["width"] * np.append(starts, len(totals))
        drawing.stacked_areas(panel, rates[None], COLOURS[:1], edges / _time_axis(panel, line))
    return Plot(figure, "Rare classes over time", "The share of the examples that have the class, in all subsets.")


def series(version: Version) -> Plot | None:
    facts = (version.facts.get("time_line") or {}).get("series")
    if not facts or (count := sum(facts["lengths"]["counts"])) < 2:
        return None
    are_events = bool(version.window and version.window.events)
    titles = {"lengths": "Steps from first row to last", "hole_shares": "Share of those steps without a row"}
    titles = {"lengths": "Events in a series"} if are_events else titles
    figure, axes = panels(len(titles), len(titles), 1.9)
    for panel, (name, title) in zip(axes, titles.items(), strict=True):
        counts = facts[name]["counts"]
        panel.stairs(counts, np.linspace(0, facts[name]["top"], len(counts) + 1), fill=True, color=COLOURS[0])
        panel.set(title=title, ylabel="series")
        whole_numbers(panel.yaxis)
    whole_numbers(axes[0].xaxis)
    unit = "events" if are_events else "steps"
    note = f"{count:,} series of {facts['shortest']:,} to {facts['lengths']['top']:,} {unit}."
    if are_events:
        return Plot(figure, "Series", note)
    axes[1].xaxis.set_major_formatter(PercentFormatter(1))
    if not facts["holes"]:
        return Plot(figure, "Series", f"{note} Every step has a row.")
    worst = [(series_name(version, number), share) for number, share in facts["most_holes"]]
    named = "; ".join(f"{name} ({share:.1%})" for name, share in worst if name)
    note += f" {facts['holes']:,} of {counted(facts['steps'], 'step')} have no row in the source"
    return Plot(figure, "Series", f"{note}, most of all in {named}." if named else f"{note}.")


def series_name(version: Version, number: int) -> str:
    if "series/text" not in version.group:
        return ""
    return series_text(read_texts(version.group, "series", number + 1)[number].as_py())


def folds(version: Version) -> Plot | None:
    """A plot of where each fold lies in time, or else how large it is and what it validates on."""
    if not (folds := version.folds):
        return None
    names, line = list(folds[0].facts["subsets"]), version.facts["time_line"]
    colours = [SUBSET_COLOURS[name] for name in names]
    in_time = version.facts["folds_by"] == "time" and line is not None
    count = 1 if in_time or not version.classes else 2
    figure, axes = panels(count, count, min(_MOST_INCHES, 0.9 + 0.25 * len(folds)), sharey=True)
    if in_time:
        unit = _time_axis(axes[0], line)
        for name in folds[0].facts["time_line"]["subsets"]:
            spans, colour = [fold.facts["time_line"]["subsets"][name] for fold in folds], SUBSET_COLOURS[name]
            left, right = np.transpose([(span["first"], span["last"] + _reach(version)) for span in spans]) / unit
            # The edge shows a subset of a single time.
            axes[0].barh(np.arange(len(folds)), right - left, left=left, color=colour, edgecolor=colour)
    else:
        sizes = [[fold.subset(name)["examples"] for fold in folds] for name in names]
        drawing.stacked_bars(axes[0], np.array(sizes), colours)
    axes[0].set(ylabel="fold", ylim=(len(folds) - 0.4, -0.6))
    whole_numbers(axes[0].yaxis)
    if count == 2:
        palette = palette_of(version, COLOURS[len(SUBSET_COLOURS) :])
        widths = [palette.totals(fold.subset("validation")["class_counts"]) for fold in folds]
        drawing.stacked_bars(axes[1], np.transpose(widths), palette.colours)
        axes[0].set_title("examples")
        axes[1].set_title("validation examples, by class")
        names, colours = names + palette.names, colours + palette.colours
    legend(figure, names, colours)
    what = "Each subset, from its first target to its last" if in_time else "Each fold's examples"
    return Plot(figure, "Folds", f"{what}. The rest of this page is of the version, whose train set they divide.")


def _reach(version: Version) -> float:
    """The time from a window's first target to its last, in seconds or counts."""
    if not (window := version.window) or "series/interval" not in version.group:
        return 0
    interval = version.group.read("series/interval")[-1] / (1e6 if version.facts["timing"]["is_dated"] else 1)
    return float((window.target_length - 1) * window.step * interval)
