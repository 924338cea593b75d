"""Missing values filled forward within each run, in dense and in sparse rows."""

from dataclasses import replace

import numpy as np

from batchloom.core.kernels.indexing import Index, Mask, Values, last_true, stable_order
from batchloom.core.kernels.rows import Csr, Rows


def filled_forward(rows: Rows, starts_run: Mask, untouched: Index | None = None) -> Rows:
    """At the start of a run a value stays missing, as in the `untouched` columns. Sparse rows gain no entry."""
    if not isinstance(rows, Csr):
        known = ~np.isnan(rows)
        known[starts_run] = True
        if untouched is not None:
            known[:, untouched] = True
        return np.take_along_axis(rows, last_true(known), axis=0)
    by_column = stable_order(rows.indices)
    row = np.repeat(np.arange(len(rows)), rows.row_sizes)[by_column]
    column, values = rows.indices[by_column], rows.data[by_column]
    has_entry_above = np.zeros(len(values), bool)
    has_entry_above[1:] = (column[1:] == column[:-1]) & (row[1:] == row[:-1] + 1)
    wanting = np.isnan(values) & ~starts_run[row]
    values[wanting & ~has_entry_above] = 0
    data = np.empty_like(values)
    data[by_column] = values[last_true(~(wanting & has_entry_above))]
    return replace(rows, data=data)


def carried(values: Values, known: Mask) -> Values:
    """A row without a series or a time takes its neighbour's, which keeps its place in the timeline."""
    return values if known.all() else values[np.maximum(last_true(known), known.argmax())]
