"""A step as a worker sees it: unpacked once, run within the worker's budget, and stopped on request."""

import asyncio
import pickle
import threading
import weakref
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from batchloom.core.cancellation import cancelled_by
from batchloom.core.errors import BatchloomError
from batchloom.tasks.runtime import worker_checks


def packed(value: object) -> bytes:
    """Opaque to the scheduler, and to Dask's logs, which show a failed task's arguments and so a URL's secret."""
    return zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)


def _unpacked(content: bytes) -> Any:
    return pickle.loads(zlib.decompress(content))


class Work:
    """What the tasks of one step share. A process has one of each, however many copies reach it."""

    def __init__(self, name: str, content: bytes, at_once: int, software: worker_checks.Software | None = None) -> None:
        self._description = name, content, at_once, software or worker_checks.software()
        self.cancelled = threading.Event()
        self.running: set[int] = set()
        self._room = threading.Semaphore(at_once)
        self._loading = threading.Lock()
        self._loaded: tuple[Callable[[Any, Any], Any], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _work_in_this_process, self._description

    def run(self, item: bytes) -> Any:
        self.running.add(threading.get_ident())
        try:
            with self._room, cancelled_by(self.cancelled):
                function, shared = self._load()
                return function(shared, _unpacked(item))
        except (OSError, BatchloomError) as error:
            # Dask pickles an error with its causes. If one cannot be, it sends a bare Exception, which is not retried.
            error.__cause__ = error.__context__ = None
            raise
        finally:
            self.running.remove(threading.get_ident())

    def _load(self) -> tuple[Callable[[Any, Any], Any], Any]:
        with self._loading:
            if self._loaded is None:
                _, content, _, drivers = self._description
                worker_checks.check_software({"worker that joined late": worker_checks.software()}, drivers)
                self._loaded = _unpacked(content)
            return self._loaded


_WORK: weakref.WeakValueDictionary[str, Work] = weakref.WeakValueDictionary()


def _work_in_this_process(name: str, *description: Any) -> Work:
    return _WORK.setdefault(name, Work(name, *description))


async def stop(name: str) -> None:
    if work := _WORK.get(name):
        work.cancelled.set()
        while work.running:
            await asyncio.sleep(0.01)


@dataclass(frozen=True, repr=False)
class Call:
    item: bytes

    def __call__(self, work: Work) -> Any:
        return work.run(self.item)
