"""What a run would do, and why, and what it would need. No stage is computed and nothing is written."""

from contextlib import suppress
from dataclasses import dataclass

from batchloom.core.errors import DamagedError
from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_size
from batchloom.storage.cache import Cache
from batchloom.storage.cache.origins import Origin, Origins
from batchloom.storage.fs import open_folder, space
from batchloom.storage.groups import Facts, Group
from batchloom.storage.versions import Store
from batchloom.tasks.context import Sizes
from batchloom.tasks.dry_run.needs import Needs, needs_of
from batchloom.tasks.dry_run.reasons import why
from batchloom.tasks.lifecycle.origin import foresee
from batchloom.tasks.preflight import preflight
from batchloom.tasks.runtime import resources
from batchloom.tasks.stages.ingest import find_parsed
from batchloom.tasks.stages.ingest.volume import Volume, counted_volume, estimated_volume


@dataclass(frozen=True)
class Disk:
    holds: str
    needed: int
    """At the run's peak."""
    free: int | None


@dataclass(frozen=True)
class Plan:
    version: str
    is_latest: bool
    stages: dict[str, str | None]
    """Why each will run, or None where it is cached."""
    files: int
    files_to_parse: int
    needs: Needs
    disks: list[Disk]
    budget: int


def plan(pipeline: Pipeline, sizes: Sizes | None = None) -> Plan:
    sizes = sizes or Sizes()
    preflight(pipeline, sizes)
    cache, store = Cache(open_folder(pipeline.run.cache)), Store(open_folder(str(pipeline.output.path)))
    origin, surveyed = foresee(pipeline, sizes)
    parsed = cache.folder.overlapping(lambda each: find_parsed(cache, each), surveyed)
    new = [number for number, found in enumerate(parsed) if found is None]

    places = {name: cache.entry(name, key) for name, key in origin.keys.items() if name != "ingest"}
    places["write"] = store.folder / origin.version
    cached = {name: group for name, place in places.items() if (group := Group.find(place))}
    to_run = (places.keys() - cached.keys()) | ({"ingest"} if new else set())
    before, unparsed = _run_before(Origins(cache, store), origin, store.latest()), [origin.inputs[at] for at in new]
    stages = {name: why(name, origin, before, unparsed) if name in to_run else None for name in origin.keys}

    budget = parse_size(pipeline.run.memory) if pipeline.run.memory else resources.free_memory() // 2
    counted = sum((counted_volume(found) for found in parsed if found), Volume())
    estimated = estimated_volume([(surveyed[at].found.input, surveyed[at].found.source) for at in new])
    needs = needs_of(pipeline, counted, estimated, cached, to_run, _last_version(store), budget)
    is_latest = store.latest() == origin.version
    return Plan(origin.version, is_latest, stages, len(surveyed), len(new), needs, _disks(cache, store, needs), budget)


def _run_before(origins: Origins, now: Origin, latest: str | None) -> Origin | None:
    """One that was to make the same version, else the latest version's, else the last that failed."""
    for version in filter(None, (now.version, latest)):
        if origin := origins.read(origins.name_of(version)):
            return origin
    return max(filter(None, map(origins.read, origins.own_names())), key=lambda origin: origin.time, default=None)


def _last_version(store: Store) -> Facts | None:
    with suppress(DamagedError):
        return store.open().facts if store.latest() else None
    return None


def _disks(cache: Cache, store: Store, needs: Needs) -> list[Disk]:
    if space.on_one_disk(cache.folder, store.folder):
        peak = needs.cache_bytes + max(needs.scratch_bytes, needs.store_bytes)
        return [Disk("the cache and the store", peak, space.free_bytes(cache.folder))]
    return [
        Disk("the cache", needs.cache_bytes + needs.scratch_bytes, space.free_bytes(cache.folder)),
        Disk("the store", needs.store_bytes, space.free_bytes(store.folder)),
    ]
