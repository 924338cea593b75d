"""An example is a set of named arrays. Each field is an array in the store and a key in a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from batchloom.core.columns.blocks import Layout
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline, Window
from batchloom.core.settings.derived import first_target
from batchloom.core.transforms.column import Rules
from batchloom.core.wording import quoted

Alignment = Literal["row", "past", "future", "series"]

_RESERVED = ("x", "label", "target", "row", "start", "offsets", "indptr")


@dataclass(frozen=True)
class Field:
    name: str
    kind: Literal["features", "codes", "targets", "label", "weight", "carried", "row", "mask", "known", "id"]
    """What the field holds, which says how its values come about."""
    columns: tuple[str, ...]
    """The source's columns that the field is made from. Empty where the features have no names."""
    dtype: str
    alignment: Alignment = "row"
    """Which rows it has under [window]: the first target's, the window's, all the targets', or one a series."""

    @property
    def is_input(self) -> bool:
        """Whether the field is made from columns that a model is given, also when it serves."""
        return self.kind in ("features", "codes")

    @property
    def is_fitted(self) -> bool:
        """Whether the field's columns are filled and scaled."""
        return self.kind in ("features", "targets")

    @property
    def prefix(self) -> str:
        """What the names of the field's arrays begin with, in the groups `normalizer` and `statistics`."""
        return "" if self.name == "x" else f"{self.name}_"

    @property
    def timeline(self) -> str:
        """The array that the field's windows are cut from, where they are not written out."""
        return f"{self.prefix}timeline"


def fields_of(
    pipeline: Pipeline,
    layout: Layout,
    features: Sequence[str],
    columns: Rules,
    carried: Mapping[str, str],
    dtype: str,
    time_dtype: str = "int64",
) -> list[Field]:
    """The fields of a pipeline's examples. `carried` has the dtype of each carried column."""
    window, fields = pipeline.window, []
    ahead, constant = set(layout.future), set(layout.static)
    inputs: list[tuple[str, str, Alignment, list[str]]] = [
        ("x", "codes", "past", [name for name in features if name not in constant]),
        ("future", "future_codes", "future", [name for name in features if name in ahead]),
        ("static", "static_codes", "series", [name for name in features if name in constant]),
    ]
    for of_numbers, of_codes, alignment, names in inputs:
        coded = {name: None for name in names if name in columns and columns[name].is_coded}
        if (numbers := tuple(name for name in names if name not in coded)) or of_numbers == "x":
            fields.append(Field(of_numbers, "features", numbers, dtype, alignment))
        if coded:
            fields.append(Field(of_codes, "codes", tuple(coded), "int32", alignment))
    if window and window.min_length is not None:
        fields.append(Field("mask", "mask", (), "bool", "past"))
    if layout.label is not None:
        fields.append(Field("label", "label", (layout.label,), "int64"))
    if targets := (*layout.targets, *layout.encoded_targets):
        fields.append(Field("target", "targets", targets, "float64" if dtype == "float64" else "float32", "future"))
        if window and window.missing_targets == "mask":
            fields.append(Field("target_mask", "known", targets, "bool", "future"))
    fields.append(Field("row", "row", (), "int64"))
    if pipeline.source.weight is not None:
        fields.append(Field("weight", "weight", (layout.weight,) if layout.weight else (), "float32"))

    taken = {*_RESERVED, *(field.name for field in fields)}
    for name, carried_dtype in carried.items():
        if name.casefold() in taken:
            raise InputError(
                f"source.carry names {quoted(name)}, and a batch has a key of that name already.\n"
                "Carry a copy of the column under another name, which [[preprocess]] can derive."
            )
        taken.add(name.casefold())
        fields.append(Field(name, "carried", (name,), carried_dtype))
    if window and not taken & {"series", "time"}:
        fields += [Field("series", "id", layout.series_columns, "int32"), Field("time", "id", layout.time, time_dtype)]
    return fields


def recorded_fields(facts: Mapping[str, Any], dtype: str) -> list[Field]:
    """The fields of a version or a saved transform. Format 1 may list none, and then has the basic ones."""
    if "fields" not in facts:
        layout, encoding = Layout.from_json(facts["input"]["layout"]), facts["input"]["encoding"]
        return fields_of(Pipeline(), layout, encoding["columns"] if encoding else (), {}, {}, dtype)
    return [
        Field(each["name"], each["kind"], tuple(each["columns"]), each["dtype"], each["alignment"])
        for each in facts["fields"]
    ]


def rows_under(window: Window | None, field: Field) -> tuple[int, int | None]:
    """The offset of a field's first row in a window, and its number of rows, or None if it has no axis for them."""
    if window is None:
        return 0, None
    if field.alignment == "past":
        return 0, window.length
    return first_target(window), window.target_length if field.alignment == "future" else None


def example_shape(field: Field, length: int | None, row_shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of a field in one example. A target and its mask have no axis of length 1."""
    shape = row_shape if length is None else (length, *row_shape)
    return tuple(size for size in shape if size != 1) if field.kind in ("targets", "known") else shape


def array_name(field: str) -> str:
    """A field's name as one step of a path. A carried column's may be any text."""
    name = quote(field, safe=" ")
    is_special = name.startswith((".", "__")) or name.endswith((".json", ".unfinished"))
    return name.replace(".", "%2E").replace("_", "%5F") if is_special else name
