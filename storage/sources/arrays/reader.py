"""The reader of all array formats: an array of examples, and others beside it with their labels and targets."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.bad_rows import Faults
from batchloom.core.columns.blocks import Block, Layout
from batchloom.core.columns.columns import to_block
from batchloom.core.columns.roles import ROLES, check_column_count, columns_in, item_names
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, steps
from batchloom.core.kernels.rows import Csr, Rows, dense
from batchloom.core.settings import Source
from batchloom.core.wording import counted, listed, nearest, quoted
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.inputs import names_a_file
from batchloom.storage.sources.reader import Input, Opened, Part
from batchloom.storage.sources.stored import SparseArray, Stored, row_bytes
from batchloom.storage.sources.tables import Converter, checked_examples

_FEATURE_NAMES = ("x", "features", "images", "data", "inputs")
_SAMPLE_BYTES = 64 << 10


def open_input(input: Input, source: Source) -> Opened | None:
    examples = _examples(input, source)
    return Opened(examples.layout, examples.parts) if examples else None


def name_of_examples(input: Input, source: Source) -> str:
    examples = _examples(input, source)
    return examples.x.name if examples else input.name


def arrays_in(location: str, format_name: str) -> dict[str, Stored]:
    """The arrays of a file by their names. The only array of a file has an empty name."""
    arrays: dict[str, Stored] = FORMATS[format_name].load().arrays(location)
    return arrays


@dataclass(frozen=True)
class _Examples:
    x: Stored
    beside: dict[str, Stored]
    """The labels and targets, by the name of the column that each becomes."""
    layout: Layout
    source: Source
    as_table: bool
    """Whether the pipeline names columns of `x`, which is then a table like any other."""

    def parts(self, block_bytes: int) -> list[Part]:
        x, count = self.x, self.x.shape[0]
        if isinstance(x, SparseArray):
            bounds = x.bounds(block_bytes)
        else:
            rows = max(1, block_bytes // (row_bytes(x) + sum(max(8, row_bytes(each)) for each in self.beside.values())))
            rows -= rows % x.stride if rows > x.stride else 0
            chunks = steps(count, max(rows, x.stride))
            bounds = [*(row for start, stop in chunks for row in range(start, stop, rows)), count]
        # A compressed array can only be read from its start. Labels are small enough for every part to do so.
        cuts = [number for number, row in enumerate(bounds) if row % x.stride == 0 or row == count]
        return [partial(self.read, bounds[low : high + 1]) for low, high in pairwise(cuts)]

    def read(self, bounds: Sequence[int]) -> Iterator[Block]:
        readers = [array.read(bounds) for array in (self.x, *self.beside.values())]
        for first, (x, *others) in zip(bounds[:-1], zip(*readers, strict=True), strict=True):
            faults = Faults.of_rows(self.x.name, first, len(x))
            table = self.table(x, others)
            if self.as_table:
                yield to_block(table, self.layout, self.source, faults)
            else:
                block = to_block(table, self.layout, self.source, faults) if others else Block(x)
                yield replace(block, x=checked_examples(x, self.source, faults))

    def table(self, x: Rows, others: Sequence[Rows]) -> ArrowTable:
        columns = _columns_of(dense(x)) if self.as_table else {}
        for name, rows in zip(self.beside, others, strict=True):
            values = rows.to_scipy().toarray() if isinstance(rows, Csr) else rows
            flat = values.reshape(len(values), -1)
            if name == "label":
                columns[name] = arrow.from_numpy(flat[:, 0]) if flat.shape[1] == 1 else arrow.lists_of(flat)
            else:
                columns |= zip(_target_names(name, values.shape), map(arrow.from_numpy, flat.T), strict=True)
        return pa.table(columns)


def _examples(input: Input, source: Source) -> _Examples | None:
    if input.format != "zarr" and not input.files[0].size:
        return None
    arrays = arrays_in(input.location, input.format)
    beside, source = _labels_and_targets(input, source, arrays)
    x, source = _features(input, source, arrays, beside)
    for array in (x, *beside.values()):
        _check(array, x)
    if "label" in beside and math.prod((shape := beside["label"].shape)[2:]) > 1:
        raise InputError(
            f"{beside['label'].name} has labels of shape {shape[1:]}.\n"
            "Give one class or one one-hot row for each example, or name the array as source.target."
        )
    if not x.shape[0]:
        return None

    # From here on the arrays beside `x` are columns, as in any table.
    columns_of_x = [column for column in source.target if column not in beside]
    targets = [item for name, array in beside.items() if name != "label" for item in _target_names(name, array.shape)]
    source = source.model_copy(update={"path": (), "target": (*columns_of_x, *targets)})
    keys = [role for role in ROLES if set(columns_in(source, role)) - {*beside, *targets}]
    if not keys and x.dtype.kind in "biuf":
        layout = Layout(columns=tuple(targets), targets=tuple(targets), label="label" if "label" in beside else None)
        return _Examples(x, beside, layout, source, as_table=False)

    if isinstance(x, SparseArray) or len(x.shape) > (1 if x.dtype.names else 2):
        kind = "sparse" if isinstance(x, SparseArray) else f"of shape {x.shape} and type {x.dtype}"
        raise InputError(
            f"{x.name} is {kind}, so it has no columns for source.{keys[0] if keys else 'features'} to name.\n"
            "Remove the setting, or give an array of numbers. A label or a target may be an array of its own."
        )
    check_column_count(math.prod(x.shape[1:]), x.name)
    examples = _Examples(x, beside, Layout(), source, as_table=True)
    count = min(x.shape[0], max(1, _SAMPLE_BYTES // row_bytes(x)))
    first, *others = (next(array.read([0, count])) for array in (x, *beside.values()))
    first_rows = examples.table(first, others)
    convert = Converter.of(first_rows, input, source)
    convert.check(first_rows, x.name)
    return replace(examples, layout=convert.layout)


def _labels_and_targets(input: Input, source: Source, arrays: dict[str, Stored]) -> tuple[dict[str, Stored], Source]:
    """The arrays that `label` and `target` name, and the source with their column names in place of those."""
    companions = iter(input.companions)
    beside: dict[str, Stored] = {}

    def column_for(role: str, column: str | int, name: str) -> str | int:
        if names_a_file(column):
            companion = next(companions)
            beside[name] = _only_array(companion.location, companion.format, role)
        elif (
            isinstance(column, int)
            or column == "*"
            or any(column in (each.dtype.names or ()) for each in arrays.values())
        ):
            return column
        elif column in arrays:
            beside[name] = arrays[column]
        else:
            raise _no_array(input, role, column, arrays)
        return name

    label = None if source.label is None else column_for("label", source.label, "label")
    names = ["target"] if len(source.target) == 1 else [f"target {number}" for number in range(len(source.target))]
    target = tuple(column_for("target", column, name) for column, name in zip(source.target, names, strict=True))
    return beside, source.model_copy(update={"label": label, "target": target})


def _features(
    input: Input, source: Source, arrays: dict[str, Stored], beside: dict[str, Stored]
) -> tuple[Stored, Source]:
    """The array that `features` names, the only one left, or the one whose name is usual for features."""
    if "" in arrays:
        return arrays[""], source
    if source.features and isinstance(name := source.features[0], str) and len(source.features) == 1:
        if name not in arrays:
            raise _no_array(input, "features", name, arrays)
        return arrays[name], source.model_copy(update={"features": None})
    taken = [name for name, array in arrays.items() if any(array is other for other in beside.values())]
    left = [name for name in arrays if name not in taken]
    # y_test goes with x_test, and train_labels with train_images.
    stems = [re.sub(r"(?<![a-z])(y|labels?|targets?)(?![a-z])", "{}", name.lower()) for name in taken]
    partners = {stem.replace("{}", word) for stem in stems for word in _FEATURE_NAMES}
    for names in (left, [n for n in left if n.lower() in partners], [n for n in left if n.lower() in _FEATURE_NAMES]):
        if len(names) == 1:
            return arrays[names[0]], source
    raise InputError(
        f"{input.name} has {counted(len(left), 'array')} that could hold the features"
        f"{': ' + listed(list(map(quoted, left))) if left else ''}.\nName one as source.features."
    )


def _only_array(location: str, format_name: str, role: str) -> Stored:
    arrays = arrays_in(location, format_name) if FORMATS[format_name].holds_arrays else {}
    if len(arrays) != 1:
        raise InputError(f"source.{role} must name a file with one array.\nSave the {role}s as .npy, IDX or Zarr.")
    return next(iter(arrays.values()))


def _no_array(input: Input, role: str, name: str, arrays: dict[str, Stored]) -> InputError:
    offer = "Give a file's path or a column's position." if "" in arrays else nearest(name, arrays)
    return InputError(f"{input.name} has no array {quoted(name)}, which source.{role} names.\n{offer}")


def _check(array: Stored, x: Stored) -> None:
    if not array.shape or 0 in array.shape[1:] or array.dtype.kind == "c" or not array.dtype.itemsize:
        raise InputError(
            f"{array.name} has shape {array.shape} and type {array.dtype}.\n"
            "Give an array of real numbers whose first axis counts the examples."
        )
    if array.shape[0] != x.shape[0]:
        raise InputError(
            f"{array.name} has {counted(array.shape[0], 'row')}, and {x.name} has {x.shape[0]:,}.\n"
            "Give one label or target for each example."
        )
    if not isinstance(array, SparseArray):
        row_bytes(array)
    if array.dtype.hasobject:
        next(array.read([0, 0]))  # refuses a pickle


def _target_names(name: str, shape: tuple[int, ...]) -> list[str]:
    return item_names(name, shape[1:] if math.prod(shape[1:]) > 1 else None)


def _columns_of(x: Values) -> dict[str, ArrowArray]:
    if x.dtype.names:
        return {name: arrow.from_numpy(x[name]) for name in x.dtype.names}
    return {str(position): arrow.from_numpy(column) for position, column in enumerate(x.reshape(len(x), -1).T)}
