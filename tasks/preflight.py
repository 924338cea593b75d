"""Refusals that need no long work: before any server is started or any file is parsed."""

from batchloom.core.combinations import check_combinations
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.urls import without_secrets
from batchloom.storage import sources
from batchloom.storage.folders import open_folder
from batchloom.storage.versions import Store
from batchloom.tasks import ingest


def preflight(pipeline: Pipeline) -> None:
    check_combinations(pipeline)
    output, cache = open_folder(str(pipeline.output.path)), open_folder(pipeline.run.cache)
    if f"{cache.location}/".startswith(f"{output.location}/"):
        raise InputError(f"run.cache lies inside output.path, {output}.\nGive each a place of its own.")
    Store(output).root()
    try:
        cache.children()
    except NotADirectoryError:
        raise InputError(
            f"run.cache is {without_secrets(pipeline.run.cache)}, which is a file.\nGive a folder."
        ) from None
    first = ingest.find(pipeline)[0]
    sources.peek(first.input, first.source)
