"""A way for a long task, or one that waits, to learn that its result is no longer wanted."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    token = _cancelled.set(event)
    try:
        stop_if_cancelled()
        yield
    finally:
        _cancelled.reset(token)


def stop_if_cancelled() -> None:
    """Raise if Ctrl-C or another task's failure has cancelled this one. A long task calls it between blocks."""
    if (event := _cancelled.get()) and event.is_set():
        raise CancelledError
