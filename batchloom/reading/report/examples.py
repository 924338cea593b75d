"""A few train images as the model gets them."""

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.core.kernels.rows import Csr, Rows
from batchloom.reading.report.drawing import Plot, panels, short, spread
from batchloom.reading.version import Part, Version

_IMAGES_IN_A_ROW = 10
_MOST_PIXELS = 128  # along a side
_MOST_IMAGE_VALUES = 1 << 26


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
        panel.set_title(label_of(version, part, at, 12), loc="center")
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


def label_of(version: Version, part: Part, at: int, most: int) -> str:
    if not version.classes:
        return ""
    return short(version.classes[part.array("label").read(at, at + 1)[0]], most)
