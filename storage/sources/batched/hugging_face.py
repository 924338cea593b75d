"""What Hugging Face Datasets means by the columns that it saves, in Arrow's format or in Parquet."""

import json
from typing import Any

import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowType


def class_columns(schema: Any) -> set[str]:
    """Those in which -1 stands for no label."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name for name, kind in features.items() if "_type" in kind and kind["_type"] == "ClassLabel"}
    except (KeyError, TypeError, ValueError, AttributeError):
        return set()


def stored_type(kind: ArrowType) -> ArrowType:
    """A type such as Array2D exists only once its library is imported, which must not change what is read."""
    return kind.storage_type if isinstance(kind, pa.ExtensionType) else kind


def as_meant(batch: Any, classes: set[str]) -> Any:
    if not classes and not any(isinstance(kind, pa.ExtensionType) for kind in batch.schema.types):
        return batch
    columns = [column.storage if isinstance(column.type, pa.ExtensionType) else column for column in batch.columns]
    for position, (name, codes) in enumerate(zip(batch.schema.names, columns, strict=True)):
        if name in classes and pa.types.is_integer(codes.type):
            columns[position] = arrow.with_nulls(codes, arrow.to_numpy(codes) < 0)
    return pa.record_batch(columns, names=batch.schema.names)
