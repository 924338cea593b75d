"""The columns, the shape and the classes stay as a model knows them. Only `[fit]` refuses those that cannot."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from batchloom.core.columns.names import column_key, find_columns, keys_for, list_of
from batchloom.core.columns.vocabulary import find_class
from batchloom.core.errors import InputError
from batchloom.core.settings.before_entries import names_in
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.forecast import Resample
from batchloom.core.settings.history import entries_from_json
from batchloom.core.settings.preprocess import split_call
from batchloom.core.transforms.column import Column, Observed, columns_of
from batchloom.core.urls import without_any_secrets
from batchloom.core.wording import counted, listed, quoted
from batchloom.plans.plan import Plan
from batchloom.storage.cache.table import Table
from batchloom.storage.groups import digest
from batchloom.tasks.context import AFRESH, Basis, Context
from batchloom.tasks.stages.catalog.columns import Form
from batchloom.tasks.table.preprocessed import logic_hashes

# The keys of a rule that decide what a fitted number means.
_MEANING = ("encode", "buckets", "separator", "parts", "clip", "apply", "on_missing", "flag_missing", "scale", "per")


def kept_features(context: Context, basis: Basis, features: tuple[str, ...]) -> tuple[str, ...]:
    """The features in the known order, and then any new ones that are to be appended."""
    recipe, name, layout = basis.recipe, basis.name, context.inputs[0].layout
    places = find_columns(recipe.columns, features)
    known = tuple(features[place] for place in places if place is not None)
    new = tuple(sorted(set(features) - set(known), key=features.index))
    if not basis.is_fit:
        return known + new
    if lost := [quoted(column) for column, place in zip(recipe.columns, places, strict=True) if place is None]:
        raise InputError(
            f"[fit] takes its columns from {name}, and these are no features now: {listed(lost)}.\n{AFRESH}"
        )
    differences = [*_differences(context, basis, known), *_other_expressions(context, basis, known)]
    differences += dict.fromkeys(_other_calls(context, basis))
    if bool(features) != bool(recipe.columns):
        differences.append("the kind of source")
    if (layout.targets, layout.encoded_targets) != (recipe.layout.targets, recipe.layout.encoded_targets):
        differences.append("source.target")
    if differences:
        raise InputError(
            f"[fit] takes the state of {name}, which was fitted with another {listed(differences)}.\n{AFRESH}"
        )
    if new and not context.appends_new("columns", new):
        context.remark(
            "new-columns",
            f"[fit] leaves out {counted(len(new), 'column')} that {name} lacks: {listed([quoted(c) for c in new])}.",
        )
        return known
    return known + new


def kept_form(basis: Basis, form: Form) -> Form:
    """The form of features without names."""
    known, name = basis.recipe.saved["input"], basis.name
    shape = tuple(known["shape"])
    if form.sparse and known["sparse"] and form.index_base >= known["index_base"]:
        # A LibSVM file is only as wide as its highest index, and may happen to lack index 0.
        width = form.shape[0] + form.index_base - known["index_base"]
        if width <= shape[0] or basis.on_new == "append":
            return form._replace(shape=(max(width, shape[0]),), index_base=known["index_base"])
    elif (form.sparse, form.shape) == (known["sparse"], shape):
        return form
    if not basis.is_fit:
        return form
    raise InputError(
        f"[fit] takes the state of {name}, whose examples have the shape {shape}, and these have {form.shape}.\n"
        + ('With fit.on_new = "append", sparse rows may widen. ' if form.sparse else "")
        + AFRESH
    )


def kept_spelling(basis: Basis | None, name: str, observed: Observed) -> Observed:
    """Where `NA` was a value of a column, it stays one, and hashed times keep their buckets."""
    if not (basis and (known := basis.recipe.rules.get(name))):
        return observed
    na_is_a_value = known.na_is_a_value or (observed.na_is_a_value and not basis.is_fit)
    return replace(observed, na_is_a_value=na_is_a_value, hashes_moments=known.hashes_moments)


def kept_classes(
    context: Context, basis: Basis, classes: list[str], labels: Plan, usable: Plan
) -> tuple[list[str], Plan, Plan]:
    """The classes, the labels, and the usable rows less those of a class that is left out."""
    known, name = basis.recipe.saved["classes"] or [], basis.name
    if not known or context.pipeline.source.classes:
        if classes[: len(known)] != known:
            raise InputError(f"source.classes must start with the classes of {name}: {listed(known)}.\n{AFRESH}")
        return classes, labels, usable
    if classes == known:
        return classes, labels, usable
    codes = {text: code for code, text in enumerate(known)}
    if context.inputs[0].layout.index_base_varies:  # a LibSVM label is a number, however it is spelt
        codes |= {text: code for text in classes if (code := find_class(text, known)) is not None}
    new = [text for text in classes if text not in codes]
    if new and context.appends_new("classes", new):
        codes |= {text: code for code, text in enumerate(new, len(known))}
        known, new = [*known, *new], []
    table = np.array([*(codes.get(text, -1) for text in classes), -1], np.min_scalar_type(-len(known) - 1))
    kept = context.planner.keep(labels.through(table))
    is_new = usable & (labels >= 0) & (kept < 0)
    if count := context.leave_out_rows("rows of a new class", is_new):
        context.remark(
            "new-classes",
            f"Left out {counted(count, 'row')} of classes that {name} lacks: {listed([quoted(text) for text in new])}. "
            "Without fit.on_new, they would get the next codes.",
        )
    return known, kept, usable & ~is_new


def _differences(context: Context, basis: Basis, known: tuple[str, ...]) -> Iterator[str]:
    pipeline, recipe, layout = context.pipeline, basis.recipe, context.inputs[0].layout
    now, plain = columns_of(pipeline, layout, {}), Column(on_missing=pipeline.source.on_missing)
    if pipeline.source.on_missing != recipe.on_missing:
        yield "source.on_missing"
        return
    for column, was in (*zip(known, recipe.columns, strict=True), *((name, name) for name in layout.targets)):
        rules = now.get(column, plain), recipe.rules.get(was, plain)
        yield from (
            f"columns.{toml_key(column)}.{key}"
            for key in _MEANING
            if len({quoted(getattr(rule, key)) for rule in rules}) > 1
        )
    # A transform of format 1 may not say how it was normalized.
    table = pipeline.normalize and pipeline.normalize.model_dump(mode="json", exclude_none=True)
    before = recipe.saved.get("normalize", table if "scale" in recipe.normalizer else None)
    has_changed = table and before and any(table[key] != before[key] for key in before if key in table)
    if has_changed or bool(table) != bool(before):
        yield "[normalize]"
    if (pipeline.compress is None) != (recipe.saved["threshold"] is None):
        yield "[compress]"
    if bool(pipeline.window and pipeline.window.calendar) != bool(recipe.window and recipe.window.calendar):
        yield "window.calendar"
    numbers = [name for name in (*known, *layout.targets) if name in (*layout.numbers, *layout.targets)]
    if _sums(pipeline.resample, numbers) != _sums(recipe.resample, numbers):
        yield "[resample]"


def _sums(resample: Resample | None, names: list[str]) -> dict[str, object]:
    """The columns that `[resample]` sums, each with its step. Other aggregates keep a column's unit."""
    if resample is None:
        return {}
    keys = keys_for(names, resample.aggregate)
    return {name: resample.every for name, key in keys.items() if resample.aggregate[key] == "sum"}


def _other_expressions(context: Context, basis: Basis, known: tuple[str, ...]) -> Iterator[str]:
    """A scale that was fitted on `a` is wrong for `a * 1000`."""
    saved = basis.recipe.preprocessing
    before = [pair for entry in (saved.saved["entries"] if saved else ()) for pair in entry.get("derive", ())]
    now = [pair for entry in context.pipeline.preprocess for pair in (entry.derive or {}).items()]
    history = context.entries["history"].facts["history"] if context.pipeline.history else {}
    for pairs, facts in ((before, basis.recipe.history), (now, history)):
        pairs.extend(pair for entry in entries_from_json(facts.get("entries", ())) for pair in entry.definitions)
    columns = [*known, *context.inputs[0].layout.targets]
    was, are = (_expressions_behind(columns, derived) for derived in (before, now))
    for name in (name for name in was | are if was.get(name) != are.get(name)):
        yield f"{'history' if name in history.get('made', ()) else 'derive'}.{toml_key(name)}"


def _other_calls(context: Context, basis: Basis) -> Iterator[str]:
    """Each function that was fitted with must still be called, and alike. A new one may only add columns."""
    saved = basis.recipe.preprocessing.saved if basis.recipe.preprocessing else {}
    before = [entry for entry in saved.get("entries", ()) if "call" in entry]
    entries = {at: entry for at, entry in enumerate(context.pipeline.preprocess) if entry.call}
    new = {at: (split_call(str(each.call))[1], digest(without_any_secrets(each.args))) for at, each in entries.items()}
    logic = logic_hashes(context)
    for at, entry in enumerate(before):
        alike = (position for position, call in new.items() if call == (entry["call"], digest(entry["args"])))
        if not new.pop(next(alike, -1), None):
            yield f"call of {entry['call']}"
        elif "logic" in saved and saved["logic"][at] not in logic:  # format 2 does not record it
            yield f"definition of {entry['call']}"
    blocks = Table.of(context.files).blocks(lambda block: "overwriting" in block.facts) if new else ()
    overwriting = {at for _, block in blocks for at in block.facts["overwriting"]}
    yield from (f"call of {name}" for at, (name, _) in new.items() if at in overwriting)


def _expressions_behind(columns: list[str], derived: list[tuple[str, str]]) -> dict[str, list[str]]:
    """The expressions that these columns depend on, without their spaces, by the name that they derive."""
    needed, found = {column_key(list_of(name)) for name in columns}, dict[str, list[str]]()
    for name, text in reversed(derived):
        if column_key(name) in needed:
            found.setdefault(name, []).append("".join(text.split()))
            needed = needed - {column_key(name)} | set(map(column_key, names_in(text)))
    return found
