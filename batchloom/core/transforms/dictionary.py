"""The distinct texts of a column: numbered as they come, and put in order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.compiled import loops_allowed
from batchloom.core.kernels.indexing import Index, Values, changes, stable_order
from batchloom.core.kernels.text_table import TextTable
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray

_WORD = 8
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(_WORD + 1)], np.uint64)


class Dictionary:
    """Arrow hashes all the known texts again for each `add`. Once that has cost enough, a table is kept instead."""

    def __init__(self) -> None:
        self.values: ArrowArray = pa.nulls(0, pa.large_string())
        self._table: TextTable | None = None

    def __len__(self) -> int:
        return len(self.values)

    def add(self, texts: ArrowArray) -> Values:
        """Gives their numbers. They are strings without nulls, and may repeat."""
        with loops_allowed():  # also outside a task, since only a run makes a dictionary
            if self._table is None and (table := TextTable.if_it_pays(len(self) + len(texts))):
                table.add(*arrow.text_and_offsets(self.values))
                self._table = table
        if self._table is None:
            known, encoded = (
                len(self),
                pa.concat_arrays([self.values, texts.cast(self.values.type)]).dictionary_encode(),
            )
            self.values = encoded.dictionary
            return arrow.to_numpy(encoded.indices)[known:]
        numbers = self._table.add(*arrow.text_and_offsets(texts))
        text, offsets = self._table.text_and_offsets
        self.values = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        return numbers


def text_order(texts: ArrowArray) -> Index:
    """An argsort of distinct texts. Sorting by eight bytes is ten times as fast as Arrow, which settles the ties."""
    if len(texts) < 2:
        return np.arange(len(texts))
    least, most = (end.as_buffer().to_pybytes() for end in pc.min_max(texts).values())
    shared = next((at for at, byte in enumerate(least) if byte != most[at]), len(least))  # bytes that all begin with
    text, offsets = arrow.text_and_offsets(texts)
    padded = np.concatenate([text[: offsets[-1]], np.zeros(_WORD, np.uint8)])
    words: Values = np.ndarray(len(padded) - _WORD + 1, ">u8", padded, strides=(1,))
    keys = words[offsets[:-1] + shared].astype(np.uint64)
    keys &= _FIRST_BYTES.take(np.diff(offsets) - shared, mode="clip")
    del padded, words
    order = stable_order(keys)
    is_first = changes(keys.take(order))
    if len(tied := np.flatnonzero(~(is_first & np.append(is_first[1:], True)))):
        own = order[tied]
        order[tied] = own[arrow.to_numpy(pc.sort_indices(texts.take(arrow.from_numpy(own))))]
    return order
