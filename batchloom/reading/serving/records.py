"""The values that several records have for one key, as a column. Each means what it would mean alone."""

import datetime
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.blocks import ITEM_SEPARATOR


def column_of(values: list[Any]) -> ArrowArray:
    kinds = set(map(type, values)) - {type(None)}
    # Arrow would cut a text among lists into its letters, and a time among dates down to its day.
    if len(kinds) < 2 or not kinds & {str, datetime.date}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values, from_pandas=True)
    return pa.array(map(_as_text, values), pa.string())


def _as_text(value: Any) -> str:
    """As the parser spells a value of its type. Empty text is a missing value."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | set | np.ndarray):
        return ITEM_SEPARATOR.join(map(_as_text, value))
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2**63:
        return str(int(value))
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return "" if (text := str(value)) in ("None", "nan", "NaT", "<NA>") else text
