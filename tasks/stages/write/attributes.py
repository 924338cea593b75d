"""A version's attributes: all that a reader needs to know besides the arrays."""

import numpy as np

from batchloom.core.settings.derived import held_out
from batchloom.core.urls import without_any_secrets, without_secrets
from batchloom.storage.cache.parsed import skipped_rows
from batchloom.storage.groups import Facts
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.examples import Examples
from batchloom.tasks.facts import Mix, as_json, facts_of
from batchloom.tasks.stages.write.time_summary import summarize_time
from batchloom.tasks.views import fitted


def describe(context: Context, examples: Examples, sizes: dict[str, int]) -> Facts:
    """`sizes`: the number of examples in each group."""
    pipeline, schema, entries = context.pipeline, context.schema, context.entries
    notes, recorded = [facts_of(entry, Notes) for entry in entries.values()], as_json(schema)
    names = fitted.feature_names(context)
    settings = pipeline.model_dump(mode="json", exclude={"run", "schedule"}, exclude_none=True)
    subsets = {}
    for name in ("train", *held_out(pipeline)):
        ids = examples.subset(name)
        subsets[name] = {
            "examples": len(ids),
            "class_counts": examples.class_counts(ids).tolist() if examples.classes else None,
            "workers": [size for path, size in sizes.items() if path.startswith(f"{name}/")],
        }
    return {
        "classes": schema.classes,
        "features": names,
        "batch_size": pipeline.balance and pipeline.balance.batch_size,
        "mix": facts_of(entries["balance"], Mix).mix if pipeline.balance else None,
        "balanced_class_counts": (
            sum(map(examples.class_counts, examples.shares()), np.int64(0)).tolist() if pipeline.balance else None
        ),
        "subsets": subsets,
        "time_line": summarize_time(context, examples, list(subsets)),
        "pipeline": without_any_secrets(settings),
        "sources": [
            {
                "path": without_secrets(parsed.input.location),
                "hash": parsed.hash,
                "rows": parsed.rows,
                "bytes": sum(file.size for file in parsed.input.files),
                "subset": parsed.subset,
            }
            for parsed in context.inputs
        ],
        "input": {key: recorded[key] for key in ("layout", "encoding", "shape", "sparse", "index_base", "time_format")},
        "missing": schema.missing,
        "skipped": skipped_rows(context.inputs),
        "left_out": {reason: count for own in notes for reason, count in own.left_out.items()},
        "warnings": [warning for own in notes for warning in own.warnings],
    }
