"""Evaluates expressions on rows, with each column read as the type that fits the expression."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np
import pyarrow as pa

from batchloom.core.columns import arrow
from batchloom.core.columns.arrow import ArrowArray, ArrowTable
from batchloom.core.columns.kinds import TEXTS, Kind
from batchloom.core.columns.numbers import is_of_format_2
from batchloom.core.columns.values import type_of
from batchloom.core.errors import InputError
from batchloom.core.expressions import engine
from batchloom.core.expressions.expressions import Expression
from batchloom.core.expressions.rows import EntryRows
from batchloom.core.settings import Source
from batchloom.core.wording import listed, nearest, quoted

_MOST_READINGS = 256  # the combinations of column types that are tried for one expression


def evaluate(expressions: Sequence[Expression], rows: EntryRows, is_trial: bool = False) -> list[ArrowArray]:
    """Each expression's values. A row on which an expression fails becomes a bad row.

    In a trial, the columns' kinds follow from the first rows alone, so any column may yet turn out to be text.
    """
    dialect = dialect_of(rows.source)
    readings = [_reading(expression, rows, is_trial) for expression in expressions]
    together = {typed: column for reading in readings for typed, column in reading.items()}
    # SQL cannot tell names apart by their case, and one expression may need a column as text and another as numbers.
    is_distinct = len({typed.lower() for typed in together}) == len(together)
    if is_distinct and all(reading.items() <= together.items() for reading in readings):
        columns = {typed: rows.values(name, kind) for typed, (name, kind) in together.items()}
        table = pa.table(columns or {"row": pa.nulls(len(rows))})
        try:
            return engine.evaluate([expression.text for expression in expressions], table, dialect)
        except engine.Error as error:
            if len(expressions) == 1:
                return [_around_failures(expressions[0], table, rows, engine.cause_of(error))]
    return [values for expression in expressions for values in evaluate([expression], rows, is_trial)]


def dialect_of(source: Source) -> engine.SqlDialect:
    return engine.SqlDialect(is_of_format_2(source), source.timezone)


def _names(expression: Expression, rows: EntryRows) -> dict[str, str]:
    """Map each column's name as the expression spells it to its name in the table."""
    found: dict[str, tuple[str, str]] = {}
    for typed in expression.columns:
        if (name := rows.find(typed)) is None:
            fix = nearest(typed, rows.columns)
            if re.search(f'(?i)(=|<>|like|in *\\() *"{re.escape(typed)}"', expression.text) and not fix.endswith("?"):
                fix = f"Text goes in 'single quotes'. {fix}"
            raise expression.mistake(f"{rows.faults.file} has no column {quoted(typed)}.\n{fix}")
        if (other := found.setdefault(typed.lower(), (typed, name))[1]) != name:
            raise expression.mistake(
                f"SQL cannot tell the columns {quoted(other)} and {quoted(name)} apart.\nDerive a copy of one first."
            )
    return dict(found.values())


def _reading(expression: Expression, rows: EntryRows, is_trial: bool) -> dict[str, tuple[str, Kind]]:
    """Map each name in the expression to its column, and to the first of its possible kinds that fits."""
    names = _names(expression, rows)

    def choices(typed: str, name: str) -> Iterator[Kind]:
        kind = rows.kind(name)
        if kind in TEXTS and typed in expression.like_dates and name in rows.kinds and not is_trial:
            raise expression.mistake(
                f"column {quoted(name)} is text, since not all of it is written as 2024-06-30, and text does not sort "
                f"by date.\nRead it first, as in strptime({quoted(typed)}, '%d.%m.%Y')."
            )
        # DuckDB would round the text "0.4" to compare it with 0.
        if kind in ("text", "codes") and typed in expression.like_numbers:
            raise expression.mistake(
                f"column {quoted(name)} is text, and is compared with a number.\n"
                f"Put the number in 'single quotes', or write {quoted(typed)}::double."
            )
        if not (kind == "mixed" and typed in expression.like_numbers):
            yield kind
        if kind in ("digits", "mixed"):
            yield "number"
        elif is_trial and kind not in (*TEXTS, "other"):
            yield "text"

    first_cause = None
    for kinds in islice(product(*(list(choices(*each)) for each in names.items())), _MOST_READINGS):
        columns = list(zip(names.values(), kinds, strict=True))
        types = [type_of(kind) or arrow.whole(rows.columns[name][:0]).type for name, kind in columns]
        if (cause := engine.misfit(expression.text, tuple(zip(names, types, strict=True)))) is None:
            return dict(zip(names, columns, strict=True))
        first_cause = first_cause or cause
    texts = [quoted(name) for name in names.values() if rows.kind(name) in TEXTS]
    note = f"These columns are text: {listed(texts)}. " if texts else ""
    raise expression.mistake(f"{first_cause}.\n{note}Cast a column, as in a::double, or read a date with strptime.")


def _around_failures(expression: Expression, table: ArrowTable, rows: EntryRows, first_cause: str) -> ArrowArray:
    """Evaluate an expression that fails on some rows, and mark those rows as bad."""
    text, dialect = engine.enclosed(expression.text), dialect_of(rows.source)
    try:
        (values,) = engine.evaluate([f"try({text})"], table, dialect)
        suspects = np.flatnonzero(arrow.is_null(values) & rows.kept)
        (fails,) = engine.evaluate([f"try({text} is null) is null"], table.take(arrow.from_numpy(suspects)), dialect)
    except engine.Error:
        raise InputError(str(expression.mistake(f"{first_cause}, on {rows.faults.file}."))) from None
    failed = suspects[arrow.is_true(fails)]
    cause = f"{expression.place} fails"
    if len(failed) and rows.source.on_bad_row == "error":
        try:
            engine.evaluate([text], table.slice(failed[0], 1), dialect)
        except engine.Error as error:
            cause += f": {engine.cause_of(error)}"
    for row in failed.tolist():
        rows.faults.add(row, None, cause, "Fix the value, write try(…) around the expression for a missing value")
    rows.kept = rows.kept.copy()
    rows.kept[failed] = False
    return values
