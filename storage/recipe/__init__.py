"""All that a version has fitted, as the JSON that a transform is saved as. Serving and `[fit]` work from it."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from batchloom.core.columns.blocks import COUNTER, Layout
from batchloom.core.columns.roles import ROLES
from batchloom.core.columns.vocabulary import unusual_spellings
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
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Facts, Group, digest, read_attributes
from batchloom.storage.recipe.preprocessing import Functions, Preprocessing
from batchloom.storage.texts import read_texts, text_arrays
from batchloom.storage.versions import FORMAT, Store
from batchloom.storage.versions.pruned import PRUNED
from batchloom.storage.versions.root import is_version

if TYPE_CHECKING:
    from batchloom.core.transforms.computed import Computed

# Those that rows in memory need, and those that files need too. The others are in the layout.
_SOURCE_KEYS = ("missing", "on_missing", "decimal", "time_format", "century_start", "timezone", "unpivot")
_READING_KEYS = (
    *("format", "delimiter", "header", "header_rows", "skip_rows", "quoting", "escape", "encoding"),
    *("names", "sheet", "resize", "mode"),
)


def cardinalities(fields: Sequence[Field], facts: Facts) -> dict[str, int]:
    coded = dict.fromkeys(name for field in fields if field.kind == "codes" for name in field.columns)
    return {
        name: facts["text_columns"][name]["size"] + FIRST_CODE[facts["input"]["rules"][name]["encode"]]
        for name in coded
    }


@dataclass(frozen=True, repr=False)
class Recipe:
    saved: Facts
    large: Mapping[str, Any]
    """The vocabularies of codes, as Arrow strings. In a file they are lists among the rest."""
    preprocessing: Preprocessing | None = None

    @classmethod
    def of(cls, version: Group, functions: Functions | None = None) -> "Recipe":
        facts, pipeline = version.facts, version.facts["pipeline"]
        saved: Facts = {
            "batchloom_transform": facts.get("format", 1),
            "version": version.folder.location.rpartition("/")[2],
            **{
                key: facts[key]
                for key in ("classes", "features", "input", "fields", "text_columns", "timing")
                if key in facts
            },
            "source": {key: value for key, value in pipeline["source"].items() if key in _SOURCE_KEYS},
            "reading": {
                key: value
                for key, value in pipeline["source"].items()
                if key in _READING_KEYS and value != Source.model_fields[key].default
            },
            "window": pipeline.get("window"),
            "normalize": pipeline.get("normalize"),
            "threshold": pipeline.get("compress", {}).get("threshold"),
            "dtype": pipeline["output"]["dtype"],
            "normalizer": {name: _as_json(array) for name, array in version.read_group("normalizer").items()},
        }
        if "unpivot" in saved["source"]:  # its patterns pass over these
            written = (name for role in ROLES for name in np.ravel(pipeline["source"].get(role, [])).tolist())
            saved["source"]["ignore"] = [name for name in written if isinstance(name, str) and "*" not in name]
        if facts.get("timing"):
            names = read_texts(version, "series").to_pylist() if "series/offsets" in version else []
            saved |= {
                "series": names,
                "intervals": version.read("series/interval").tolist(),
                "resample": pipeline.get("resample"),
            }
        elif pipeline.get("history"):
            saved["resample"] = pipeline.get("resample")
        rules = facts["input"].get("rules", {})
        numbers = {
            name: facts["text_columns"][name]["number"] for name in rules if rules[name].get("encode") == "codes"
        }
        large = {name: read_texts(version, f"vocabularies/{number}") for name, number in numbers.items()}
        if preprocessing := Preprocessing.of(version, functions):
            saved["source"]["missing"] = []  # settled before the entries, so that a derived value is never a marker
        return cls(saved, large, preprocessing)

    @classmethod
    def from_json(cls, saved: Facts, functions: Functions | None = None) -> "Recipe":
        lists = saved.get("vocabularies", {})
        return cls(
            {key: saved[key] for key in saved if key not in ("vocabularies", "preprocessing")},
            {name: _as_arrow(lists[name]) for name in lists},
            Preprocessing.from_json(saved, functions),
        )

    def to_json(self) -> Facts:
        saved = self.saved | ({"preprocessing": self.preprocessing.to_json()} if self.preprocessing else {})
        return saved | (
            {"vocabularies": {name: own.to_pylist() for name, own in self.large.items()}} if self.large else {}
        )

    def names(self, field: str) -> list[str]:
        """Along a field's last axis, where it has any."""
        listed = {own["name"]: own["names"] for own in self.saved.get("fields", ())} | {"x": self.saved["features"]}
        return listed.get(field) or []

    @property
    def state_key(self) -> str:
        """A hash of all that was fitted, and not of where it is kept."""
        large = {
            name: [xxhash.xxh3_128_hexdigest(part.data) for part in text_arrays(values).values()]
            for name, values in self.large.items()
        }
        fitted = [self.saved[key] for key in ("classes", "features", "normalizer")]
        spelling = {name: rule.na_is_a_value for name, rule in self.rules.items()}
        form = [self.saved["input"][key] for key in ("encoding", "shape", "index_base")]
        series = [self.series_names, self.grid.anchor if self.resample else None]
        return digest([fitted, [self.names(field.name) for field in self.fields], large, spelling, form, series])

    @property
    def text_answer(self) -> str | None:
        """Where no number is predicted: the column whose last value tells a series' past from its `future`."""
        layout = self.layout
        return next(iter(layout.encoded_targets), layout.label) if layout.future and not layout.targets else None

    def with_room_for(self, items: Mapping[str, int]) -> "Recipe":
        """For sets that have more items than any in the source had."""
        wider = {name: count for name, count in items.items() if count > self.rules[name].most_items}
        if not wider:
            return self
        rules = dict(self.saved["input"]["rules"])
        rules |= {name: rules[name] | {"most_items": count} for name, count in wider.items()}
        return replace(self, saved=self.saved | {"input": self.saved["input"] | {"rules": rules}})

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.saved, self.large, self.preprocessing)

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
        """That the inputs are made from, in the source's order. Empty where the features have no names."""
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
        return dict((self.saved["input"]["encoding"] or {}).get("vocabularies", {}))

    @cached_property
    def vocabularies(self) -> dict[str, Any]:
        """All of them, as Arrow strings."""
        return {name: _as_arrow(values) for name, values in self.hot.items()} | dict(self.large)

    def spellings(self, column: str) -> dict[object, str]:
        if column not in self._spellings:
            self._spellings[column] = unusual_spellings(self.vocabularies[column])
        return self._spellings[column]

    @cached_property
    def _spellings(self) -> dict[str, dict[object, str]]:
        return {}

    @cached_property
    def rules(self) -> dict[str, Column]:
        # Format 1 may record none. Its only ones are those of source.categorical.
        categorical = {"encode": "one-hot", "min_count": 0, "on_missing": self.saved["source"]["on_missing"]}
        rules = {name: categorical | {"na_is_a_value": "NA" in values} for name, values in self.hot.items()}
        return {name: recorded(Column, rule) for name, rule in self.saved["input"].get("rules", rules).items()}

    @cached_property
    def source(self) -> SourceToRead:
        """As the parser needs it. Missing values are judged afterwards, each column by its own setting."""
        parsed = {
            name: recorded(Rule, {"encode": rule.encode, "time_format": rule.time_format or _certain(rule.reading)})
            for name, rule in self.rules.items()
        }
        unpivot = Unpivot(**own) if (own := self.saved["source"].get("unpivot")) else None
        typing = {key: self.saved["input"][key] for key in ("kinds", "spelt") if key in self.saved["input"]}
        if self.saved["input"].get("time_format") == COUNTER:  # a few of its numbers may look like months
            typing["time_format"] = COUNTER
        typing["is_of_format_2"] = self.saved["batchloom_transform"] < 3
        return recorded(
            SourceToRead, self.saved["source"] | {"on_missing": "keep", "columns": parsed, "unpivot": unpivot} | typing
        )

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
        """With `ITEM_SEPARATOR` between the values of several columns."""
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
        timing = self.saved.get("timing") or self.history or {}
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
        source = self.source.model_copy(update={"timezone": server.source.timezone})
        return Computed(server.steps, server.lookups, server.kinds, self.layout, source, reading, zone)

    @property
    def zones(self) -> dict[str, str | None]:
        return {name: rule.zone for name, rule in self.rules.items()}

    @cached_property
    def encodings(self) -> dict[str, Encoding]:
        """By field, but for features without names."""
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
    """From a saved transform, from a store's latest version, or from `store@version` or `store@tag`."""
    location, _, name = os.fspath(path).rpartition("@")
    if location and "/" not in name and _is_a_store(location):
        return recipe_in(Store(open_folder(location)), name or None, functions)
    if _is_a_store(os.fspath(path)):
        return recipe_in(Store(open_folder(path)), None, functions)
    return _saved_recipe(path, functions)


def recipe_in(store: Store, name: str | None, functions: Functions | None = None) -> Recipe:
    """Of a version, also of one that has been pruned."""
    try:
        return Recipe.of(store.open(name), functions)
    except (InputError, DamagedError):
        # While it is being pruned, it is still in the first place.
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
    return Recipe.from_json(saved, functions)


def _certain(reading: str | None) -> str | None:
    """A few new dates often cannot tell the day from the month, so they are read as the source's were."""
    return reading if reading and reading.endswith("-first") else None


def _as_json(array: Values) -> Any:
    """JSON has no NaN, and NumPy reads a null as one."""
    return np.where(np.isnan(array), np.array(None), array).tolist()


def _as_arrow(texts: list[str]) -> Any:
    import pyarrow as pa

    from batchloom.core.columns import arrow

    return arrow.strings(texts).cast(pa.large_string())
