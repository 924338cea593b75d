"""Refusals that need no long work: before any server is started or any file is parsed."""

from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.checks import check_combinations
from batchloom.core.urls import without_secrets
from batchloom.storage import sources
from batchloom.storage.cache import Cache
from batchloom.storage.fs import open_folder
from batchloom.storage.sources.formats import refuse_other_keys
from batchloom.storage.versions import Store
from batchloom.tasks import survey
from batchloom.tasks.context import Sizes


def preflight(pipeline: Pipeline, sizes: Sizes) -> None:
    check_combinations(pipeline)
    output, cache = open_folder(str(pipeline.output.path)), open_folder(pipeline.run.cache)
    if f"{cache}/".startswith(f"{output}/"):
        raise InputError(f"run.cache lies inside output.path, {output}.\nGive each a place of its own.")
    Store(output).root()
    try:
        cache.children()
    except NotADirectoryError:
        raise InputError(
            f"run.cache is {without_secrets(pipeline.run.cache)}, which is a file.\nGive a folder."
        ) from None
    first = survey.find(pipeline)[0]
    if survey.was_scanned(first, Cache(cache), sizes):
        # A peek would load the format's reader, which is much of an unchanged run's time.
        refuse_other_keys(first.source, first.input.format, first.input.location)
    else:
        sources.peek(first.input, first.source)
