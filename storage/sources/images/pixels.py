"""An image's values as a viewer shows them."""

from typing import Any

import numpy as np

from batchloom.storage.sources.images.files import UnreadableError, depth_of

_PHOTOMETRIC = 262  # the tag of a TIFF that is 0 where white is zero


def converted(image: Any, mode: str) -> Any:
    """Pillow's own conversion would cut deep values off at 255, and show what lies under transparency."""
    from PIL import Image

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


def is_white_drawing(image: Any) -> bool:
    """Whether all that an image shows is in its transparency, and would vanish on white."""
    if not image.has_transparency_data or depth_of(image) != 8:
        return False
    values = np.asarray(image.convert("RGBA"))
    is_shown = values[..., 3] > 0
    return bool(is_shown.any() and not is_shown.all() and (values[is_shown, :3] == 255).all())


def is_stack(image: Any) -> bool:
    """Whether a TIFF has more pages of one size, as a volume has. A smaller page is a preview."""
    if image.format != "TIFF" or not image.is_animated:
        return False
    size = sorted(image.size)
    image.seek(1)
    return sorted(image.size) == size
