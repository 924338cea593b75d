"""The class mix: before and after balancing, along the batches, and on each worker."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from batchloom.core.kernels.indexing import Index
from batchloom.core.wording import counted
from batchloom.reading.report import drawing
from batchloom.reading.report.drawing import GREY, SUBSET_COLOURS, Palette, Plot, legend, panels, short, spaced
from batchloom.reading.report.samples import sample_array
from batchloom.reading.version import Part, Version

_MOST_BARS = 30
_MOST_POINTS = 400
_MOST_BATCHES = 100
_STRETCH = 512  # examples, where there are no batches
_MOST_OF_A_BATCH = 1 << 20
_CHUNKS_OF_A_WORKER = 4
_MOST_WORKERS_READ = 1000


def palette_of(version: Version, colours: Sequence[str] = drawing.COLOURS) -> Palette:
    return Palette(version.classes, version.subset("train")["class_counts"], colours)


def class_mix(version: Version) -> Plot | None:
    if not version.classes:
        return None
    counts = {name: np.array(subset["class_counts"]) for name, subset in version.facts["subsets"].items()}
    colours = [SUBSET_COLOURS[name] for name in counts]
    note = "Examples of each class."
    if balanced := version.facts.get("balanced_class_counts"):
        counts = {"train, before balancing": counts.pop("train"), "train, as stored": np.array(balanced), **counts}
        colours.insert(0, GREY)
        note = "Examples of each class. The stored train set counts repeats."
    if len(version.classes) > _MOST_BARS:
        return Plot(_by_rank(counts, colours), "Class mix", f"{note} There are {len(version.classes):,} classes.")

    figure, axes = panels(len(counts), len(counts), 0.5 + 0.25 * len(version.classes), sharey=True)
    for panel, (name, values), colour in zip(axes, counts.items(), colours, strict=True):
        drawing.stacked_bars(panel, values[None], [colour], [f"{value:,}" for value in values])
        panel.set_title(name)
    axes[0].set_yticks(range(len(version.classes)), map(short, version.classes))
    return Plot(figure, "Class mix", note)


def _by_rank(counts: dict[str, Index], colours: list[str]) -> Figure:
    figure, (panel,) = panels(1, 1, 2.6)
    order = np.argsort(-next(iter(counts.values())), kind="stable")
    ranks = np.array(spaced(len(order), _MOST_POINTS))
    for values, colour in zip(counts.values(), colours, strict=True):
        panel.plot(ranks + 1, values[order[ranks]], color=colour, marker=".", markersize=4, linestyle="")
    panel.set_yscale("symlog", linthresh=1, linscale=0.3)
    panel.yaxis.set_major_formatter("{x:,.0f}")
    highest = max(values.max() for values in counts.values())
    panel.set(xlabel="classes, from the largest in train to the smallest", ylabel="examples", ylim=(-0.3, 2 * highest))
    legend(figure, list(counts), colours)
    return figure


def along_the_batches(version: Version) -> Plot | None:
    part = version.parts("train")[0]
    if not version.classes or not len(part):
        return None
    palette, (count, shown) = palette_of(version), _batches(part)
    labels = part.array("label")
    shares = [palette.shares(labels.read(start, min(stop, start + _MOST_OF_A_BATCH))) for start, stop in shown]
    figure, (panel,) = panels(1, 1, 2.3)
    edges = np.linspace(0, count if "offsets" in part else len(part), len(shown) + 1)
    drawing.stacked_areas(panel, np.transpose(shares), palette.colours, edges)
    panel.set(ylim=(0, 1), xlabel="batch" if "offsets" in part else "position")
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    drawing.whole_numbers(panel.xaxis)
    legend(figure, palette.names, palette.colours)
    which = "each of the" if len(shown) == count else f"{len(shown)} evenly spaced of the"
    unit = ("batch", "batches") if "offsets" in part else ("stretch", "stretches")
    size = "" if "offsets" in part else f" of {shown[0][1]:,} examples"
    note = f"The share of each class in {which} {counted(count, *unit)}{size} of {part.path}, in stored order."
    return Plot(figure, "Class mix along the batches", note)


def _batches(part: Part) -> tuple[int, list[tuple[int, int]]]:
    """The number of batches, or of stretches where there are none, and the bounds of the ones to show."""
    if "offsets" in part:
        offsets = part.array("offsets")
        pairs = (offsets.read(at, at + 2) for at in spaced(len(offsets) - 1, _MOST_BATCHES))
        return len(offsets) - 1, [(int(start), int(stop)) for start, stop in pairs]
    size = min(_STRETCH, max(16, len(part) // _MOST_BATCHES), len(part))
    count = len(part) // size
    return count, [(at * size, (at + 1) * size) for at in spaced(count, _MOST_BATCHES)]


def worker_shares(version: Version) -> Plot | None:
    if len(parts := version.parts("train")) == 1:
        return None
    sizes = np.array(version.subset("train")["workers"])
    extent = f"{sizes.min():,}" if sizes.min() == sizes.max() else f"{sizes.min():,} to {sizes.max():,}"
    note = f"{len(parts):,} workers, with {extent} train examples each."
    is_wide = len(parts) > _MOST_BARS
    figure, (panel,) = panels(1, 1, (2 if is_wide else 0.5 + 0.25 * len(parts)) + 0.4 * bool(version.classes))
    lengths, colours = sizes[None], list(drawing.COLOURS[:1])
    if version.classes and len(parts) <= _MOST_WORKERS_READ:
        palette = palette_of(version)
        labels = [sample_array([part.array("label")], 1 if is_wide else _CHUNKS_OF_A_WORKER) for part in parts]
        lengths, colours = np.transpose(list(map(palette.shares, labels))) * sizes, palette.colours
        legend(figure, palette.names, colours)
        note += " The class shares are from a sample." * bool(sum(map(len, labels)) < sizes.sum())
    if is_wide:
        drawing.stacked_areas(panel, lengths, colours, np.arange(len(parts) + 1))
        panel.set(xlabel="worker", ylabel="examples")
        drawing.whole_numbers(panel.yaxis)
    else:
        drawing.stacked_bars(panel, lengths, colours, [f"{size:,}" for size in sizes])
        names = [part.path for part in parts]
        if values := version.facts.get("worker_values"):
            names = [f"{name}: {short(value or 'no value')}" for name, value in zip(names, values, strict=True)]
        panel.set_yticks(range(len(parts)), names)
    return Plot(figure, "Worker shares", note)
