"""One column's treatment: its rule, completed by the pipeline's defaults and by what the data showed."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import keys_for, matches
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Mask, Values
from batchloom.core.settings import Pipeline
from batchloom.core.settings.columns import CODED, HOT, Rule, toml_key
from batchloom.core.settings.derived import ruled_columns, scaled_categories
from batchloom.core.settings.types import recorded
from batchloom.core.wording import nearest, quoted

FUNCTIONS: dict[str, Callable[..., Any]] = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt}
INVERSES = {"log": np.exp, "log1p": np.expm1, "sqrt": np.square}

_LOWEST_INPUT = {"log": math.nextafter(0, 1), "log1p": math.nextafter(-1, 0), "sqrt": 0.0}
_FOR_TEXT: tuple[Any, ...] = (None, "keep", "drop", "mean", "forward", "error", 0)  # values of `on_missing`


@dataclass(frozen=True)
class Observed:
    """What only the whole of a text or date column can tell."""

    most_items: int = 1
    """The most items in one cell of a multi-hot column."""
    na_is_a_value: bool = False
    reading: str | None = None
    """The one way to read the column's dates that fits them all."""
    zone: str | None = None
    """The time zone of the column's calendar parts."""
    hashes_moments: bool = False
    """Whether the column holds times that are hashed by their value, since no vocabulary keeps their spelling."""


class Column(Rule):
    """A column's rule, with the pipeline's defaults and the fields of `Observed`."""

    most_items: int = 1
    na_is_a_value: bool = False
    reading: str | None = None
    zone: str | None = None
    hashes_moments: bool = False

    @property
    def is_hot(self) -> bool:
        return self.encode in HOT

    @property
    def is_coded(self) -> bool:
        return self.encode in CODED

    @property
    def slot_count(self) -> int:
        return 2 * len(self.parts) if self.encode == "calendar" else self.most_items

    @property
    def lowest_input(self) -> float:
        """The least value that `apply` is defined for."""
        return _LOWEST_INPUT[self.apply] if self.apply else -math.inf

    def clip_and_apply(self, values: Values) -> Values:
        """Clip an array of float64 and apply the column's function, in place."""
        work = np.ascontiguousarray(values)  # NumPy may round otherwise where the values lie apart
        if self.clip:
            np.minimum(np.maximum(work, self.clip[0], out=work), self.clip[1], out=work)
        if self.apply:
            with np.errstate(all="ignore"):  # the catalog has refused such values, but for rows that are left out
                FUNCTIONS[self.apply](work, out=work)
        values[:] = work
        return values

    def outside_domain(self, values: Values) -> Mask:
        return np.clip(values.astype(np.float64), *self.clip or (-np.inf, np.inf)) < self.lowest_input

    def domain_error(self, place: str, name: str, value: float) -> InputError:
        fix = 'apply = "log1p", or a ' if self.apply == "log" and value == 0 else "a "
        return InputError(
            f"{place}, column {quoted(name)}: {self.apply} is not defined for {value:g}.\n"
            f"Fix the value, add it to source.missing, or give columns.{toml_key(name)} {fix}clip that keeps it out."
        )


Rules = Mapping[str, Column]
"""The rules of the columns that are more than plain numbers under the pipeline's defaults."""


def columns_of(pipeline: Pipeline, layout: Layout, observed: Mapping[str, Observed]) -> dict[str, Column]:
    keys, texts = keys_for(layout.columns, pipeline.columns), set(layout.categorical)
    columns = {}
    for name in layout.columns:
        if name not in keys and name not in texts:
            continue
        rule = dict(pipeline.columns[keys[name]] if name in keys else Rule())
        if name in texts and (rule["encode"] is None or _is_categorical(pipeline, name, keys.get(name, "*"))):
            # A pattern may be meant for numbers, or for another encoding.
            on_missing = rule["on_missing"] if rule["on_missing"] in _FOR_TEXT else None
            rule = dict(Rule(encode="one-hot", flag_missing=rule["flag_missing"], on_missing=on_missing))
        inherited = pipeline.source.on_missing
        if rule["encode"] == "multi-hot" or (rule["encode"] in CODED and inherited == "mean"):
            inherited = "keep"
        rule["on_missing"] = inherited if rule["on_missing"] is None else rule["on_missing"]
        rule |= vars(observed.get(name, Observed()))
        columns[name] = recorded(Column, rule).with_only(rule)
    return columns


def coded_label_of(layout: Layout, columns: Rules) -> str | None:
    """The label's column, where its past is an input with codes. The label then has those codes too."""
    rule = columns.get(layout.label or "")
    return layout.label if rule and rule.encode == "codes" else None


def check_rules(pipeline: Pipeline, layout: Layout, features: Sequence[str]) -> None:
    """Refuse a rule of `[columns]` that would have no effect, or that does not suit its column's role."""
    keys = keys_for(layout.columns, pipeline.columns)
    scaled = scaled_categories(pipeline)
    for key in set(ruled_columns(pipeline)) - set(keys.values()):
        if "*" not in key or not any(matches(key, name) for name in layout.columns):
            offer = nearest(key, layout.columns) if layout.columns else "This source's features have no names."
            raise InputError(f"columns.{toml_key(key)} speaks of no feature and no target.\n{offer}")
    for name, key in keys.items():
        rule, setting = pipeline.columns[key], f"columns.{toml_key(key)}"
        if name in layout.encoded_targets and rule.encode not in HOT:
            raise InputError(
                f"{setting} encodes a target as {quoted(rule.encode)}.\n"
                'A target takes "one-hot" or "multi-hot". For one class a row, use source.label.'
            )
        if rule.type in ("text", "time") and name in (*layout.numbers, *layout.targets):
            raise InputError(f"{setting} makes {quoted(name)} {rule.type}, and a model takes numbers.\nEncode it too.")
        if "*" in key:
            continue
        if name not in features and (rule.on_missing is not None or rule.flag_missing):
            raise InputError(f"{setting} fills or flags a target, and a row without one is left out.\nRemove that key.")
        if rule.encode and _is_categorical(pipeline, name):
            raise InputError(f"Column {quoted(name)} is in source.categorical, and {setting} encodes it.\nRemove one.")
        if name in layout.categorical and (
            rule.clip or rule.apply or key in scaled or rule.on_missing not in _FOR_TEXT
        ):
            raise InputError(f"{setting} treats a column of source.categorical as numbers.\nRemove one.")
    for name, column in columns_of(pipeline, layout, {}).items():
        if isinstance(column.on_missing, float) and column.outside_domain(np.array(column.on_missing)):
            raise column.domain_error("on_missing", name, column.on_missing)


def _is_categorical(pipeline: Pipeline, name: str, key: str = "*") -> bool:
    """Whether `source.categorical` decides for a column. It beats a pattern `key` of `[columns]`, but not a name."""
    return "*" in key and bool(keys_for([name], [str(each) for each in pipeline.source.categorical]))
