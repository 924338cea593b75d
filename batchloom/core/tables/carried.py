"""A carried column is parsed to text like any other, and gets its own type back for the store."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchloom.core.kernels.indexing import Values
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.blocks import Coded
from batchloom.core.tables.vocabulary import are_markers

_TIME = "datetime64[us]"
_TYPES = ("bool", "int64", "uint64", "float32", "float64", _TIME)  # the first that fits all blocks is taken
_OF_KIND = {
    "flag": ("bool",),
    "integer": ("int64", "uint64", "float64"),
    "float32": ("float32", "float64"),
    "float64": ("float64",),
    "time": (_TIME,),
    "text": (),
}
# A number with a leading zero, such as 007, is an id, and stays text.
_SPELLINGS = {"bool": r"(?i)true|false", _TIME: r"\d{4}-\d\d-\d\d.*"} | dict.fromkeys(
    ("int64", "uint64"), r"0|-?[1-9]\d*"
)
_SPELLINGS["float64"] = r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?|-?inf"


@dataclass(frozen=True)
class Fit:
    """What one block's values can be held in."""

    types: frozenset[str]
    longest: int


def fit_of(column: Coded, kind: str | None) -> Fit:
    """`kind`: what the file says that the values are, unless it is a text file."""
    values = column.values
    longest = max(1, pc.max(pc.utf8_length(values)).as_py() or 1)
    is_marker = are_markers(values, False)
    known = values.filter(arrow.from_numpy(~is_marker))
    offered = _TYPES if len(known) == 0 else _SPELLINGS if kind is None else _OF_KIND[kind]
    types = {name for name in offered if _fits(known, name, kind)}
    if is_marker.any() or (column.codes < 0).any():
        types -= {"bool", "int64", "uint64"}
        types |= {"float64"} if kind == "flag" else set()
    return Fit(frozenset(types), longest)


def widest(fits: Sequence[Fit]) -> np.dtype[Any]:
    common = [name for name in _TYPES if all(name in fit.types for fit in fits)]
    return np.dtype(common[0] if common else f"U{max(fit.longest for fit in fits)}")


def typed_values(values: ArrowArray, dtype: np.dtype[Any]) -> Values:
    """A block's distinct values, and last what stands for a missing one: NaN, NaT or empty text."""
    if dtype.kind == "U":
        return np.array([*values.to_pylist(), ""], dtype)
    known = ~np.append(are_markers(values, False), True)
    typed = np.full(len(known), {"f": np.nan, "M": "NaT"}.get(dtype.kind, 0), dtype)
    typed[known] = _cast(values.filter(arrow.from_numpy(known[:-1])), str(dtype))
    return typed


def _fits(values: ArrowArray, name: str, kind: str | None) -> bool:
    def all_match(pattern: str) -> bool:
        return all(pc.match_substring_regex(some, f"^({pattern})$").false_count == 0 for some in (values[:100], values))

    if kind is None and name in _SPELLINGS and not all_match(_SPELLINGS[name]):
        return False
    if name == "float64" and kind in (None, "integer") and pc.match_substring_regex(values, r"^-?\d{16,}$").true_count:
        return False  # it would lose digits
    try:
        _cast(values, name)
    except pa.ArrowInvalid:
        return False
    return True


def _cast(values: ArrowArray, name: str) -> Values:
    if name != _TIME:
        if name == "float64" and values[:1].to_pylist() in (["true"], ["false"]):
            values = values.cast(pa.bool_())
        return arrow.to_numpy(values.cast(pa.from_numpy_dtype(np.dtype(name))))
    # Arrow refuses a seventh decimal, and reads times with an offset only as another type than those without.
    values = pc.replace_substring_regex(values, r"(\.\d{6})\d+", r"\1")
    with suppress(pa.ArrowInvalid):
        return arrow.to_numpy(values.cast(pa.timestamp("us")).cast(pa.int64())).view(_TIME)
    return arrow.to_numpy(values.cast(pa.timestamp("us", "UTC")).cast(pa.int64())).view(_TIME)
