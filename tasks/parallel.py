"""All of Dask: a function over many items, or a reduction of them, within the memory budget."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

Progress = Callable[[str, int, int], None]
"""Told the step, how many of its tasks are done, and how many it has."""

_thread = threading.local()


def stop_if_cancelled() -> None:
    """For a long task to call between blocks, so that Ctrl-C or another task's failure ends it soon."""
    cancelled = getattr(_thread, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise CancelledError


@dataclass(frozen=True)
class Pool:
    """Runs each task as `function(shared, item)`. `shared` may be large; an item must be small."""

    threads: int
    memory: int
    progress: Progress

    @property
    def here(self) -> "Pool":
        """Threads of this process, for work on plans that live in its memory."""
        return self

    def map(
        self,
        step: str,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        task_bytes: int = 0,
    ) -> list[Result]:
        """`task_bytes` is the most that one task holds. Fewer run at once if the budget asks for it."""
        return list(self._compute(step, function, shared, items, task_bytes, None))

    def reduce(
        self,
        step: str,
        function: Callable[[Shared, Item], Result],
        combine: Callable[[Result, Result], Result],
        shared: Shared,
        items: Sequence[Item],
        task_bytes: int = 0,
    ) -> Result:
        """Combine neighbours pairwise, in a tree that follows from the number of items alone."""
        return self._compute(step, function, shared, items, task_bytes, combine)[0]

    def _compute(
        self,
        step: str,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        task_bytes: int,
        combine: Callable[[Result, Result], Result] | None,
    ) -> Sequence[Result]:
        if len(items) < 2:
            return [function(shared, item) for item in items]

        from dask.local import get_async

        graph, wanted = _graph(step, [partial(function, shared, item) for item in items], combine)
        done = 0

        def count(*_: object) -> None:
            nonlocal done
            done += 1
            self.progress(step, done, len(graph))

        self.progress(step, 0, len(graph))
        threads = max(1, min(self.threads, self.memory // max(1, task_bytes)))
        cancelled = threading.Event()
        executor = ThreadPoolExecutor(threads, "batchloom", setattr, (_thread, "cancelled", cancelled))
        try:
            callbacks = [(None, None, None, count, None)]
            results: Sequence[Result] = get_async(executor.submit, threads, graph, wanted, callbacks=callbacks)
            return results
        finally:
            # No task may still be writing when the stage is tried again.
            cancelled.set()
            executor.shutdown(cancel_futures=True)


def _graph(
    step: str, calls: Sequence[Callable[[], Any]], combine: Callable[[Any, Any], Any] | None
) -> tuple[dict[Any, Any], list[Any]]:
    from dask.task_spec import Task, TaskRef

    # Dask starts independent tasks from the last key backwards, and the first bad line should be the one reported.
    level = [(step, 0, f"{len(calls) - number:012}") for number in range(len(calls))]
    graph = {key: Task(key, call) for key, call in zip(level, calls, strict=True)}
    while combine and len(level) > 1:
        pairs = {
            (step, len(level), left[2]): (left, right) for left, right in zip(level[::2], level[1::2], strict=False)
        }
        graph |= {key: Task(key, combine, TaskRef(left), TaskRef(right)) for key, (left, right) in pairs.items()}
        level = [*pairs, *level[2 * len(pairs) :]]
    return graph, level
