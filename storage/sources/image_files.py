"""Image files: the groups in which they are read and cached, their folders, and their headers."""

import io
import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.sources.files import open_raw, stat_together
from batchloom.storage.sources.reader import Input, Match
from batchloom.storage.sources.search_doubts import divided

# Not all that Pillow knows: it would hand PostScript to another program.
_DECODERS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_USUAL_GROUP = 64
_LARGEST_GROUP = 4 * _USUAL_GROUP
_EXIF_ORIENTATION = 0x0112
_BITS_PER_SAMPLE = 258
_ON_ITS_SIDE = (5, 6, 7, 8)


class UnreadableError(Exception):
    """An image cannot be used. The arguments are the cause and the fix."""


def image_inputs(matches: Sequence[Match], settings: dict[str, Any]) -> list[Input]:
    """Group the images into inputs. A group ends by a file's name, so a new image changes only its own group."""
    folders, doubt = _class_folders(matches)
    groups: list[dict[str, tuple[Match, str]]] = [{}]
    for match, folder in zip(matches, folders, strict=True):
        name = _as_text(match.location[len(match.root) + 1 :] if match.root else match.location.rpartition("/")[2])
        if groups[-1] and (name in groups[-1] or match.root != next(iter(groups[-1].values()))[0].root):
            groups.append({})
        groups[-1][name] = match, _as_text(folder)
        if zlib.crc32(name.encode()) % _USUAL_GROUP == 0 or len(groups[-1]) == _LARGEST_GROUP:
            groups.append({})
    if not settings.get("resize") or settings.get("mode") == "F":
        settings = {**settings, **_of_the_first(matches)}
    settings = {**settings, "size": settings.get("resize") or settings["size"]}
    first, *others = (group for group in groups if group)
    of_first = {**settings, "doubt": _as_text(doubt)} if doubt and settings.get("label") == "folder" else settings
    return [_input(first, of_first), *(_input(group, settings) for group in others)]


def _input(group: dict[str, tuple[Match, str]], settings: dict[str, Any]) -> Input:
    matches, folders = zip(*group.values(), strict=True)
    settings, first = {**settings, "names": list(group), "folders": list(folders)}, matches[0]
    files = (stat_together([match.location for match in matches]),)
    return Input(first.root or first.location.rpartition("/")[0], "images", files, settings, root=first.root)


def _as_text(path: str) -> str:
    """A path without a URL's secrets, and with escapes for the bytes that are not UTF-8."""
    return without_secrets(path).encode(errors="backslashreplace").decode()


def _of_the_first(matches: Sequence[Match]) -> dict[str, Any]:
    for match in matches:
        with suppress(UnreadableError), opened(match.location) as image:
            return {"size": list(upright_size(image)), "depth": depth_of(image)}
    raise InputError(
        f"{without_secrets(matches[0].location)} cannot be read as an image, and no other file can.\nCheck source.path."
    )


def upright_size(image: Any) -> tuple[int, int]:
    """The height and the width, once the image is turned as its EXIF data says."""
    is_turned = image.format != "TIFF" and image.getexif().get(_EXIF_ORIENTATION) in _ON_ITS_SIDE  # Pillow turns a TIFF
    return (image.width, image.height) if is_turned else (image.height, image.width)


def depth_of(image: Any) -> int:
    """The bits of a value as Pillow gives it, which for colour are always 8."""
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return int(getattr(image, "tag_v2", {}).get(_BITS_PER_SAMPLE, [16])[0])
    return 32 if image.mode in ("I", "F") else 8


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


def _class_folders(matches: Sequence[Match]) -> tuple[list[str], str | None]:
    """The folder that names each image's class, and a doubt where the classes may as well lie further down.

    It is the first below the path, as in torchvision's ImageFolder, unless all share it or it names a subset.
    """
    subsets = set(chain(*divided(matches).values()))
    paths = {key: _steps(*key, subsets) for key in dict.fromkeys(map(_place, matches))}
    depth = max(map(len, paths.values()))
    # Last comes the folder of the search itself, for paths such as ["ant", "bee"] with a folder "images" in each.
    levels = [{key: steps[min(level, len(steps) - 1)] for key, steps in paths.items()} for level in range(depth)]
    levels.append({key: key[0].rpartition("/")[2] for key in paths})
    chosen = next((level for level in levels if len(set(level.values())) > 1), levels[0])
    inner = Counter(name for _, name in dict.fromkeys((chosen[key], steps[-1]) for key, steps in paths.items()))
    repeated = [name for name, count in inner.items() if count > 1]
    doubt = (
        f"the classes are folders such as {quoted(next(iter(chosen.values())))}, but those hold the same folders "
        f"{quoted(repeated[0])} and {quoted(repeated[1])}. If these are the classes, list their parents in source.path."
        if len(repeated) > 1
        else None
    )
    return [chosen[_place(match)] for match in matches], doubt


def _place(match: Match) -> tuple[str, str]:
    return match.root, match.location.rpartition("/")[0]


def _steps(root: str, folder: str, subsets: set[str]) -> list[str]:
    root = next((subset for subset in subsets if folder.startswith(f"{subset}/")), root or folder)
    return folder[len(root) + 1 :].split("/") if folder != root else [folder.rpartition("/")[2]]
