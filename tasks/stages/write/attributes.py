"""A version's attributes: all that a reader needs to know besides the arrays."""

from dataclasses import asdict

import numpy as np

from batchloom.core.doubts import warnings_among
from batchloom.core.kernels.indexing import Values
from batchloom.core.settings.comparing import as_recorded
from batchloom.core.settings.derived import held_out
from batchloom.core.transforms.fields import Field
from batchloom.core.urls import without_secrets
from batchloom.plans.ordering import mark
from batchloom.plans.plan import Plan
from batchloom.storage.cache.table import Table
from batchloom.storage.groups import Facts
from batchloom.storage.versions import FORMAT
from batchloom.tasks.context import Context, Notes
from batchloom.tasks.examples import Examples
from batchloom.tasks.facts import Mix, WindowCount, facts_of
from batchloom.tasks.source.types import record_types
from batchloom.tasks.stages.write.time_summary import summarize_time
from batchloom.tasks.table.fields import Fields
from batchloom.tasks.table.statistics import statistics_of


def describe(
    context: Context, fields: Fields, examples: Examples, sizes: dict[str, int], timelines: dict[str, str]
) -> Facts:
    """`sizes`: the number of examples in each group. `timelines`: the array of each field that the loader cuts."""
    pipeline, schema, entries = context.pipeline, context.schema, context.entries
    notes = [*(facts_of(entry, Notes) for entry in entries.values()), context.notes]
    names = fields.names(fields.x)
    subsets = {}
    for name in ("train", *held_out(pipeline)):
        ids = examples.subset(name)
        subsets[name] = {
            "examples": len(ids),
            "class_counts": examples.class_counts_in(name).tolist() if examples.classes else None,
            "workers": [size for path, size in sizes.items() if path.startswith(f"{name}/")],
        }
        if schema.layout.encoded_targets:
            subsets[name]["label_counts"] = _label_counts(context, fields, examples.rows(ids))
    return {
        "format": FORMAT,
        "fit_key": context.basis.key if context.basis else None,
        "classes": schema.classes,
        "features": names,
        "batch_size": pipeline.balance and pipeline.balance.batch_size,
        "mix": facts_of(entries["balance"], Mix).mix if pipeline.balance else None,
        "balanced_class_counts": examples.class_counts(examples.train_order()).tolist() if pipeline.balance else None,
        "subsets": subsets,
        "worker_values": entries["partition"].facts["values"] if pipeline.partition else None,
        "time_line": summarize_time(context, examples, list(subsets)),
        "pipeline": as_recorded(pipeline),
        "sources": [
            {
                "path": without_secrets(parsed.input.location),
                "hash": parsed.hash,
                "rows": parsed.rows,
                "bytes": sum(file.size for file in parsed.input.files),
                "subset": parsed.subset,
            }
            for parsed in context.files
        ],
        "input": _input(context, fields),
        "fields": [asdict(field) | {"names": _names(fields, field)} for field in fields.all],
        "timelines": timelines,
        "timing": _timing(context),
        "text_columns": {name: asdict(column) for name, column in fields.vocabularies.columns.items()},
        "types": record_types(pipeline, context.types),
        "missing": schema.missing,
        "skipped": Table.of(context.files).skipped(context.files),
        "left_out": {reason: count for noted in notes for reason, count in noted.left_out.items()},
        "unmatched": {table: rows for noted in notes for table, rows in noted.unmatched.items()},
        "counts": {what: count for noted in notes for what, count in noted.counts.items() if count},
        "warnings": warnings_among((remark for noted in notes for remark in noted.remarks), pipeline.accept),
    }


def series_arrays(context: Context) -> dict[str, Values]:
    """Under [window]: each series' name and interval, and the series and the time of each window in `latest`."""
    if (window := context.entries.get("window")) is None:
        return {}
    arrays = {f"series/{name}": values for name, values in context.catalog.read_group("series_names").items()}
    series, times = window.read("latest/series").astype(np.int32), window.read("latest/times")
    return arrays | {"series/interval": window.read("intervals"), "latest/series": series, "latest/time": times}


def _timing(context: Context) -> Facts | None:
    """How a prediction finds its series and its time."""
    if (window := context.entries.get("window")) is None:
        return None
    found, catalog = facts_of(window, WindowCount), context.catalog
    keys = "is_even", "is_regular", "horizon_joins", "computes_future", "latest_warnings"
    return {key: getattr(found, key) for key in keys} | {
        "grid": asdict(context.schema.grid),
        "series_types": context.schema.series_types,
        "is_dated": "time" in catalog and catalog.array("time").dtype.kind == "M",
    }


def _input(context: Context, fields: Fields) -> Facts:
    """How raw rows become the fields."""
    schema, encoding = context.schema, fields.encoding(fields.x)
    return {
        "layout": asdict(schema.layout),
        "kinds": {name: context.table.kind(name) for name in context.files[0].layout.named},
        "spelt": context.types.spelt,
        "series_are_files": schema.layout.series != context.files[0].layout.series,
        "encoding": encoding and {"columns": schema.features, "vocabularies": fields.vocabularies.hot},
        "rules": {name: rule.model_dump(mode="json", exclude_defaults=True) for name, rule in fields.rules.items()},
        "shape": [len(encoding.features)] if encoding else schema.shape,
        **({} if schema.grid.unit == "tick" else {"grid": asdict(schema.grid)}),
        **{key: getattr(schema, key) for key in ("sparse", "index_base", "time_format")},
    }


def _label_counts(context: Context, fields: Fields, rows: Plan) -> dict[str, int]:
    """How many of these examples have each label of a one-hot or multi-hot target."""
    field = next(field for field in fields.all if field.kind == "targets")
    chosen, encoding = mark(context.planner, rows, context.schema.rows), fields.encoding(field)
    assert encoding is not None
    statistics = statistics_of(context, fields, field, chosen) if len(rows) else None
    ones = np.nan_to_num(statistics["mean"] * statistics["count"]) if statistics else np.zeros(len(encoding.features))
    hot = np.setdiff1d(np.arange(len(ones)), encoding.kept_slots[1])
    return {encoding.features[at]: round(ones[at]) for at in hot}


def _names(fields: Fields, field: Field) -> list[str] | None:
    """The names along a field's last axis. Those of `x` are the version's `features`."""
    return fields.names(field) if field != fields.x and (field.is_input or field.is_fitted) else None
