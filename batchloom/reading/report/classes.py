"""The class mix: before and after balancing, along the batches, and on each worker."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from batchloom.core.kernels.indexing import Index, Values
from batchloom.core.wording import counted
from batchloom.reading.report.drawing import (
    COLOURS,
    GREY,
    SUBSET_COLOURS,
    Plot,
    legend,
    panels,
    short,
    spread,
    whole_numbers,
)
from batchloom.reading.report.samples import sample_array
from batchloom.reading.version import Part, Version

_MOST_BARS = 30
_MOST_POINTS = 400
_MOST_BATCHES = 100
_STRETCH = 512  # examples, where there are no batches
_MOST_OF_A_BATCH = 1 << 20
_CHUNKS_OF_A_WORKER = 4
_MOST_WORKERS_READ = 1000


class Palette:
    """A colour for each of the largest classes, and grey for the rest together."""

    def __init__(self, version: Version, skip: int = 0) -> None:
        """`skip`: how many of the first colours have another meaning in the figure."""
        largest = np.argsort(-np.array(version.subset("train")["class_counts"]), kind="stable")
        own = np.sort(largest[: len(COLOURS) - skip])
        self.names, self.colours = [version.classes[code] for code in own], list(COLOURS[skip:][: len(own)])
        if others := len(largest) - len(own):
            self.names.append(counted(others, "other"))
            self.colours.append(GREY)
        self._places = np.full(len(largest), len(own))
        self._places[own] = np.arange(len(own))

    def shares(self, labels: Values) -> Values:
        return np.bincount(self._places[labels], minlength=len(self.names)) / max(1, len(labels))

    def totals(self, class_counts: list[int]) -> Values:
        return np.bincount(self._places, class_counts, len(self.names))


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
        return Plot.of(_by_rank(counts, colours), "Class mix", f"{note} There are {len(version.classes):,} classes.")

    figure, axes = panels(len(counts), len(counts), 0.5 + 0.25 * len(version.classes), sharey=True)
    for panel, (name, values), colour in zip(axes, counts.items(), colours, strict=True):
        bars = panel.barh(np.arange(len(values)), values, color=colour)
        panel.bar_label(bars, [f"{value:,}" for value in values], padding=3)
        panel.set(title=name, xticks=[], xlim=(0, 1.4 * max(1, values.max())), ylim=(len(values) - 0.4, -0.6))
        panel.spines["bottom"].set_visible(False)
    axes[0].set_yticks(range(len(version.classes)), map(short, version.classes))
    return Plot.of(figure, "Class mix", note)


def _by_rank(counts: dict[str, Index], colours: list[str]) -> Figure:
    figure, (panel,) = panels(1, 1, 2.6)
    order = np.argsort(-next(iter(counts.values())), kind="stable")
    ranks = np.array(spread(len(order), _MOST_POINTS))
    for values, colour in zip(counts.values(), colours, strict=True):
        panel.plot(ranks + 1, values[order[ranks]], color=colour, marker=".", markersize=4, linestyle="")
    panel.set_yscale("symlog", linthresh=1, linscale=0.3)
    panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    highest = max(values.max() for values in counts.values())
    panel.set(xlabel="classes, from the largest in train to the smallest", ylabel="examples", ylim=(-0.3, 2 * highest))
    legend(figure, list(counts), colours)
    return figure


def along_the_batches(version: Version) -> Plot | None:
    part = version.parts("train")[0]
    if not version.classes or not len(part):
        return None
    palette, (count, shown) = Palette(version), _batches(part)
    labels = part.array("label")
    shares = [palette.shares(labels.read(start, min(stop, start + _MOST_OF_A_BATCH))) for start, stop in shown]
    figure, (panel,) = panels(1, 1, 2.3)
    edges = np.linspace(0, count if "offsets" in part else len(part), len(shown) + 1)
    tops = np.cumsum([np.zeros(len(shown)), *np.transpose(shares)], axis=0)
    for bottom, top, colour in zip(tops, tops[1:], palette.colours, strict=False):
        panel.stairs(top, edges, baseline=bottom, fill=True, color=colour, linewidth=0)
    panel.set(xlim=(0, edges[-1]), ylim=(0, 1), xlabel="batch" if "offsets" in part else "position")
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    whole_numbers(panel.xaxis)
    legend(figure, palette.names, palette.colours)
    which = "each of the" if len(shown) == count else f"{len(shown)} evenly spaced of the"
    unit = ("batch", "batches") if "offsets" in part else ("stretch", "stretches")
    size = "" if "offsets" in part else f" of {shown[0][1]:,} examples"
    note = f"The share of each class in {which} {counted(count, *unit)}{size} of {part.path}, in stored order."
    return Plot.of(figure, "Class mix along the batches", note)


def _batches(part: Part) -> tuple[int, list[tuple[int, int]]]:
    """How many there are, and the bounds of those to show."""
    if "offsets" in part:
        offsets = part.array("offsets")
        pairs = (offsets.read(at, at + 2) for at in spread(len(offsets) - 1, _MOST_BATCHES))
        return len(offsets) - 1, [(int(start), int(stop)) for start, stop in pairs]
    size = min(_STRETCH, max(16, len(part) // _MOST_BATCHES), len(part))
    count = len(part) // size
    return count, [(at * size, (at + 1) * size) for at in spread(count, _MOST_BATCHES)]


def worker_shares(version: Version) -> Plot | None:
    if len(parts := version.parts("train")) == 1:
        return None
    sizes = np.array(version.subset("train")["workers"])
    extent = f"{sizes.min():,}" if sizes.min() == sizes.max() else f"{sizes.min():,} to {sizes.max():,}"
    note = f"{len(parts):,} workers, with {extent} train examples each."
    is_wide = len(parts) > _MOST_BARS
    figure, (panel,) = panels(1, 1, (2 if is_wide else 0.5 + 0.25 * len(parts)) + 0.4 * bool(version.classes))
    lengths, colours = sizes[None], list(COLOURS[:1])
    if version.classes and len(parts) <= _MOST_WORKERS_READ:
        palette = Palette(version)
        labels = [sample_array([part.array("label")], 1 if is_wide else _CHUNKS_OF_A_WORKER) for part in parts]
        lengths, colours = np.transpose([palette.shares(own) for own in labels]) * sizes, palette.colours
        legend(figure, palette.names, colours)
        note += " The class shares are from a sample." * bool(sum(map(len, labels)) < sizes.sum())
    layers = zip(lengths, lengths.cumsum(axis=0), colours, strict=True)
    if is_wide:
        for length, top, colour in layers:
            panel.stairs(top, baseline=top - length, fill=True, color=colour, linewidth=0)
        panel.set(xlabel="worker", ylabel="examples", xlim=(0, len(sizes)))
        whole_numbers(panel.yaxis)
        return Plot.of(figure, "Worker shares", note)

    for length, right, colour in layers:
        bars = panel.barh(np.arange(len(parts)), length, left=right - length, color=colour)
    panel.bar_label(bars, [f"{size:,}" for size in sizes], padding=3)
    panel.set_yticks(range(len(parts)), _worker_names(version, parts))
    panel.set(xlim=(0, 1.12 * sizes.max()), ylim=(len(parts) - 0.4, -0.6))
    whole_numbers(panel.xaxis)
    return Plot.of(figure, "Worker shares", note)


def _worker_names(version: Version, parts: list[Part]) -> list[str]:
    if not (values := version.facts.get("worker_values")):
        return [part.path for part in parts]
    return [f"{part.path}: {short(value or 'no value')}" for part, value in zip(parts, values, strict=True)]
