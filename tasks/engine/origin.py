"""What a run's version is made from: for housekeeping to keep, and for a later plan to compare with."""

import time
from dataclasses import replace

from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import keys_for
from batchloom.core.settings import Pipeline
from batchloom.core.urls import without_any_secrets
from batchloom.storage.cache import Cache
from batchloom.storage.cache.fingerprints import memo_name
from batchloom.storage.cache.origins import Origin
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Facts
from batchloom.storage.versions import Store
from batchloom.tasks.context import Setup, Sizes
from batchloom.tasks.engine.basis import last_version, with_basis_and_keys
from batchloom.tasks.graph import Graph
from batchloom.tasks.runtime.choose import local_executor
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.source.survey import survey
from batchloom.tasks.source.types import Types, last_types, settled_types
from batchloom.tasks.table.parsed_files import find_parsed


def set_up(pipeline: Pipeline, cache: Cache, executor: Executor, sizes: Sizes, forced: bool = False) -> Setup:
    """Hash the files that may have changed, or under force all of them, and derive every stage's key."""
    store = Store(open_folder(str(pipeline.output.path)))
    version = last_version(store)
    last = last_types(pipeline, version)
    surveyed = survey(pipeline, replace(cache, trusts_stamps=not forced), executor, sizes, last.spelt)
    setup = Setup(pipeline, cache, store, sizes, surveyed, {}, last=version, types=Types(spelt=last.spelt))
    return with_types(with_basis_and_keys(setup), executor)


def with_types(setup: Setup, executor: Executor) -> Setup:
    """Once all the files are parsed, their columns have types. These may change the keys, of the files too."""
    pipeline, last = setup.pipeline, last_types(setup.pipeline, setup.last)
    last = replace(last, kinds=last.kinds | _fitted_kinds(setup))
    types = Types(spelt=tuple(sorted({*setup.types.spelt, *(setup.basis.spelt if setup.basis else ())})))
    if types.spelt == setup.types.spelt and None not in (files := find_parsed(setup)):
        types = settled_types(pipeline, [each for each in files if each], last, types.spelt)
    if types.spelt != setup.types.spelt:
        surveyed = survey(pipeline, setup.cache, executor, setup.sizes, types.spelt)
        setup = replace(setup, surveyed=surveyed, types=Types(spelt=types.spelt))
        return with_types(with_basis_and_keys(setup), executor)
    typed = replace(setup, types=types)
    return typed if types.kept == setup.types.kept else with_basis_and_keys(typed)


def _fitted_kinds(setup: Setup) -> dict[str, Kind]:
    """Those that the entries saw where `[fit]` takes its state from. Others would give `age // 10` other values."""
    if not (setup.basis and setup.basis.is_fit and (entries := setup.basis.recipe.preprocessing)):
        return {}
    kinds = dict(entries.saved["columns"])
    declared = keys_for(list(kinds), {key: rule for key, rule in setup.pipeline.columns.items() if rule.type})
    return {name: kind for name, kind in kinds.items() if name not in declared}


def origin_of(setup: Setup, now: float) -> Origin:
    pipeline, inside = setup.pipeline, f"{setup.cache.folder.location}/"
    ingredients = setup.surveyed[0].ingredients
    joined = [table for each in ingredients for table in each.files]
    files = [file for each in (*setup.surveyed, *joined) if not each.bundle for file in each.found.input.files]
    entries = {
        *(f"{stage.name}/{key}" for stage in Graph(pipeline).stages.values() for key in stage.cache_keys(setup)),
        *map(memo_name, files),
        *(file.location.removeprefix(inside) for file in files if file.location.startswith(inside)),
    }
    inputs: list[Facts] = [
        {"path": each.found.input.name, "subset": each.found.subset, "hash": each.hash, "key": each.key}
        | ({"bundle": each.bundle} if each.bundle else {})
        for each in setup.surveyed
    ]
    if ingredients:
        inputs[0]["ingredients"] = {each.name: each.hash for each in ingredients}
    settings = without_any_secrets(pipeline.model_dump(mode="json", exclude_defaults=True, exclude={"run", "schedule"}))
    return Origin(str(setup.store.folder), settings, inputs, setup.keys, sorted(entries), now)


def foresee(pipeline: Pipeline, sizes: Sizes) -> tuple[Origin, Setup]:
    """What a run would be made from. Changed files are hashed, and nothing is written."""
    setup = set_up(pipeline, Cache(open_folder(pipeline.run.cache), read_only=True), local_executor(pipeline), sizes)
    return origin_of(setup, time.time()), setup
