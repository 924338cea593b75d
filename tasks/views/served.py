"""What a version holds of `[[preprocess]]`, for its transform."""

from batchloom.core.errors import DamagedError
from batchloom.storage.groups import Draft, Facts
from batchloom.tasks.context import Context
from batchloom.tasks.survey import PARSED
from batchloom.tasks.views.parsed_files import find_parsed
from batchloom.tasks.views.preprocessed import column_kinds


def record_preprocessing(context: Context, draft: Draft) -> Facts:
    """Puts the joined tables into the version, and gives its attributes about the entries."""
    pipeline = context.pipeline
    if not pipeline.preprocess:
        return {}
    # Imported here since they bring in Arrow.
    from batchloom.core.preprocess.serving import describe
    from batchloom.storage.cache.kept import put_bytes
    from batchloom.tasks.views.lookups import obtain_lookups

    if None in (kept := find_parsed(context)):
        raise DamagedError(str(context.cache.entry(PARSED, context.surveyed[kept.index(None)].key)), "is missing")
    for position, lookup in obtain_lookups(context).items():
        put_bytes(draft, f"joined/{position}", lookup.read("table"))
    described = describe(pipeline.preprocess, column_kinds(pipeline, filter(None, kept)), pipeline.source)
    return {
        "preprocessing": described | {"examples": context.files[0].parts[0].facts["examples"]},
        "ingredients": [{"path": each.name, "hash": each.hash} for each in context.surveyed[0].ingredients],
    }
