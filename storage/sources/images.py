"""The reader of images. Each input is a group of them, with the columns `file` and `folder`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from batchloom.core.cancellation import stop_if_cancelled
from batchloom.core.columns import arrow
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, steps
from batchloom.core.limits import MAX_EXAMPLE_BYTES
from batchloom.core.settings import Source
from batchloom.core.urls import without_secrets
from batchloom.core.wording import byte_size, quoted
from batchloom.storage.sources.image_files import UnreadableError, depth_of, opened, upright_size
from batchloom.storage.sources.reader import Input, Opened
from batchloom.storage.sources.tables import Converter

_CHANNELS = {"RGB": (3,), "RGBA": (4,), "L": (), "F": ()}
_SAMPLED_GROUPS = 200
_PHOTOMETRIC = 262  # the tag of a TIFF that is 0 where white is zero


def open_input(input: Input, source: Source) -> Opened:
    columns = _columns(input, 0, 1)
    convert = Converter.of(columns.append_column("image", pa.nulls(1)), input, source, spare=columns.column_names)
    layout = convert.layout
    if layout.columns != ("image",) or "image" in (layout.label, layout.series, *layout.carried):
        raise InputError(
            'An image has only "file" and "folder" to name in [source].\nCheck its label, series and carry.'
        )
    convert = replace(convert, layout=replace(layout, columns=(), numbers=()))
    mode = source.mode or "RGB"
    example = np.zeros((), np.float32 if mode == "F" else np.uint8)
    example = np.broadcast_to(example, (*input.settings["size"], *_CHANNELS[mode]))
    if example.nbytes > MAX_EXAMPLE_BYTES:
        raise InputError(
            f"An image of {input.name} would take {byte_size(example.nbytes)}, and the limit is "
            f"{MAX_EXAMPLE_BYTES >> 20} MiB.\nSet source.resize to a smaller [height, width]."
        )
    return Opened(convert.layout, lambda size: [partial(_read, input, convert, example, size)], Block(example[None]))


def count_rows(input: Input, source: Source) -> tuple[float, bool]:
    return len(input.single_files), False


def suggested(inputs: Sequence[Input], source: Source) -> dict[str, Any]:
    """The settings that a sample of the images calls for, which `init` proposes."""
    sizes, modes = [], set()
    for input in inputs[:: -(-len(inputs) // _SAMPLED_GROUPS)]:
        for file in input.single_files[:: 1 + len(inputs) // 10]:
            with suppress(UnreadableError), opened(file.location) as image:
                sizes.append(upright_size(image))
                modes.add(image.mode)
    folders = {folder for input in inputs for folder in input.settings["folders"]}
    settings: dict[str, Any] = {"label": "folder"} if len(folders) > 1 else {}
    if len(set(sizes)) > 1 and source.resize is None:
        settings["resize"] = [min(224, int(side)) for side in np.median(sizes, axis=0)]
    if modes and source.mode is None and all(mode[0] in "1LIF" for mode in modes):
        settings["mode"] = "L" if modes <= {"1", "L", "LA"} else "F"
    return settings


def _read(input: Input, convert: Converter, example: Values, block_bytes: int) -> Iterator[Block]:
    for start, stop in steps(len(input.single_files), max(1, block_bytes // example.nbytes)):
        x = np.zeros((stop - start, *example.shape), example.dtype)
        faults = _ImageFaults([without_secrets(file.location) for file in input.single_files[start:stop]])
        for row in range(stop - start):
            stop_if_cancelled()
            try:
                x[row] = _pixels(input, start + row, convert.source, faults)
            except UnreadableError as error:
                faults.add(row, None, *error.args)
        if doubt := input.settings.get("doubt"):
            faults.remark("nested-classes", doubt)
        block = convert(_columns(input, start, stop), faults)
        names = input.settings["names"][start:stop]
        skipped = tuple(replace(row, file=names[row.position]) for row in block.skipped)
        yield replace(block, x=x, skipped=skipped)


class _ImageFaults(Faults):
    """The bad rows of a block of images. Each row is a file, and has no line."""

    def __init__(self, files: list[str]) -> None:
        super().__init__(files[0], "image", lambda: np.ones(len(files), np.int64))
        self._files = files

    def place(self, position: int, column: str | None = None) -> str:
        return self._files[position]


def _pixels(input: Input, number: int, source: Source, faults: Faults) -> Values:
    mode, (height, width) = source.mode or "RGB", input.settings["size"]
    location, name = input.single_files[number].location, input.settings["names"][number]
    with opened(location) as image:
        if source.resize:
            # A JPEG is decoded at a half, a quarter or an eighth of its size, while that is twice the one wanted.
            is_turned = upright_size(image) != (image.height, image.width)
            image.draft(None, (2 * height, 2 * width) if is_turned else (2 * width, 2 * height))
        ImageOps.exif_transpose(image, in_place=True)
        if image.size != (width, height) and source.resize is None:
            raise InputError(
                f"{without_secrets(location)} is {image.height} high and {image.width} wide, and the first image is "
                f"{height} by {width}.\nGive them one size, as with source.resize = {quoted([height, width])}."
            )
        if mode == "F" and (depth := depth_of(image)) != input.settings["depth"]:
            raise InputError(
                f"{without_secrets(location)} is read with {depth} bits a value, and the first image with "
                f'{input.settings["depth"]}, so their scales differ.\nSave them alike, or set source.mode = "L".'
            )
        pixels = np.asarray(_converted(image, mode).resize((width, height)))
        if mode != "RGBA" and pixels.min() == 255 and _is_white_drawing(image):
            faults.remark(
                "unread-data", f'{name} is white on a transparent ground. Set source.mode = "RGBA" to keep it.'
            )
        if _is_stack(image):
            faults.remark("unread-data", f"{name} has several pages, and only the first is read. Save it as an array.")
        return pixels


def _columns(input: Input, start: int, stop: int) -> arrow.ArrowTable:
    names, folders = (input.settings[key][start:stop] for key in ("names", "folders"))
    return pa.table({"file": arrow.strings(names), "folder": arrow.strings(folders)})


def _converted(image: Any, mode: str) -> Any:
    """Convert an image to a mode. Pillow alone would cut deep values off at 255, and show what is transparent."""
    depth = depth_of(image)
    is_inverted = depth != 8 and getattr(image, "tag_v2", {}).get(_PHOTOMETRIC) == 0
    if depth == 32 and is_inverted:
        raise UnreadableError("white is zero in the image, and its values have no upper end", "Save it as usual grey")
    if depth == 32 and mode != "F":
        raise UnreadableError("the image has more than 16 bits a value", 'Set source.mode = "F"')
    if 8 < depth < 32:
        values = (1 << depth) - 1 - np.asarray(image) if is_inverted else np.asarray(image)
        image = Image.fromarray(values.astype(np.float32) if mode == "F" else (values >> depth - 8).astype(np.uint8))
    elif image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _is_white_drawing(image: Any) -> bool:
    """Whether all that an image shows is in its transparency, and would vanish on white."""
    if not image.has_transparency_data or depth_of(image) != 8:
        return False
    values = np.asarray(image.convert("RGBA"))
    is_shown = values[..., 3] > 0
    return bool(is_shown.any() and not is_shown.all() and (values[is_shown, :3] == 255).all())


def _is_stack(image: Any) -> bool:
    """Whether a TIFF has more pages of one size, as a volume has. A smaller page is a preview."""
    if image.format != "TIFF" or not image.is_animated:
        return False
    size = sorted(image.size)
    image.seek(1)
    return sorted(image.size) == size
