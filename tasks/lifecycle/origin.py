"""What a run's version is made from: for housekeeping to keep, and for a later plan to compare with."""

import time
from dataclasses import replace

from batchloom.core.settings import Pipeline
from batchloom.core.urls import without_any_secrets
from batchloom.storage.cache import Cache
from batchloom.storage.cache.fingerprints import memo_name
from batchloom.storage.cache.origins import Origin
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Facts
from batchloom.storage.versions import Store
from batchloom.tasks.context import Setup, Sizes
from batchloom.tasks.graph import Graph
from batchloom.tasks.lifecycle.basis import with_basis_and_keys
from batchloom.tasks.runtime.choose import local_executor
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.survey import survey


def set_up(pipeline: Pipeline, cache: Cache, executor: Executor, sizes: Sizes, forced: bool = False) -> Setup:
    """Hash the files that may have changed, or under force all of them, and derive every stage's key."""
    store = Store(open_folder(str(pipeline.output.path)))
    surveyed = survey(pipeline, replace(cache, trusts_stamps=not forced), executor, sizes)
    return with_basis_and_keys(Setup(pipeline, cache, store, sizes, surveyed, {}))


def origin_of(setup: Setup, now: float) -> Origin:
    pipeline, inside = setup.pipeline, f"{setup.cache.folder.location}/"
    ingredients = setup.surveyed[0].ingredients
    joined = [table for each in ingredients for table in each.files]
    files = [file for each in (*setup.surveyed, *joined) if not each.bundle for file in each.found.input.files]
    entries = {
        *(f"{stage.kind}/{key}" for stage in Graph(pipeline).stages.values() for key in stage.cache_keys(setup)),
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
