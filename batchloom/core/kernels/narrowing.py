"""Values in as few bytes as cheap arithmetic finds. Writing a byte to the cache costs more than a pass over it."""

import numpy as np
from numpy.typing import DTypeLike

from batchloom.core.kernels.indexing import Values

_PROBED = 32
_DAY, _SECOND = 86_400_000_000, 1_000_000
_HEADER_BYTES = 24


def can_pack(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind in "biM"


def packed(values: Values) -> Values:
    """Flags as bits. Integers and times as a base, a slope, a unit, and each value's distance from that line."""
    if values.dtype.kind == "b":
        return np.packbits(values)
    rest, slope, unit = values.reshape(-1).view(f"i{values.itemsize}"), 0, 1
    if values.dtype.kind == "M":
        for unit in (_DAY, _SECOND, 1):
            if not (rest[:_PROBED] % unit).any() and ((whole := rest // unit) * unit == rest).all():
                rest = whole
                break
    if len(rest) > 1 and rest[0] >= 0 and (int(rest[-1]) - int(rest[0])) // (len(rest) - 1) == 1:
        rest, slope = rest - np.arange(len(rest), dtype=rest.dtype), 1
    least, most = (int(rest.min()), int(rest.max())) if len(rest) else (0, 0)
    # Where the difference overflows, adding the base overflows back.
    distances = np.empty(len(rest) * (most > least), np.min_scalar_type(most - least))
    np.subtract(rest[: len(distances)], rest.dtype.type(least), out=distances, casting="unsafe")
    return np.concatenate([np.array([least, slope, unit], np.int64).view(np.uint8), distances.view(np.uint8)])


def can_hold(size: int, out: Values) -> bool:
    """Whether `packed` can give so many bytes for values of the type and number of `out`."""
    if out.dtype.kind == "b":
        return size == -(-out.size // 8)
    return size - _HEADER_BYTES in (width * out.size for width in (0, 1, 2, 4, 8))


def unpack(content: Values, out: Values) -> Values:
    """`out` is contiguous, and has the type and the size of what was packed."""
    if out.dtype.kind == "b":
        out.reshape(-1)[:] = np.unpackbits(content, count=out.size).view(bool)
        return out
    values, distances = out.reshape(-1).view(f"i{out.itemsize}"), content[_HEADER_BYTES:]
    least, slope, unit = content[:_HEADER_BYTES].view(np.int64).astype(values.dtype)
    values[:] = distances.view(f"u{len(distances) // len(values)}") if len(distances) else 0
    values += least
    if slope:
        values += np.arange(len(values), dtype=values.dtype)
    if unit > 1:
        values *= unit
    return out


def as_small_integers(numbers: Values) -> Values:
    """Floats as int8 or int16, where that keeps every bit."""
    if numbers.dtype.kind != "f" or not numbers.size:
        return numbers
    for some in (numbers[:_PROBED], numbers):
        with np.errstate(invalid="ignore"):
            whole = some.astype(np.int16)
        bits = f"i{some.itemsize}"
        if not np.array_equal(whole.astype(some.dtype).view(bits), some.view(bits)):
            return numbers
    return whole.astype(np.int8) if -128 <= whole.min() <= whole.max() < 128 else whole
