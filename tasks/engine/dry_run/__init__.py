"""What a run would do, and why, and what it would need. No stage is computed and nothing is written."""

import tempfile
from contextlib import suppress
from dataclasses import dataclass, replace

from batchloom.core.errors import DamagedError
from batchloom.core.settings import Pipeline
from batchloom.plans.planner import SCRATCH_BYTES, most_whole
from batchloom.storage.cache import Cache
from batchloom.storage.cache.origins import Origin, Origins
from batchloom.storage.fs import space
from batchloom.storage.groups import Facts, Group
from batchloom.storage.versions import Store
from batchloom.tasks.context import Sizes
from batchloom.tasks.engine.dry_run.reasons import why
from batchloom.tasks.engine.preflight import count_result, preflight, with_result, without_spooled_names
from batchloom.tasks.engine.setting_up import foresee
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.graph import Graph
from batchloom.tasks.runtime.choose import local_executor

_SAMPLE_ROWS = 1000
_PLAN_BYTES = 40  # of memory for each example, while plans are whole
_WORKING_COPIES = 2  # the mover holds rows that fit, and about as much again in its tasks


@dataclass(frozen=True)
class Needs:
    rows: int
    examples: int
    cache_bytes: int
    store_bytes: int
    """The size of the new version, before compression."""
    scratch_bytes: int
    """Room in the cache that is given back as the version is written."""
    data_memory: int
    plan_memory: int
    rows_estimated: bool
    estimated: bool
    """Whether the number of examples is an estimate."""
    may_oversample: bool
    may_widen: bool
    may_add_columns: bool
    plan_scratch_bytes: int
    """Room in the cache that one stage at a time needs, where plans are too long for memory."""

    @classmethod
    def of(cls, estimate: Estimate, runs: bool, chunk_bytes: int) -> "Needs":
        items = max(estimate.examples, estimate.rows) * runs
        is_whole = items <= most_whole(estimate.budget, chunk_bytes)
        data_memory = min(estimate.budget, _WORKING_COPIES * estimate.moved_bytes) if is_whole else estimate.budget
        counts = ("rows", "examples", "cache_bytes", "store_bytes", "scratch_bytes")
        flags = ("rows_estimated", "may_oversample", "may_widen", "may_add_columns")
        return cls(
            **{name: round(getattr(estimate, name)) for name in counts},
            **{name: getattr(estimate, name) for name in flags},
            estimated=estimate.rows_estimated or estimate.examples_estimated,
            data_memory=round(data_memory),
            plan_memory=round(items * _PLAN_BYTES) if is_whole else 0,
            plan_scratch_bytes=0 if is_whole else round(items * SCRATCH_BYTES),
        )


@dataclass(frozen=True)
class FoldNeeds:
    examples: int
    """The examples that the fold stores besides the version's own."""
    store_bytes: int
    """The fold's part of `Needs.store_bytes`."""


@dataclass(frozen=True)
class Disk:
    holds: str
    needed: int
    """The bytes that the run takes of this disk at its peak."""
    free: int | None


@dataclass(frozen=True)
class DryRun:
    version: str | None
    """The version that the run would publish. None where that depends on the result of a query."""
    is_latest: bool
    stages: dict[str, str | None]
    """Why each stage will run, or None where it is cached."""
    files: int
    files_to_parse: int
    needs: Needs
    disks: list[Disk]
    budget: int
    folds: list[FoldNeeds]
    held: str | None
    """The version that a rollback holds as the latest."""


def plan(pipeline: Pipeline, sizes: Sizes | None = None) -> DryRun:
    sizes = sizes or Sizes()
    if pipeline.source.query is None:
        return _plan(pipeline, sizes)
    # The rows stay in the database, but for a few that show the columns.
    with tempfile.TemporaryDirectory(prefix="batchloom-plan-") as folder:
        aside = pipeline.model_copy(update={"run": pipeline.run.model_copy(update={"cache": folder})})
        sample = with_result(aside, _SAMPLE_ROWS)
        growth = max(1, count_result(pipeline) / _SAMPLE_ROWS)
        with without_spooled_names(sample):
            planned = _plan(sample.model_copy(update={"run": pipeline.run}), sizes, growth)
    stages: dict[str, str | None] = dict.fromkeys(planned.stages, "unless the query's result is as it was")
    return replace(planned, version=None, is_latest=False, stages=stages)


def _plan(pipeline: Pipeline, sizes: Sizes, growth: float | None = None) -> DryRun:
    """Plan a run on files. With `growth` they are a sample of so many times as much, and nothing counts as cached."""
    preflight(pipeline, sizes)
    origin, setup = foresee(pipeline, sizes)
    cache, store = setup.cache, setup.store
    before = _run_before(Origins(cache, store), origin, store.newest())
    estimate = Estimate(local_executor(pipeline).memory, _last_version(store))
    stages: dict[str, str | None] = {}
    graph = Graph(pipeline)
    divided = {stage.name for stage in graph.stages.values() if stage.fold is not None}
    of_folds: list[Estimate] = []
    for name, stage in graph.stages.items():
        if name in divided and not of_folds:
            of_folds = [estimate.for_a_fold() for _ in range(graph.folds)]
        refined, seen = estimate if stage.fold is None else of_folds[stage.fold], stage.seen(setup)
        found = None if growth else stage.find(seen)
        stage.refine(refined, seen, found if isinstance(found, Group) else None)
        if growth and name == graph.names[0]:
            refined.multiply(growth)
        stages[name] = why(stage, seen, origin, before) if found is None else None
        if found is None:
            stage.needs(refined, seen.pipeline)
    for fold in of_folds:
        estimate.add_needs_of(fold)

    needs = Needs.of(estimate, any(stages.values()), sizes.chunk_bytes)
    folds = [FoldNeeds(round(fold.examples), round(fold.store_bytes)) for fold in of_folds]
    is_latest, files = store.is_up_to_date(origin.version), len(setup.surveyed)
    disks, to_parse, held = _disks(cache, store, needs), estimate.files_to_parse, store.held()
    return DryRun(origin.version, is_latest, stages, files, to_parse, needs, disks, estimate.budget, folds, held)


def _run_before(origins: Origins, now: Origin, latest: str | None) -> Origin | None:
    """The run to compare with: one that was to make the same version, else the latest version's, else the last."""
    for version in filter(None, (now.version, latest)):
        if origin := origins.read(origins.name_of(version)):
            return origin
    return max(filter(None, map(origins.read, origins.own_names())), key=lambda origin: origin.time, default=None)


def _last_version(store: Store) -> Facts | None:
    with suppress(DamagedError):
        return store.open().facts if store.latest() else None
    return None


def _disks(cache: Cache, store: Store, needs: Needs) -> list[Disk]:
    in_cache, free = needs.cache_bytes + needs.plan_scratch_bytes, space.free_bytes(cache.folder)
    if space.on_one_disk(cache.folder, store.folder):
        return [Disk("the cache and the store", in_cache + max(needs.scratch_bytes, needs.store_bytes), free)]
    of_store = Disk("the store", needs.store_bytes, space.free_bytes(store.folder))
    return [Disk("the cache", in_cache + needs.scratch_bytes, free), of_store]
