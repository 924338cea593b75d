"""From raw features to model input: fill, scale, drop near-zeros, cast. Writing and serving share it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index, Values, offsets_of, steps
from batchloom.core.kernels.rows import Csr, Rows, concatenate, dense, index_dtype
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.scales import SERIES_TABLES, Quantiles, SeriesScales
from batchloom.core.wording import quoted

_TILE_VALUES = 1 << 16  # a tile in float64, with its centres and scales, stays inside the CPU's cache
FITTED = ("center", "scale", "fill", "columns", "quantiles", "quantile_columns")
_LOOKUP_WIDTH = 1 << 22  # up to here a table by column costs little and beats a search


@dataclass(frozen=True)
class PerColumn:
    """One float64 for each feature, or for sparse rows only for those in `columns`."""

    values: Values
    columns: Index | None = None
    elsewhere: float = 0.0

    def at(self, indices: Values) -> Values:
        if self.table is not None:
            return self.table.take(indices, mode="raise" if self.columns is None else "clip")
        assert self.columns is not None
        places = np.searchsorted(self.columns, indices).clip(max=len(self.columns) - 1)
        return np.where(self.columns[places] == indices, self.values[places], self.elsewhere)

    @cached_property
    def table(self) -> Values | None:
        """By column. For sparse rows, its last value stands for all further ones."""
        if self.columns is None:
            return np.ascontiguousarray(self.values)
        width = int(self.columns.max(initial=0)) + 2
        if width > _LOOKUP_WIDTH:
            return None
        table = np.full(width, self.elsewhere)
        table[self.columns] = self.values
        return table


@dataclass(frozen=True)
class Transform:
    """x = (raw - center) / scale, computed in float64. The arrays broadcast against one example."""

    dtype: str
    center: Values | None = None
    scale: Values | None = None
    fill: Values | None = None
    """What a missing value becomes, before scaling; NaN where it stays."""
    columns: Index | None = None
    """For sparse rows, the columns that `scale` and `fill` speak of. The others stay as they are."""
    threshold: float | None = None
    """With one, the result is sparse and holds only what is larger than this."""
    encoding: Encoding | None = None
    """Where the columns have names. The rows are then its slots."""
    quantiles: Quantiles | None = None
    by_series: SeriesScales | None = None
    """Its features have a `center` of 0 and a `scale` of 1."""

    @classmethod
    def of(
        cls, field: Field, normalizer: Mapping[str, Values], encoding: Encoding | None, threshold: float | None = None
    ) -> "Transform":
        """From the arrays of a store's `normalizer` group, any of which may be absent. Only `x` is compressed."""
        if field.kind == "codes":
            return cls(field.dtype, fill=np.zeros(len(field.columns)))
        own = {name: normalizer.get(field.prefix + name) for name in FITTED}
        ranked, values = own["quantile_columns"], own["quantiles"]
        quantiles = None if ranked is None or values is None else Quantiles(ranked, values)
        threshold = threshold if field.name == "x" else None
        by_series = None
        if (features := normalizer.get(f"{field.prefix}series_columns")) is not None:
            by_series = SeriesScales.of(
                features, [normalizer[f"{field.prefix}series_{name}"] for name in SERIES_TABLES]
            )
        center, scale, fill, columns = (own[name] for name in ("center", "scale", "fill", "columns"))
        return cls(field.dtype, center, scale, fill, columns, threshold, encoding, quantiles, by_series)

    def __call__(self, rows: Rows, series: Values | None = None) -> Rows:
        """`series`: of each row, where each has scales of its own."""
        if self.by_series and self.encoding and series is not None:
            rows = dense(rows).astype(np.float64)
            self.by_series.apply(rows, self.encoding.slots_of(self.by_series.features), series)
        if not self._has_steps_on_slots:
            return self._from_features(rows)
        slots = dense(rows)
        tiles = steps(len(slots), max(1, _TILE_VALUES // max(1, self.most_values(slots.shape[1])))) or [(0, 0)]
        return concatenate([self._from_features(self._features(slots[start:stop])) for start, stop in tiles])

    def most_values(self, slots: int) -> int:
        """In a row of the result, unless it is sparse and has a category missing."""
        if self.encoding and self.threshold is None:
            return slots + len(self.encoding.features) - self.encoding.slot_count
        return slots

    @cached_property
    def _has_steps_on_slots(self) -> bool:
        return self.quantiles is not None or bool(self.encoding and self.encoding.hot)

    def _features(self, slots: Values) -> Rows:
        if self.quantiles:
            slots, at = slots.astype(np.float64), self._ranked_slots
            if self.fill is not None:
                slots[:, at] = np.where(np.isnan(slots[:, at]), self.fill[self.quantiles.features], slots[:, at])
            self.quantiles.to_normal(slots, at)
        if self.encoding and self.encoding.hot:
            return self.encoding.dense(slots) if self.threshold is None else self.encoding.sparse(slots)
        return slots

    @cached_property
    def _ranked_slots(self) -> Index:
        assert self.quantiles is not None
        return self.encoding.slots_of(self.quantiles.features) if self.encoding else self.quantiles.features

    def _from_features(self, rows: Rows) -> Rows:
        if isinstance(rows, Csr):
            return self._sparse(rows)
        tiles = _tiles(rows)
        if self.threshold is not None:
            return concatenate([self._compressed(rows[start:stop]) for start, stop in tiles])
        if self.scale is None and (self.fill is None or rows.dtype.kind != "f") and rows.dtype == self.dtype:
            return rows
        result = np.empty(rows.shape, self.dtype)
        for start, stop in tiles:
            self._cast(self._scaled(rows[start:stop]), result[start:stop])
        return result

    def kept_per_row(self, rows: Rows) -> Index:
        """The row sizes of the sparse result, without building it where the rows are dense."""
        if self._has_steps_on_slots:
            return np.concatenate(
                [self._kept(self._features(dense(rows)[slice(*tile)])) for tile in _tiles(dense(rows))]
            )
        return self._kept(rows)

    def _kept(self, rows: Rows) -> Index:
        if isinstance(rows, Csr):
            # What is far above the threshold stays whatever its column, which spares looking up every scale.
            is_safe = np.abs(rows.data, dtype=np.float64).min(initial=np.inf) > self._surely_kept
            return (rows if is_safe else self._sparse(rows)).row_sizes
        kept = (self._exceeds_threshold(self._scaled(rows[start:stop])) for start, stop in _tiles(rows))
        return np.concatenate([np.count_nonzero(tile, axis=tuple(range(1, rows.ndim))) for tile in kept])

    def inverse(self, values: Values, series: Values | None = None) -> Values:
        """Undo the scales and the functions, of values with the features along their last axis."""
        raw = np.array(values, np.float64)
        if self.center is not None and self.scale is not None:
            raw = raw * self.scale + self.center
        if self.by_series and series is not None:
            self.by_series.undo(raw, series)
        if self.quantiles:
            self.quantiles.from_normal(raw)
        return self.encoding.undo_functions(raw) if self.encoding else raw

    def _scaled(self, raw: Values) -> Values:
        if self.scale is None and self.fill is None:
            return raw
        values = raw.astype(np.float64)
        fill, center, scale = (None if each is None else each[: len(raw)] for each in self._tiled(raw.shape[1:]))
        if fill is not None:
            np.copyto(values, fill, where=np.isnan(values))
        if center is not None:
            values -= center
        if scale is not None:
            values /= scale
        return values

    def _tiled(self, shape: tuple[int, ...]) -> list[Values | None]:
        """Repeated to the shape of a tile, since NumPy is slow to broadcast along a short last axis."""
        if shape not in self._by_shape:
            tile = (_tile_rows(shape), *shape)
            arrays = self.fill, self.center, self.scale
            self._by_shape[shape] = [None if each is None else np.broadcast_to(each, tile).copy() for each in arrays]
        return self._by_shape[shape]

    @cached_property
    def _by_shape(self) -> dict[tuple[int, ...], list[Values | None]]:
        return {}

    def _compressed(self, raw: Values) -> Csr:
        width = math.prod(raw.shape[1:])
        values = self._scaled(raw).reshape(len(raw), width)
        kept = self._exceeds_threshold(values)
        entries = np.flatnonzero(kept)
        indices = (entries % width).astype(index_dtype(width))
        return self._cast_sparse(Csr(values.take(entries), indices, offsets_of(kept.sum(axis=1)), width))

    def _sparse(self, rows: Csr) -> Csr:
        data = rows.data
        if self.fill is not None and (missing := np.isnan(data)).any():
            data = data.astype(np.float64)
            data[missing] = PerColumn(self.fill, self.columns).at(rows.indices[missing])
        if self.scale is not None:
            scale = self._scale_by_column.at(rows.indices)
            data = np.divide(data, scale, out=scale)
        rows = replace(rows, data=data)
        return self._cast_sparse(rows if self.threshold is None else rows.keep(self._exceeds_threshold(data)))

    @cached_property
    def _surely_kept(self) -> float:
        largest_scale = 1.0 if self.scale is None else float(self.scale.max(initial=1))
        return 2 * max(self.threshold or 0, np.finfo(np.float64).tiny) * largest_scale

    @cached_property
    def _scale_by_column(self) -> PerColumn:
        assert self.scale is not None
        return PerColumn(self.scale, self.columns, elsewhere=1.0)

    def _exceeds_threshold(self, values: Values) -> Values:
        assert self.threshold is not None
        # In float64, where abs cannot overflow on the most negative integer; negated, so that NaN is kept.
        return ~(np.abs(values, dtype=np.float64) <= self.threshold)

    def _cast_sparse(self, rows: Csr) -> Csr:
        if rows.dtype == self.dtype:
            return rows
        data = np.empty(len(rows.data), self.dtype)
        self._cast(rows.data, data, rows.indices)
        return replace(rows, data=data)

    def _cast(self, values: Values, result: Values, indices: Values | None = None) -> None:
        overflows: list[str] = []
        with np.errstate(over="call", invalid="ignore", call=lambda kind, _: overflows.append(kind)):
            np.copyto(result, values, casting="unsafe")
        if result.dtype.kind == "f":
            if not overflows:
                return
            lost = np.isinf(result) & np.isfinite(values)
        else:
            # One past the largest integer is a power of two, which a float can be compared with exactly.
            lost = result != values
            if values.dtype.kind == "f":
                lost |= values >= np.float64(np.iinfo(result.dtype).max + 1)
        if lost.any():
            entry = int(lost.argmax())
            column = entry % math.prod(values.shape[1:]) if indices is None else int(indices[entry])
            raise InputError(self._refusal(values.flat[entry].item(), column))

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


def _tiles(rows: Values) -> list[tuple[int, int]]:
    return steps(len(rows), _tile_rows(rows.shape[1:])) or [(0, 0)]
