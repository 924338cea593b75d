"""What is global about the parsed files: row numbers, classes, the columns, and which rows count."""

import math
import operator
from dataclasses import replace

import numpy as np

from batchloom.core.columns.hashes import words_of
from batchloom.core.errors import InputError
from batchloom.core.kernels.clock import to_local
from batchloom.core.kernels.indexing import Values, steps
from batchloom.core.settings import BY_FILE, Pipeline
from batchloom.core.settings.checks import check_form
from batchloom.core.settings.columns import Rule, toml_key
from batchloom.core.settings.declared import all_but
from batchloom.core.settings.derived import (
    past_targets_are_features,
    ruled_columns,
    scaled_categories,
    sees_only_the_past,
)
from batchloom.core.settings.history import length_of
from batchloom.core.transforms.column import Observed, Rules, check_rules, coded_label_of, columns_of
from batchloom.core.transforms.fields import fields_of
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan, all_of, as_plan
from batchloom.plans.timeline import rows_ahead
from batchloom.storage.groups import CsrArray, Draft, Group
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import TOO_YOUNG, Schema, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.catalog.classes import class_codes
from batchloom.tasks.stages.catalog.coded_label import refuse_classes
from batchloom.tasks.stages.catalog.missing import Missing, refuse_outside_domains
from batchloom.tasks.stages.catalog.observing import carried_type, doubt_units, observe_text
from batchloom.tasks.stages.catalog.schema import feature_columns, feature_form
from batchloom.tasks.stages.catalog.series import name_series, static_rows
from batchloom.tasks.stages.catalog.sharing import continued, doubt_shared_rows, doubt_shared_series
from batchloom.tasks.stages.catalog.taking_over import kept_classes, kept_features, kept_form, kept_spelling
from batchloom.tasks.table.blocks import by_block, lacking_numbers, lacking_text
from batchloom.tasks.table.files import series_are_files
from batchloom.tasks.table.left_out import record_left_out
from batchloom.tasks.table.placing import PLACING, doubt_losses, grid_of, place_rows
from batchloom.tasks.table.times import read_time, with_known_labels

_COUNTED_AT_A_TIME = 1 << 24


def catalog(context: Context, draft: Draft) -> Schema:
    """By row: `usable`, `answered` (label and targets are there), `label`, `series`, `time`, `indptr`, `dates/<i>`."""
    placed = continued(context, place_rows(context))
    doubt_shared_rows(context, placed)
    doubt_units(context)
    layout = context.inputs[0].layout
    if series_are_files(context):
        layout = replace(layout, series=BY_FILE)
    features = feature_columns(context)
    check_rules(context.pipeline, layout, features)
    form = feature_form(context)
    if context.basis:
        features = kept_features(context, features)
        form = form if features else kept_form(context, form)
    usable, subsets, rows = placed.usable, placed.subsets, len(placed.usable)
    known = {"asked": placed.asked, "series": placed.series, "time": placed.time, "repeated": placed.repeated}
    arrays = {name: values for name, values in known.items() if values is not None}

    rules = columns_of(context.pipeline, layout, {})
    observed = {
        name: kept_spelling(context, name, observe_text(context, name, rules[name])) for name in layout.categorical
    }
    for number, name in enumerate(layout.dates):
        arrays[f"dates/{number}"], observed[name] = _read_dates(context, number)
    rules = columns_of(context.pipeline, layout, observed)
    missing, usable, answered = _handle_missing(context, draft, rules, features, arrays, usable)
    refuse_outside_domains(context, rules, usable)

    classes, has_targets = None, bool(layout.targets or layout.encoded_targets)
    coded_label = coded_label_of(layout, rules)
    if layout.label is not None:
        if coded_label:
            is_labelled = ~lacking_text(context, coded_label, rules[coded_label].na_is_a_value)
        else:
            classes, arrays["label"] = class_codes(context, usable)
            if context.basis:
                classes, arrays["label"], usable = kept_classes(context, classes, arrays["label"], usable)
            is_labelled = arrays["label"].having(operator.ge, 0)
        if placed.time is not None and length_of(context.pipeline.source.label_delay):
            is_known = with_known_labels(context, placed.time, usable, placed.zone)
            if context.pipeline.window is None:
                context.leave_out_rows(TOO_YOUNG, usable & ~is_known)
                usable &= is_known
            is_labelled &= is_known
        # A forecast starts from the last target. Only without one does the label tell the past from the future.
        if context.pipeline.window and "has_target" not in arrays and (has_targets or not layout.future):
            arrays["past"] = answered
        if "has_target" in arrays:
            arrays["labelled"] = is_labelled
        answered &= is_labelled
    if context.pipeline.window is None:
        context.leave_out_rows("rows without a label or target", usable & ~answered)
    doubt_losses(context, rows)
    record_left_out(context, draft, rows)
    doubt_shared_series(context, placed, answered)
    if form.sparse:
        arrays["indptr"] = context.planner.offsets(by_block(context, _row_sizes, context.table.examples()))

    if placed.names is not None:
        arrays["series_keys"] = as_plan(words_of(placed.names))
    series_types: tuple[str, ...] = ()
    if context.pipeline.window and placed.names is not None:
        names, series_types = name_series(context, placed.names)
        for name, table in names.items():
            context.put(draft, name, table)
    for name, values in (arrays | {"usable": usable, "answered": answered}).items():
        context.put(draft, name, values, narrow=not name.startswith(("indptr", "dates/")))
    carried = {name: carried_type(context, name, placed.asked) for name in layout.carried}
    return Schema(
        rows,
        subsets,
        layout,
        form.sparse,
        form.shape,
        form.dtype,
        form.index_base,
        placed.reading,
        missing,
        classes,
        features,
        observed,
        carried,
        series_types,
        "float64" if placed.time is not None and placed.time.dtype.kind == "f" else "int64",
        coded_label,
        grid_of(context, placed),
    )


def _read_dates(context: Context, number: int) -> tuple[Plan, Observed]:
    """As local clocks show them."""
    dates, reading, zone, *_ = read_time(context, date=number)
    assert dates is not None
    if dates.dtype.kind != "M":
        name = context.inputs[0].layout.dates[number]
        raise InputError(
            f"Column {quoted(name)} holds no dates, so it has no calendar parts.\n"
            f'If it counts seconds since 1970, give columns.{toml_key(name)} time_format = "unix".'
        )
    return dates.having(to_local, zone), Observed(reading=reading, zone=zone)


def _handle_missing(
    context: Context, draft: Draft, rules: Rules, features: tuple[str, ...], arrays: dict[str, Plan], usable: Plan
) -> tuple[dict[str, int], Plan, Plan]:
    """The count of missing values in each feature, the rows that stay usable, and those that have all their targets."""
    layout, window, rows = context.inputs[0].layout, context.pipeline.window, len(usable)
    lacking = {
        name: lacking_text(context, name, rules[name].na_is_a_value)
        for name in layout.categorical
        if rules[name].encode != "multi-hot"
    }
    lacking |= {name: arrays[f"dates/{number}"].map(np.isnat) for number, name in enumerate(layout.dates)}
    unknown = dict(zip(layout.targets, lacking_numbers(context, layout.targets), strict=True))
    # A multi-hot target is never missing. It counts as known unless a target before it is not.
    absent = list(unknown.values())
    for name in layout.encoded_targets:
        absent.append(lacking[name] if name in lacking else ~all_of([~each for each in absent], rows))
    answered, has_target = all_of([~each for each in absent], rows), ~all_of(absent, rows)
    lacking |= {name: own for name, own in unknown.items() if name not in layout.numbers}
    if window and window.missing_targets == "mask":
        arrays["has_target"] = has_target
    if layout.static:
        chosen, of_series = static_rows(context, rules, arrays, usable)
        context.put(draft, "static_rows", chosen)
        lacking |= of_series

    judged = usable
    if layout.future and absent:
        ahead = rows_ahead(context.planner, has_target & usable, arrays.get("series"), arrays.get("time"))
        arrays["ahead"] = usable & ahead
        judged = context.planner.keep(usable & ~arrays["ahead"])
    missing = Missing(context, rules, judged)
    for name in (name for name in features if name in lacking):
        missing.add(name, lacking[name])
    if features:
        wanted = set(features) - set(layout.static)
        missing.add_numbers([name for name in layout.numbers if name in wanted])
    else:
        missing.add_examples()
    counts, dropped = missing.settle()
    return counts, context.planner.keep(usable & ~dropped) if counts else usable, answered


def _row_sizes(rows: CsrArray) -> Values:
    return np.diff(rows.indptr.read())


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
    estimate.train = sum(int(np.count_nonzero(examples.read(*own))) for own in steps(len(examples), _COUNTED_AT_A_TIME))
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
        sees_only_the_past,
        *all_but("columns.*", Rule, "min_count", "max_size", "buckets", "scale", "per"),
        ruled_columns,
        scaled_categories,
    ),
    version=6,
    check=_check,
    takes_the_fit=True,
    refine=_refine,
)
