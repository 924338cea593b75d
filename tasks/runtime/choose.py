"""Where a run's tasks go: to the cluster that `run.scheduler` names, to the caller's own, or to threads."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_size
from batchloom.storage.fs import open_folder
from batchloom.storage.sources import File
from batchloom.tasks.runtime import resources
from batchloom.tasks.runtime.cluster import Cluster, active_client, make_way_for_tasks
from batchloom.tasks.runtime.cluster_executor import ClusterExecutor
from batchloom.tasks.runtime.executor import Executor, Progress
from batchloom.tasks.runtime.worker_checks import Capacity, Places


def local_executor(pipeline: Pipeline) -> Executor:
    run = pipeline.run
    memory = parse_size(run.memory) if run.memory else resources.free_memory() // 2
    return Executor(run.threads, memory, lambda *_: None)


class Executors:
    def __init__(self, pipeline: Pipeline, sample_files: Callable[[], list[File]]) -> None:
        """`sample_files`: some that a cluster's workers must be able to read."""
        self._pipeline, self._sample_files, self._here = pipeline, sample_files, local_executor(pipeline)
        self._budget = self._here.memory if pipeline.run.memory else None
        scheduler = pipeline.run.scheduler or active_client()
        self._cluster = Cluster(scheduler) if scheduler else None
        if scheduler:
            make_way_for_tasks()

    def reporting_to(self, progress: Progress) -> Executor:
        """The first call checks the cluster's workers."""
        here = replace(self._here, progress=progress)
        return ClusterExecutor.of(self._cluster, self._workers, self._budget, here) if self._cluster else here

    @cached_property
    def _workers(self) -> list[Capacity]:
        assert self._cluster
        locations = {"run.cache": self._pipeline.run.cache, "output.path": str(self._pipeline.output.path)}
        folders = {setting: open_folder(location) for setting, location in locations.items()}
        return self._cluster.check(Places(folders, self._sample_files()))
