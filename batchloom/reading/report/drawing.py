"""Matplotlib figures as inline SVG, in which users' text stays text for the browser to set."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from batchloom.core.change import percent
from batchloom.core.kernels.indexing import Values
from batchloom.core.wording import counted, printable

# The first six can be told apart by colour-blind readers too.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6f4c9b", "#f0e442", "#7a5230", "#264653")
GREY = "#b4bcc5"
SUBSET_COLOURS = dict(zip(("train", "validation", "test"), COLOURS, strict=False))

_WIDTH_INCHES = 10
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "batchloom",
    "text.parse_math": False,  # a label may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "figure.constrained_layout.wspace": 0.05,
    "figure.constrained_layout.hspace": 0.06,
    **dict.fromkeys(("xtick.color", "ytick.color"), GREY),
    **dict.fromkeys(("xtick.labelcolor", "ytick.labelcolor", "axes.labelcolor", "text.color"), "#323f4b"),
}


@dataclass(frozen=True)
class Plot:
    figure: Figure
    title: str
    note: str

    def svg(self) -> str:
        file = io.StringIO()
        self.figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return file.getvalue()[file.getvalue().index("<svg") :]


class Palette:
    """A colour for each of the largest classes, and grey for the rest together."""

    def __init__(self, classes: Sequence[str], sizes: Values | list[int], colours: Sequence[str] = COLOURS) -> None:
        largest = np.sort(np.argsort(-np.array(sizes), kind="stable")[: len(colours)])
        self.names, self.colours = [classes[code] for code in largest], list(colours[: len(largest)])
        if others := len(classes) - len(largest):
            self.names.append(counted(others, "other"))
            self.colours.append(GREY)
        self._places = np.full(len(classes), len(largest))
        self._places[largest] = np.arange(len(largest))

    def shares(self, labels: Values) -> Values:
        return np.bincount(self._places[labels], minlength=len(self.names)) / max(1, len(labels))

    def totals(self, by_class: Values | list[int]) -> Values:
        return np.bincount(self._places, by_class, len(self.names))


@contextmanager
def drawing_style() -> Iterator[None]:
    """Draw in the page's style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Matplotlib only measures the text. The browser draws it, with fonts for every script.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def panels(count: int, columns: int, row_inches: float, **shared: Any) -> tuple[Figure, list[Axes]]:
    rows = -(-count // columns)
    figure = Figure((_WIDTH_INCHES, rows * row_inches + 0.3), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for spare in axes[count:]:
        spare.remove()
    return figure, axes[:count]


def stacked_areas(panel: Axes, layers: Values, colours: Sequence[str], edges: Values) -> None:
    for layer, top, colour in zip(layers, layers.cumsum(axis=0), colours, strict=True):
        panel.stairs(top, edges, baseline=top - layer, fill=True, color=colour, linewidth=0)
    panel.set_xlim(edges[0], edges[-1])


def stacked_bars(panel: Axes, layers: Values, colours: Sequence[Any], labels: Sequence[str] = ()) -> None:
    """Draw stacked bars from the top down. `labels` stand at their ends, in place of an axis."""
    for layer, right, colour in zip(layers, layers.cumsum(axis=0), colours, strict=True):
        bars = panel.barh(np.arange(len(layer)), layer, left=right - layer, color=colour)
    panel.set_ylim(len(layer) - 0.4, -0.6)
    whole_numbers(panel.xaxis)
    if labels:
        panel.bar_label(bars, labels, padding=3)
        panel.set(xticks=[], xlim=(0, 1.3 * (right.max() or 1)))
        panel.spines["bottom"].set_visible(False)


def rate_panels(classes: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """A panel for each rare class, which a plot of all the shares would hide."""
    figure, axes = panels(len(classes), 1, 1.9)
    for panel, name in zip(axes, classes, strict=True):
        panel.set_title(short(f"class {name}" if name.isdigit() else name))
        panel.yaxis.set_major_formatter(lambda share, _: percent(share))
    return figure, axes


def legend(figure: Figure, names: Sequence[str], colours: Sequence[str]) -> None:
    handles = [Patch(color=colour) for colour in colours[: len(names)]]
    labels = [short(name, 24) for name in names]
    columns = min(len(names), 10 if max(map(len, labels)) < 9 else 5)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, handlelength=1, columnspacing=1.5)


def short(name: object, most: int = 28) -> str:
    # U+FFFE and U+FFFF are not allowed in XML.
    text = printable(name).translate({0xFFFE: 0xFFFD, 0xFFFF: 0xFFFD})
    return text if len(text) <= most else f"{text[: most - 9]}…{text[-8:]}"


def column_name(name: object) -> str:
    """A column's name for a plot. A bare position, of a column without a header, would read as a value."""
    return short(f"column {name}" if str(name).isdigit() else name)


def whole_numbers(*axes: Axis) -> None:
    for axis in axes:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axis.set_major_formatter(EngFormatter(sep=""))


def spaced(count: int, most: int) -> list[int]:
    """Up to `most` evenly spaced positions below `count`, from the first to the last."""
    return [int(position) for position in np.linspace(0, count - 1, min(count, most)).round()]
