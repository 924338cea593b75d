"""Labels: from each block's codes to one coding for all the files."""

import numpy as np

from batchloom.core.columns.vocabulary import as_number, codes_of_classes, in_order, look_alike_warning, look_alikes
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values
from batchloom.core.limits import MAX_CLASSES, too_many_classes
from batchloom.core.schemes import SCHEMES
from batchloom.core.settings import BALANCED, Pipeline, spellings_of
from batchloom.core.settings.derived import scheme_of
from batchloom.core.wording import quoted
from batchloom.plans.plan import Plan
from batchloom.storage.cache.table import Cells
from batchloom.tasks.context import Context
from batchloom.tasks.table.blocks import by_block, merged_codes, texts_at
from batchloom.tasks.table.placing import doubt_na

_FEW_CLASSES = 20


def class_codes(context: Context, usable: Plan) -> tuple[list[str], Plan]:
    """The sorted classes, and each row's code among them or -1."""
    layout = context.inputs[0].layout
    blocks, fixed = context.table.cells(str(layout.label)), context.pipeline.source.classes
    if fixed:
        spellings = spellings_of(fixed)

        def fixed_codes(block: Cells) -> Values:
            return np.maximum(codes_of_classes(block.values().to_pylist(), spellings), -1).take(block.codes())

        return list(fixed), by_block(context, fixed_codes, blocks)
    codes, values = merged_codes(context, blocks, usable)
    used = np.flatnonzero(counts := context.planner.tally(codes.where(usable), len(values)))
    if len(used) > MAX_CLASSES:
        raise too_many_classes(str(layout.label))
    written = texts_at(values, used)
    # The classes of LibSVM keep their customary names, such as +1, and are one class however they are spelt.
    same_number = look_alikes(written, as_number) if layout.index_base_varies else []
    merged = {name: group[0] for group in same_number for name in group}
    classes = in_order([name for name in written if merged.get(name, name) == name])
    doubt_na(context, "label", values, usable)
    # Single letters are classes in both cases, as in handwriting.
    if doubt := look_alike_warning("classes", [name for name in classes if len(name) > 1 or not name.isalpha()]):
        context.remark("look-alike-classes", doubt)
    rows = int(counts.sum())
    are_numbers = all(as_number(name) is not None for name in classes)
    if len(classes) > max(_FEW_CLASSES, rows / (3 if are_numbers else 2)):
        fix = "a number to predict, make it source.target" if are_numbers else "an id, make it source.carry"
        context.remark(
            "many-classes",
            f"The label {quoted(layout.label)} has {len(classes):,} classes in {rows:,} rows. If it is {fix}.",
        )

    by_name = {name: code for code, name in enumerate(classes)}
    table = np.full(len(values) + 1, -1, np.min_scalar_type(-len(classes) - 1))
    table[used] = [by_name[merged.get(name, name)] for name in written]
    return classes, context.planner.keep(codes.through(table))


def refuse_classes(pipeline: Pipeline, label: str) -> None:
    """A coded label has no classes: its codes are fitted on train, so after the examples are divided and dealt."""
    needs_classes = {
        "source.classes": pipeline.source.classes,
        'source.weight = "balanced"': pipeline.source.weight == BALANCED,
        "holdout.stratify": pipeline.holdout and pipeline.holdout.stratify,
        "[balance]": pipeline.balance,
        "[split_by_label]": pipeline.split_by_label,
        "partition.scheme": (scheme := scheme_of(pipeline)) and SCHEMES[scheme].needs_classes,
    }
    for setting in (setting for setting, value in needs_classes.items() if value):
        raise InputError(
            f"{setting} needs classes, and the label {quoted(label)} has codes, which are fitted only later.\n"
            'Remove it, or give the label encode = "one-hot", which leaves it its classes.'
        )
