"""From raw features to model input: fill, scale, drop near-zeros, cast. Writing and serving share it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.compiler import COMPILER, FLOATS
from batchloom.core.kernels.indexing import Index, Mask, Values, offsets_of, steps
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, index_dtype
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.scales import SERIES_TABLES, NormalScores, SeriesScales
from batchloom.core.wording import quoted

FITTED = ("center", "scale", "fill", "columns", "quantiles", "quantile_columns")

_TILE_VALUES = 1 << 15  # a tile in float64, with its centres and scales, stays inside the CPU's cache
_WIDEST_TABLE = 1 << 22  # up to here, a table with a line for each column costs little and beats a search


@dataclass(frozen=True)
class Transform:
    """x = (raw - center) / scale, computed in float64. The arrays broadcast against one example."""

    dtype: str
    center: Values | None = None
    scale: Values | None = None
    fill: Values | None = None
    """What a missing value becomes, before scaling; NaN where it stays."""
    columns: Index | None = None
    """For sparse rows, the columns that `scale` and `fill` belong to. The others stay as they are."""
    threshold: float | None = None
    """If it is set, the result is sparse, and holds only values of a larger magnitude."""
    encoding: Encoding | None = None
    """The encoding, where the columns have names. The rows that are transformed are then its slots."""
    quantiles: Mapping[int, NormalScores] | None = None
    """The map of each feature that is brought to a normal distribution, by the feature's place."""
    by_series: SeriesScales | None = None
    """The features that are scaled for each series. Their `center` is 0 and their `scale` 1."""
    may_compile: bool = False
    """True in a run. Serving loads no compiler."""

    @classmethod
    def of(
        cls, field: Field, normalizer: Mapping[str, Values], encoding: Encoding | None, threshold: float | None = None
    ) -> "Transform":
        """Build a field's transform from a store's `normalizer` group. Only `x` is compressed by `threshold`."""
        if field.kind == "codes":
            return cls(field.dtype, fill=np.zeros(len(field.columns)))
        center, scale, fill, columns, tables, ranked = (normalizer.get(field.prefix + name) for name in FITTED)
        quantiles, by_series = None, None
        if ranked is not None and tables is not None:
            quantiles = dict(zip(ranked.tolist(), map(NormalScores, tables), strict=True))
        if (features := normalizer.get(f"{field.prefix}series_columns")) is not None:
            by_series = SeriesScales.of(features, [normalizer[f"{field.prefix}series_{key}"] for key in SERIES_TABLES])
        threshold = threshold if field.name == "x" else None
        return cls(field.dtype, center, scale, fill, columns, threshold, encoding, quantiles, by_series)

    def __call__(self, rows: Rows, series: Values | None = None) -> Rows:
        """Transform rows. `series` has each row's series, and is needed where each series has its own scales."""
        if isinstance(rows, Csr):
            return self._sparse(rows)
        fills = self.fill is not None and rows.dtype.kind == "f"
        scales = self.scale is not None or self.quantiles or self.by_series
        reshapes = self.threshold is not None or (self.encoding and self.encoding.hot)
        if not (fills or scales or reshapes) and rows.dtype == self.dtype:
            return rows
        shape = (self.most_values(rows.shape[1]),) if self.encoding else rows.shape[1:]
        tiles = [slice(*tile) for tile in steps(len(rows), _tile_rows(shape)) or [(0, 0)]]
        features = (self._features(rows[tile], None if series is None else series[tile]) for tile in tiles)
        if self.threshold is not None:
            return concatenate(list(map(self._compressed, features)))
        result = np.empty((len(rows), *shape), self.dtype)
        for tile, values in zip(tiles, features, strict=True):
            if not self._scaled_by_a_loop(dense(values), result[tile]):
                self.convert(self._scaled(dense(values)), result[tile])
        return result

    def most_values(self, slots: int) -> int:
        """The most values in a row of the result, unless it is sparse and has a category missing."""
        if self.encoding and self.threshold is None:
            return slots + len(self.encoding.features) - self.encoding.slot_count
        return slots

    def kept_per_row(self, rows: Rows) -> Index:
        """The row sizes of the sparse result."""
        # What is far above the threshold stays whatever its column, which spares looking up every scale.
        if isinstance(rows, Csr) and np.abs(rows.data, dtype=np.float64).min(initial=np.inf) > self._surely_kept:
            return rows.row_sizes
        return cast(Csr, self(rows)).row_sizes

    def inverse(self, values: Values, series: Values | None = None) -> Values:
        """Undo the scales and the functions in rows of features."""
        raw = np.array(values, np.float64)
        if self.center is not None and self.scale is not None:
            raw = raw * self.scale + self.center
        if self.by_series and series is not None:
            self.by_series.undo(raw, series)
        for place, scores in (self.quantiles or {}).items():
            raw[:, place] = scores.inverse(raw[:, place])
        return self.encoding.undo_functions(raw) if self.encoding else raw

    def convert(self, values: Values, result: Values, indices: Values | None = None) -> Values:
        """Copy values into `result`, and refuse any that its type cannot hold. Sparse values come with `indices`."""
        overflows: list[str] = []
        with np.errstate(over="call", invalid="ignore", call=lambda kind, _: overflows.append(kind)):
            np.copyto(result, values, casting="unsafe")
        if result.dtype.kind == "f":
            if not overflows:
                return result
            lost = np.isinf(result) & np.isfinite(values)
        else:
            lost = result != values
            # One past the largest integer is a power of two, which a float can be compared with exactly.
            if values.dtype.kind == "f":
                lost |= values >= np.float64(np.iinfo(result.dtype).max + 1)
        if lost.any():
            entry = int(lost.argmax())
            column = entry % math.prod(values.shape[1:]) if indices is None else int(indices[entry])
            raise InputError(self._refusal(values.flat[entry].item(), column))
        return result

    def _features(self, slots: Values, series: Values | None) -> Rows:
        """Apply the series' scales and the quantiles, which work on slots, and then expand the hot columns."""
        encoding = self.encoding
        slots = slots.astype(np.float64) if self.quantiles or self.by_series else slots
        if self.by_series and encoding and series is not None:
            self.by_series.apply(slots, encoding.slots_of(self.by_series.features), series)
        if self.quantiles:
            places = np.array(list(self.quantiles))
            for place, slot in zip(self.quantiles, encoding.slots_of(places) if encoding else places, strict=True):
                values = slots[:, slot]
                values[np.isnan(values)] = np.nan if self.fill is None else self.fill[place]
                values[:] = self.quantiles[place](values)
        if encoding and encoding.hot:
            return encoding.dense(slots) if self.threshold is None else encoding.sparse(slots)
        return slots

    def _scaled(self, raw: Values) -> Values:
        if self.scale is None and self.fill is None:
            return raw
        values, (fill, center, scale) = raw.astype(np.float64), self._tiled_like(raw)
        if self.fill is not None and raw.dtype.kind == "f":
            np.copyto(values, fill, where=np.isnan(raw))
        if self.center is not None:
            values -= center
        if self.scale is not None:
            values /= scale
        return values

    def _scaled_by_a_loop(self, raw: Values, result: Values) -> bool:
        is_plain = self.scale is not None and raw.dtype in FLOATS and self.dtype in FLOATS
        if not (self.may_compile and is_plain and (loops := COMPILER.loops())):
            return False
        raw, *others = (each.reshape(-1) for each in (raw, *self._tiled_like(raw), result))
        return bool(loops.scale(raw, self.fill is not None, *others))

    def _tiled_like(self, raw: Values) -> list[Values]:
        """The fills, centres and scales in the shape of a tile, since NumPy is slow to broadcast along a short axis."""
        if (shape := raw.shape[1:]) not in self._tiled:
            arrays, tile = ((self.fill, np.nan), (self.center, 0.0), (self.scale, 1.0)), (_tile_rows(shape), *shape)
            self._tiled[shape] = [np.full(tile, neutral if each is None else each, float) for each, neutral in arrays]
        return [each[: len(raw)] for each in self._tiled[shape]]

    @cached_property
    def _tiled(self) -> dict[tuple[int, ...], list[Values]]:
        return {}

    def _compressed(self, features: Rows) -> Csr:
        if isinstance(features, Csr):
            return self._sparse(features)
        width = math.prod(features.shape[1:])
        values = self._scaled(features).reshape(len(features), width)
        entries = np.flatnonzero(kept := self._exceeds_threshold(values))
        indices = (entries % width).astype(index_dtype(width))
        return self._cast_sparse(Csr(values.take(entries), indices, offsets_of(kept.sum(axis=1)), width))

    def _sparse(self, rows: Csr) -> Csr:
        data, indices = rows.data, rows.indices
        if self.fill is not None and (missing := np.isnan(data)).any():
            data = data.astype(np.float64)
            data[missing] = self._of_columns(self.fill, indices[missing], 0.0)
        if self.scale is not None:
            table = self._scale_table
            scale = self._of_columns(self.scale, indices, 1.0) if table is None else table.take(indices, mode="clip")
            data = np.divide(data, scale, out=scale)
        rows = replace(rows, data=data)
        return self._cast_sparse(rows if self.threshold is None else rows.keep(self._exceeds_threshold(data)))

    def _of_columns(self, values: Values, indices: Values, otherwise: float) -> Values:
        """Look up the fills or the scales, `values`, for the columns `indices` of sparse rows."""
        if self.columns is None:
            return values.take(indices)
        if not len(self.columns):
            return np.full(len(indices), otherwise)
        places = np.searchsorted(self.columns, indices).clip(max=len(self.columns) - 1)
        return np.where(self.columns[places] == indices, values[places], otherwise)

    @cached_property
    def _scale_table(self) -> Values | None:
        """Each column's scale. The last stands for all further columns."""
        if self.columns is None or self.scale is None:
            return self.scale
        width = int(self.columns.max(initial=0)) + 2
        return self._of_columns(self.scale, np.arange(width), 1.0) if width <= _WIDEST_TABLE else None

    @cached_property
    def _surely_kept(self) -> float:
        largest_scale = 1.0 if self.scale is None else float(self.scale.max(initial=1))
        return 2 * max(self.threshold or 0, np.finfo(np.float64).tiny) * largest_scale

    def _exceeds_threshold(self, values: Values) -> Mask:
        assert self.threshold is not None
        # In float64, where abs cannot overflow on the most negative integer; negated, so that NaN is kept.
        return ~(np.abs(values, dtype=np.float64) <= self.threshold)

    def _cast_sparse(self, rows: Csr) -> Csr:
        if rows.dtype == self.dtype:
            return rows
        return replace(rows, data=self.convert(rows.data, np.empty(len(rows.data), self.dtype), rows.indices))

    def _refusal(self, value: float, column: int) -> str:
        names = self.encoding.features if self.encoding else []
        name = f"column {quoted(names[column])}" if column < len(names) else f"feature {column:,}"
        if math.isnan(value):
            return (
                f"{name} has missing values, which {self.dtype} cannot hold.\n"
                'Set output.dtype = "float32", or source.on_missing = "drop".'
            )
        wider = "float64" if self.dtype == "float32" else "float32"
        stage = "holds" if self.scale is None else "is scaled to"
        return f'{name} {stage} {value!r}, which {self.dtype} cannot hold.\nSet output.dtype = "{wider}".'


def _tile_rows(shape: tuple[int, ...]) -> int:
    return max(1, _TILE_VALUES // max(1, math.prod(shape)))
