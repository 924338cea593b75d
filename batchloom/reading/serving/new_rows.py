"""New data as the raw features of a store: its columns, in its order and its encoding."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.kernels.rows import Csr, Rows, dense, index_dtype
from batchloom.core.settings import Source
from batchloom.core.tables import arrow
from batchloom.core.tables.blocks import COUNTER, Block, Coded, Layout
from batchloom.core.tables.columns import to_block
from batchloom.core.tables.dates import ISO
from batchloom.core.tables.frames import to_table
from batchloom.core.tables.names import find_columns
from batchloom.core.tables.numbers import number_markers, without_markers, without_mask
from batchloom.core.tables.vocabulary import MISSING, UNSEEN, codes_in, means_missing, respelt
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage.groups import Facts

_MISSING_TO_PANDAS = ("None", "NA", "N/A", "n/a", "#N/A", "<NA>")


@dataclass(frozen=True)
class NewRows:
    x: Rows
    placed: Mask
    """The rows that have their series and their time, where those matter."""
    series: Values | None = None
    time: Values | None = None

    @property
    def incomplete(self) -> Mask:
        if isinstance(self.x, Csr):
            return np.diff(offsets_of(np.isnan(self.x.data))[self.x.indptr]) > 0
        return np.asarray(np.isnan(self.x).any(axis=tuple(range(1, self.x.ndim))))


def read_new_rows(data: Any, stored: Facts, source: Source, in_order: bool) -> NewRows:
    """`stored`: a version's `input`. `in_order`: rows depend on their neighbours, so series and time are needed."""
    if stored["encoding"] is None:
        x = _unnamed(data, stored, source)
        return NewRows(x, np.ones(len(x), bool))

    encoding, layout = Encoding.from_json(stored["encoding"]), Layout.from_json(stored["layout"])
    numbers = tuple(name for name in encoding.columns if name not in encoding.vocabularies)
    layout = replace(layout, numbers=numbers, categorical=tuple(encoding.vocabularies), targets=(), label=None)
    if not in_order:
        layout = replace(layout, series=None, time=())
    if _is_frame(data):
        table = to_table(data)
    else:
        # An array has neither series nor time, so its rows are taken as one run.
        table, layout = to_table(_named(data, encoding.columns)), replace(layout, series=None, time=())
    if layout.series is not None and find_columns([layout.series], table.column_names) == [None]:
        raise InputError(f"the data has no column {quoted(layout.series)}.\nAdd it: it tells the series apart.")

    block = to_block(table, layout, source)
    codes = {
        name: _codes(name, column, encoding.vocabularies[name], _is_spelt(table, name))
        for name, column in zip(layout.categorical, block.categories, strict=True)
    }
    new = NewRows(encoding.encoder(layout)(dense(block.x), None, codes), np.ones(len(block), bool))
    if block.series is not None:
        known = ~np.append(means_missing(block.series.values), True)[block.series.codes]
        new = replace(new, series=carried(block.series.codes, known).clip(min=0), placed=known)
    if layout.time:
        time = _time(block, stored["time_format"])
        known = ~np.isnan(time)
        new = replace(new, time=carried(time, known), placed=new.placed & known)
    return new


def _is_frame(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns")


def _named(data: Any, columns: tuple[str, ...]) -> dict[str, Any]:
    values = _as_array(data)
    if values.ndim == 1 and len(columns) == 1:
        values = values[:, None]
    if values.shape[1:] != (len(columns),):
        raise InputError(
            f"The data has shape {values.shape}, and the store needs (rows, {len(columns)}).\n"
            f"Give a frame, or an array of these columns in this order: {listed([quoted(name) for name in columns])}."
        )
    if values.dtype.kind == "O":
        values = np.where(np.equal(values, np.array(None)), "", values).astype(str)
    return {name: arrow.from_numpy(values[:, position]) for position, name in enumerate(columns)}


def _unnamed(data: Any, stored: Facts, source: Source) -> Rows:
    from scipy import sparse

    shape, markers = tuple(stored["shape"]), number_markers(source)
    values = data if stored["sparse"] and sparse.issparse(data) else _as_array(data)
    # A LibSVM file is only as wide as its highest index.
    narrower = sparse.issparse(values) and values.ndim == 2 and values.shape[1] < shape[0]
    if (values.shape[1:] != shape and not narrower) or values.dtype.kind not in "biuf":
        raise InputError(
            f"The data is {values.dtype} of shape {values.shape}, and the store's examples have shape {shape}.\n"
            f"Give numbers of shape (rows, {', '.join(map(str, shape))})."
        )
    if not stored["sparse"]:
        return without_markers(values.copy(), markers)
    rows = sparse.csr_array(values, copy=True)
    rows.sum_duplicates()
    indices = rows.indices.astype(index_dtype(shape[0]), copy=False)
    return Csr(without_markers(rows.data, markers), indices, rows.indptr.astype(np.int64), shape[0])


def _as_array(data: Any) -> Values:
    try:
        return without_mask(data.toarray() if hasattr(data, "toarray") else data)
    except (ValueError, TypeError) as error:
        raise InputError(f"The data is not an array: {error}\nGive a frame, or rows of one length.") from None


def _is_spelt(table: arrow.ArrowTable, name: str) -> bool:
    """pandas reads a file's `1.0` and `007` as the numbers 1 and 7."""
    column = table.column(find_columns([name], table.column_names)[0])
    return not arrow.is_number_or_flag(arrow.whole(column.slice(0, 0)).type)


def _codes(name: str, column: Coded, vocabulary: Sequence[str], is_spelt: bool) -> Values:
    values = column.values.to_pylist()
    table = codes_in(vocabulary, values if is_spelt else respelt(values, vocabulary))
    if unseen := [quoted(values[code]) for code in np.flatnonzero(table == UNSEEN)]:
        warnings.warn(
            f"Column {quoted(name)} has {counted(len(unseen), 'category', 'categories')} that training never saw, "
            f"encoded as zeros: {listed(unseen)}.",
            stacklevel=5,
        )
    codes: Values = table[column.codes]
    if (lost := [quoted(word) for word in _MISSING_TO_PANDAS if word in vocabulary]) and (codes == MISSING).any():
        warnings.warn(
            f"Column {quoted(name)} has missing values, and training knew {listed(lost)} as a category. "
            "If pandas has taken it for missing, read the file with keep_default_na=False.",
            stacklevel=5,
        )
    return codes


def _time(block: Block, stored_reading: str) -> Values:
    """Read as the source was: a few new dates often cannot tell the day from the month."""
    if stored_reading in block.times:
        return block.times[stored_reading]
    if not block.times:
        return np.full(len(block), np.nan)
    dates = [times for reading, times in block.times.items() if reading != COUNTER]
    if stored_reading == COUNTER or not dates or (stored_reading != ISO and ISO not in block.times):
        raise InputError(
            f"The times fit {quoted(next(iter(block.times)))}, and the source's were read as {quoted(stored_reading)}."
            "\nWrite them as the source does."
        )
    if not all(np.array_equal(dates[0], other, equal_nan=True) for other in dates[1:]):
        raise InputError("The dates can be read in two ways.\nWrite them as the source does, or as 2024-06-30.")
    return dates[0]
