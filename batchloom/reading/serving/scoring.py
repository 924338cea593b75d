"""Files of any size as batches of model input."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray
from batchloom.core.columns.bad_rows import BadRowError, Faults
from batchloom.core.columns.names import find_column
from batchloom.core.columns.values import as_text, read_as, to_numpy, without_given_markers
from batchloom.core.errors import InputError
from batchloom.core.kernels.indexing import Values, steps
from batchloom.core.wording import counted, quoted
from batchloom.reading.rebatching import of_size, stacked
from batchloom.reading.serving import FittedTransform
from batchloom.reading.serving.files import FileRows, Paths, inputs_in, rows_in
from batchloom.reading.serving.frames import KIND_OF_DTYPE
from batchloom.reading.serving.new_rows import warn
from batchloom.storage.recipe import Recipe

Batch = dict[str, Any]

_VALUES_AT_A_TIME = 1 << 22


def batches_of(recipe: Recipe, paths: Paths, batch_size: int, on_bad_row: str) -> Iterator[Batch]:
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise InputError(f"batch_size is {batch_size!r}.\nGive a whole number from 1 on.")
    if on_bad_row not in ("error", "skip"):
        raise InputError(f'on_bad_row is {on_bad_row!r}.\nGive "error" or "skip".')
    if recipe.window:
        raise InputError(
            "`batches` takes a file a block at a time, and a window needs its series' earlier rows.\n"
            "Give the rows of some whole series at a time to `latest` or `fields`."
        )
    if recipe.of_history:
        raise InputError(
            "`batches` takes a file a block at a time, and [[history]] needs each key's earlier rows.\n"
            "Give the rows to `fields`, with past=…"
        )
    return of_size(_Scorer(recipe, on_bad_row).pieces(paths), batch_size)


class _Scorer:
    def __init__(self, recipe: Recipe, on_bad_row: str) -> None:
        self._recipe, self._on_bad_row = recipe, on_bad_row
        self._with_decimal = cache(recipe.with_decimal)  # unless the pipeline names the mark, each file shows its own
        self._told: set[str] = set()
        self._names: set[str] = set()
        self._skipped, self._first_skipped = 0, ""

    def pieces(self, paths: Paths) -> Iterator[Batch]:
        recipe = self._recipe
        width = 1 if recipe.saved["input"]["sparse"] else int(np.prod(recipe.saved["input"]["shape"]))
        try:
            blocks = rows_in(inputs_in(paths, recipe), recipe, self._on_bad_row)
            for block in _whole_files(blocks) if recipe.fills_forward else blocks:
                for row in block.skipped[:1]:
                    self._note_skipped(len(block.skipped), f"{block.file}, {block.unit} {row.line:,}: {row.reason}")
                count = len(block.lines)
                size = count if recipe.fills_forward else _VALUES_AT_A_TIME // max(1, width)
                for start, stop in steps(count, max(1, size)):
                    if piece := self._piece(block if size >= count else block.take(np.arange(start, stop))):
                        self._check_alike(block.file, piece)
                        yield piece
        except BadRowError as error:
            raise BadRowError(str(error).replace("set source.on_bad_row = ", "pass on_bad_row=")) from None
        if self._skipped:
            warn(f"Skipped {counted(self._skipped, 'bad row')}. The first is {self._first_skipped}.")

    def _piece(self, rows: FileRows) -> Batch | None:
        """A batch of the sound rows, if there are any. A failure names all its bad rows, so few tries are needed."""
        recipe = self._with_decimal(rows.decimal)
        while len(rows.lines):
            try:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    inputs: Batch = FittedTransform(recipe).fields(
                        rows.table if rows.examples is None else rows.examples
                    )
            except BadRowError as error:
                faults = Faults(rows.file, rows.unit, rows.lines.copy, found=error.found)
                skipped = faults.settle(self._on_bad_row)
                self._note_skipped(len(skipped), f"{faults.place(skipped[0].position)}: {skipped[0].reason}")
                rows = rows.take(np.flatnonzero(~faults.mask(len(rows.lines))))
                continue
            except InputError as error:
                raise InputError(f"{_place(rows)}: {error}") from None
            for message in (str(each.message) for each in caught):
                if (gist := re.sub(r'".*"|[\d,]+ rows?|\d|with .*', "", message)) not in self._told:
                    self._told.add(gist)
                    warn(f"{_place(rows)}: {message} Later rows may be alike.")
            return inputs | _carried(rows, recipe) | {"row": rows.numbers}
        return None

    def _check_alike(self, file: str, piece: Batch) -> None:
        self._names = self._names or set(piece)
        if odd := self._names ^ set(piece):
            raise InputError(
                f"Of {file} and the first file, only one has the carried column {quoted(min(odd))}.\n"
                "Score such files by themselves."
            )

    def _note_skipped(self, count: int, first: str) -> None:
        self._skipped, self._first_skipped = self._skipped + count, self._first_skipped or first


def _place(rows: FileRows) -> str:
    return f"{rows.file}, {rows.unit}s {rows.lines[0]:,} to {rows.lines[-1]:,}"


def _whole_files(blocks: Iterable[FileRows]) -> Iterator[FileRows]:
    """Join each file's blocks, since a value may be filled from any earlier row of its series."""
    for _, group in groupby(blocks, lambda block: block.file):
        parts = list(group)
        yield replace(
            parts[0],
            lines=np.concatenate([block.lines for block in parts]),
            table=pa.concat_tables([block.table for block in parts], promote_options="permissive"),
            examples=None if parts[0].examples is None else stacked([block.examples for block in parts]),
            numbers=np.concatenate([block.numbers for block in parts]),
            skipped=tuple(row for block in parts for row in block.skipped),
        )


def _carried(rows: FileRows, recipe: Recipe) -> Batch:
    """The carried columns that the file has, or that an entry makes of it. Any other may only come with the answer."""
    carried, server = {}, recipe.preprocessing and recipe.preprocessing.server
    for field in (field for field in recipe.fields if field.kind == "carried"):
        table = rows.table
        if server and (field.name not in server.kinds or any(step.derives == field.name for step in server.steps)):
            with suppress(InputError):
                table, _ = server(table, [field.name])
        if name := find_column(field.name, table.column_names):
            carried[field.name] = _typed(arrow.whole(table[name]), field.dtype, recipe)
    return carried


def _typed(column: ArrowArray, dtype: str, recipe: Recipe) -> Values:
    """A carried column in the store's type, or as text where a new value does not fit that: an id is never changed."""
    column = without_given_markers(column, recipe.source)
    if kind := KIND_OF_DTYPE.get(dtype):
        values, unfit = read_as(column, "zoned" if getattr(column.type, "tz", None) else kind, recipe.source)
        if not unfit.any() and (not values.null_count or np.dtype(dtype).kind in "fM"):
            return to_numpy(values, np.dtype(dtype))
    return np.array(as_text(column).fill_null("").to_pylist(), str)
