"""All that a version has fitted, as the JSON that a transform is saved as. Serving and `[fit]` work from it."""

import base64
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from batchloom.core.columns.blocks import COUNTER, Layout
from batchloom.core.columns.roles import ROLES
from batchloom.core.columns.vocabulary import moment, unusual_spellings
from batchloom.core.errors import DamagedError, InputError
from batchloom.core.kernels.grid import MONTH, Clock, Grid, Unit
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings import Source, SourceToRead, Window
from batchloom.core.settings.columns import Rule
from batchloom.core.settings.forecast import Resample, Unpivot
from batchloom.core.settings.types import recorded
from batchloom.core.transforms.column import Column
from batchloom.core.transforms.encoding import FIRST_CODE, Encoding, encoding_for
from batchloom.core.transforms.fields import Field, recorded_fields
from batchloom.core.transforms.transform import Transform
from batchloom.storage.fs import open_folder, save_file
from batchloom.storage.groups import Facts, Group, digest, read_attributes
from batchloom.storage.recipe.preprocessing import Functions, Preprocessing
from batchloom.storage.texts import read_texts, text_arrays
from batchloom.storage.versions import FORMAT, Store
from batchloom.storage.versions.pruned import PRUNED
from batchloom.storage.versions.root import is_version

if TYPE_CHECKING:
    from batchloom.core.transforms.computed import Computed

_WORKBOOKS = (".xls", ".xlsx", ".xlsm", ".xlsb", ".ods")
_FITTED_FACTS = ("classes", "features", "input", "fields", "text_columns", "timing")
# The keys of [source] that rows in memory need, and those that only files need. The others are in the layout.
_SOURCE_KEYS = ("missing", "on_missing", "decimal", "time_format", "century_start", "timezone", "unpivot")
_READING_KEYS = (
    *("format", "delimiter", "header", "header_rows", "skip_rows", "quoting", "escape", "encoding"),
    *("names", "sheet", "resize", "mode"),
)


def cardinalities(fields: Sequence[Field], facts: Facts) -> dict[str, int]:
    """For each column of codes, how many there are: the size of an embedding table for it."""
    coded = dict.fromkeys(name for field in fields if field.kind == "codes" for name in field.columns)
    return {
        name: facts["text_columns"][name]["size"] + FIRST_CODE[facts["input"]["rules"][name]["encode"]]
        for name in coded
    }


@dataclass(frozen=True, repr=False)
class Recipe:
    """The saved JSON, and the settings, fields and transforms that are built from it on first use."""

    saved: Facts
    coded: Mapping[str, Any]
    """The vocabularies of codes, which may be large, as Arrow strings."""
    preprocessing: Preprocessing | None = None

    @classmethod
    def of(cls, version: Group, functions: Functions | None = None) -> "Recipe":
        facts, pipeline, source = version.facts, version.facts["pipeline"], version.facts["pipeline"]["source"]
        reading = [key for key in source if key in _READING_KEYS and source[key] != Source.model_fields[key].default]
        saved: Facts = {
            "batchloom_transform": facts.get("format", 1),
            "version": version.folder.location.rpartition("/")[2],
            **{key: facts[key] for key in _FITTED_FACTS if key in facts},
            "source": {key: source[key] for key in source if key in _SOURCE_KEYS},
            "reading": {key: source[key] for key in reading},
            "window": pipeline.get("window"),
            "normalize": pipeline.get("normalize"),
            "threshold": pipeline.get("compress", {}).get("threshold"),
            "dtype": pipeline["output"]["dtype"],
            "normalizer": {name: _as_json(array) for name, array in version.read_group("normalizer").items()},
        }
        if "unpivot" in source:  # its patterns pass over the columns that have a role
            written = (name for role in ROLES for name in np.ravel(source.get(role, [])).tolist())
            saved["source"]["ignore"] = [name for name in written if isinstance(name, str) and "*" not in name]
        if facts["sources"][0]["path"].lower().endswith(_WORKBOOKS) or source.get("format") == "excel":
            saved["reads_breaks_as_spaces"] = True
        if source.get("id"):
            saved["repeats"] = {"id": source["id"], "on_repeat": source.get("on_repeat", "error")}
        if facts.get("timing"):
            saved["series"] = read_texts(version, "series").to_pylist() if "series/offsets" in version else []
            saved["intervals"] = version.read("series/interval").tolist()
        if facts.get("timing") or pipeline.get("history"):
            saved["resample"] = pipeline.get("resample")
        coded = {
            name: read_texts(version, f"vocabularies/{facts['text_columns'][name]['number']}")
            for name, rule in facts["input"].get("rules", {}).items()
            if rule.get("encode") == "codes"
        }
        if not (entries := facts.get("preprocessing")):
            return cls(saved, coded)
        saved["source"]["missing"] = []  # settled before the entries, so that a derived value is never a marker
        joined = {position: table.tobytes() for position, table in version.read_group("joined").items()}
        return cls(saved, coded, Preprocessing(entries, joined, dict(functions or {}), facts["format"] < 3))

    def save(self, path: str | os.PathLike[str]) -> None:
        saved = dict(self.saved)
        if entries := self.preprocessing:
            joined = {position: base64.b64encode(table).decode() for position, table in entries.joined.items()}
            saved["preprocessing"] = entries.saved | {"joined": joined}
        if self.coded:
            saved["vocabularies"] = {name: values.to_pylist() for name, values in self.coded.items()}
        save_file(path, json.dumps(saved | {"checksum": digest(saved)}, allow_nan=False))

    def names(self, field: str) -> list[str]:
        """The names along a field's last axis, where it has any."""
        listed = {each["name"]: each["names"] for each in self.saved.get("fields", ())}
        return (self.saved["features"] if field == "x" else listed.get(field)) or []

    @property
    def state_key(self) -> str:
        """A hash of all that was fitted, and not of where it is kept."""
        coded = {
            name: [xxhash.xxh3_128_hexdigest(part.data) for part in text_arrays(values).values()]
            for name, values in self.coded.items()
        }
        fitted = [self.saved[key] for key in ("classes", "features", "normalizer")]
        spelling = {name: rule.na_is_a_value for name, rule in self.rules.items()}
        form = [self.saved["input"][key] for key in ("encoding", "shape", "index_base")]
        series = [self.series_names, self.grid.anchor if self.resample else None]
        return digest([fitted, [self.names(field.name) for field in self.fields], coded, spelling, form, series])

    @property
    def text_answer(self) -> str | None:
        """Where no number is predicted: the column whose last value tells a series' past from its `future`."""
        layout = self.layout
        return next(iter(layout.encoded_targets), layout.label) if layout.future and not layout.targets else None

    def with_room_for(self, items: Mapping[str, int]) -> "Recipe":
        """A recipe for sets that have more items than any in the source had."""
        wider = {name: count for name, count in items.items() if count > self.rules[name].most_items}
        if not wider:
            return self
        rules = dict(self.saved["input"]["rules"])
        rules |= {name: rules[name] | {"most_items": count} for name, count in wider.items()}
        return replace(self, saved=self.saved | {"input": self.saved["input"] | {"rules": rules}})

    def with_decimal(self, mark: str | None) -> "Recipe":
        def marked(saved: Facts) -> Facts:
            return saved | {"source": saved["source"] | {"decimal": mark}}

        if mark == self.source.decimal:
            return self
        entries = self.preprocessing and replace(self.preprocessing, saved=marked(self.preprocessing.saved))
        return Recipe(marked(self.saved), self.coded, entries)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.saved, self.coded, self.preprocessing)

    @cached_property
    def fields(self) -> list[Field]:
        return recorded_fields(self.saved, self.saved["dtype"])

    @cached_property
    def inputs(self) -> list[Field]:
        return [field for field in self.fields if field.is_input]

    @cached_property
    def layout(self) -> Layout:
        return Layout.from_json(self.saved["input"]["layout"])

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the inputs are made from, in the source's order. Empty where the features have no names."""
        return tuple((self.saved["input"]["encoding"] or {}).get("columns", ()))

    @cached_property
    def of_history(self) -> set[str]:
        """The columns that `[[history]]` makes. A key without a past leaves them missing, which is no fault."""
        return set(self.history.get("made", ()))

    @property
    def history(self) -> Facts:
        return dict(self.preprocessing.saved.get("history", {})) if self.preprocessing else {}

    @cached_property
    def hot(self) -> dict[str, list[str]]:
        """The vocabularies of the one-hot and multi-hot columns."""
        return dict((self.saved["input"]["encoding"] or {}).get("vocabularies", {}))

    @cached_property
    def vocabularies(self) -> dict[str, Any]:
        """The vocabularies of all the columns, as Arrow strings."""
        return {name: _as_arrow(values) for name, values in self.hot.items()} | dict(self.coded)

    @cached_property
    def spellings(self) -> Callable[[str], dict[object, str]]:
        """A function that gives a column's `unusual_spellings`."""
        return cache(lambda column: unusual_spellings(self.vocabularies[column]))

    @cached_property
    def moments(self) -> Callable[[str], dict[str, str]]:
        """A function that gives the values of a column of times, by their `moment`."""
        return cache(lambda column: {moment(text): text for text in self.vocabularies[column].to_pylist()})

    @cached_property
    def rules(self) -> dict[str, Column]:
        # Format 1 may record no rules. Only the columns of source.categorical had any.
        categorical = {"encode": "one-hot", "min_count": 0, "on_missing": self.saved["source"]["on_missing"]}
        rules = {name: categorical | {"na_is_a_value": "NA" in values} for name, values in self.hot.items()}
        rules = dict(self.saved["input"].get("rules", rules))
        if (time := self.layout.time_key) in rules and not rules[time].get("time_format"):
            rules[time] = rules[time] | {"time_format": self.saved["source"].get("time_format")}
        return {name: recorded(Column, rule) for name, rule in rules.items()}

    @cached_property
    def source(self) -> SourceToRead:
        """`[source]` as the parser needs it. Missing values are judged afterwards, by each column's own setting."""
        parsed = {
            name: recorded(
                Rule, {"encode": rule.encode, "time_format": rule.time_format or _day_month_order(rule.reading)}
            )
            for name, rule in self.rules.items()
        }
        unpivot = Unpivot(**wide) if (wide := self.saved["source"].get("unpivot")) else None
        typing = {key: self.saved["input"][key] for key in ("kinds", "spelt") if key in self.saved["input"]}
        if self.saved["input"].get("time_format") == COUNTER:  # a few of its numbers may look like months
            typing["time_format"] = COUNTER
        typing["is_of_format_2"] = self.saved["batchloom_transform"] < 3
        reading = {"on_missing": "keep", "columns": parsed, "unpivot": unpivot}
        return recorded(SourceToRead, self.saved["source"] | reading | typing)

    @property
    def spelt(self) -> tuple[str, ...]:
        """The columns whose numbers and flags are named as they are written, as all were up to format 2."""
        return tuple(self.saved["input"].get("spelt", self.layout.named))

    @property
    def on_missing(self) -> str:
        return str(self.saved["source"]["on_missing"])

    @cached_property
    def fills_forward(self) -> bool:
        return "forward" in (self.on_missing, *(rule.on_missing for rule in self.rules.values()))

    @cached_property
    def window(self) -> Window | None:
        return recorded(Window, self.saved["window"]) if self.saved["window"] else None

    @cached_property
    def resample(self) -> Resample | None:
        return recorded(Resample, self.saved["resample"]) if self.saved.get("resample") else None

    @property
    def series_names(self) -> list[str]:
        """The names of the series. Where several columns name one, `ITEM_SEPARATOR` joins their values."""
        return list(self.saved.get("series", ()))

    @cached_property
    def timing(self) -> Facts:
        if not self.saved.get("timing"):
            fix = (
                "Run the pipeline again: this version of format 1 does not record them."
                if self.window
                else "Add [window], or carry the columns with source.carry."
            )
            raise InputError(f"The store has no series and times of windows.\n{fix}")
        return dict(self.saved["timing"])

    @cached_property
    def grid(self) -> Grid:
        timing = self.saved.get("timing") or self.history or self.saved["input"]
        if "months" not in timing:
            return Grid(**timing.get("grid", {"zone": self.source.timezone}))
        # Format 2 knows months, and ticks in UTC.
        unit: Unit = "month-end" if timing["at_month_end"] else "month" if timing["months"] else "tick"
        step = timing["months"] * MONTH or self.saved["intervals"][-1]
        step, origin = (int(each) if each == int(each) else each for each in (step, timing.get("origin", 0)))
        return Grid(None, unit, step if self.resample else None, origin)

    @cached_property
    def clock(self) -> Clock:
        months = self.timing.get("months")
        return Clock(self.grid, np.array([float(months * MONTH)] if months else self.saved["intervals"]))

    @cached_property
    def computed(self) -> "Computed":
        # Imported here since it brings in Arrow, which a training job does without.
        from batchloom.core.transforms.computed import Computed

        server = self.preprocessing and self.preprocessing.without_functions.server
        reading, zone = self.saved["input"]["time_format"], self.grid.zone
        if not server:
            return Computed((), {}, {}, self.layout, self.source, reading, zone)
        source = self.source.model_copy(update={"timezone": server.source.timezone, "time": server.source.time})
        return Computed(server.steps, server.lookups, server.kinds, self.layout, source, reading, zone)

    @property
    def zones(self) -> dict[str, str | None]:
        return {name: rule.zone for name, rule in self.rules.items()}

    @cached_property
    def encodings(self) -> dict[str, Encoding]:
        """Each field's encoding. Features without names have none."""
        fields = [field for field in self.fields if field.kind == "targets" or (field.is_input and self.columns)]
        return {each.name: encoding_for(each, self.rules, self.hot, self.names(each.name)) for each in fields}

    @cached_property
    def normalizer(self) -> dict[str, Values]:
        saved = self.saved["normalizer"]
        return {name: np.array(saved[name], np.int64 if name.endswith("columns") else np.float64) for name in saved}

    @cached_property
    def transforms(self) -> dict[str, Transform]:
        return {
            field.name: Transform.of(field, self.normalizer, self.encodings.get(field.name), self.saved["threshold"])
            for field in self.fields
            if field.is_input or field.is_fitted
        }


def load_recipe(path: str | os.PathLike[str], functions: Functions | None = None) -> Recipe:
    """Load a saved transform, or the recipe of a store's latest version, of `store@version` or of `store@tag`."""
    location, _, name = os.fspath(path).rpartition("@")
    if location and "/" not in name and _is_a_store(location):
        return recipe_in(Store(open_folder(location)), name or None, functions)
    if _is_a_store(os.fspath(path)):
        return recipe_in(Store(open_folder(path)), None, functions)
    return _saved_recipe(path, functions)


def recipe_in(store: Store, name: str | None, functions: Functions | None = None) -> Recipe:
    """The recipe of a version, also of one that has been pruned."""
    try:
        return Recipe.of(store.open(name), functions)
    except (InputError, DamagedError):
        # While it is being pruned, it has not moved yet.
        for place in (store.folder, store.folder / PRUNED) if is_version(name) else ():
            with suppress(DamagedError):
                return Recipe.of(Group.open(place / str(name)), functions)
        raise


def _is_a_store(location: str) -> bool:
    with suppress(OSError, DamagedError):
        return location.endswith(".zarr") or "batchloom_format" in read_attributes(open_folder(location))
    return False


def _saved_recipe(path: str | os.PathLike[str], functions: Functions | None) -> Recipe:
    folder, name = os.path.split(os.fspath(path))
    try:
        saved = json.loads(open_folder(folder).read(name))
        saved_format = saved["batchloom_transform"]
    except OSError as error:
        raise InputError(f"{open_folder(path)} cannot be read: {error.strerror or error}.\nCheck the path.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{open_folder(path)} is not a saved transform.\nGive the file that `data.transform.save` wrote."
        ) from None
    if saved_format not in range(1, FORMAT + 1):
        raise InputError(
            f"{open_folder(path)} has transform format {saved_format}, and this batchloom knows only "
            f"formats up to {FORMAT}.\nUpgrade batchloom."
        )
    if saved.pop("checksum", None) != digest(saved):
        raise InputError(f"{open_folder(path)} was changed or damaged after it was saved.\nSave the transform again.")
    coded = {name: _as_arrow(values) for name, values in saved.pop("vocabularies", {}).items()}
    if not (entries := saved.pop("preprocessing", None)):
        return Recipe(saved, coded)
    joined = {position: base64.b64decode(text) for position, text in entries.pop("joined").items()}
    return Recipe(saved, coded, Preprocessing(entries, joined, dict(functions or {}), saved_format < 3))


def _day_month_order(reading: str | None) -> str | None:
    """The reading, if it fixes the order of day and month, which a few new dates often cannot tell."""
    return reading if reading and reading.endswith("-first") else None


def _as_json(array: Values) -> Any:
    """An array as lists with null for NaN, which JSON lacks. NumPy reads a null as NaN."""
    return np.where(np.isnan(array), np.array(None), array).tolist()


def _as_arrow(texts: list[str]) -> Any:
    import pyarrow as pa

    from batchloom.core.columns import arrow

    return arrow.strings(texts).cast(pa.large_string())
