"""Fit each column's fill and scale on the train rows. They are applied when the rows are written."""

from collections.abc import Mapping

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import BY_MOMENTS, Normalize, Pipeline
from batchloom.core.settings.declared import all_but as all_but
from batchloom.core.settings.declared import derived as derived
from batchloom.core.settings.declared import only_if as only_if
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
from batchloom.tasks.context import Context
from batchloom.tasks.examples import EXAMPLES
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.normalize.by_series import series_statistics, with_median
from batchloom.tasks.stages.normalize.images import bits_of, refuse_unclear_axis
from batchloom.tasks.stages.normalize.quantiles import exact_quantiles
from batchloom.tasks.table.features import observed
from batchloom.tasks.table.fields import Fields
from batchloom.tasks.table.statistics import channel_axis, statistics_of

_OF_SERIES = (*SERIES_TABLES, "rows")
_SETTLED_ROWS, _LONG_SETTLED = 30, 2.0**53
_BY_RANK = ("robust", "quantile")


def normalize(context: Context, draft: Draft) -> None:
    """The groups `normalizer` and `statistics`, as they are published."""
    fields = Fields(context)
    for field in (field for field in fields.all if field.is_fitted):
        if field.kind == "targets" and not _scales_targets(context.pipeline, fields, field):
            continue
        fit = _Fit(context, fields, field)
        arrays = _taking_over(context, fields, field, fit)
        state = context.basis.recipe.normalizer if context.basis and context.basis.is_fit else {}
        known = {name: state[key] for name in _OF_SERIES if (key := f"{field.prefix}series_{name}") in state}
        for name, values in (arrays | fit.series_arrays(known, arrays.get("fill"))).items():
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


def _taking_over(context: Context, fields: Fields, field: Field, fit: "_Fit") -> dict[str, Values]:
    """Under `[fit]`, only the features that are appended are fitted here."""
    if context.basis is None or not context.basis.is_fit:
        return fit.arrays()
    recipe, encoding = context.basis.recipe, fields.encoding(field)
    known = {
        name: recipe.normalizer[field.prefix + name] for name in FITTED if field.prefix + name in recipe.normalizer
    }
    if encoding is None:
        return known
    count = len(recipe.encodings[field.name].features) if field.name in recipe.encodings else 0
    arrays = fit.arrays(first=count)
    for name, values in known.items():
        own = arrays.get(name, values[:0])
        arrays[name] = np.concatenate([values, own] if name.startswith("quantile") else [values[:count], own[count:]])
    return arrays


def _scales_targets(pipeline: Pipeline, fields: Fields, field: Field) -> bool:
    has_own = any(fields.rules[name].scale for name in field.columns if name in fields.rules)
    return has_own or bool(pipeline.normalize and pipeline.normalize.target)


class _Fit:
    """Of one field. Its arrays have a place for each feature, or for each channel of an example of more dimensions."""

    def __init__(self, context: Context, fields: Fields, field: Field) -> None:
        self._context, self._fields, self._field = context, fields, field
        self._encoding, self._of_features = fields.encoding(field), field.kind == "features"
        self._rules = self._encoding.rules if self._encoding else {}
        self._is_sparse = field == fields.x and bool(context.schema.sparse or context.pipeline.compress)
        self.statistics = statistics_of(context, fields, field)
        self._width = len(self.statistics["mean"])

        wanted = context.pipeline.normalize
        applies = wanted and (self._of_features or wanted.target)
        self._wanted = Normalize() if not wanted or (wanted.method == "image" and not self._of_features) else wanted
        self._methods = self._by_feature("scale", self._wanted.method if applies else "none")
        if self._encoding:
            # Flags, calendar parts and hot columns keep their range.
            slots, places = self._encoding.kept_slots
            is_number = np.isin(np.arange(self._width), places[np.isin(slots, self._encoding.number_slots)])
            self._methods[~is_number] = "none"
        self._fills = self._by_feature(
            "on_missing", context.pipeline.source.on_missing if self._of_features else "keep"
        )
        per = self._by_feature("per", self._wanted.per or "all")
        is_own = (per == "series") & (field.alignment != "series")
        self._by_series = np.flatnonzero(np.isin(self._methods, BY_MOMENTS) & is_own)
        self._series_methods = self._methods[self._by_series]
        self._fills_by_mean = np.isin(self._fills[self._by_series], ("mean", "forward"))

    def arrays(self, first: int = 0) -> dict[str, Values]:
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

    def series_arrays(self, known: Mapping[str, Values], fill: Values | None) -> dict[str, Values]:
        """`known`: those of the state that is taken over. A series keeps its scales from that, once they were fitted on
        a window's length and on 30 rows.

        `fill`: the field's. Where that is a mean, each series has its own in its place.
        """
        features = self._by_series
        if len(features) == 0 or self._encoding is None:
            return {}
        found = series_statistics(
            self._context, observed(self._context, self._fields, self._field), self._encoding.slots_of(features)
        )
        center, scale = np.full((2, *found["count"].shape), np.nan)
        for method in set(self._series_methods):
            own = (found["count"] > 0) & (self._series_methods == method)
            target_range = self._wanted.range if method == self._wanted.method else (0, 1)
            statistics = {name: each[own] for name, each in found.items()}
            center[own], scale[own] = center_and_scale(
                method, statistics, target_range, least=least_series_scale(statistics)
            )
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
        for name, rule in self._rules.items():
            if self._encoding and (value := getattr(rule, key)) is not None:
                chosen[self._encoding.places(name)] = value
        return chosen

    def _quantiles(self) -> tuple[dict[str, Values], dict[str, Values]]:
        """The quartiles of the features that need them, and the arrays of those that are mapped by their quantiles."""
        counts, quartiles = self.statistics["count"], np.full((self._width, len(QUARTILES)), np.nan)
        ranked = np.flatnonzero((self._methods == "quantile") & (counts > 0))
        needed = np.flatnonzero((np.isin(self._methods, _BY_RANK) | (self._fills == "median")) & (counts > 0))
        table = np.full((len(ranked), MOST_QUANTILES), np.nan)
        if len(needed):
            rows = observed(self._context, self._fields, self._field)
            if self._of_features and (self._context.schema.sparse or len(rows.shape) > 2):
                raise InputError(
                    f"normalize.method = {quoted(self._wanted.method)} is for dense columns, and this source has "
                    f"{'sparse rows' if len(rows.shape) == 2 else 'examples of several dimensions'}.\n"
                    'Use "standard" or "maxabs".'
                )
            own = self._encoding.slots_of(needed) if self._encoding else needed
            slots = dict(zip(needed.tolist(), own.tolist(), strict=True))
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
        for name, rule in self._rules.items():
            if self._encoding and isinstance(rule.on_missing, float):
                fill[self._encoding.places(name)] = rule.clip_and_apply(np.array([rule.on_missing]))
        return fill

    def _center_and_scale(self, statistics: dict[str, Values]) -> tuple[Values, Values]:
        center, scale, wanted = np.zeros(self._width), np.ones(self._width), self._wanted
        for method in set(self._methods) - {"none", "quantile"}:
            own = self._methods == method
            target_range = wanted.range if method == wanted.method else (0, 1)
            chosen = {name: values[own] for name, values in statistics.items()}
            bits = (wanted.bits or bits_of(self._context.schema.dtype, chosen)) if method == "image" else 0
            center[own], scale[own] = center_and_scale(method, chosen, target_range, bits)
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
