"""Before any server is started or any file is parsed: a query's result becomes files, and mistakes are refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from batchloom.core.doubts import Remark, stop_on_doubts
from batchloom.core.errors import InputError
from batchloom.core.secrets import literal_secrets
from batchloom.core.settings import Pipeline
from batchloom.core.settings.checks import check_combinations
from batchloom.core.settings.preprocess import entry_name
from batchloom.core.urls import without_secrets
from batchloom.storage import sources
from batchloom.storage.cache import Cache, is_spooled
from batchloom.storage.fs import open_folder, open_private
from batchloom.storage.sources.formats import refuse_other_keys
from batchloom.storage.sources.search_doubts import mixed_subsets, unread_files
from batchloom.storage.versions import Store
from batchloom.tasks.context import Sizes
from batchloom.tasks.runtime import retries
from batchloom.tasks.runtime.choose import local_executor
from batchloom.tasks.source import survey
from batchloom.tasks.stages.preprocess import file_keys


def preflight(pipeline: Pipeline, sizes: Sizes) -> None:
    check_combinations(pipeline)
    stop_on_doubts(_literal_secrets(pipeline), pipeline.accept)
    output, cache = open_folder(str(pipeline.output.path)), Cache(open_folder(pipeline.run.cache))
    if f"{cache.folder}/".startswith(f"{output}/"):
        raise InputError(f"run.cache lies inside output.path, {output}.\nGive each a place of its own.")
    Store(output).root()
    try:
        cache.folder.children()
    except NotADirectoryError:
        place = without_secrets(pipeline.run.cache)
        raise InputError(f"run.cache is {place}, which is a file.\nGive a folder.") from None
    first, *_ = found = survey.find(pipeline)
    stop_on_doubts(_doubts_of_searches(pipeline, found), pipeline.accept)
    known = survey.as_remembered(pipeline, first, cache, sizes)
    if survey.is_scanned(known, cache):
        # A peek would load the format's reader, which is much of an unchanged run's time.
        refuse_other_keys(first.source, first.input.format, first.input.location)
    else:
        sources.peek(first.input, first.source)
    if first.roles:
        refuse_other_keys(first.roles, first.input.format, first.input.location)
        if not (known and cache.entry(survey.PREPROCESSED, file_keys(pipeline, [known])[0]).children()):
            # Imported here since it brings in Arrow and DuckDB.
            from batchloom.tasks.engine.trial import try_entries

            try_entries(pipeline, first)


def _literal_secrets(pipeline: Pipeline) -> Iterator[Remark]:
    for position, entry in enumerate(pipeline.preprocess):
        for key in literal_secrets(entry.args):
            yield Remark(
                "literal-secret",
                f"{entry_name(position)}: args.{key} looks like a secret, and would be kept in the store, its "
                'transform and Prefect. Write { env = "NAME" } in its place, and export that variable.',
            )


def _doubts_of_searches(pipeline: Pipeline, found: list[survey.Found]) -> Iterator[Remark]:
    yield from mixed_subsets([each.input for each in found if each.subset == "train"])
    every = [*found, *survey.all_joined(pipeline)]
    read = {location for each in every for location in each.input.matches}
    for each in every:
        yield from unread_files(each.input, each.source, read)


def with_result(pipeline: Pipeline, most_rows: int | None = None) -> Pipeline:
    """A pipeline whose source is a query becomes one whose source is files, before anything else looks at it."""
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
    """Call spooled files "the data" in errors.

    The user has never seen the files that a query's result, or data from Python, was written to.
    """
    try:
        yield
    except InputError as error:
        paths, message = pipeline.source.path, str(error)
        for number, path in enumerate(paths, 1):
            if is_spooled(path):
                name, shown = "the data" if len(paths) == 1 else f"piece {number:,} of the data", without_secrets(path)
                message = message.replace(f'{shown}, array "x"', name).replace(shown, name)
        error.args = (message,)
        raise
