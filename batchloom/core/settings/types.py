"""The base class of a pipeline's tables, and the types that a setting may have."""

import datetime
import json
import math
import os
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar, cast

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictFloat, StrictInt, StrictStr
from pydantic_core import PydanticKnownError

from batchloom.core import urls
from batchloom.core.errors import InputError
from batchloom.core.units import parse_duration, parse_size
from batchloom.core.wording import quoted


class UndeclaredSettingError(Exception):
    """A stage has read a setting that its key does not cover, so a change of it would leave the cache stale."""


class SettingsTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def with_only(self, values: Mapping[str, Any]) -> Self:
        """A copy that has the keys of `values`, and no others."""
        copy = self.model_copy()
        vars(copy).clear()
        vars(copy).update(values)
        return copy

    if not TYPE_CHECKING:  # which would take every name for a key

        def __getattr__(self, key):
            if key in type(self).model_fields:
                raise UndeclaredSettingError(f"{type(self).__name__}.{key} is not among the stage's `settings`.")
            return super().__getattr__(key)

        def model_dump(self, **options):
            for key in options.get("include") or type(self).model_fields:
                getattr(self, key)  # pydantic would leave out a key that is lacking
            return super().model_dump(**options)

    def _refuse_unless(self, applies: bool, keys: tuple[str, ...], needs: str) -> None:
        """Refuse `keys` that would have no effect. A key that only spells out its default asks for nothing."""
        for key in keys:
            if not applies and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} = {quoted(getattr(self, key))} has no effect without {needs}")


TableT = TypeVar("TableT", bound=SettingsTable)


def recorded(model: type[TableT], settings: Mapping[str, Any]) -> TableT:
    """Load a table that a store records. It is not checked again: a later release may have more keys and choices."""
    return cast(TableT, model.model_construct(**settings))


def plain(value: Any) -> Any:
    """Convert Python's spellings of a setting (tables, paths, tuples, NumPy numbers) to what TOML would give."""
    if isinstance(value, SettingsTable):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def one_of(names: Collection[str]) -> BeforeValidator:
    """A validator like `Literal`, for names that are registered elsewhere."""

    def check(name: object) -> object:
        if not isinstance(name, str) or name not in names:
            raise PydanticKnownError("literal_error", {"expected": ", ".join(map(repr, names))})
        return name

    return BeforeValidator(check)


def parsed_by(parse: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        parse(text)
        return text

    return AfterValidator(check)


def _column(value: object) -> object:
    if isinstance(value, str) or (type(value) is int and value >= 0):
        return value
    raise ValueError("must be a column's name or its position, counted from 0")


def _one_or_several(value: object) -> object:
    columns = [_column(each) for each in (value if isinstance(value, list) and value else [value])]
    return columns[0] if len(columns) == 1 else columns


def _address(text: str) -> str:
    if text.rpartition(":")[2].isdigit() or urls.is_url(text):
        return text
    raise ValueError('must be an address, such as "tcp://host:8786"')


def _storage_options(options: object) -> object:
    """Check the options here, since pydantic's complaint would show their value, which may be a secret."""
    with suppress(TypeError, ValueError):
        if options is None or isinstance(options, dict):
            return json.loads(json.dumps(options))
    raise InputError("storage_options must be a table of plain values.\nWrite it as in { anon = true }.")


def _weights(mix: object) -> object:
    return {str(name): weight for name, weight in mix.items()} if isinstance(mix, Mapping) else mix


def _marker(value: object) -> object:
    """Write an infinity or NaN as text, since JSON has neither. A marker matches a number however it is spelled."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _bound(value: object) -> object:
    """Write an open end as the largest float, since JSON has no infinity."""
    return math.copysign(sys.float_info.max, value) if isinstance(value, float) and math.isinf(value) else value


def _spellings(classes: object) -> object:
    """Turn the classes that are given as numbers or flags into text."""
    if isinstance(classes, list):
        return [_spellings(each) for each in classes]
    if isinstance(classes, Mapping):
        return {_spellings(name): _spellings(spellings) for name, spellings in classes.items()}
    return quoted(classes) if isinstance(classes, bool | int | float) else classes


def date_as_text(value: object) -> object:
    return value.isoformat() if isinstance(value, datetime.date) else value


Item = TypeVar("Item")
OneOrMore = Annotated[tuple[Item, ...], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
ColumnRef = Annotated[StrictStr | StrictInt, BeforeValidator(_column)]
ColumnRefs = Annotated[StrictStr | StrictInt | tuple[ColumnRef, ...], BeforeValidator(_one_or_several)]
"""One column as a plain value, or several as a tuple."""
Marker = Annotated[StrictStr | StrictInt | StrictFloat, BeforeValidator(_marker)]
Count = Annotated[StrictInt, Field(ge=1, lt=2**40)]
Natural = Annotated[StrictInt, Field(ge=0, lt=2**63)]
Number = Annotated[StrictFloat, Field(allow_inf_nan=False)]
Bound = Annotated[Number, BeforeValidator(_bound)]
Positive = Annotated[Number, Field(gt=0)]
Moment = Annotated[StrictStr | StrictInt | Number, BeforeValidator(date_as_text)]
Location = Annotated[StrictStr, Field(min_length=1)]
Duration = Annotated[StrictStr, parsed_by(parse_duration)]
Size = Annotated[StrictStr, parsed_by(parse_size)]
Share = Annotated[StrictFloat, Field(ge=0, lt=1)]
Weights = Annotated[dict[str, Positive], BeforeValidator(_weights)]
Classes = Annotated[tuple[StrictStr, ...] | dict[StrictStr, OneOrMore[StrictStr]], BeforeValidator(_spellings)]
StorageOptions = Annotated[dict[str, Any] | None, BeforeValidator(_storage_options), Field(repr=False)]
"""Loading a pipeline moves these options into its URLs, so no cache key or store is made with them."""
Address = Annotated[StrictStr, AfterValidator(_address)]
