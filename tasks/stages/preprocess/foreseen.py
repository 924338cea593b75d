"""The columns of `[[history]]` take their roles with all the others, though a later stage makes them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.kinds import DECIMAL, NUMBERS
from batchloom.core.columns.names import column_key
from batchloom.core.expressions.errors import EntryError
from batchloom.core.expressions.replay import Step
from batchloom.core.expressions.rows import Rows
from batchloom.core.history.columns import add_history
from batchloom.core.history.entries import Entry
from batchloom.core.history.resolving import resolve
from batchloom.core.settings import Pipeline
from batchloom.core.settings.history import History
from batchloom.core.wording import quoted
from batchloom.storage.groups import Facts
from batchloom.tasks.facts import as_json


@dataclass(frozen=True)
class Foreseen:
    settings: Sequence[History]
    entries: Sequence[Entry]
    label_delay: float | str | None
    ids: Sequence[str | int]
    is_resampled: bool
    has_windows: bool

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Foreseen":
        if not pipeline.history:
            return cls((), (), None, (), False, False)
        entries = [Entry.of(*each) for each in enumerate(pipeline.history)]
        return cls(
            pipeline.history,
            entries,
            pipeline.source.label_delay,
            pipeline.source.id,
            bool(pipeline.resample),
            bool(pipeline.window),
        )

    def with_columns(self, sample: ArrowTable, rows: Rows) -> ArrowTable:
        """They have their types, and no values."""
        taken = set(map(column_key, rows.columns))
        for place, name in ((entry.place, name) for entry in self.entries for name in entry.makes):
            if column_key(name) in taken:
                raise EntryError(f"{place} makes {quoted(name)}, and there is such a column already.\nRename it.")
            taken.add(column_key(name))
        none = replace(
            rows, columns={name: own[:0] for name, own in rows.columns.items()}, kept=rows.kept[:0], made=set()
        )
        add_history(self.entries, none, np.zeros(0, np.int64))
        for name in (name for entry in self.entries for name in entry.makes):
            sample = sample.append_column(name, pa.nulls(len(sample), none.columns[name].type))
        return sample

    def before(self, layout: Layout, steps: Sequence[Step], rows: Rows) -> tuple[Layout, Facts | None]:
        """The roles until those columns are made, which keep what they are made from. Also the entries, resolved."""
        if not self.entries:
            return layout, None
        resolved = resolve(self.settings, self.label_delay, steps, layout)
        resolved |= {"static": layout.static, "id": self._id_columns(rows)}
        layout = layout if self.has_windows else replace(layout, future=(), static=())
        typed = [name for entry in self.entries for name in entry.reads] + resolved["id"]
        typed += layout.series_columns if any(own.by is None for own in self.settings) else ()
        reads = list(dict.fromkeys(filter(None, map(rows.find, typed))))
        early = layout.only({name for entry in self.entries for name in entry.makes}, inverted=True)
        numbers, exact = list[str](), reads
        if self.is_resampled:  # which aggregates numbers, and takes the last of all else
            placing = {*layout.time, *layout.named, *layout.carried}
            others = [name for name in reads if name not in {*placing, *early.numbers, *early.targets, early.weight}]
            numbers = [name for name in others if rows.kind(name) in NUMBERS or DECIMAL.fullmatch(rows.kind(name))]
            exact = [name for name in reads if name in {*others, *layout.series_columns} - {*numbers}]
        early = replace(
            early,
            columns=(*early.columns, *numbers),
            numbers=(*early.numbers, *numbers),
            carried=tuple(dict.fromkeys([*early.carried, *exact])),
        )
        return early, resolved | {"reads": reads, "layout": as_json(layout)}

    def _id_columns(self, rows: Rows) -> list[str]:
        """Steps have none."""
        names = list(rows.columns)
        return (
            []
            if self.is_resampled
            else [names[own] if isinstance(own, int) else str(rows.find(own)) for own in self.ids]
        )
