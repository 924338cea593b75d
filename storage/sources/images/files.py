"""Image files, and the groups in which they are read and cached."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.urls import without_secrets
from batchloom.storage.sources.files import open_raw, stat_together
from batchloom.storage.sources.reader import Input, Match

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm", ".pgm", ".pbm")

# Not all that Pillow knows: it would hand PostScript to another program.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_USUAL_GROUP = 64
_LARGEST_GROUP = 4 * _USUAL_GROUP
_EXIF_ORIENTATION = 0x0112
_ON_ITS_SIDE = (5, 6, 7, 8)


class UnreadableError(Exception):
    """With the cause and the fix."""


def image_inputs(matches: Sequence[Match], settings: dict[str, Any]) -> list[Input]:
    """A group ends where a file's name says so, not its position. A new image then changes only its own group."""
    groups: list[dict[str, Match]] = [{}]
    for match in matches:
        name = _as_text(match.location[len(match.root) + 1 :] if match.root else match.location.rpartition("/")[2])
        if groups[-1] and (name in groups[-1] or match.root != next(iter(groups[-1].values())).root):
            groups.append({})
        groups[-1][name] = match
        if zlib.crc32(name.encode()) % _USUAL_GROUP == 0 or len(groups[-1]) == _LARGEST_GROUP:
            groups.append({})
    settings = {**settings, "size": settings.get("resize") or _first_size(matches)}
    return [_input(group, settings) for group in groups if group]


def _input(group: dict[str, Match], settings: dict[str, Any]) -> Input:
    first, locations = next(iter(group.values())), [match.location for match in group.values()]
    folders = [_as_text(location).split("/")[-2] for location in locations]
    own = {**settings, "names": list(group), "folders": folders}
    folder = first.root or first.location.rpartition("/")[0]
    return Input(folder, "images", (stat_together(locations),), own, root=first.root)


def _as_text(path: str) -> str:
    """Without a URL's secrets, and without the bytes of a file's name that are not UTF-8."""
    return without_secrets(path).encode(errors="backslashreplace").decode()


def _first_size(matches: Sequence[Match]) -> list[int]:
    for match in matches:
        with suppress(UnreadableError), opened(match.location) as image:
            return list(upright_size(image))
    raise InputError(
        f"{without_secrets(matches[0].location)} cannot be read as an image, and no other file can.\nCheck source.path."
    )


def upright_size(image: Any) -> tuple[int, int]:
    """Height and width."""
    is_turned = image.format != "TIFF" and image.getexif().get(_EXIF_ORIENTATION) in _ON_ITS_SIDE  # Pillow turns a TIFF
    return (image.width, image.height) if is_turned else (image.height, image.width)


@contextmanager
def opened(location: str) -> Iterator[Any]:
    from PIL import Image, UnidentifiedImageError

    # Read first, so that a failing disk or network is not taken for a broken image.
    with open_raw(location) as file:
        content = io.BytesIO(file.read())
    try:
        with Image.open(content, formats=_DECODERS) as image:
            yield image
    except UnidentifiedImageError:
        raise UnreadableError("the file is not an image", "Remove it") from None
    except Image.DecompressionBombError:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise UnreadableError(f"the image has more than the limit of {limit:,} pixels", "Scale it down") from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError, struct.error) as error:
        raise UnreadableError(f"the image is cut short or damaged: {error}", "Replace it") from None
