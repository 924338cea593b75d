"""Where a run's tasks go: to the cluster that `run.scheduler` names, to the caller's own, or to threads."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_size
from batchloom.storage.fs import open_folder, open_private
from batchloom.storage.sources import File
from batchloom.tasks.runtime import resources
from batchloom.tasks.runtime.executor import Executor, Progress

if TYPE_CHECKING:
    from batchloom.tasks.runtime.cluster import Cluster
    from batchloom.tasks.runtime.workers import Capacity


def local_executor(pipeline: Pipeline) -> Executor:
    run = pipeline.run
    memory = parse_size(run.memory) if run.memory else resources.free_memory() // 2
    return Executor(run.threads, memory, lambda *_: None)


class Executors:
    """Makes each stage's executor: on the run's cluster if it has one, and else on threads."""

    def __init__(self, pipeline: Pipeline, sample_files: Callable[[], list[File]]) -> None:
        """`sample_files` gives some files of the source, which a cluster's workers must be able to read."""
        self._pipeline, self._sample_files, self._here = pipeline, sample_files, local_executor(pipeline)
        self._budget = self._here.memory if pipeline.run.memory else None
        self._cluster: Cluster | None = None
        # A run on threads imports nothing of clusters, which bring in asyncio. Whoever has a client has the package.
        if pipeline.run.scheduler or "distributed" in sys.modules:
            from batchloom.tasks.runtime.cluster import cluster_at

            self._cluster = cluster_at(pipeline.run.scheduler)

    def reporting_to(self, progress: Progress) -> Executor:
        """An executor that reports its progress. The first call checks the cluster's workers."""
        here = replace(self._here, progress=progress)
        if self._cluster is None:
            return here
        from batchloom.tasks.runtime.cluster import ClusterExecutor

        return ClusterExecutor.of(self._cluster, self._workers, self._budget, here)

    @cached_property
    def _workers(self) -> list["Capacity"]:
        from batchloom.tasks.runtime.workers import Probe

        assert self._cluster
        cache, output = open_private(self._pipeline.run.cache), open_folder(str(self._pipeline.output.path))
        return self._cluster.check(Probe({"run.cache": cache, "output.path": output}, self._sample_files()))
