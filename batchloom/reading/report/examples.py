"""A few train examples as the model gets them: windows as lines, and images as pictures."""

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.core.settings import Window
from batchloom.core.wording import counted
from batchloom.reading.report.drawing import COLOURS, Plot, column_name, legend, panels, short, spread, whole_numbers
from batchloom.reading.version import Part, Version

_WINDOWS = 6
_MOST_LINES = 4
_MOST_POINTS = 500
_IMAGES_IN_A_ROW = 10
_MOST_PIXELS = 128  # along a side
_MOST_IMAGE_VALUES = 1 << 26


def windows(version: Version) -> Plot | None:
    if (window := version.window) is None or 0 in version.example_shape:
        return None
    part, steps = version.parts("train")[0], np.array(spread(window.length, _MOST_POINTS))
    shown = {at: _window(version, window, part, at, steps) for at in spread(len(part), _WINDOWS)}
    width = next(iter(shown.values())).shape[1]
    names, targets = version.facts["features"] or range(width), version.facts["input"]["layout"]["targets"]
    columns = _telling_columns(list(shown.values()), [names.index(name) for name in targets if name in names])
    if "normalizer/scale" not in version.group:
        columns = columns[:1]  # unscaled columns cannot share an axis

    figure, axes = panels(len(shown), 3, 1.7, sharex=True)
    times = (steps - window.length + 1) * window.step
    for panel, (at, values) in zip(axes, shown.items(), strict=True):
        for column, colour in zip(columns, COLOURS, strict=False):
            panel.plot(times, values[:, column], color=colour, linewidth=1.2, marker="." if len(steps) < 13 else "")
        answer = f", target {part.array('target').read(at, at + 1).flat[0]:.4g}" if targets and "target" in part else ""
        panel.set_title(f"row {part.array('row').read(at, at + 1)[0]:,}{answer}{_label(version, part, at, ', ')}")
        whole_numbers(panel.xaxis)
    legend(figure, [column_name(names[column]) for column in columns], COLOURS)
    note = f"Train windows as stored, with their last row at 0: {len(columns)} of {counted(width, 'column')}."
    if targets:
        note += f" The target is {column_name(targets[0])}, {counted(window.horizon, 'row')} later."
    return Plot.of(figure, "Sample windows", note)


def _window(version: Version, window: Window, part: Part, at: int, steps: Values) -> Values:
    if "x" in part:
        rows = part.array("x").read(at, at + 1)[0]
    else:
        start = int(part.array("start").read(at, at + 1)[0])
        rows = version.group.array("timeline").read(start, start + (window.length - 1) * window.step + 1)
        rows = rows[:: window.step]
    return np.asarray(rows[steps], np.float64).reshape(len(steps), -1)


def _telling_columns(windows: list[Values], targets: list[int]) -> list[int]:
    """The targets' own past first, then columns that are not flat."""
    varies = np.logical_or.reduce([(values != values[0]).any(axis=0) for values in windows])
    others = [int(column) for column in np.argsort(~varies, kind="stable")[: 2 * _MOST_LINES] if column not in targets]
    return [*targets, *others][:_MOST_LINES]


def images(version: Version) -> Plot | None:
    shape = tuple(version.facts["input"]["shape"])
    if version.window or len(shape) not in (2, 3) or np.prod(shape) > _MOST_IMAGE_VALUES:
        return None
    part = version.parts("train")[0]
    chosen = spread(len(part), 2 * _IMAGES_IN_A_ROW)
    figure, axes = panels(len(chosen), _IMAGES_IN_A_ROW, 1.1)
    for panel, at in zip(axes, chosen, strict=True):
        picture = _picture(_example(part.features.read(at, at + 1), shape))
        panel.imshow(picture, cmap="gray", vmin=0, vmax=1, interpolation="none")
        panel.set_title(_label(version, part, at, most=12), loc="center")
        panel.set_axis_off()
    return Plot.of(figure, "Sample images", "Train examples as stored, each stretched from its lowest to its highest.")


def _example(row: Rows, shape: tuple[int, ...]) -> Values:
    if not isinstance(row, Csr):
        return row.reshape(shape)
    values = np.zeros(shape, row.data.dtype)
    values.flat[row.indices] = row.data
    return values


def _picture(example: Values) -> Values:
    if example.ndim == 3:
        channels_last = np.moveaxis(example, 0, -1) if example.shape[0] < example.shape[-1] else example
        example = channels_last[..., :3] if channels_last.shape[-1] in (3, 4) else channels_last[..., 0]
    step = -(-max(example.shape[:2]) // _MOST_PIXELS)
    pixels = np.nan_to_num(example[::step, ::step].astype(np.float64), posinf=0, neginf=0)
    return np.asarray((pixels - pixels.min()) / (np.ptp(pixels) or 1))


def _label(version: Version, part: Part, at: int, prefix: str = "", most: int = 16) -> str:
    if not version.classes:
        return ""
    return prefix + short(version.classes[part.array("label").read(at, at + 1)[0]], most)
