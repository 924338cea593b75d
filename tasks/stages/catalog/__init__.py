"""What is global about the parsed files: row numbers, classes, the columns, and which rows count."""

import math

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.core.settings import SUBSETS, Pipeline
from batchloom.core.settings.checks import check_form
from batchloom.core.settings.columns import Rule, toml_key
from batchloom.core.settings.derived import held_out_files, past_targets_are_features, rule_settings
from batchloom.core.transforms.column import Columns, Observed, check_rules, columns_of
from batchloom.core.transforms.fields import fields_of
from batchloom.core.wording import counted, quoted
from batchloom.storage.cache.parsed import ParsedInput, skipped_rows
from batchloom.storage.groups import CsrArray, Draft, Group, digest
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import Schema, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.catalog import text_columns
from batchloom.tasks.stages.catalog.missing import Missing, missing_text, refuse_outside_domains
from batchloom.tasks.stages.catalog.observing import carried_type, observe_text
from batchloom.tasks.stages.catalog.schema import feature_columns, feature_form
from batchloom.tasks.stages.catalog.taking_over import kept_classes, kept_features, kept_form, kept_spelling
from batchloom.tasks.stages.catalog.time_column import read_time
from batchloom.tasks.stages.catalog.time_range import asked_range, keep_range
from batchloom.tasks.views.features import targets_of
from batchloom.tasks.views.preprocessed import leave_out_filtered

_FITTED_LATER = {"min_count", "max_size", "buckets", "scale"}


def settings(pipeline: Pipeline) -> object:
    source, window = pipeline.source, pipeline.window
    rules = rule_settings(pipeline, Rule.model_fields.keys() - _FITTED_LATER)
    return [
        source.on_missing,
        source.index_base,
        source.n_features,
        window and window.horizon > 0,
        rules,
        source.weight is None,
        list(source.classes or ()),
        asked_range(source),
    ]


def catalog(context: Context, draft: Draft) -> Schema:
    """By row: `usable`, `answered` (label and targets are there), `label`, `series`, `time`, `indptr`, `dates/<i>`."""
    subsets = _subset_ranges(context)
    _warn_of_held_out_copies(context)
    layout, rows = context.inputs[0].layout, max(stop for _, stop in subsets.values())
    features = feature_columns(context)
    check_rules(context.pipeline, layout, features)
    form = feature_form(context)
    if context.basis:
        features = kept_features(context, features)
        form = form if features else kept_form(context, form)
    usable = _unskipped(context, rows)
    leave_out_filtered(context, usable)
    arrays: dict[str, Values] = {}

    series = text_columns.series_codes(context, subsets)
    time, time_format = read_time(context)
    if time is not None and asked_range(context.pipeline.source):
        keep_range(context, time[: subsets["train"][1]], usable)
    arrays["asked"] = usable.copy()  # whatever values they lack
    if series is not None:
        arrays["series"] = _required(context, "series", series, series >= 0, usable).clip(min=0)
    if time is not None:
        arrays["time"] = _required(context, "time", time, ~np.isnan(time), usable)

    rules = columns_of(context.pipeline, layout, {})
    observed = {
        name: kept_spelling(context, name, observe_text(context, name, rules[name])) for name in layout.categorical
    }
    for number, name in enumerate(layout.dates):
        arrays[f"dates/{number}"], reading = _read_dates(context, number)
        observed[name] = Observed(reading=reading)
    rules = columns_of(context.pipeline, layout, observed)
    missing, answered = _handle_missing(context, rules, features, arrays, usable)
    refuse_outside_domains(context, rules, usable)

    classes = None
    if layout.label is not None:
        classes, arrays["label"] = text_columns.class_codes(context, usable)
        if context.basis:
            classes, arrays["label"] = kept_classes(context, classes, arrays["label"], usable)
        answered &= arrays["label"] >= 0
    if context.pipeline.window is None:
        count = int((usable & ~answered).sum())
        warning = f"Left out {counted(count, 'row')} without a label or a target."
        context.notes.leave_out("rows without a label or target", count, warning)
    if form.sparse:
        stored = [block.x for parsed in context.inputs for block in parsed.blocks]
        indptrs = [x.indptr for x in stored if isinstance(x, CsrArray)]
        arrays["indptr"] = offsets_of(np.concatenate(context.each(lambda indptr: np.diff(indptr.read()), indptrs)))

    for name, values in (arrays | {"usable": usable, "answered": answered}).items():
        context.put(draft, name, values)
    carried = {name: carried_type(context, name) for name in layout.carried}
    fields_of(context.pipeline, layout, features, rules, carried)  # it refuses a name that two fields would share
    return Schema(
        rows,
        subsets,
        layout,
        form.sparse,
        form.shape,
        form.dtype,
        form.index_base,
        time_format,
        missing,
        classes,
        features,
        observed,
        carried,
    )


def _read_dates(context: Context, number: int) -> tuple[Values, str | None]:
    dates, reading = read_time(context, date=number)
    assert dates is not None
    if dates.dtype.kind != "M":
        name = context.inputs[0].layout.dates[number]
        raise InputError(
            f"Column {quoted(name)} holds no dates, so it has no calendar parts.\n"
            f'If it counts seconds since 1970, give columns.{toml_key(name)} time_format = "unix".'
        )
    return dates, reading


def _handle_missing(
    context: Context, rules: Columns, features: tuple[str, ...], arrays: dict[str, Values], usable: Mask
) -> tuple[dict[str, int], Mask]:
    """The count of missing values in each feature, and the rows that have all their targets."""
    layout, missing, answered = context.inputs[0].layout, Missing(context, rules, usable), np.ones(len(usable), bool)
    for name in (name for name in layout.categorical if rules[name].encode != "multi-hot"):
        lacking = missing_text(context, name, rules[name])
        answered &= ~lacking if name in layout.encoded_targets else True
        if name in features:
            missing.add(name, lacking)
    for number, name in enumerate(layout.dates):
        if name in features:
            missing.add(name, np.isnat(arrays[f"dates/{number}"]))
    if layout.targets:
        known = _known_targets(context)
        answered &= known.all(axis=1)
        for number, name in enumerate(layout.targets):
            if name in features and name not in layout.numbers:
                missing.add(name, ~known[:, number])
    missing.add_numbers(features)
    return missing.settle(), answered


def _subset_ranges(context: Context) -> dict[str, tuple[int, int]]:
    """The rows of the source, under `train`, and of each subset that comes as files."""
    subsets, start = {}, 0
    for subset in SUBSETS:
        if subset == "train" or subset in held_out_files(context.pipeline):
            rows = sum(parsed.rows for parsed in context.inputs if parsed.subset == subset)
            if rows == 0:
                key = "source" if subset == "train" else f"holdout.{subset}"
                raise InputError(f"{key}.path has no rows.\nCheck that it names the right files.")
            subsets[subset], start = (start, start + rows), start + rows
    return subsets


def _warn_of_held_out_copies(context: Context) -> None:
    """A link or a copy gets past the check of the paths."""
    firsts: dict[str, ParsedInput] = {}
    for parsed in context.inputs:
        first = firsts.setdefault(digest([parsed.hash, parsed.input.settings]), parsed)
        if first.subset != parsed.subset and parsed.rows:
            context.warn(
                f"The {parsed.subset} file {parsed.input.name} has the same content as the {first.subset} file "
                f"{first.input.name}, so its rows are not held out. Narrow one of the paths."
            )
            return


def _unskipped(context: Context, rows: int) -> Mask:
    skipped = skipped_rows(context.inputs)
    if skipped:
        first = f"{skipped[0]['file']}, line {skipped[0]['line']:,}: {skipped[0]['reason']}"
        if len(skipped) > MAX_SKIPPED_ROWS or len(skipped) == rows:
            raise InputError(
                f"{counted(len(skipped), 'row')} of {rows:,} cannot be read, and at most {MAX_SKIPPED_ROWS:,}, and "
                f"not all, may be skipped. The first is {first}\nMend the cause, or add a marker to source.missing."
            )
        warning = f"Skipped {counted(len(skipped), 'bad row')}; `batchloom inspect` lists them. The first is {first}"
        context.notes.leave_out("bad rows", len(skipped), warning)
    usable = np.ones(rows, bool)
    usable[[row["row"] for row in skipped]] = False
    return usable


def _required(context: Context, role: str, values: Values, known: Mask, usable: Mask) -> Values:
    """Leave out the rows without a value."""
    count = int((usable & ~known).sum())
    context.notes.leave_out(f"rows without a {role}", count, f"Left out {counted(count, 'row')} without a {role}.")
    usable &= known
    if not usable.any():
        raise InputError(f"No row has a {role}.\nCheck source.{role}.")
    return carried(values, known)


def _known_targets(context: Context) -> Mask:
    targets = targets_of(context.inputs)
    known = context.each(lambda rows: ~np.isnan(targets.read(*rows)), targets.block_ranges)
    return np.concatenate(known)


def _check(pipeline: Pipeline, entry: Group) -> None:
    schema = facts_of(entry, Schema)
    check_form(pipeline, schema.sparse, schema.shape, "time" in entry and entry.array("time").dtype.kind == "M")


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    pipeline = setup.pipeline
    if entry is None:
        estimate.train, estimate.examples_estimated = estimate.rows, True
        estimate.values += len(pipeline.source.target) if past_targets_are_features(pipeline) else 0
        return
    estimate.train = int(np.count_nonzero(entry.read("usable") & entry.read("answered")))
    if not estimate.sparse:
        schema = facts_of(entry, Schema)
        estimate.values = (
            len(set(schema.features) - set(schema.layout.categorical)) if schema.features else math.prod(schema.shape)
        )


STAGE = Stage(
    name="catalog",
    compute=catalog,
    reads=("ingest", "preprocess"),
    settings=settings,
    check=_check,
    takes_the_fit=True,
    refine=_refine,
)
