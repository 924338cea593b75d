"""What is global about the parsed files: row numbers, classes, vocabularies, the width, and which rows count."""

import math

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.kernels.filling import carried
from batchloom.core.kernels.indexing import Mask, Values, offsets_of
from batchloom.core.limits import MAX_SKIPPED_ROWS
from batchloom.core.settings import SUBSETS, Pipeline
from batchloom.core.settings.checks import check_form
from batchloom.core.settings.derived import held_out_files, past_targets_are_features
from batchloom.core.transforms.encoding import Encoding
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage.cache.parsed import ParsedInput, skipped_rows
from batchloom.storage.groups import CsrArray, Draft, Group, digest
from batchloom.tasks.context import Context, Setup
from batchloom.tasks.estimate import Estimate
from batchloom.tasks.facts import Schema, facts_of
from batchloom.tasks.stage import Stage
from batchloom.tasks.stages.catalog import text_columns
from batchloom.tasks.stages.catalog.schema import feature_columns, feature_form
from batchloom.tasks.stages.catalog.time_column import read_time
from batchloom.tasks.views.features import targets_of


def settings(pipeline: Pipeline) -> object:
    source, window = pipeline.source, pipeline.window
    return [source.on_missing, source.index_base, source.n_features, window and window.horizon > 0]


def catalog(context: Context, draft: Draft) -> Schema:
    """Arrays by row: `usable`, `answered` (its label and targets are there), `label`, `series`, `time`, `indptr`."""
    subsets = _subset_ranges(context)
    _warn_of_held_out_copies(context)
    layout, rows = context.inputs[0].layout, max(stop for _, stop in subsets.values())
    columns = feature_columns(context)
    form = feature_form(context)
    usable = _unskipped(context, rows)
    arrays: dict[str, Values] = {}

    series = text_columns.series_codes(context, subsets)
    time, time_format = read_time(context)
    if series is not None:
        arrays["series"] = _required(context, "series", series, series >= 0, usable).clip(min=0)
    if time is not None:
        arrays["time"] = _required(context, "time", time, ~np.isnan(time), usable)

    vocabularies, unknown = {}, {}
    for name in layout.categorical:
        vocabularies[name], unknown[name] = text_columns.vocabulary(context, name, usable, subsets["train"][1])
    answered = np.ones(len(usable), bool)
    if layout.targets:
        known = _known_targets(context)
        answered &= known.all(axis=1)
        past = [name for name in layout.targets if name in columns and name not in layout.numbers]
        unknown |= {name: ~known[:, layout.targets.index(name)] & usable for name in past}
    missing = _handle_missing(context, unknown, usable)

    classes = None
    if layout.label is not None:
        classes, arrays["label"] = text_columns.class_codes(context, usable)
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
    encoding = Encoding(columns, vocabularies) if columns else None
    shape = (len(encoding.features),) if encoding else form.shape
    return Schema(
        rows, subsets, layout, form.sparse, shape, form.dtype, form.index_base, time_format, missing, classes, encoding
    )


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


def _handle_missing(context: Context, unknown: dict[str, Mask], usable: Mask) -> dict[str, int]:
    """Count the missing values of each feature column, and drop their rows if that is asked for."""
    counts = {name: int(rows.sum()) for name, rows in unknown.items()}
    incomplete = np.logical_or.reduce([np.zeros(len(usable), bool), *unknown.values()])
    start = 0
    for parsed in context.inputs:
        for block in parsed.blocks:
            if "missing" in block:
                incomplete[start : start + len(block)] |= block.array("incomplete").read()
                by_column = block.array("missing").read()
                named = zip(parsed.layout.numbers, by_column, strict=False)
                for name, count in named if parsed.layout.numbers else [("x", by_column.sum())]:
                    counts[name] = counts.get(name, 0) + int(count)
            start += len(block)
    counts = {name: count for name, count in counts.items() if count}
    where = listed([f"{quoted(name)} {count:,}" for name, count in counts.items()])

    policy = context.pipeline.source.on_missing
    if counts and policy == "error":
        raise InputError(
            f"Values are missing, first in row {int(incomplete.argmax()):,}: {where}.\n"
            'Fill them in, or set source.on_missing to "keep", "drop", "mean" or "forward".'
        )
    if counts and policy == "keep":
        context.warn(f'Missing values stay NaN: {where}. Set source.on_missing to "drop", "mean" or "forward".')
    if policy == "drop":
        dropped = int((usable & incomplete).sum())
        warning = f"Dropped {counted(dropped, 'row')} with missing values: {where}."
        context.notes.leave_out("rows with missing values", dropped, warning)
        usable &= ~incomplete
        if not usable.any():
            raise InputError(
                f"Every row has a missing value: {where}.\nAdd such columns to source.ignore, or fill them."
            )
    return counts


def _check(pipeline: Pipeline, entry: Group) -> None:
    schema = facts_of(entry, Schema)
    check_form(pipeline, schema.sparse, schema.shape, "time" in entry and entry.array("time").dtype.kind == "M")


def _refine(estimate: Estimate, setup: Setup, entry: Group | None) -> None:
    pipeline = setup.pipeline
    if entry is None:
        estimate.train, estimate.examples_estimated = estimate.rows, True
        estimate.values += len(pipeline.source.target) if past_targets_are_features(pipeline) else 0
        estimate.may_widen = bool(pipeline.source.categorical)
        return
    estimate.train = int(np.count_nonzero(entry.read("usable") & entry.read("answered")))
    if not estimate.sparse:
        estimate.values = math.prod(facts_of(entry, Schema).shape)


STAGE = Stage(
    name="catalog", compute=catalog, reads=("ingest", "preprocess"), settings=settings, check=_check, refine=_refine
)
