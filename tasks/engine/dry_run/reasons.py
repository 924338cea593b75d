"""Why a stage will run: which files or settings differ from those of the run before."""

import os
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.declared import keyed_part
from batchloom.core.settings.types import SettingsTable
from batchloom.core.wording import listed, quoted
from batchloom.storage.cache.origins import Origin
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Setup
from batchloom.tasks.graph import Graph
from batchloom.tasks.stage import AnyStage, FileStage

_MOST_NAMED = 3
_READ_BY = ("source", "columns")
_LOST = "its result is missing or damaged"


def why(stage: AnyStage, setup: Setup, now: Origin, before: Origin | None) -> str:
    if not stage.shapes_data:
        return "the version is new"
    if before is None:
        return "the cache knows no earlier run"
    if stage.label not in before.keys:
        return "the last run had no such stage"
    if not isinstance(stage, FileStage) and before.keys[stage.label] == now.keys[stage.label]:
        return _LOST
    with suppress(InputError):
        old, new = Pipeline(**before.settings), Pipeline(**now.settings)
        causes = _changed_settings(stage, old, new)
        if isinstance(stage, FileStage):
            lacking = [each for each, found in zip(now.inputs, stage.find_each(setup), strict=True) if found is None]
            if stage.reads:
                return "; ".join(causes + _changed_ingredients(now, before)) or _files_to_redo(
                    stage, lacking, now, before
                )
            return "; ".join(causes) or _unparsed_files(lacking, before, old, new)
        if causes := causes + _changed_inputs(stage.label, now, before, Graph(old), Graph(new)):
            return "; ".join(causes)
    if stage.takes_the_fit and setup.basis:
        return f"{'[fit] takes the state' if setup.basis.is_fit else 'it keeps the numbers'} of {setup.basis.name}"
    if stage.takes_the_subsets and setup.subsets_from:
        return "it keeps the subsets of the last version"
    return "the last run was by another release of batchloom"


def _changed_ingredients(now: Origin, before: Origin) -> list[str]:
    """The joined tables and the files of functions that are not what they were."""
    hashes, earlier = (origin.inputs[0].get("ingredients", {}) for origin in (now, before))
    return [f"{_files([path])} changed" for path in hashes if earlier.get(path, hashes[path]) != hashes[path]] or [
        f"{_files([path])} is new" for path in hashes if hashes[path] not in earlier.values()
    ]


def _files_to_redo(stage: FileStage, lacking: list[Facts], now: Origin, before: Origin) -> str:
    """Why a stage that works on the parsed files must redo some, though its settings are as they were."""
    keys = {each["key"] for each in before.inputs}
    parsed_anew = [each["path"] for each in lacking if each["key"] not in keys]
    others = [each["path"] for each in lacking if each["key"] in keys]
    has_same_files = keys == {each["key"] for each in now.inputs}
    cause = "no longer cached" if has_same_files else "a column's type has changed for"
    told = {f"follows {stage.reads[0]}": parsed_anew, cause: others}
    return "; ".join(f"{cause}: {_files(paths)}" for cause, paths in told.items() if paths)


def _unparsed_files(unparsed: list[Facts], before: Origin, old: Pipeline, new: Pipeline) -> str:
    paths, hashes, keys = ({each[field] for each in before.inputs} for field in ("path", "hash", "key"))
    settings = [
        _described(path, old, new) for path in _differing_paths(old, new) if path[0] in _READ_BY and path[-1] != "path"
    ]
    if bool(old.preprocess) != bool(new.preprocess):
        settings = [f"[[preprocess]] is {'new' if new.preprocess else 'gone'}"]
    elif old.preprocess != new.preprocess and not settings:
        settings = ["[[preprocess]] reads other columns"]
    elif old.history != new.history and not settings:
        settings = ["[[history]] reads other columns"]
    bundles = {each.get("bundle") for each in before.inputs}
    by_cause: dict[str, list[str]] = {}
    for each in unparsed:
        if each["key"] in keys:
            cause = "no longer cached" if each.get("bundle") in bundles else "bundled with other small files"
        elif each["hash"] in hashes:
            cause = f"read differently ({', '.join(settings)})" if settings else "read differently"
        else:
            cause = "changed" if each["path"] in paths else "new"
        by_cause.setdefault(cause, []).append(each["path"])
    return "; ".join(f"{cause}: {_files(files)}" for cause, files in by_cause.items())


def _changed_settings(stage: AnyStage, old: Pipeline, new: Pipeline) -> list[str]:
    """The settings that make the stage run: those whose old value, put back, would change its key."""
    keyed = keyed_part(stage.in_fold(new), stage.settings)

    def differs(pipeline: Pipeline) -> bool:
        return not stage.wanted(pipeline) or keyed_part(stage.in_fold(pipeline), stage.settings) != keyed

    if not differs(old):
        return []
    blamed = [path for path in _differing_paths(old, new) if differs(_replaced(new, path, _at(old, path)))]
    return [_described(path, old, new) for path in blamed] or ["its settings changed"]


def _changed_inputs(stage: str, now: Origin, before: Origin, old: Graph, new: Graph) -> list[str]:
    changed = [other for other in new.reads(stage) if now.keys[other] != before.keys.get(other)]
    changed = [other for other in changed if new.stages[other].shapes_data]
    if any(isinstance(new.stages[other], FileStage) for other in changed):
        paths, hashes = ({each[field] for each in now.inputs} for field in ("path", "hash"))
        removed = [each["path"] for each in before.inputs if each["path"] not in paths and each["hash"] not in hashes]
        return [f"removed: {_files(removed)}" if removed else "the parsed files changed"]
    nearest = [other for other in changed if not any(other in new.ancestors(later) for later in changed)]
    dropped = [f"{other} no longer runs" for other in old.reads(stage) if other not in new.names]
    return dropped + ([f"follows {', '.join(nearest)}"] if nearest else [])


def _differing_paths(old: SettingsTable, new: SettingsTable) -> list[tuple[str, ...]]:
    paths: list[tuple[str, ...]] = []
    for name in type(new).model_fields:
        before, now = getattr(old, name), getattr(new, name)
        if isinstance(before, SettingsTable) and type(before) is type(now):
            paths += [(name, *rest) for rest in _differing_paths(before, now)]
        elif before != now:
            paths.append((name,))
    return paths


def _at(table: Any, path: tuple[str, ...]) -> Any:
    return _at(getattr(table, path[0]), path[1:]) if path else table


def _replaced(table: Any, path: tuple[str, ...], value: Any) -> Any:
    return table.model_copy(update={path[0]: _replaced(getattr(table, path[0]), path[1:], value)}) if path else value


def _described(path: tuple[str, ...], old: SettingsTable, new: SettingsTable) -> str:
    before, now, name = _at(old, path), _at(new, path), ".".join(path)
    if path in (("preprocess",), ("history",)):
        pairs = enumerate(zip_longest(before, now))
        return ", ".join(
            filter(None, (_described_entry(f"[[{name}]] entry {position + 1}", *pair) for position, pair in pairs))
        )
    if isinstance(before, dict) and any(isinstance(rule, SettingsTable) for rule in (before | now).values()):
        return (
            f"[{name}] differs for {listed([quoted(key) for key in before | now if before.get(key) != now.get(key)])}"
        )
    if isinstance(before, SettingsTable) or isinstance(now, SettingsTable):
        return f"[{name}] is {'new' if isinstance(now, SettingsTable) else 'gone'}"
    return f"{name} = {_value(now)}, was {_value(before)}"


def _described_entry(place: str, before: SettingsTable | None, now: SettingsTable | None) -> str | None:
    if before is None or now is None:
        return f"{place} is {'new' if now else 'gone'}"
    told = [_described(path, before, now) for path in _differing_paths(before, now)]
    return f"{place}: {', '.join(told)}" if told else None


def _value(value: object) -> str:
    return "unset" if value is None else quoted(value)


def _files(paths: list[str]) -> str:
    return listed([os.path.basename(path) for path in paths], _MOST_NAMED)
