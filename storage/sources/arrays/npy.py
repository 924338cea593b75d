"""NumPy's .npy files. Only the header is NumPy's to read, so no pickle is ever loaded."""

import tokenize
from typing import IO

from numpy.lib import format as npy_format

from batchloom.core.urls import without_secrets
from batchloom.storage.sources.files import check_stored_size, damaged, is_packed, open_unpacked
from batchloom.storage.sources.stored import RawArray, Stored


def arrays(location: str) -> dict[str, Stored]:
    with open_unpacked(location) as stream:
        array = read_header(stream, without_secrets(location), location, is_packed(location))
    if not array.dtype.hasobject:
        check_stored_size(location, array.offset + array.size)
    return {"": array}


def read_header(stream: IO[bytes], name: str, location: str, compressed: bool) -> RawArray:
    try:
        major, _ = npy_format.read_magic(stream)
        read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, column_major, dtype = read(stream)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError):
        raise damaged(name, "it has no valid .npy header") from None
    if min(shape, default=0) < 0:
        raise damaged(name, "it has no valid .npy header")
    return RawArray(name, location, stream.tell(), shape, dtype, compressed, column_major=column_major)
