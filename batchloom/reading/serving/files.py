"""The rows of files that are to be scored, a block at a time, by the readers that read the source."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from batchloom.core import urls
from batchloom.core.columns import arrow, matrix
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.blocks import Block, SkippedRow
from batchloom.core.columns.coding import as_dictionary
from batchloom.core.columns.kinds import NUMBERS
from batchloom.core.columns.names import find_columns
from batchloom.core.columns.values import as_text, read_as, without_given_markers
from batchloom.core.doubts import DOUBTS
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Index
from batchloom.core.kernels.rows import Csr
from batchloom.core.settings import Source, SourceToRead
from batchloom.reading.serving.new_rows import warn
from batchloom.storage import sources
from batchloom.storage.groups import digest
from batchloom.storage.recipe import Recipe
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import Input

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class FileRows:
    """Some rows of one file."""

    file: str
    unit: str
    lines: Index
    """Each row's line or number in the file, from 1."""
    numbers: Index
    """Each row's number among those of all the files, from 0."""
    table: ArrowTable
    """The named columns, as the file has them."""
    examples: Any = None
    """The examples as an array or SciPy's CSR, where the features have no names."""
    skipped: tuple[SkippedRow, ...] = ()
    """The rows that were left out, since they could not be read."""
    decimal: str | None = None

    def take(self, rows: Index) -> "FileRows":
        table = self.table.take(arrow.from_numpy(rows)) if self.table.num_columns else self.table
        examples = None if self.examples is None else self.examples[rows]
        return replace(self, lines=self.lines[rows], numbers=self.numbers[rows], table=table, examples=examples)


def inputs_in(paths: Paths, recipe: Recipe) -> list[Input]:
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    if not isinstance(given, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in given):
        raise InputError("`batches` reads files.\nGive a path, a glob or a URL, or give rows in memory to `fields`.")
    located = {"path": [urls.absolute(os.fspath(path), os.getcwd()) for path in given]}
    return sources.find_inputs(Source.model_validate(_reading(recipe) | located))


def rows_in(inputs: Sequence[Input], recipe: Recipe, on_bad_row: str) -> Iterator[FileRows]:
    reading, count = _reading(recipe), 0
    for input in inputs:
        form = FORMATS[input.format]
        settings = {key: value for key, value in reading.items() if key in form.keys} | {"on_bad_row": on_bad_row}
        if is_table := "features" in form.keys and not form.holds_arrays:
            settings |= {"as_written": _columns_to_read(recipe), "features": _plain_numbers(recipe) or None}
            settings |= {"unpivot": wide, "ignore": recipe.source.ignore} if (wide := recipe.source.unpivot) else {}
        elif not form.holds_arrays:
            settings["carry"] = list(recipe.layout.carried)
        first = count
        for part in sources.scan(input, SourceToRead.model_validate(settings), _BLOCK_BYTES).parts:
            for block in part():
                for remark in (remark for remark in block.remarks if remark.name in DOUBTS):
                    warn(remark.after(input.name).message)
                numbers = np.arange(count, count := count + len(block))
                lines, unit = block.origin or (numbers - first + 1, "row")
                rows = FileRows(input.name, unit, lines, numbers, _table(block), None, block.skipped, block.decimal)
                rows = _of_table(rows, recipe) if is_table else _of_examples(rows, block, recipe)
                bad = [row.position for row in block.skipped]
                yield rows.take(np.delete(np.arange(len(block)), bad)) if bad else rows


def table_in(paths: Paths, recipe: Recipe) -> tuple[ArrowTable, bool]:
    """The rows of files as a run takes them, with a copied file and an id once, and whether all have decimal commas."""
    repeats = recipe.saved.get("repeats", {"id": [], "on_repeat": "error"})
    inputs, keeps_last = inputs_in(paths, recipe), repeats["on_repeat"] == "last"
    blocks = rows_in(inputs if keeps_last else _without_copies(inputs), recipe, "error")
    read = [(_with_numbers_read(rows, recipe), rows.decimal) for rows in blocks]
    table, has_commas = _concatenated([table for table, _ in read]), {mark for _, mark in read} == {","}
    places = find_columns(list(map(str, repeats["id"])), table.column_names)
    if not places or None in places:
        return table, has_commas
    ids = pa.table({str(at): as_text(arrow.whole(table.column(at))) for at in places})
    numbered = ids.append_column("row", arrow.from_numpy(np.arange(len(table)))).drop_null()
    chosen = numbered.group_by(ids.column_names).aggregate([("row", "max" if keeps_last else "min")])
    is_kept = np.ones(len(table), bool)  # a row without an id is no repeat
    is_kept[numbered["row"].to_numpy()] = False
    is_kept[chosen.columns[-1].to_numpy()] = True
    return table.filter(arrow.from_numpy(is_kept)), has_commas


def _without_copies(inputs: Sequence[Input]) -> list[Input]:
    sizes, firsts = Counter(file.size for input in inputs for file in input.files), dict[str, Input]()
    for input in inputs:
        content = [_hash_of(file.location) if sizes[file.size] > 1 else file.location for file in input.files]
        firsts.setdefault(digest([content, input.settings]), input)
    return list(firsts.values())


def _hash_of(location: str) -> str:
    state = xxhash.xxh3_128()
    with sources.open_raw(location) as content:
        while piece := content.read(_BLOCK_BYTES):
            state.update(piece)
    return state.hexdigest()


def _with_numbers_read(rows: FileRows, recipe: Recipe) -> ArrowTable:
    """Each file shows its own decimal mark, which is lost once the files' rows are one table."""
    layout, entries, table = recipe.layout, recipe.preprocessing, rows.table
    kinds = entries.server.kinds if entries else dict.fromkeys([*layout.numbers, *layout.targets], "number")
    # As a category or a key, 250.10 is not 250.1.
    keys = [name for step in entries.server.steps for name in step.entry.on] if entries else []
    spelt = {*layout.time, *layout.named, *keys, *recipe.history.get("keys_as_written", ())}
    numbers = [name for name in kinds if kinds[name] in NUMBERS and name not in spelt]
    source = (entries.server.source if entries else recipe.source).model_copy(update={"decimal": rows.decimal})
    for name, at in zip(numbers, find_columns(numbers, table.column_names), strict=True):
        if at is not None and table.field(at).type == pa.string():
            values, unfit = read_as(without_given_markers(arrow.whole(table.column(at)), source), kinds[name], source)
            table = table if unfit.any() else table.set_column(at, table.column_names[at], values)
    return table


def _concatenated(tables: Sequence[ArrowTable]) -> ArrowTable:
    """A column that is text in one file, as a time is in a CSV, becomes text in all."""
    texts = {field.name for table in tables for field in table.schema if field.type == pa.string()}
    alike = [
        pa.table(
            {
                name: as_text(arrow.whole(column)) if name in texts and column.type != pa.string() else column
                for name, column in zip(table.column_names, table.columns, strict=True)
            }
        )
        for table in tables
    ]
    return pa.concat_tables(alike, promote_options="permissive") if tables else pa.table({})


def _reading(recipe: Recipe) -> dict[str, Any]:
    return {**recipe.saved.get("reading", {}), "decimal": recipe.source.decimal}


def _columns_to_read(recipe: Recipe) -> tuple[str, ...]:
    layout = recipe.layout
    if recipe.preprocessing:
        return (*recipe.preprocessing.server.kinds, *layout.carried)
    in_series = (*layout.series_columns, *layout.time, *layout.answers) if recipe.window or recipe.fills_forward else ()
    return (*recipe.columns, *in_series, *layout.carried) if recipe.columns else ("*",)


def _plain_numbers(recipe: Recipe) -> list[str]:
    """The columns whose spelling does not matter, and which are much quicker to parse as they are read."""
    layout, kinds = recipe.layout, recipe.preprocessing.server.kinds if recipe.preprocessing else None
    numbers = layout.numbers if kinds is None else [name for name in kinds if kinds[name] == "number"]
    spelt = {*layout.named, *layout.time, *layout.carried, *recipe.spelt}
    return [name for name in numbers if name not in spelt]


def _table(block: Block) -> ArrowTable:
    return pa.table({name: arrow.whole(as_dictionary(cells)) for name, cells in block.texts.items()} | block.typed)


def _of_table(rows: FileRows, recipe: Recipe) -> FileRows:
    """Take the examples from a table's column of lists, where the features have no names."""
    if recipe.columns or recipe.preprocessing:
        return rows
    shape = tuple(recipe.saved["input"]["shape"])
    for column in map(arrow.whole, rows.table.columns):
        if matrix.is_list(column.type) and matrix.list_shape(column) == shape:
            return replace(rows, examples=matrix.list_rows(column, int(np.prod(shape)))[0].reshape(-1, *shape))
    raise InputError(f"{rows.file} has no column of lists of shape {shape}.\nGive a file like the store's source.")


def _of_examples(rows: FileRows, block: Block, recipe: Recipe) -> FileRows:
    x = block.x
    if not isinstance(x, Csr):
        has_names = recipe.columns or recipe.layout.carried
        columns = x.T if has_names and x.ndim == 2 else ()
        table = pa.table({str(at): arrow.from_numpy(column) for at, column in enumerate(columns)})
        return replace(rows, table=table if len(columns) else rows.table, examples=None if recipe.columns else x)
    # Indices are as written. An entry outside the store's columns was in no train row, and is passed over.
    base, (width,) = recipe.saved["input"]["index_base"], recipe.saved["input"]["shape"]
    return replace(rows, examples=x.to_scipy()[:, base : base + width])
