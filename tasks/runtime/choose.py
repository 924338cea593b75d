"""Where a run's tasks go: to the cluster that `run.scheduler` names, to the caller's own, or to threads."""

from dataclasses import replace
from functools import cached_property

from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_size
from batchloom.storage.fs import open_folder
from batchloom.tasks.runtime import resources
from batchloom.tasks.runtime.cluster import Cluster, active_client
from batchloom.tasks.runtime.cluster_executor import ClusterPool
from batchloom.tasks.runtime.executor import Pool, Progress
from batchloom.tasks.runtime.worker_checks import Capacity, Places
from batchloom.tasks.stages import ingest


def local_pool(pipeline: Pipeline) -> Pool:
    run = pipeline.run
    memory = parse_size(run.memory) if run.memory else resources.free_memory() // 2
    return Pool(run.threads or resources.usable_cores(), memory, lambda *_: None)


class Pools:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline, self._here = pipeline, local_pool(pipeline)
        self._budget = self._here.memory if pipeline.run.memory else None
        scheduler = pipeline.run.scheduler or active_client()
        self._cluster = Cluster(scheduler) if scheduler else None

    def reporting_to(self, progress: Progress) -> Pool:
        """The first call checks the cluster's workers."""
        here = replace(self._here, progress=progress)
        return ClusterPool.of(self._cluster, self._workers, self._budget, here) if self._cluster else here

    @cached_property
    def _workers(self) -> list[Capacity]:
        assert self._cluster
        locations = {"run.cache": self._pipeline.run.cache, "output.path": str(self._pipeline.output.path)}
        one_of_each_subset = {found.subset: found.input.files[0] for found in ingest.find(self._pipeline)}
        folders = {setting: open_folder(location) for setting, location in locations.items()}
        return self._cluster.check(Places(folders, list(one_of_each_subset.values())))
