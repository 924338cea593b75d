"""Plain numbers, whose text follows from their value and its length: 1.50 is 1.5, written with four characters.

One is an optional minus, digits without a needless zero before them, and maybe a decimal mark and more digits. A long
one, as programs print a float64 in full, is a fraction whose last two digits must be kept as well.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.compiled import LONG_PLAIN, LOOPS, PLAIN_DIGITS, SHORT_PLAIN
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray

_FIRST_ODD = LONG_PLAIN + 1
_MOST_ODD = 256 - _FIRST_ODD
_TENS = np.array([10**power for power in range(LONG_PLAIN)], np.float64)
_WORK_PER_TEXT = 128  # a pattern takes the time of copying so many bytes
_ZERO = ord("0")


def plain_numbers(text: ArrowArray, decimal: str | None) -> tuple[Values, bool]:
    """With NaN for any other text. Also whether one of them has the mark."""
    mark, numbers = decimal or ".", np.empty(len(text))
    characters, offsets = arrow.text_and_offsets(text)
    if LOOPS.pays("read_plain", _WORK_PER_TEXT * len(text)):
        texts = characters, offsets, arrow.is_null(text).view(np.uint8), len(text)
        marked = LOOPS.run("read_plain", *texts, ord(mark), _TENS, numbers)
        if marked is not None and marked >= 0:
            return numbers, marked > 0
    rows = np.flatnonzero(arrow.is_true(pc.match_substring_regex(text, rf"^-?(?:0|[1-9]\d*)(?:[{mark}]\d*)?$")))
    own = pc.replace_substring(text.take(arrow.from_numpy(rows)), mark, ".")
    values, lengths = arrow.to_numpy(own.cast(pa.float64())), np.diff(offsets)[rows]
    points, is_plain = arrow.to_numpy(pc.find_substring(own, ".")), lengths <= SHORT_PLAIN
    is_plain &= (points >= 0) | (values != 0) | (lengths == 1)  # as a whole number, -0 loses its sign
    if not is_plain.all():
        digits = arrow.to_numpy(pc.binary_length(pc.ascii_ltrim(pc.replace_substring(own, ".", ""), "-0")))
        is_fraction = (points >= 0) & (points < lengths - 2) & (values != np.floor(values))
        is_plain |= is_fraction & (lengths <= LONG_PLAIN) & (digits <= PLAIN_DIGITS)
    numbers[:], numbers[rows[is_plain]] = np.nan, values[is_plain]
    return numbers, bool((is_plain & (points >= 0)).any())


def shortened(text: ArrowArray, is_plain: Mask) -> ArrowArray:
    """In a byte a value, or two where some are long. Where too many are not plain, the text itself comes back.

    The first is an index into a dictionary: a low one is a length, and a higher one stands for another text.
    """
    characters, offsets = arrow.text_and_offsets(text)
    indices, odd = np.diff(offsets).astype(np.uint8), pa.nulls(0, pa.string())
    has_long = ((indices > SHORT_PLAIN) & is_plain).any()
    if len(rows := np.flatnonzero(~is_plain)):
        # The first few tell quickly that they are too many.
        for some in (rows[: 2 * _MOST_ODD], rows):
            encoded = pc.dictionary_encode(text.take(arrow.from_numpy(some)), null_encoding="encode")
            if len(odd := encoded.dictionary) > _MOST_ODD:
                return text
        indices[rows] = _FIRST_ODD + arrow.to_numpy(encoded.indices)
    dictionary = pa.concat_arrays([pa.nulls(_FIRST_ODD, pa.string()), odd])
    parts = {"lengths": pa.DictionaryArray.from_arrays(arrow.from_numpy(indices), dictionary, safe=False)}
    if has_long:
        ends = offsets[1:] - np.int64(2)
        tens, ones = (characters[place:].take(ends, mode="clip") - _ZERO for place in (0, 1))
        parts["tails"] = arrow.from_numpy(10 * tens + ones)
    return pa.StructArray.from_arrays(list(parts.values()), list(parts))


def spelt_out(short: ArrowArray, numbers: Values, decimal: str | None) -> ArrowArray:
    """The text that was `shortened`."""
    if short.type == pa.string():
        return short
    lengths, *tails = short.flatten()
    indices = arrow.to_numpy(lengths.indices)
    is_plain = indices < _FIRST_ODD
    own = np.where(is_plain, numbers, 0), np.where(is_plain, indices, 1).astype(np.int64)
    plain = _plain_text(*own, arrow.to_numpy(tails[0]) if tails else None, decimal or ".")
    return plain if is_plain.all() else pc.if_else(arrow.from_numpy(is_plain), plain, arrow.whole(lengths))


def _plain_text(numbers: Values, lengths: Values, tails: Values | None, mark: str) -> ArrowArray:
    size, is_negative = np.abs(numbers), np.signbit(numbers)
    # Places count from the right. Without a mark, this is -1.
    marked = lengths - is_negative - 1 - np.maximum(1, np.searchsorted(_TENS, size, side="right"))
    rest = np.rint(size * _TENS[np.maximum(marked, 0)]).astype(np.int64)
    if tails is not None:
        # Two roundings of a number with 17 digits are off by less than 23.
        rest += ((tails - rest + 50) % 100 - 50) * (lengths > SHORT_PLAIN)
    width = int(lengths.max(initial=0))
    text = np.empty((len(numbers), width), np.uint8)
    for place in range(width):
        further, digit = np.divmod(rest, 10)
        text[:, width - 1 - place] = np.where(marked == place, ord(mark), _ZERO + digit)
        rest = np.where(marked == place, rest, further)
    text[is_negative, width - lengths[is_negative]] = ord("-")
    return arrow.slices(text[np.arange(width) >= width - lengths[:, None]], offsets_of(lengths))
