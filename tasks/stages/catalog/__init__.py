"""What is global about the parsed files: row numbers, classes, the columns, and which rows count."""

import math
from dataclasses import replace

import numpy as np

from batchloom.core.columns.hashes import words_of
from batchloom.core.kernels.indexing import steps
from batchloom.core.settings import BY_FILE, Pipeline
from batchloom.core.settings.checks import check_form
from batchloom.core.settings.columns import Rule
from batchloom.core.settings.declared import all_but
from batchloom.core.settings.derived import (
    has_a_horizon,
    past_targets_are_features,
    ruled_columns,
    scaled_categories,
)
from batchloom.core.settings.history import length_of
from batchloom.core.transforms.column import Rules, check_rules, coded_label_of, columns_of
from batchloom.core.transforms.fields import fields_of
from batchloom.plans.plan import Plan, all_of, as_plan
from batchloom.plans.timeline import rows_ahead
from batchloom.storage.groups import Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import TOO_YOUNG, Schema, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.catalog import columns, taking_over
from batchloom.tasks.stages.catalog.classes import class_codes, refuse_classes
from batchloom.tasks.stages.catalog.held_out_files import continued, doubt_shared_rows, doubt_shared_series
from batchloom.tasks.stages.catalog.missing import handle_missing, refuse_outside_domains
from batchloom.tasks.stages.catalog.series import name_series, static_rows
from batchloom.tasks.table.blocks import by_block, lacking_numbers, lacking_text, series_are_files
from batchloom.tasks.table.left_out import doubt_losses, record_left_out
from batchloom.tasks.table.placing import PLACING, Placement, grid_of, place_rows
from batchloom.tasks.table.times import with_known_labels

_COUNTED_AT_A_TIME = 1 << 24


def catalog(context: Context, draft: Draft) -> Schema:
    """By row: `usable`, `answered` (label and targets are there), `label`, `series`, `time`, `indptr`, `dates/<i>`."""
    placed = continued(context, place_rows(context))
    pipeline, basis, layout = context.pipeline, context.basis, context.inputs[0].layout
    doubt_shared_rows(context, placed)
    columns.doubt_units(context)
    layout = replace(layout, series=BY_FILE) if series_are_files(context) else layout
    features = columns.feature_columns(context)
    check_rules(pipeline, layout, features)
    form = columns.feature_form(context)
    if basis:
        features = taking_over.kept_features(context, basis, features)
        form = form if features else taking_over.kept_form(basis, form)
    known = {name: getattr(placed, name) for name in ("asked", "usable", "series", "time", "repeated")}
    arrays: dict[str, Plan] = {name: plan for name, plan in known.items() if plan is not None}

    rules, observed = columns_of(pipeline, layout, {}), {}
    for name in layout.categorical:
        observed[name] = taking_over.kept_spelling(basis, name, columns.observe_text(context, name, rules[name]))
    for number, name in enumerate(layout.dates):
        arrays[f"dates/{number}"], observed[name] = columns.read_dates(context, number)
    rules = columns_of(pipeline, layout, observed)
    missing = _judge_values(context, draft, rules, features, arrays)
    coded_label = coded_label_of(layout, rules)
    classes = None if layout.label is None else _judge_labels(context, placed, rules, coded_label, arrays)
    if pipeline.window is None:
        context.leave_out_rows("rows without a label or target", arrays["usable"] & ~arrays["answered"])
    doubt_losses(context, rows := len(placed.usable))
    record_left_out(context, draft, rows)
    doubt_shared_series(context, placed, arrays["answered"])

    if form.sparse:
        sizes = by_block(context, lambda block: np.diff(block.indptr.read()), context.table.examples())
        arrays["indptr"] = context.planner.offsets(sizes)
    if placed.names is not None:
        arrays["series_keys"] = as_plan(words_of(placed.names))
    series_types = name_series(context, draft, placed.names) if pipeline.window and placed.names is not None else ()
    for name, values in arrays.items():
        context.put(draft, name, values, narrow=not name.startswith(("indptr", "dates/")))
    return Schema(
        rows=rows,
        subsets=placed.subsets,
        layout=layout,
        **form._asdict(),
        time_format=placed.reading,
        missing=missing,
        classes=classes,
        features=features,
        observed=observed,
        carried={name: columns.carried_type(context, name, placed.asked) for name in layout.carried},
        series_types=series_types,
        time_dtype="float64" if placed.time is not None and placed.time.dtype.kind == "f" else "int64",
        coded_label=coded_label,
        grid=grid_of(context, placed),
    )


def _judge_values(
    context: Context, draft: Draft, rules: Rules, features: tuple[str, ...], arrays: dict[str, Plan]
) -> dict[str, int]:
    """Narrows `usable` by the features, and adds `answered` by the targets. Gives each feature's missing values."""
    layout, window, usable = context.inputs[0].layout, context.pipeline.window, arrays["usable"]
    texts = [name for name in layout.categorical if rules[name].encode != "multi-hot"]
    lacking = {name: lacking_text(context, name, rules[name].na_is_a_value) for name in texts}
    lacking |= {name: arrays[f"dates/{number}"].map(np.isnat) for number, name in enumerate(layout.dates)}
    absent = lacking_numbers(context, layout.targets)
    lacking |= {name: rows for name, rows in zip(layout.targets, absent, strict=True) if name not in layout.numbers}
    for name in layout.encoded_targets:
        # A multi-hot target is never missing. It counts as known unless a target before it is not.
        absent.append(lacking[name] if name in lacking else ~all_of([~each for each in absent], len(usable)))
    arrays["answered"], has_target = all_of([~each for each in absent], len(usable)), ~all_of(absent, len(usable))
    if window and window.missing_targets == "mask":
        arrays["has_target"] = has_target
    if layout.static:
        lacking |= static_rows(context, draft, rules, arrays)

    judged = usable
    if layout.future and absent:
        ahead = rows_ahead(context.planner, has_target & usable, arrays.get("series"), arrays.get("time"))
        arrays["ahead"], judged = usable & ahead, context.planner.keep(usable & ~ahead)
    counts, dropped = handle_missing(context, rules, features, lacking, judged)
    arrays["usable"] = context.planner.keep(usable & ~dropped) if counts else usable
    refuse_outside_domains(context, rules, arrays["usable"])
    return counts


def _judge_labels(
    context: Context, placed: Placement, rules: Rules, coded_label: str | None, arrays: dict[str, Plan]
) -> list[str] | None:
    """Narrows `usable` and `answered` by the labels, and adds `label`. Gives the classes."""
    layout, window, usable, classes = context.inputs[0].layout, context.pipeline.window, arrays["usable"], None
    if coded_label:
        is_labelled = ~lacking_text(context, coded_label, rules[coded_label].na_is_a_value)
    else:
        classes, labels = class_codes(context, usable)
        if context.basis:
            classes, labels, usable = taking_over.kept_classes(context, context.basis, classes, labels, usable)
        arrays["label"], is_labelled = labels, context.planner.hold(labels >= 0)
    if placed.time is not None and length_of(context.pipeline.source.label_delay):
        is_known = with_known_labels(context, placed.time, usable, placed.zone)
        if window is None:
            context.leave_out_rows(TOO_YOUNG, usable & ~is_known)
            usable &= is_known
        is_labelled &= is_known
    if "has_target" in arrays:
        arrays["labelled"] = is_labelled
    elif window and (layout.targets or layout.encoded_targets or not layout.future):
        # A forecast starts from the last target. Only without one does the label tell the past from the future.
        arrays["past"] = arrays["answered"]
    arrays["usable"], arrays["answered"] = usable, arrays["answered"] & is_labelled
    return classes


def _check(pipeline: Pipeline, entry: Group) -> None:
    schema = facts_of(entry, Schema)
    if schema.coded_label:
        refuse_classes(pipeline, schema.coded_label)
    # It refuses a name that two fields would share.
    rules = columns_of(pipeline, schema.layout, schema.observed)
    fields_of(pipeline, schema.layout, schema.features, rules, schema.carried, pipeline.output.dtype)
    check_form(pipeline, schema.sparse, schema.shape, "time" in entry and entry.array("time").dtype.kind == "M")


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    pipeline = setup.pipeline
    if entry is None:
        estimate.train, estimate.examples_estimated = estimate.rows, True
        estimate.values += len(pipeline.source.target) if past_targets_are_features(pipeline) else 0
        return
    examples = as_plan(entry.array("usable")) & as_plan(entry.array("answered"))
    estimate.train = sum(
        int(np.count_nonzero(examples.read(a, b))) for a, b in steps(len(examples), _COUNTED_AT_A_TIME)
    )
    if not estimate.sparse:
        schema = facts_of(entry, Schema)
        estimate.values = (
            len(set(schema.features) - set(schema.layout.categorical)) if schema.features else math.prod(schema.shape)
        )


STAGE = Stage(
    name="catalog",
    compute=catalog,
    reads=("resample", "history", "ingest", "preprocess"),
    settings=(
        *PLACING,
        "source",
        "window.missing_targets",
        has_a_horizon,
        *all_but("columns.*", Rule, "min_count", "max_size", "buckets", "scale", "per"),
        ruled_columns,
        scaled_categories,
    ),
    version=7,
    check=_check,
    takes_the_fit=True,
    refine=_refine,
)
