"""A function over many items, or a reduction of them, as a Dask graph on threads, within the memory budget."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from batchloom.core.cancellation import cancelled_by
from batchloom.tasks.runtime.resources import usable_cores

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

Combine = Callable[[Result, Result], Result] | None
Progress = Callable[[str, int, int], None]
"""Told the step, how many of its tasks are done, and how many it has."""


@dataclass(frozen=True)
class Executor:
    """Runs each task as `function(shared, item)`. `shared` may be large; an item must be small."""

    asked_threads: int | None
    memory: int
    progress: Progress

    @property
    def threads(self) -> int:
        """How many threads run tasks: by default, the cores that this process may use."""
        return self.asked_threads or usable_cores()

    @property
    def here(self) -> "Executor":
        """The executor on this process's threads, for work on plans that live in its memory."""
        return self

    def map(
        self,
        step: str,
        function: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        task_bytes: int = 0,
    ) -> list[Result]:
        """Run a task for each item. One holds up to `task_bytes`, so fewer run at once if the budget asks for it."""
        return list(self._compute(step, partial(function, shared), items, task_bytes, None))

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
        return self._compute(step, partial(function, shared), items, task_bytes, combine)[0]

    def _compute(
        self,
        step: str,
        task: Callable[[Item], Result],
        items: Sequence[Item],
        task_bytes: int,
        combine: Combine[Result],
    ) -> Sequence[Result]:
        if len(items) < 2:
            return [task(item) for item in items]

        from dask.local import get_async

        cancelled = threading.Event()

        def run(item: Item) -> Result:
            with cancelled_by(cancelled):
                return task(item)

        graph, wanted = task_graph(step, [partial(run, item) for item in items], combine)
        done = 0

        def count(*_: object) -> None:
            nonlocal done
            done += 1
            self.progress(step, done, len(graph))

        self.progress(step, 0, len(graph))
        threads = max(1, min(self.threads, self.memory // max(1, task_bytes)))
        running = ThreadPoolExecutor(threads, "batchloom")
        try:
            callbacks = [(None, None, None, count, None)]
            results: Sequence[Result] = get_async(running.submit, threads, graph, wanted, callbacks=callbacks)
            return results
        finally:
            # No task may still be writing when the stage is tried again.
            cancelled.set()
            running.shutdown(cancel_futures=True)


def task_graph(
    name: str, calls: Sequence[Callable[..., Any]], combine: Combine[Any], *arguments: Any
) -> tuple[dict[Any, Any], list[Any]]:
    """The tasks by key, and the keys of the results. Every call is given the same arguments."""
    from dask.task_spec import Task, TaskRef

    # Dask starts independent tasks from the last key backwards, and the first bad line should be the one reported.
    level = [(name, 0, f"{len(calls) - number:012}") for number in range(len(calls))]
    graph = {key: Task(key, call, *arguments) for key, call in zip(level, calls, strict=True)}
    while combine and len(level) > 1:
        neighbours = zip(level[::2], level[1::2], strict=False)
        pairs = {(f"combining-{name}", len(level), left[2]): (left, right) for left, right in neighbours}
        graph |= {key: Task(key, combine, TaskRef(left), TaskRef(right)) for key, (left, right) in pairs.items()}
        level = [*pairs, *level[2 * len(pairs) :]]
    return graph, level
