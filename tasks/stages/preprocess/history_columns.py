"""The columns of `[[history]]` take their roles with all the others, though a later stage makes them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.kinds import DECIMAL, NUMBERS
from batchloom.core.columns.names import column_key, column_keys
from batchloom.core.errors import EntryError
from batchloom.core.expressions.joining import Lookup
from batchloom.core.expressions.replay import Step
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.history.columns import add_history
from batchloom.core.history.entries import HistoryEntry, resolve
from batchloom.core.settings import Pipeline
from batchloom.core.wording import quoted
from batchloom.storage.groups import Facts
from batchloom.tasks.facts import as_json


def with_history_columns(sample: ArrowTable, entries: Sequence[HistoryEntry], rows: EntryRows) -> ArrowTable:
    """The sample with the columns that `[[history]]` will make. They have their types, and no values."""
    taken = column_keys(rows.columns)
    for place, name in ((entry.place, name) for entry in entries for name in entry.makes):
        if column_key(name) in taken:
            raise EntryError(f"{place} makes {quoted(name)}, and there is such a column already.\nRename it.")
        taken.add(column_key(name))
    none = np.zeros(0, np.int64)
    add_history(entries, empty := rows.take(none), none)
    for name in (name for entry in entries for name in entry.makes):
        sample = sample.append_column(name, pa.nulls(len(sample), empty.columns[name].type))
    return sample


def before_history(
    layout: Layout,
    pipeline: Pipeline,
    entries: Sequence[HistoryEntry],
    steps: Sequence[Step],
    lookups: Mapping[int, Lookup],
    rows: EntryRows,
) -> tuple[Layout, Facts]:
    """The layout to use until `history` has run, which keeps the columns that it reads, and the resolved entries."""
    names, given = list(rows.columns), () if pipeline.resample else pipeline.source.id  # steps have no id
    ids = [names[each] if isinstance(each, int) else str(rows.find(each)) for each in given]
    resolved = resolve(pipeline.history, pipeline.source.label_delay, steps, lookups, layout)
    resolved |= {"static": layout.static, "future": layout.future, "id": ids}
    layout = layout if pipeline.window else replace(layout, future=(), static=())
    typed = [name for entry in entries for name in entry.reads] + ids
    typed += layout.series_columns if any(each.by is None for each in pipeline.history) else ()
    reads = list(dict.fromkeys(filter(None, map(rows.find, typed))))
    early = layout.only({name for entry in entries for name in entry.makes}, inverted=True)
    numbers, exact = list[str](), reads
    if pipeline.resample:  # which aggregates numbers, and takes the last of all else
        placing = {*layout.time, *layout.named, *layout.carried}
        others = [name for name in reads if name not in {*placing, *early.numbers, *early.targets, early.weight}]
        numbers = [name for name in others if rows.kind(name) in NUMBERS or DECIMAL.fullmatch(rows.kind(name))]
        exact = [name for name in reads if name in {*others, *layout.series_columns} - {*numbers}]
    carried = tuple(dict.fromkeys([*early.carried, *exact]))
    early = replace(early, columns=(*early.columns, *numbers), numbers=(*early.numbers, *numbers), carried=carried)
    return early, resolved | {"reads": reads, "layout": as_json(layout)}
