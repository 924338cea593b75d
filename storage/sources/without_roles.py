"""Reading a table for `[[preprocess]]`: all its columns, whatever their roles, so that neither parses it again."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from batchloom.core.errors import InputError
from batchloom.core.settings import Source
from batchloom.core.tables.blocks import Layout
from batchloom.core.tables.names import list_of
from batchloom.core.wording import quoted
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.reader import Input

KEEPS_COLUMNS = "keeps_columns"  # in `Input.settings`

OF_READING = (
    *("format", "sheet", "encoding", "delimiter", "quoting", "escape"),
    *("header", "header_rows", "skip_rows", "decimal", "missing", "on_bad_row"),
)


def without_roles(source: Source) -> Source:
    return Source().model_copy(update={key: getattr(source, key) for key in ("path", *OF_READING)})


def keeping_columns(input: Input) -> Input:
    format = FORMATS[input.format]
    if format.holds_arrays or "columns" not in format.keys:
        raise InputError(
            f"[[preprocess]] needs tables with columns, and the format of {input.name} is {quoted(input.format)}.\n"
            "Remove it, or give the rows as CSV, Parquet or a data frame."
        )
    return replace(input, settings={**input.settings, KEEPS_COLUMNS: True})


def keeping_layout(layout: Layout, names: Sequence[str], spare: Collection[str]) -> Layout:
    """Every column is carried. Of the spare ones only a first, so that the others keep their positions."""
    return replace(layout, numbers=(), carried=(names[0], *(name for name in names[1:] if name not in spare)))


def spare_columns(layout: Layout) -> set[str]:
    """Of a `keeping_layout`."""
    return set(layout.carried) - {*layout.columns, *map(list_of, layout.columns)}


def untyped_columns(input: Input, names: Sequence[str]) -> frozenset[str]:
    """Those whose text may stand for numbers or dates: all, unless the format gives each column a type."""
    is_typed = not {"encoding", "decimal"} & set(FORMATS[input.format].keys)
    return frozenset(input.settings.get("hive", ()) if is_typed else names)
