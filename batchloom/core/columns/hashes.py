"""A hash of each row, by which it is known again in any file, at any place.

It is a sum over the row's values, each keyed by its column's name. So it depends neither on the order of the columns,
nor on the type in which a block happens to hold a number, and the sums of a row's several blocks add up.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from batchloom.core.columns.blocks import COUNTER, Block, Readings
from batchloom.core.columns.names import column_key
from batchloom.core.kernels.compiler import COMPILER, FLOATS
from batchloom.core.kernels.indexing import TILE, Index, Values, offsets_of, positions_within, ramps, steps
from batchloom.core.kernels.randomness import Keys, random_keys
from batchloom.core.kernels.rows import Csr, Rows

MISSING = np.float64("nan").view(np.uint64)
"""A value is hashed as a word of 64 bits: a number as those of its float64, and this where there is none."""

_EXACT = 2**53
_LONGEST_NUMBER = 15  # characters, which a float64 tells apart
_LETTER_BITS = np.uint64(0xC0C0C0C0C0C0C0C0)  # which no byte of a number has
_ODD = np.uint64(0x9E3779B97F4A7C15)
_FIELDS_AS_WRITTEN = {"day-first": (2, 1, 0), "month-first": (1, 2, 0), "year-first": (0, 1, 2)}


def row_hashes(block: Block) -> Keys:
    """The hash of each row of a block. A column that the block has in several forms counts once."""
    hashes, done = _of_examples(block.x) + _ODD, set[str]()
    for name, readings in block.times.items():
        if readings:
            hashes += keyed(name, _of_readings(readings))
            done.add(name)
    for name in block.texts.keys() - done:
        _add_cells(hashes, name, words_of(block.texts[name].values), block.texts[name].codes)
    done |= block.texts.keys()
    for name in block.typed.keys() - done:
        hashes += keyed(name, words_of(block.typed[name]))
    done |= block.typed.keys()
    for names, rows in block.numbers:
        if places := [at for at, name in enumerate(names) if name not in done]:
            wanted = rows if len(places) == len(names) else rows[:, places]
            hashes += _summed(wanted, _keys_of([names[at] for at in places]))
        done.update(names)
    return hashes


def keyed(name: str, words: Keys) -> Keys:
    """What the values of one column add to their rows' hashes. A missing one adds 0."""
    return _summed(words[:, None], _keys_of([name]), are_words=True)


def words_of(column: Any) -> Keys:
    """The word of 64 bits for each value of an Arrow column of any type."""
    import pyarrow as pa

    from batchloom.core.columns import arrow

    type = column.type
    if pa.types.is_dictionary(type):
        words = np.append(words_of(column.dictionary), MISSING).take(arrow.to_numpy(column.indices), mode="clip")
    elif arrow.is_number_or_flag(type):
        words = words_of_numbers(arrow.to_numpy(column))
    elif pa.types.is_timestamp(type) or pa.types.is_date(type):
        words = words_of_numbers(arrow.to_numpy(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())))
    elif isinstance(type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        lengths = column.value_lengths()
        words = _of_sequences(words_of(column.flatten()), arrow.to_numpy(lengths) * ~arrow.is_null(lengths))
    elif pa.types.is_nested(type) or "binary" in str(type):
        words = _of_texts(arrow.strings(list(map(repr, column.to_pylist()))))
    else:
        texts = column.cast(pa.large_string())
        words = np.concatenate([_of_texts(texts[slice(*tile)]) for tile in steps(len(texts), TILE) or [(0, 0)]])
    return np.where(arrow.is_null(column), MISSING, words) if column.null_count else words


def _add_cells(hashes: Keys, name: str, words: Keys, codes: Values) -> None:
    """Add a column whose rows have codes into these words, or -1."""
    if loops := COMPILER.loops():
        assert codes.max(initial=-1) < len(words)
        loops.hash_cells(words, codes, _keys_of([name])[0] | np.uint64(1), hashes)
    else:
        hashes += keyed(name, np.append(words, MISSING)).take(codes)


def _keys_of(names: Sequence[str]) -> Keys:
    return np.array([xxhash.xxh3_64_intdigest(column_key(name).encode()) for name in names], np.uint64)


def _summed(rows: Values, keys: Keys, are_words: bool = False) -> Keys:
    """Each row's sum of its mixed words, each times its column's key. A tile at a time stays in the CPU's cache."""
    hashes, keys = np.empty(len(rows), np.uint64), keys | np.uint64(1)
    if rows.dtype in FLOATS and (loops := COMPILER.loops()):
        loops.hash_rows(np.ascontiguousarray(rows), keys, hashes)
    else:
        for start, stop in steps(len(rows), max(1, TILE // rows.shape[1])):
            words = _mixed(rows[start:stop].copy() if are_words else words_of_numbers(rows[start:stop]))
            hashes[start:stop] = words[:, 0] * keys if len(keys) == 1 else np.einsum("ij,j->i", words, keys)
    hashes -= _mixed(np.full(len(keys), MISSING)) @ keys
    return hashes


def _mixed(words: Keys) -> Keys:
    """Mix words in place. A number differs from the next in its high bits alone, which a product would lose."""
    words ^= words >> 32
    words *= _ODD
    words ^= words >> 29
    return words


def words_of_numbers(values: Values) -> Keys:
    with np.errstate(invalid="ignore"):
        # Adding 0 makes -0.0 the same as 0.0.
        words = (values + 0 if values.dtype.kind == "f" else values).astype(np.float64, copy=False).view(np.uint64)
    if values.dtype.kind == "f" and np.isnan(values.min(initial=0)):
        words[np.isnan(values)] = MISSING
    elif values.dtype.kind in "iu" and max(-int(values.min(initial=0)), int(values.max(initial=0))) >= _EXACT:
        is_long = np.abs(words.view(np.float64)) >= _EXACT
        words[is_long] = random_keys(1, values[is_long])
    return words


def _of_texts(texts: Any) -> Keys:
    """The words of texts. A number's plain spelling counts as that number, which it is in a block without words."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow

    content, offsets = arrow.text_and_offsets(texts)
    starts, lengths = (offsets[:-1] - offsets[0]).astype(np.int64), np.diff(offsets).astype(np.int64)
    padded = np.append(content[offsets[0] : offsets[-1]], np.zeros(8, np.uint8))
    heads, words = _spelt(np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,)), starts, lengths)
    if len(places := np.flatnonzero((heads & _LETTER_BITS == 0) & (lengths <= _LONGEST_NUMBER))):
        some = texts.take(arrow.from_numpy(places))
        is_plain = arrow.is_true(pc.match_substring_regex(some, r"^-?(?:0|[1-9]\d*)(?:\.\d*[1-9])?$"))
        numbers = some.filter(arrow.from_numpy(is_plain)).cast(pa.float64())
        words[places[is_plain]] = words_of_numbers(arrow.to_numpy(numbers))
    return words


def _spelt(eights: Keys, starts: Index, lengths: Index) -> tuple[Keys, Keys]:
    """The first eight bytes of each text, and its word. `eights` has the eight bytes that start at each place."""
    if loops := COMPILER.loops():
        heads, words = np.empty((2, len(starts)), np.uint64)
        loops.hash_texts(eights, starts, lengths, heads, words)
        return heads, words

    def pieces(starts: Index, lengths: Index) -> Keys:
        """Without the bytes of the next text."""
        return eights[starts] << (8 * np.maximum(8 - lengths, 0)).view(np.uint64)

    heads = pieces(starts, lengths)
    words = _mixed(heads + _ODD) + lengths.view(np.uint64)
    if len(long := np.flatnonzero(lengths > 8)):
        counts = (lengths[long] - 1) >> 3
        rest = pieces(ramps(starts[long] + 8, counts, 8), ramps(lengths[long] - 8, counts, -8))
        words[long] += _of_sequences(rest, counts)
    return heads, words


def _of_sequences(words: Keys, lengths: Index) -> Keys:
    return _sums(words, positions_within(lengths), offsets_of(lengths))


def _sums(words: Keys, places: Values, offsets: Index) -> Keys:
    """The sums of the words between the offsets, each keyed by its place."""
    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(_mixed(words + _ODD) * (random_keys(1, places) | np.uint64(1)), out=sums[1:])
    return np.diff(sums[offsets])


def _of_examples(rows: Rows) -> Keys:
    if isinstance(rows, Csr) and rows.dtype in FLOATS and (loops := COMPILER.loops()):
        loops.hash_entries(rows.data, rows.indices, rows.indptr, hashes := np.empty(len(rows), np.uint64))
        return hashes
    if isinstance(rows, Csr):
        return _sums(words_of_numbers(rows.data), rows.indices, rows.indptr)
    if not rows.size:
        return np.zeros(len(rows), np.uint64)
    rows, are_pixels = rows.reshape(len(rows), -1), rows.dtype == np.uint8 and rows.ndim > 2
    if are_pixels:  # eight to a word
        rows = np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8))) if rows.shape[1] % 8 else rows
        rows = np.ascontiguousarray(rows).view("<u8")
    return _summed(rows, random_keys(0, np.arange(1, rows.shape[1] + 1)), are_pixels)


def _of_readings(readings: Readings) -> Keys:
    """The words of times. Dates count as written, since only all the blocks tell whether the day comes first."""
    reading = COUNTER if COUNTER in readings else min(readings)
    if (times := readings[reading]).dtype.kind != "M":
        return words_of_numbers(times)
    ticks = times.view(np.int64)
    if reading in _FIELDS_AS_WRITTEN:
        months = times.astype("M8[M]")
        days, clock = np.divmod((times - months).view(np.int64), 86_400 * 10**6)
        years, month = np.divmod(months.view(np.int64), 12)
        fields = (years + 1970) % 100, month + 1, days + 1
        ticks = sum(fields[at] * 100**power for power, at in enumerate(_FIELDS_AS_WRITTEN[reading])) + (clock << 20)
    return np.where(np.isnat(times), MISSING, words_of_numbers(ticks))
