"""The same graphs on a `distributed` cluster. Only descriptions of work pass through the driver and the scheduler."""

import asyncio
import queue
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from batchloom.tasks.runtime import worker_checks
from batchloom.tasks.runtime.cluster import STOP_SECONDS, Cluster, patience
from batchloom.tasks.runtime.cluster_work import Call, Work, packed, stop
from batchloom.tasks.runtime.executor import Executor, Item, Progress, Result, Shared, task_graph

_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class ClusterExecutor(Executor):
    """`threads` and `memory` are those of all workers together."""

    cluster: Cluster
    worker_memory: int
    driver: Executor

    @classmethod
    def of(
        cls, cluster: Cluster, workers: Sequence[worker_checks.Capacity], budget: int | None, driver: Executor
    ) -> "ClusterExecutor":
        """The budget is each worker's. Any task may land on any worker, so the smallest sets the size of tasks."""
        worker_memory = budget or min(worker.memory for worker in workers) // 2
        threads = sum(worker.threads for worker in workers)
        memory = worker_memory // max(worker.threads for worker in workers) * threads
        return cls(threads, memory, driver.progress, cluster, worker_memory, driver)

    @property
    def here(self) -> Executor:
        return self.driver

    def _compute(
        self,
        step: str,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        task_bytes: int,
        combine: Callable[[Result, Result], Result] | None,
    ) -> Sequence[Result]:
        if not items:
            return []
        from dask.task_spec import DataNode, TaskRef

        name = f"{step}-{secrets.token_hex(8)}"
        work = Work(name, packed((function, shared)), max(1, self.worker_memory // max(1, task_bytes)))
        calls = [Call(packed(item)) for item in items]
        if len(items) <= 2 * self.threads:
            # Dask would start so few tasks all on the one worker that holds what they depend on.
            graph, wanted = task_graph(name, calls, combine, work)
        else:
            graph, wanted = task_graph(name, calls, combine, TaskRef(f"sharing-{name}"))
        watched = list(graph)
        graph[f"sharing-{name}"] = DataNode(f"sharing-{name}", work)

        self.progress(step, 0, len(watched))
        with self.cluster.client() as client:
            futures = {future.key: future for future in client.get(graph, watched, sync=False)}
            try:
                return _collect(client, futures, wanted, step, self.progress)
            except BaseException:
                _call_off(client, list(futures.values()), name)
                raise


def _collect(client: Any, futures: dict[Any, Any], wanted: list[Any], step: str, progress: Progress) -> list[Any]:
    """Results are fetched as they come and then let go, so that a lost worker takes no finished work with it."""
    total, results = len(futures), dict.fromkeys(wanted)
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in futures.values():
        future.add_done_callback(finished.put)
    staffed_at = time.monotonic()
    while futures:
        done = _take_all(finished)
        needed = [future for future in done if future.key in results or future.status != "finished"]
        if done and (values := _fetch(client, needed)) is not None:
            results |= {each.key: value for each, value in zip(needed, values, strict=True) if each.key in results}
            for future in done:
                futures.pop(future.key).release()
            staffed_at = time.monotonic()
            progress(step, total - len(futures), total)
            continue
        for future in done:  # lost with its worker, and being computed again
            future.add_done_callback(finished.put)
        if _has_workers(client):
            staffed_at = time.monotonic()
        elif time.monotonic() - staffed_at > patience():
            # A scheduler without workers would keep the tasks for ever.
            raise ConnectionError("the Dask cluster has no workers left")
    return list(results.values())


def _has_workers(client: Any) -> bool:
    try:
        return client.status == "running" and bool(client.nthreads())
    except OSError:
        raise CancelledError from None  # the scheduler is gone, and the futures with it


def _take_all(finished: queue.SimpleQueue[Any]) -> list[Any]:
    with suppress(queue.Empty):
        return [finished.get(timeout=_POLL_SECONDS), *(finished.get() for _ in range(finished.qsize()))]
    return []


def _fetch(client: Any, futures: list[Any]) -> list[Any] | None:
    """Their results, or None if one is no longer there. A task's error is raised."""

    async def while_they_last() -> list[Any] | None:
        gathering = asyncio.ensure_future(client.gather(futures, asynchronous=True))
        while not (await asyncio.wait([gathering], timeout=_POLL_SECONDS))[0]:
            if any(future.status in ("lost", "pending") for future in futures):
                # Left to end by itself: cancelled, it prints a traceback for each future.
                gathering.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
                return None
        return list(gathering.result())

    values: list[Any] | None = client.sync(while_they_last) if futures else []
    return values


def _call_off(client: Any, futures: list[Any], name: str) -> None:
    """Dask forgets a cancelled task, and lets it run on. Ask those to stop, and give them a moment to."""

    async def everywhere() -> None:
        await client.cancel(futures, asynchronous=True)
        await client.run(stop, name, on_error="ignore")

    with suppress(Exception):
        client.sync(everywhere, callback_timeout=STOP_SECONDS)
