"""The connection to a `distributed` cluster, and the check that it can do the work."""

import asyncio
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.urls import without_secrets
from batchloom.tasks.runtime import worker_checks

STOP_SECONDS = 3.0


def active_client() -> Any:
    """The caller's `distributed.Client`, or None. Whoever has one has imported the package."""
    if distributed := sys.modules.get("distributed"):
        try:
            client = distributed.Client.current()
        except ValueError:
            return None
        if client.asynchronous:
            raise InputError(
                "The active Dask client is asynchronous, and a run would block the event loop that it needs.\n"
                "Run it on a thread: `await asyncio.to_thread(batchloom.run, pipeline)`."
            )
        return client
    return None


def make_way_for_tasks() -> None:
    """A run inside a Dask task only waits for its own tasks, and must not hold the thread that they may need."""
    if distributed := sys.modules.get("distributed"):
        # Raised outside a task, and by a task that has left its worker's pool already.
        with suppress(ValueError, AttributeError, KeyError):
            distributed.secede()


@dataclass(frozen=True)
class Cluster:
    scheduler: Any
    """An address, or a client that belongs to the caller."""

    def __str__(self) -> str:
        address = (
            self.scheduler if isinstance(self.scheduler, str) else getattr(self.scheduler.scheduler, "address", "")
        )
        return f"the Dask scheduler at {without_secrets(address)}"

    @contextmanager
    def client(self) -> Iterator[Any]:
        """An address is connected to anew for each step, so a retry finds a scheduler that has restarted."""
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError

        try:
            if isinstance(self.scheduler, str):
                with _closed(Client(self.scheduler, _event_loop(), set_as_default=False, name="batchloom")) as client:
                    yield client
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

    def check(self, places: worker_checks.Places) -> list[worker_checks.Capacity]:
        """Refuse a cluster that cannot do the work, before any is done. What each worker has to offer."""
        connected = False
        try:
            with self.client() as client:
                connected = True
                return self._check(client, places)
        except (OSError, ValueError):
            if connected:
                raise
            raise InputError(f"There is no answer from {self}.\nCheck run.scheduler, and that it is up.") from None

    def _check(self, client: Any, places: worker_checks.Places) -> list[worker_checks.Capacity]:
        try:
            client.wait_for_workers(1, timeout=patience())
        except TimeoutError:
            raise InputError(f"No worker has joined {self}.\nStart one with `dask worker ADDRESS`.") from None
        try:
            software: dict[str, Any] = {"scheduler": client.run_on_scheduler(worker_checks.software)}
        except ImportError as error:
            software = {"scheduler": error}
        found = client.run(worker_checks.software, on_error="return")
        worker_checks.check_software(software | {f"worker at {address}": own for address, own in found.items()})
        with worker_checks.probes(places) as probes:
            found = client.run(_look_around, probes, on_error="return")
        return worker_checks.capacities(found)


async def _look_around(probes: worker_checks.Probes, dask_worker: Any) -> worker_checks.Capacity:
    # On the worker's event loop, slow I/O would stop its heartbeat.
    await asyncio.to_thread(probes.check, f"The Dask worker at {dask_worker.address}")
    return worker_checks.Capacity.of(dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit)


@cache
def _event_loop() -> Any:
    """One for all connections. A client that stops a loop of its own can leave a timer's error on the terminal."""
    from distributed.utils import LoopRunner

    runner = LoopRunner()
    runner.start()
    return runner.loop


@contextmanager
def _closed(client: Any) -> Iterator[Any]:
    try:
        yield client
    finally:
        with suppress(Exception):
            client.close(timeout=STOP_SECONDS)


def patience() -> float:
    """How long a cluster may be without workers."""
    import dask

    return float(dask.utils.parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
