"""Fit each column's fill and scale on the train rows. They are applied when the rows are written."""

from collections.abc import Mapping

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import BY_MOMENTS, Normalize
from batchloom.core.settings.derived import fills, scales
from batchloom.core.transforms.fields import Field
from batchloom.core.transforms.scales import (
    MOST_QUANTILES,
    QUARTILES,
    SERIES_TABLES,
    center_and_scale,
    least_series_scale,
    quantile_shares,
)
from batchloom.core.transforms.transform import FITTED
from batchloom.core.wording import listed, quoted
from batchloom.storage.groups import Draft
from batchloom.storage.recipe import Recipe
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.normalize.by_series import series_statistics, with_median
from batchloom.tasks.stages.normalize.images import bits_of, refuse_unclear_axis
from batchloom.tasks.stages.normalize.quantiles import exact_quantiles
from batchloom.tasks.table.fields import Fields, unfilled_rows
from batchloom.tasks.table.statistics import channel_axis, statistics_of

_OF_SERIES = (*SERIES_TABLES, "rows")
_SETTLED_ROWS, _LONG_SETTLED = 30, 2.0**53
_BY_RANK = ("robust", "quantile")


def normalize(context: Context, draft: Draft) -> None:
    """The groups `normalizer` and `statistics`, as they are published."""
    fields, wanted = Fields(context), context.pipeline.normalize
    for field in (field for field in fields.all if field.is_fitted):
        has_scale = any(fields.rules[name].scale for name in field.columns if name in fields.rules)
        if field.kind == "targets" and not (has_scale or (wanted and wanted.target)):
            continue
        fit = _Fit(context, fields, field)
        arrays = fit.taking_over(context.basis.recipe) if context.basis and context.basis.is_fit else fit.afresh()
        for name, values in arrays.items():
            draft.put(f"normalizer/{field.prefix}{name}", values)
        for name, values in fit.statistics.items() if field.kind == "features" else ():
            draft.put(f"statistics/{field.prefix}{name}", values)


STAGE = Stage(
    name="normalize",
    compute=normalize,
    reads=(*EXAMPLES, "encode"),
    wanted=lambda pipeline: scales(pipeline) or fills(pipeline),
    settings=("normalize", "columns.*.scale", "columns.*.per", "[compress]"),
    version=4,
    needs=lambda estimate, pipeline: None,
)


class _Fit:
    """The fit of one field. Its arrays go by feature, or by channel for an example of more dimensions."""

    def __init__(self, context: Context, fields: Fields, field: Field) -> None:
        self._context, self._fields, self._field = context, fields, field
        self._encoding = encoding = fields.encoding(field)
        self._ruled = [(rule, encoding.places(name)) for name, rule in encoding.rules.items()] if encoding else []
        self._of_features = field.kind == "features"
        self._is_sparse = field == fields.x and bool(context.schema.sparse or context.pipeline.compress)
        self.statistics = statistics_of(context, fields, field)
        self._width = len(self.statistics["mean"])

        wanted = context.pipeline.normalize
        applies = wanted and (self._of_features or wanted.target)
        self._wanted = Normalize() if not wanted or (wanted.method == "image" and not self._of_features) else wanted
        methods = self._by_feature("scale", self._wanted.method if applies else "none")
        if encoding:  # flags, calendar parts and hot columns keep their range
            slots, places = encoding.kept_slots
            methods[~np.isin(np.arange(self._width), places[np.isin(slots, encoding.number_slots)])] = "none"
        on_missing = context.pipeline.source.on_missing if self._of_features else "keep"
        self._methods, self._fills = methods, self._by_feature("on_missing", on_missing)
        is_by_series = (self._by_feature("per", self._wanted.per or "all") == "series") & (field.alignment != "series")
        self._by_series = np.flatnonzero(np.isin(methods, BY_MOMENTS) & is_by_series)
        self._series_methods = methods[self._by_series]
        self._fills_by_mean = np.isin(self._fills[self._by_series], ("mean", "forward"))

    def afresh(self) -> dict[str, Values]:
        arrays = self._arrays()
        return arrays | self._series_arrays({}, arrays.get("fill"))

    def taking_over(self, recipe: Recipe) -> dict[str, Values]:
        """Under `[fit]`, only the features that are appended are fitted here."""
        state, field = recipe.normalizer, self._field
        known = {name: state[key] for name in FITTED if (key := field.prefix + name) in state}
        if self._encoding is None:
            return known
        count = len(recipe.encodings[field.name].features) if field.name in recipe.encodings else 0
        arrays = self._arrays(first=count)
        for name, old in known.items():
            new = arrays.get(name, old[:0])
            arrays[name] = np.concatenate([old, new] if name.startswith("quantile") else [old[:count], new[count:]])
        known = {name: state[key] for name in _OF_SERIES if (key := f"{field.prefix}series_{name}") in state}
        return arrays | self._series_arrays(known, arrays.get("fill"))

    def _arrays(self, first: int = 0) -> dict[str, Values]:
        """Nothing is fitted for the features before the `first`."""
        self._methods[:first], self._fills[:first] = "none", "keep"
        if self._of_features and (empty := (self.statistics["count"] == 0) & (np.arange(self._width) >= first)).any():
            self._context.remark(
                "empty-column", f"No train row has a value for {self._named(empty)}, which cannot be scaled or filled."
            )
        if self._field.name == "x" and set(self._methods) - {"none", "image", *_BY_RANK}:
            refuse_unclear_axis(self._context)
        quartiles, fitted = self._quantiles()
        if self._of_features and fills(self._context.pipeline):
            fitted["fill"] = self._fill(quartiles["q2"])
        self._methods[self._by_series] = "none"
        if scales(self._context.pipeline):
            fitted["center"], fitted["scale"] = self._center_and_scale(self.statistics | quartiles)
        dimensions = len(self._context.schema.shape)
        if self._field.name == "x" and dimensions > 1 and (axis := channel_axis(self._context, dimensions)) is not None:
            fitted = {name: values.reshape(-1, *[1] * (dimensions - 1 - axis)) for name, values in fitted.items()}
        return fitted | {name: self.statistics[name] for name in self.statistics.keys() & {"columns"}}

    def _series_arrays(self, known: Mapping[str, Values], fill: Values | None) -> dict[str, Values]:
        """A series keeps its `known` scales, once they were fitted on a window's length and on 30 rows.

        Where the field's `fill` is a mean, each series has its own mean in its place.
        """
        features = self._by_series
        if len(features) == 0 or self._encoding is None:
            return {}
        slots = unfilled_rows(self._context, self._fields, self._field)
        found = series_statistics(self._context, slots, self._encoding.slots_of(features))
        methods = np.broadcast_to(self._series_methods, found["count"].shape)
        fitted = self._by_method(methods, found | {"least": least_series_scale(found)})
        center, scale = np.where(found["count"] > 0, fitted, np.nan)
        tables = {
            "center": with_median(center, 0),
            "scale": with_median(scale, 1),
            "fill": with_median(found["mean"], 0),
            "rows": np.vstack([found["count"], np.full(len(features), _LONG_SETTLED)]),
        }
        tables["fill"][:, ~self._fills_by_mean] = fill[features][~self._fills_by_mean] if fill is not None else np.nan
        if known:
            rows, columns = np.nonzero(~np.isnan(known["center"]))
            places = np.where(rows == len(known["center"]) - 1, len(center), rows)
            known = {"rows": np.full(known["center"].shape, _LONG_SETTLED), **known}  # which format 2 lacks
            enough = max(_SETTLED_ROWS, window.length if (window := self._context.pipeline.window) else 0)
            stays = known["rows"][rows, columns] >= np.minimum(enough, tables["rows"][places, columns])
            for name, table in tables.items():
                table[places[stays], columns[stays]] = known[name][rows[stays], columns[stays]]
        return {f"series_{name}": values for name, values in (tables | {"columns": features}).items()}

    def _by_feature(self, key: str, default: str) -> Values:
        chosen = np.full(self._width, default, object)
        for rule, places in self._ruled:
            if (value := getattr(rule, key)) is not None:
                chosen[places] = value
        return chosen

    def _quantiles(self) -> tuple[dict[str, Values], dict[str, Values]]:
        """The quartiles of the features that need them, and the arrays of those that are mapped by their quantiles."""
        counts, quartiles = self.statistics["count"], np.full((self._width, len(QUARTILES)), np.nan)
        ranked = np.flatnonzero((self._methods == "quantile") & (counts > 0))
        needed = np.flatnonzero((np.isin(self._methods, _BY_RANK) | (self._fills == "median")) & (counts > 0))
        table = np.full((len(ranked), MOST_QUANTILES), np.nan)
        if len(needed):
            rows = unfilled_rows(self._context, self._fields, self._field)
            if self._of_features and (self._context.schema.sparse or len(rows.shape) > 2):
                raise InputError(
                    f"normalize.method = {quoted(self._wanted.method)} is for dense columns, and this source has "
                    f"{'sparse rows' if len(rows.shape) == 2 else 'examples of several dimensions'}.\n"
                    'Use "standard" or "maxabs".'
                )
            in_rows = self._encoding.slots_of(needed) if self._encoding else needed
            slots = dict(zip(needed.tolist(), in_rows.tolist(), strict=True))
            marks = {at: quantile_shares(counts[at]) for at in ranked.tolist()}
            wanted = {slot: (int(counts[at]), np.append(QUARTILES, marks.get(at, []))) for at, slot in slots.items()}
            found = exact_quantiles(self._context, rows, wanted)
            quartiles[needed] = [found[slot][: len(QUARTILES)] for slot in slots.values()]
            for row, at in zip(table, marks, strict=True):
                row[: len(marks[at])] = np.maximum.accumulate(found[slots[at]][len(QUARTILES) :])
        arrays = {"quantile_columns": ranked, "quantiles": table} if len(ranked) else {}
        return dict(zip(("q1", "q2", "q3"), quartiles.T, strict=True)), arrays

    def _fill(self, medians: Values) -> Values:
        fill = np.where(np.isin(self._fills, ("mean", "forward")), np.nan_to_num(self.statistics["mean"]), np.nan)
        fill = np.where(self._fills == "median", np.nan_to_num(medians), fill)
        for rule, places in self._ruled:
            if isinstance(rule.on_missing, float):
                fill[places] = rule.clip_and_apply(np.array([rule.on_missing]))
        return fill

    def _by_method(self, methods: Values, statistics: Mapping[str, Values]) -> tuple[Values, Values]:
        center, scale, wanted = np.zeros(methods.shape), np.ones(methods.shape), self._wanted
        for method in set(methods.flat) - {"none", "quantile"}:
            which, target_range = methods == method, wanted.range if method == wanted.method else (0, 1)
            chosen = {name: values[which] for name, values in statistics.items()}
            bits = (wanted.bits or bits_of(self._context.schema.dtype, chosen)) if method == "image" else 0
            center[which], scale[which] = center_and_scale(method, chosen, target_range, bits)
        return center, scale

    def _center_and_scale(self, statistics: dict[str, Values]) -> tuple[Values, Values]:
        (center, scale), wanted = self._by_method(self._methods, statistics), self._wanted
        if self._is_sparse:
            center[:] = 0
            if wanted.range[0] != 0:
                self._context.remark(
                    "sparse-range",
                    f"normalize.range = {quoted(wanted.range)} sets only the width of the features' range: "
                    "sparse rows are scaled and not shifted, so that zeros stay zeros.",
                )
        if (overflowing := ~(np.isfinite(center) & np.isfinite(scale))).any():
            raise InputError(
                f"The values of {self._named(overflowing)} are too large to scale, even in float64.\n"
                'If they mark missing values, add them to source.missing; otherwise use normalize.method = "maxabs".'
            )
        return center, scale

    def _named(self, which: Mask) -> str:
        names = self._encoding.features if self._encoding else None
        return listed([f"column {quoted(names[number]) if names else number}" for number in np.flatnonzero(which)])
