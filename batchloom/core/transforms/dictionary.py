"""The distinct texts of a column: numbered as they come, and put in order."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.kernels.compiler import COMPILER, WORK_PER_TEXT
from batchloom.core.kernels.indexing import Index, Values, changes, stable_order, steps, with_room

_TEXTS_PER_CALL = 1 << 15  # the table must have room for all of them, though they may be all the same
_WORD = 8
_FIRST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(_WORD + 1)], np.uint64)


def expect_texts(count: int) -> bool:
    """Whether loading the compiler pays, now that this process has `count` more texts to number."""
    return COMPILER.loops(WORK_PER_TEXT * count) is not None


class Dictionary:
    """Numbers texts as they come.

    Arrow hashes all the known texts again for each `add`. Once that has cost enough, a hash table is kept instead.
    """

    def __init__(self) -> None:
        self.values: ArrowArray = pa.nulls(0, pa.large_string())
        self._table: _HashTable | None = None

    def __len__(self) -> int:
        return len(self.values)

    def add(self, texts: ArrowArray) -> Values:
        """Return the number of each text. The texts are strings without nulls, and may repeat."""
        if self._table is None and expect_texts(len(self) + len(texts)):
            self._table = _HashTable()
            self._table.add(*arrow.text_and_offsets(self.values))
        if self._table is None:
            known = len(self)
            encoded = pa.concat_arrays([self.values, texts.cast(self.values.type)]).dictionary_encode()
            self.values = encoded.dictionary
            return arrow.to_numpy(encoded.indices)[known:]
        numbers = self._table.add(*arrow.text_and_offsets(texts))
        text, offsets = self._table.text_and_offsets
        self.values = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(text))
        return numbers


class _HashTable:
    """A hash table of texts. A slot is 0, or 32 bits of a text's hash above its number plus 1."""

    def __init__(self) -> None:
        self._text, self._offsets = np.zeros(1, np.uint8), np.zeros(1, np.int64)
        self._slots, self._count = np.zeros(0, np.uint64), 0

    @property
    def text_and_offsets(self) -> tuple[Values, Values]:
        offsets = self._offsets[: self._count + 1]
        return self._text[: offsets[-1]], offsets

    def add(self, text: Values, offsets: Values) -> Values:
        """Return the number of each text, and give the next numbers to new ones."""
        from batchloom.core.kernels import loops

        numbers = np.empty(len(offsets) - 1, np.int32)
        for start, stop in steps(len(numbers), _TEXTS_PER_CALL):
            ends, most = offsets[start : stop + 1].astype(np.int64), self._count + stop - start
            self._text = with_room(self._text, int(self._offsets[self._count] + ends[-1] - ends[0]))
            self._offsets = with_room(self._offsets, most + 1)
            if 2 * most > len(self._slots):
                slots, self._slots = self._slots, np.zeros(1 << (2 * most).bit_length(), np.uint64)
                loops.spread(slots, self._slots)
            table = self._slots, self._text, self._offsets, self._count
            self._count = loops.number_texts(text, ends, *table, numbers[start:stop])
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
        ties = order[tied]
        order[tied] = ties[arrow.to_numpy(pc.sort_indices(texts.take(arrow.from_numpy(ties))))]
    return order
