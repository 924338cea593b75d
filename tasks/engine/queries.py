"""A pipeline whose source is a query becomes one whose source is files, before anything else looks at it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.checks import check_combinations
from batchloom.core.urls import without_secrets
from batchloom.storage.cache import SPOOLED
from batchloom.storage.fs import open_private
from batchloom.tasks.runtime import retries
from batchloom.tasks.runtime.choose import local_executor


def with_result(pipeline: Pipeline, most_rows: int | None = None) -> Pipeline:
    if pipeline.source.query is None:
        return pipeline
    # Imported here since it brings in Arrow and DuckDB.
    from batchloom.storage.sources.query import fetch

    check_combinations(pipeline)
    attempt = partial(fetch, pipeline, open_private(pipeline.run.cache), local_executor(pipeline).memory, most_rows)
    return pipeline.model_copy(update={"source": retries.patiently("The query", pipeline.run.retries, attempt)})


def count_result(pipeline: Pipeline) -> int:
    from batchloom.storage.sources.query import count

    attempt = partial(count, pipeline.source, local_executor(pipeline).memory)
    return retries.patiently("The query", pipeline.run.retries, attempt)


@contextmanager
def without_spooled_names(pipeline: Pipeline) -> Iterator[None]:
    """In errors: the user has never seen the files that a query's result, or data from Python, was written to."""
    try:
        yield
    except InputError as error:
        paths, message = pipeline.source.path, str(error)
        for number, path in enumerate(paths, 1):
            if path.startswith(f"{pipeline.run.cache}/{SPOOLED}/"):
                name, shown = "the data" if len(paths) == 1 else f"piece {number:,} of the data", without_secrets(path)
                message = message.replace(f'{shown}, array "x"', name).replace(shown, name)
        error.args = (message,)
        raise
