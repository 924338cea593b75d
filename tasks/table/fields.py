"""The fields of the examples: what has been fitted for each so far, and its rows as one array over all blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from batchloom.core.kernels.calendar import CALENDAR_FEATURES
from batchloom.core.kernels.indexing import Values, ranges, steps
from batchloom.core.kernels.rows import Csr, index_dtype
from batchloom.core.transforms.column import Column, Rules, columns_of
from batchloom.core.transforms.encoding import Encoding, encoding_for
from batchloom.core.transforms.fields import Field, fields_of
from batchloom.core.transforms.transform import Transform
from batchloom.storage.arrays import Array
from batchloom.storage.cache.matrix import Matrix
from batchloom.tasks.context import Context
from batchloom.tasks.facts import Vocabularies, facts_of
from batchloom.tasks.mover.rows import Derived, Readable, SparseRows, bytes_per_row, sparse_pieces

_LEAVES_UNCHANGED = {"center": 0.0, "scale": 1.0, "fill": 0.0}


class Fields:
    def __init__(self, context: Context, dtype: str = "float64") -> None:
        """Only `write` gives `output.dtype` as the `dtype`, since everything is fitted in float64."""
        self._context, schema = context, context.schema
        self.rules: dict[str, Column] = columns_of(context.pipeline, schema.layout, schema.observed)
        self.all = fields_of(
            context.pipeline, schema.layout, schema.features, self.rules, schema.carried, dtype, schema.time_dtype
        )
        self.x = self.all[0]
        used = {name for field in self.all if field.is_input or field.is_fitted for name in field.columns}
        self.rules = {name: rule for name, rule in self.rules.items() if name in used}
        self._encodings: dict[str, Encoding] = {}

    @cached_property
    def vocabularies(self) -> Vocabularies:
        entry = self._context.entries.get("encode")
        return facts_of(entry, Vocabularies) if entry else Vocabularies({}, {}, [])

    def encoding(self, field: Field) -> Encoding | None:
        """How the field's columns become its features. None where the features have no names."""
        if field.kind != "targets" and not self._context.schema.features:
            return None
        if field.name not in self._encodings:
            known = self._context.basis.recipe.names(field.name) if self._context.basis else ()
            self._encodings[field.name] = encoding_for(field, self.rules, self.vocabularies.hot, known)
        return self._encodings[field.name]

    def has_calendar(self, field: Field) -> bool:
        window = self._context.pipeline.window
        return field == self.x and window is not None and window.calendar

    def names(self, field: Field) -> list[str] | None:
        """The names along the field's last axis."""
        encoding = self.encoding(field)
        return [*encoding.features, *(CALENDAR_FEATURES if self.has_calendar(field) else ())] if encoding else None

    @cached_property
    def normalizer(self) -> dict[str, Values]:
        """The fitted arrays of `normalize`, if any.

        The features of `window.calendar` come last, and pass unchanged.
        """
        entry = self._context.entries.get("normalize")
        arrays = entry.read_group("normalizer") if entry else {}
        if self.has_calendar(self.x):
            for name in arrays.keys() & _LEAVES_UNCHANGED:
                arrays[name] = np.append(arrays[name], [_LEAVES_UNCHANGED[name]] * len(CALENDAR_FEATURES))
        return arrays

    def transform(self, field: Field) -> Transform:
        compress = self._context.pipeline.compress
        transform = Transform.of(field, self.normalizer, self.encoding(field), compress.threshold if compress else None)
        by_series = transform.by_series and transform.by_series.for_series(series_ids(self._context))
        return replace(transform, by_series=by_series, may_compile=True)


def series_ids(context: Context) -> Values:
    """Under [window], the id that a batch holds for each series of the catalog: the position of its name."""
    catalog = context.catalog
    return catalog.read("series_ids") if "series_ids" in catalog else np.zeros(len(context.schema.subsets), np.int32)


def _unnamed(context: Context, values: Array | None = None) -> Readable:
    """The features that have no names, in one type. `values` replace those of the entries of sparse rows."""
    schema, blocks = context.schema, context.table.examples()
    if not schema.sparse:
        return Matrix.joined(blocks, np.dtype(schema.dtype))
    data = Matrix.joined([block.data for block in blocks] if values is None else [values])
    indices, indptr = Matrix.joined([block.indices for block in blocks]), context.catalog.array("indptr")
    index_base, dtype = schema.index_base, schema.dtype

    def in_one_form(rows: Csr) -> Csr:
        rows.indices[:] -= index_base
        from_zero = rows.indices.astype(index_dtype(rows.width), copy=False)
        return replace(rows, data=rows.data.astype(dtype, copy=False), indices=from_zero)

    return Derived(in_one_form, SparseRows(data, indices, indptr, schema.shape[0]), dtype=dtype)


def _slot_rows(context: Context, fields: Fields, encoding: Encoding) -> Readable:
    """Named columns in the slots of their `Encoding`: in one order and one type, and not yet filled or scaled."""
    numbers = context.table.numbers(encoding.numbers, encoding.number_slots, encoding.slot_count)
    numbers = replace(numbers, wider=encoding.slot_dtype(numbers.dtype))
    codes = _stored_codes(context, fields, encoding.columns)
    dated = [name for name, rule in encoding.rules.items() if rule.encode == "calendar"]
    dates = [context.catalog.array(f"dates/{context.schema.layout.dates.index(name)}") for name in dated]
    coded = [places for _, places in codes]

    def in_slots(rows: Values, *codes_and_dates: Values) -> Values:
        arrays = zip(coded, codes_and_dates, strict=False)
        by_name = {name: array[:, place] for places, array in arrays for name, place in places.items()}
        return encoding.finish(rows, by_name, dict(zip(dated, codes_and_dates[len(coded) :], strict=True)))

    return Derived(in_slots, numbers, *(array for array, _ in codes), *dates)


def columns_by_array(rules: Rules, names: Iterable[str]) -> dict[str, dict[str, slice]]:
    """The places of the columns in the rows of two arrays: `coded` for codes and hashes, `hot` for the others."""
    arrays: dict[str, dict[str, slice]] = {}
    ends = {"coded": 0, "hot": 0}
    for name in names:
        array = "coded" if rules[name].is_coded else "hot"
        arrays.setdefault(array, {})[name] = slice(ends[array], ends[array] + rules[name].most_items)
        ends[array] += rules[name].most_items
    return arrays


def _stored_codes(context: Context, fields: Fields, columns: Sequence[str]) -> list[tuple[Matrix, dict[str, slice]]]:
    """The arrays that `encode` has for these columns, with their places in a row."""
    found = []
    for path, places in columns_by_array(fields.rules, fields.vocabularies.columns).items():
        if wanted := {name: places[name] for name in columns if name in places}:
            entry, pieces = context.entries["encode"], range(len(fields.vocabularies.pieces) - 1)
            found.append((Matrix.joined([entry.array(f"{path}/{piece}") for piece in pieces]), wanted))
    return found


def unfilled_rows(context: Context, fields: Fields, field: Field) -> Readable:
    """A field's rows as they were parsed and encoded, with their missing values."""
    encoding = fields.encoding(field)
    return _unnamed(context) if encoding is None else _slot_rows(context, fields, encoding)


def filled_rows(context: Context, fields: Fields, field: Field) -> Readable:
    """A field's rows with missing values filled forward, where that is asked for."""
    entry = context.entries.get("fill")
    if entry is None or field.name not in entry:
        if field.kind == "codes":
            ((array, places),) = _stored_codes(context, fields, field.columns)
            if [place.start for place in places.values()] == list(range(array.shape[1])):
                return array
        return unfilled_rows(context, fields, field)
    if context.schema.sparse:
        return _unnamed(context, entry.array(field.name))
    return entry.array(field.name)


def indptr_of(context: Context, field: Field) -> Array | None:
    """The offsets of a field's parsed rows, if they are sparse."""
    return context.catalog.array("indptr") if context.schema.sparse and field.name == "x" else None


def tile_ranges(context: Context, rows: Readable, indptr: Array | None = None) -> list[tuple[int, int]]:
    """Ranges of about a block each, which follow from the data alone."""
    if indptr is not None:
        return ranges(sparse_pieces(indptr, context.sizes.block_bytes)[0])
    return steps(rows.shape[0], max(1, context.sizes.block_bytes // max(1, bytes_per_row(rows))))
