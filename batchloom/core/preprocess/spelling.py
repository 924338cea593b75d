"""Plain numbers, whose text follows from their value and its length: 1.50 is 1.5, written with four characters.

One is an optional minus, digits without a needless zero before them, and maybe a decimal mark and more digits.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.compiled import LONGEST_PLAIN, LOOPS
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray

_FIRST_ODD = LONGEST_PLAIN + 1
_MOST_ODD = 256 - _FIRST_ODD
_TENS = 10.0 ** np.arange(LONGEST_PLAIN + 1)
_WORK_PER_TEXT = 128  # a pattern takes the time of copying so many bytes


def plain_numbers(text: ArrowArray, decimal: str | None) -> tuple[Values, bool]:
    """With NaN for any other text. Also whether one of them has the mark."""
    mark, numbers = decimal or ".", np.empty(len(text))
    if LOOPS.pays("read_plain", _WORK_PER_TEXT * len(text)):
        texts = *arrow.text_and_offsets(text), arrow.is_null(text).view(np.uint8), len(text)
        if (marked := LOOPS.run("read_plain", *texts, ord(mark), _TENS, numbers)) is not None:
            return numbers, marked > 0
    is_plain = arrow.is_true(pc.match_substring_regex(text, rf"^-?(?:0|[1-9]\d*)(?:[{mark}]\d*)?$"))
    is_plain &= np.diff(arrow.text_and_offsets(text)[1]) <= LONGEST_PLAIN
    plain = pc.replace_substring(text.filter(arrow.from_numpy(is_plain)), mark, ".")
    numbers[:], numbers[is_plain] = np.nan, arrow.to_numpy(plain.cast(pa.float64()))
    return numbers, pc.match_substring(plain, ".").true_count > 0


def shortened(text: ArrowArray, is_plain: Mask) -> ArrowArray:
    """In a byte a value, as a dictionary array: a low index is a length, and a higher one stands for another text.

    Where those are too many, the text itself comes back.
    """
    indices, odd = np.diff(arrow.text_and_offsets(text)[1]).astype(np.uint8), pa.nulls(0, pa.string())
    if len(rows := np.flatnonzero(~is_plain)):
        # The first few tell quickly that they are too many.
        for some in (rows[: 2 * _MOST_ODD], rows):
            encoded = pc.dictionary_encode(text.take(arrow.from_numpy(some)), null_encoding="encode")
            if len(odd := encoded.dictionary) > _MOST_ODD:
                return text
        indices[rows] = _FIRST_ODD + arrow.to_numpy(encoded.indices)
    dictionary = pa.concat_arrays([pa.nulls(_FIRST_ODD, pa.string()), odd])
    return pa.DictionaryArray.from_arrays(arrow.from_numpy(indices), dictionary, safe=False)


def spelt_out(short: ArrowArray, numbers: Values, decimal: str | None) -> ArrowArray:
    """The text that was `shortened`."""
    if not pa.types.is_dictionary(short.type):
        return short
    indices = arrow.to_numpy(short.indices)
    is_plain = indices < _FIRST_ODD
    plain = _plain_text(np.where(is_plain, numbers, 0), np.where(is_plain, indices, 1).astype(np.int64), decimal or ".")
    return plain if is_plain.all() else pc.if_else(arrow.from_numpy(is_plain), plain, arrow.whole(short))


def _plain_text(numbers: Values, lengths: Values, mark: str) -> ArrowArray:
    size, is_negative = np.abs(numbers), np.signbit(numbers)
    # Places count from the right. Without a mark, this is -1.
    marked = lengths - is_negative - 1 - np.maximum(1, np.searchsorted(_TENS, size, side="right"))
    rest = np.rint(size * _TENS[np.maximum(marked, 0)]).astype(np.int64)
    width = int(lengths.max(initial=0))
    text = np.empty((len(numbers), width), np.uint8)
    for place in range(width):
        further, digit = np.divmod(rest, 10)
        text[:, width - 1 - place] = np.where(marked == place, ord(mark), ord("0") + digit)
        rest = np.where(marked == place, rest, further)
    text[is_negative, width - lengths[is_negative]] = ord("-")
    return arrow.slices(text[np.arange(width) >= width - lengths[:, None]], offsets_of(lengths))
