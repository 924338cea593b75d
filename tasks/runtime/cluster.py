"""The same graphs on a `distributed` cluster. Only descriptions of work pass through the driver and the scheduler."""

import asyncio
import queue
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.urls import without_secrets
from batchloom.tasks.runtime.executor import Combine, Executor, Item, Progress, Result, task_graph
from batchloom.tasks.runtime.workers import (
    Capacity,
    Probe,
    SharedWork,
    WorkItem,
    check_software,
    look_around,
    pickled,
    software,
    stop,
)

_STOP_SECONDS = 3.0
_POLL_SECONDS = 1.0


def cluster_at(address: str | None) -> "Cluster | None":
    """The cluster at this address, or without one that of the caller's `distributed.Client`, if there is any."""
    import distributed

    scheduler: Any = address
    if not address:
        try:
            scheduler = distributed.Client.current()
        except ValueError:
            return None
        if scheduler.asynchronous:
            raise InputError(
                "The active Dask client is asynchronous, and a run would block the event loop that it needs.\n"
                "Run it on a thread: `await asyncio.to_thread(batchloom.run, pipeline)`."
            )
    # A run inside a Dask task only waits for its own tasks, and must not hold the thread that they may need.
    with suppress(ValueError, AttributeError, KeyError):  # outside a task, or it has left its worker's pool already
        distributed.secede()
    return Cluster(scheduler)


@dataclass(frozen=True)
class Cluster:
    scheduler: Any
    """An address, or a client that belongs to the caller."""

    def __str__(self) -> str:
        given = self.scheduler
        address = given if isinstance(given, str) else getattr(given.scheduler, "address", "")
        return f"the Dask scheduler at {without_secrets(address)}"

    @contextmanager
    def client(self) -> Iterator[Any]:
        """A client for one step. An address is connected to anew, so that a retry finds a scheduler that restarted."""
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError

        try:
            if isinstance(self.scheduler, str):
                client = Client(self.scheduler, _event_loop(), set_as_default=False, name="batchloom")
                try:
                    yield client
                finally:
                    with suppress(Exception):
                        client.close(timeout=_STOP_SECONDS)
            elif self.scheduler.status != "running":
                raise ConnectionError("the active Dask client has lost its scheduler")
            else:
                yield self.scheduler
        except KilledWorker as error:
            raise ConnectionError(
                f"{error.allowed_failures + 1} workers died on one task, the last being {error.last_worker.address}. "
                "If they ran out of memory, give a smaller run.memory"
            ) from None
        except (CancelledError, ClosedClientError):
            raise ConnectionError(f"{self} was lost or restarted, or has cancelled the work") from None

    def check(self, probe: Probe) -> list[Capacity]:
        """Refuse a cluster that cannot do the work, before any is done. Gives what each worker has to offer."""
        connected = False
        try:
            with self.client() as client:
                connected = True
                return self._check(client, probe)
        except (OSError, ValueError):
            if connected:
                raise
            raise InputError(f"There is no answer from {self}.\nCheck run.scheduler, and that it is up.") from None

    def _check(self, client: Any, probe: Probe) -> list[Capacity]:
        try:
            client.wait_for_workers(1, timeout=_patience())
        except TimeoutError:
            raise InputError(f"No worker has joined {self}.\nStart one with `dask worker ADDRESS`.") from None
        try:
            installed: dict[str, Any] = {"scheduler": client.run_on_scheduler(software)}
        except ImportError as error:
            installed = {"scheduler": error}
        found = client.run(software, on_error="return")
        check_software(installed | {f"worker at {address}": answer for address, answer in found.items()})
        with probe.placed():
            answers = list(client.run(look_around, probe, on_error="return").values())
        for failure in (answer for answer in answers if isinstance(answer, Exception)):
            raise failure
        if not answers:
            raise ConnectionError("the Dask cluster has no workers left")
        return answers


@cache
def _event_loop() -> Any:
    """One event loop for all clients: one that stops its own loop can leave a timer's error on the terminal."""
    from distributed.utils import LoopRunner

    runner = LoopRunner()
    runner.start()
    return runner.loop


def _patience() -> float:
    """How long a cluster may be without workers."""
    import dask

    return float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))


@dataclass(frozen=True)
class ClusterExecutor(Executor):
    """Runs tasks on a cluster. Its `threads` and `memory` are those of all the workers together."""

    cluster: Cluster
    worker_memory: int
    driver: Executor

    @classmethod
    def of(
        cls, cluster: Cluster, workers: Sequence[Capacity], budget: int | None, driver: Executor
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
        task: Callable[[Item], Result],
        items: Sequence[Item],
        task_bytes: int,
        combine: Combine[Result],
    ) -> Sequence[Result]:
        if not items:
            return []
        from dask.task_spec import DataNode, TaskRef

        name = f"{step}-{secrets.token_hex(8)}"
        work = SharedWork(name, pickled(task), max(1, self.worker_memory // max(1, task_bytes)))
        calls = [WorkItem(pickled(item)) for item in items]
        # Dask would start a few tasks all on the one worker that holds what they depend on, so they each carry it.
        shared = work if len(items) <= 2 * self.threads else TaskRef(f"sharing-{name}")
        graph, wanted = task_graph(name, calls, combine, shared)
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
    """Fetch results as they come, and release them, so that a lost worker takes no finished work with it."""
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
        elif time.monotonic() - staffed_at > _patience():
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
    """The futures' results, or None if one was lost with its worker. A task's error is raised."""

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
    """Cancel the tasks. Dask lets a cancelled task run on, so those are asked to stop, and get a moment to."""

    async def everywhere() -> None:
        await client.cancel(futures, asynchronous=True)
        await client.run(stop, name, on_error="ignore")

    with suppress(Exception):
        client.sync(everywhere, callback_timeout=_STOP_SECONDS)
