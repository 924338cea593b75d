"""A Parquet file with the columns and the values that its writer meant."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowType
from batchloom.storage.sources.batched.hugging_face import as_meant, class_columns, stored_type
from batchloom.storage.sources.batched.streams import as_damage
from batchloom.storage.sources.files import open_raw

_JUDGED_ROWS = 1024


class ParquetFile(pq.ParquetFile):  # type: ignore[misc]
    def __init__(self, file: Any, declared: Mapping[str, Any] | None, **options: Any) -> None:
        """`declared` is that of the file's `Match`."""
        # In nanoseconds, Spark's 9999-12-31 would wrap round to 1816.
        super().__init__(file, coerce_int96_timestamp_unit="us", page_checksum_verification=True, **options)
        stored = super().schema_arrow
        self._classes = class_columns(stored)
        self._schema = pa.schema((field.name, stored_type(field.type)) for field in stored)
        self._constants: dict[str, Any] = {}
        if declared:
            from deltalake import Schema

            table = pa.schema(Schema.from_json(declared["schema"]).to_arrow())
            # A partition's value is in the log, and a file that is older than a column lacks it.
            written = set(stored.names) - declared["partition"].keys()
            for field in (field for field in table if field.name not in written):
                value = declared["partition"].get(field.name)
                kind = _of_shape(field.type, declared.get("shapes", {}).get(field.name, ()))
                self._constants[field.name] = pa.nulls(1, kind) if value is None else arrow.strings([value]).cast(kind)
            kinds = {name: self._schema.field(name).type for name in written}
            kinds |= {name: constant.type for name, constant in self._constants.items()}
            self._schema = pa.schema((name, kinds[name]) for name in table.names)

    @property
    def schema_arrow(self) -> Any:
        return self._schema

    def iter_batches(self, rows: int, groups: Sequence[int] | None, columns: Sequence[str]) -> Iterator[Any]:
        stored = [name for name in columns if name not in self._constants]
        for batch in super().iter_batches(rows, groups, stored, use_threads=False):
            for position, name in enumerate(columns if self._constants else ()):
                if name in self._constants:
                    batch = batch.add_column(position, name, pa.repeat(self._constants[name][0], len(batch)))
            yield as_meant(batch, self._classes)


def list_shapes(location: str) -> dict[str, tuple[int, ...]]:
    """Of the lists of numbers in a table's newest file. They are the only sign of how many its older files lack."""
    with open_raw(location) as raw, as_damage(location):
        file = ParquetFile(raw, None)
        names = [
            each.name for each in file.schema_arrow if matrix.is_list(each.type) and matrix.holds_numbers(each.type)
        ]
        first = next(file.iter_batches(_JUDGED_ROWS, None, names), None)
    return {name: shape for name in names if first and all(shape := matrix.list_shape(first[name]))}


def _of_shape(kind: ArrowType, shape: Sequence[int]) -> ArrowType:
    return pa.list_(_of_shape(kind.value_type, shape[1:]), shape[0]) if shape else kind
