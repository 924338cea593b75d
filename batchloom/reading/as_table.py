"""A subset's examples as an Arrow table, with a column for each feature, code, answer and carried value."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.errors import InputError
from batchloom.core.transforms.fields import Field
from batchloom.reading.fields import describe_fields
from batchloom.reading.rebatching import large_batches
from batchloom.reading.serving.frames import series_columns, stored_time_column

if TYPE_CHECKING:
    from batchloom.reading.dataset import Dataset

_MOST_COLUMNS = 10_000
_ORDER = ("row", "id", "carried", "label", "targets", "known", "weight", "features", "codes", "mask")


def table_of(data: "Dataset", subset: str, limit: int | None) -> Any:
    if limit is not None and (not isinstance(limit, int | np.integer) or limit < 0):
        raise InputError(f"limit is {limit!r}.\nGive a whole number from 0 on, or None for all the examples.")
    version, tables = data._version, []
    described, fields = describe_fields(version), sorted(version.fields, key=lambda field: _ORDER.index(field.kind))
    for batch in large_batches(data, subset, limit, ids=any(field.kind == "id" for field in fields)):
        columns = [(field, *each) for field in fields for each in _columns(data, field, described, batch[field.name])]
        tables.append(pa.table([values for _, _, values in columns], names=_names(columns)))
        if limit is not None and sum(map(len, tables)) >= limit:
            break
    return pa.concat_tables(tables).slice(0, limit) if tables else table_of(data, "train", 0)


def _names(columns: list[tuple[Field, str, Any]]) -> list[str]:
    """Distinct names for columns that are in several fields. `row` is first to keep its name, and then an input."""
    names: dict[int, str] = {}
    taken = set()
    for at in sorted(range(len(columns)), key=lambda at: (columns[at][0].kind != "row", not columns[at][0].is_input)):
        field, name, _ = columns[at]
        while name in taken:
            name += f" ({'carried' if field.kind == 'carried' else field.name})"
        taken.add(names.setdefault(at, name))
    return [names[at] for at in range(len(columns))]


def _columns(data: "Dataset", field: Field, described: Mapping[str, Any], values: Any) -> Iterator[tuple[str, Any]]:
    """The named columns of one field. Under [window], a cell is the list of its steps."""
    if field.kind == "label":
        classes = arrow.strings(data.classes or [])
        yield _name(field), pa.DictionaryArray.from_arrays(arrow.from_numpy(values.astype(np.int32)), classes)
    elif field.kind == "id" and field.name == "series":
        yield from series_columns(data.transform._recipe, data.transform._recipe.series_names, values).items()
    elif field.kind == "id":
        yield _name(field), stored_time_column(data.transform._recipe, values)
    elif not isinstance(values, np.ndarray) and values.shape[1] > _MOST_COLUMNS:
        for part in ("indices", "data"):
            offsets, entries = values.indptr.astype(np.int64), getattr(values, part)
            yield f"{field.name} {part}", pa.LargeListArray.from_arrays(_cells(offsets), _cells(entries))
    else:
        values = values if isinstance(values, np.ndarray) else values.toarray()
        names = _feature_names(data, field, described)
        if names is None:
            yield field.name, _cells(values)
        elif names:
            by_column = np.moveaxis(values.reshape(len(values), -1, len(names)), -1, 0).copy()
            yield from zip(names, map(_cells, by_column[..., 0] if by_column.shape[2] == 1 else by_column), strict=True)


def _feature_names(data: "Dataset", field: Field, described: Mapping[str, Any]) -> list[str] | None:
    """The names along a field's last axis, or None for a field that stays one column, such as an image."""
    if not (field.is_input or field.is_fitted):
        return None
    shape, names = described[field.name]["shape"], described[field.name]["names"]
    if names is not None or (field.is_input and field.columns):
        return list(names or field.columns)
    if field.kind == "targets":
        return list(field.columns) or None
    is_flat = len(shape) == 1 + bool(data._version.window) and shape[-1] <= _MOST_COLUMNS
    return [f"{field.name}{at}" for at in range(shape[-1])] if is_flat else None


def _name(field: Field) -> str:
    return field.columns[0] if len(field.columns) == 1 and not field.columns[0].isdigit() else field.name


def _cells(values: Any) -> Any:
    if values.ndim == 1:
        return arrow.from_numpy(values)
    return arrow.lists_of(values.reshape(len(values), math.prod(values.shape[1:])))
