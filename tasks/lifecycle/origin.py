"""What a run's version is made from: for housekeeping to keep, and for a later plan to compare with."""

import time

from batchloom.core.settings import Pipeline
from batchloom.core.urls import without_any_secrets
from batchloom.storage.cache import Cache
from batchloom.storage.cache.fingerprints import memo_name
from batchloom.storage.cache.origins import Origin
from batchloom.storage.fs import open_folder
from batchloom.tasks.context import Sizes
from batchloom.tasks.graph import Graph
from batchloom.tasks.runtime.choose import local_pool
from batchloom.tasks.stages.ingest import Surveyed, key_of, survey


def origin_of(pipeline: Pipeline, cache: Cache, surveyed: list[Surveyed], keys: dict[str, str], now: float) -> Origin:
    files = [file for each in surveyed for file in each.found.input.files]
    inside = f"{cache.folder.location}/"
    entries = {
        *(f"ingest/{each.key}" for each in surveyed),
        *(f"{stage}/{key}" for stage, key in keys.items() if stage not in ("ingest", "write")),
        *map(memo_name, files),
        *(file.location.removeprefix(inside) for file in files if file.location.startswith(inside)),
    }
    inputs = [
        {"path": each.found.input.name, "subset": each.found.subset, "hash": each.hash, "key": each.key}
        for each in surveyed
    ]
    settings = without_any_secrets(pipeline.model_dump(mode="json", exclude_defaults=True, exclude={"run", "schedule"}))
    return Origin(str(open_folder(str(pipeline.output.path))), settings, inputs, keys, sorted(entries), now)


def foresee(pipeline: Pipeline, sizes: Sizes) -> tuple[Origin, list[Surveyed]]:
    """What a run would be made from. Changed files are hashed, and nothing is written."""
    cache = Cache(open_folder(pipeline.run.cache), read_only=True)
    surveyed = survey(pipeline, cache, local_pool(pipeline), sizes)
    return origin_of(pipeline, cache, surveyed, Graph(pipeline).keys(key_of(surveyed)), time.time()), surveyed
