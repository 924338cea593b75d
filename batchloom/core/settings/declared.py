"""The part of a pipeline that a stage declares. The stage is given that part, and its key hashes the same part.

A declaration is a tuple of these:

    "seed", "window", "window.length"   a setting or a table, by its dotted name
    "columns.*.scale"                   a key of every rule
    "[compress]"                        only whether the pipeline has the table
    needs_order                         only the result of a function that is `@derived`
    only_if(condition, "seed")          any of these, where the condition holds for the pipeline
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

from batchloom.core.settings import Pipeline
from batchloom.core.settings.preprocess import split_call
from batchloom.core.settings.types import SettingsTable
from batchloom.core.urls import is_url

Result = TypeVar("Result")
Setting: TypeAlias = "str | Callable[[Pipeline], object] | _Conditional"
Settings: TypeAlias = tuple[Setting, ...]

_RESULTS = "_derived"
_LOCATIONS = ("path", "join", "query", "database", "storage_options")
_UNORDERED = ("columns", "mix", "fill", "args", "source")  # in any other table, as in `derive`, the order counts


class _Conditional(NamedTuple):
    condition: Callable[[Pipeline], object]
    settings: Settings


def only_if(condition: Callable[[Pipeline], object], *settings: Setting) -> Setting:
    return _Conditional(condition, settings)


def all_but(name: str, table: type[SettingsTable], *keys: str) -> Settings:
    """The dotted names of all of a table's keys but `keys`."""
    return tuple(f"{name}.{key}" for key in table.model_fields if key not in keys)


def derived(function: Callable[[Pipeline], Result]) -> Callable[[Pipeline], Result]:
    """Let a stage declare a function of the pipeline, in place of all the settings that the function reads."""

    @functools.wraps(function)
    def result(pipeline: Pipeline) -> Result:
        known = vars(pipeline).get(_RESULTS, {})
        return cast(Result, known[_name(function)]) if _name(function) in known else function(pipeline)

    return result


def declared_part(pipeline: Pipeline, settings: Iterable[Setting]) -> Pipeline:
    """A pipeline that lacks all other settings. To read one of them is an `UndeclaredSettingError`."""
    applying = list(_applying(pipeline, settings))
    paths = [_path(each) for each in applying if isinstance(each, str)]
    part: Pipeline = _select(pipeline, paths)
    vars(part)[_RESULTS] = {_name(each): each(pipeline) for each in applying if callable(each)}
    return part


def keyed_part(pipeline: Pipeline, settings: Iterable[Setting]) -> object:
    """The `declared_part` as JSON. It leaves out where files lie, since they enter a key by their content."""
    part = dict(vars(declared_part(pipeline, settings)))
    results = list(part.pop(_RESULTS).values())
    return [{key: _as_json(value, key) for key, value in part.items()}, _as_json(results, "")]


def _name(function: Callable[..., object]) -> str:
    return f"{function.__module__}.{function.__qualname__}"


def _applying(pipeline: Pipeline, settings: Iterable[Setting]) -> Iterator[str | Callable[[Pipeline], object]]:
    for setting in settings:
        if not isinstance(setting, _Conditional):
            yield setting
        elif setting.condition(pipeline):
            yield from _applying(pipeline, setting.settings)


def _path(name: str) -> list[str]:
    """The keys that lead to a setting. `[table]` ends in a key that no table has, and so selects none of its keys."""
    return [name.strip("[]"), ""] if name.startswith("[") else name.split(".")


def _select(value: Any, paths: list[list[str]]) -> Any:
    if [] in paths:
        return value
    if isinstance(value, tuple):
        return tuple(_select(entry, paths) for entry in value)
    if isinstance(value, dict):
        return {key: _select(rule, [path[1:] for path in paths]) for key, rule in value.items()}
    if isinstance(value, SettingsTable):
        below: dict[str, list[list[str]]] = {}
        for key, *rest in paths:
            below.setdefault(key, []).append(rest)
        return value.with_only({key: _select(item, below[key]) for key, item in vars(value).items() if key in below})
    return value


def _as_json(value: Any, key: str) -> object:
    if isinstance(value, SettingsTable):
        return {name: _as_json(item, name) for name, item in vars(value).items() if name not in _LOCATIONS}
    if isinstance(value, dict):
        items = {name: _as_json(item, "") for name, item in value.items()}
        return items if key in _UNORDERED else list(items.items())
    if isinstance(value, list | tuple):
        return [_as_json(item, key) for item in value]
    if key == "call" and value:
        return split_call(value)[1]
    is_file = key in ("label", "target") and isinstance(value, str) and (value.startswith("/") or is_url(value))
    return "/" if is_file else value
