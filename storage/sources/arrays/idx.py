"""IDX files, the format of MNIST: two zeros, a type, a number of axes, their sizes, and the values, all big-endian."""

import struct

import numpy as np

from batchloom.core.urls import without_secrets
from batchloom.storage.sources.files import check_stored_size, damaged, is_packed, open_unpacked
from batchloom.storage.sources.stored import RawArray, Stored

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MOST_AXES = 32


def arrays(location: str) -> dict[str, Stored]:
    name = without_secrets(location)
    with open_unpacked(location) as stream:
        try:
            zeros, kind, axes = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        except struct.error:
            raise damaged(name, "it ends inside its IDX header") from None
    if zeros or kind not in _TYPES or not 0 < axes <= _MOST_AXES:
        raise damaged(name, "it has no valid IDX header")
    array = RawArray(name, location, 4 + 4 * axes, shape, np.dtype(_TYPES[kind]), is_packed(location))
    check_stored_size(location, array.offset + array.size)
    return {"": array}
