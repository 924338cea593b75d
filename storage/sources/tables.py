"""What all readers of tables do with the Arrow tables that they parse."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source
from batchloom.core.tables import arrow, matrix
from batchloom.core.tables.arrow import ArrowTable
from batchloom.core.tables.bad_rows import Faults
from batchloom.core.tables.blocks import Block, Layout
from batchloom.core.tables.columns import refuse_text_columns, to_block
from batchloom.core.tables.roles import assign_roles
from batchloom.core.tables.times import check_time_format
from batchloom.storage.sources.reader import Input


@dataclass(frozen=True)
class Converter:
    layout: Layout
    source: Source
    hive_values: dict[str, str]

    @classmethod
    def of(cls, sample: ArrowTable, input: Input, source: Source, spare: Collection[str] = ()) -> "Converter":
        """`sample` holds the first rows, of all the columns."""
        check_time_format(source.time_format)
        sample = with_hive_columns(sample, hive_values(input))
        lists = [position for position, kind in enumerate(sample.schema.types) if matrix.is_list(kind)]
        shapes = {sample.field(position).name: matrix.list_shape(sample.column(position)) for position in lists}
        layout = assign_roles(sample.column_names, source, input.name, spare, shapes)
        # Each part carries a copy, and the paths may be thousands.
        return cls(layout, source.model_copy(update={"path": ()}), hive_values(input))

    def check(self, sample: ArrowTable, file: str) -> None:
        refuse_text_columns(with_hive_columns(sample, self.hive_values), self.layout, self.source, file)

    def __call__(self, table: ArrowTable, faults: Faults, numbers: Values | None = None) -> Block:
        return to_block(with_hive_columns(table, self.hive_values), self.layout, self.source, faults, numbers)


def hive_values(input: Input) -> dict[str, str]:
    return dict(input.settings.get("hive", {}))


def with_hive_columns(table: ArrowTable, values: dict[str, str]) -> ArrowTable:
    for name, value in values.items():
        if name not in table.column_names:
            table = table.append_column(name, pa.repeat(arrow.strings([value])[0], table.num_rows))
    return table
