"""A list of texts as two arrays of a group: their UTF-8 bytes end to end, and where each starts."""

from typing import Any

import numpy as np

from batchloom.core.kernels.indexing import Values
from batchloom.storage.groups import Group


def text_arrays(values: Any) -> dict[str, Values]:
    """The two arrays that hold these Arrow strings."""
    import pyarrow as pa

    if len(values) == 0:
        return {"offsets": np.zeros(1, np.int64), "text": np.empty(0, np.uint8)}
    values = values.cast(pa.large_string())
    _, offsets_buffer, text_buffer = values.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64)[values.offset : values.offset + len(values) + 1]
    return {
        "offsets": offsets - offsets[0],
        "text": np.frombuffer(text_buffer or b"", np.uint8)[offsets[0] : offsets[-1]],
    }


def read_texts(group: Group, path: str, most: int | None = None) -> Any:
    """All the texts at a path as Arrow strings, or the first few."""
    stored, content = group.array(f"{path}/offsets"), group.array(f"{path}/text")
    offsets = stored.read(0, None if most is None else min(len(stored), most + 1))
    return texts_of(offsets, content.read(0, int(offsets[-1])))


def texts_of(offsets: Values, text: Values) -> Any:
    import pyarrow as pa

    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets.astype(np.int64, copy=False)), pa.py_buffer(text)
    )
