"""The joined tables: read once, checked, sorted by their keys, and kept in the cache."""

from collections.abc import Iterator

import pyarrow as pa

from batchloom.core.doubts import Remark
from batchloom.core.errors import InputError
from batchloom.core.preprocess import ipc
from batchloom.core.preprocess.joining import Lookup, lookup_of
from batchloom.core.preprocess.kept import KeptBlock
from batchloom.core.preprocess.kinds import common_kind
from batchloom.core.preprocess.values import read_as
from batchloom.core.settings import Source
from batchloom.core.settings.preprocess import Entry, entry_name
from batchloom.core.tables import arrow
from batchloom.core.tables.arrow import ArrowArray
from batchloom.core.tables.names import find_columns
from batchloom.core.wording import byte_size, nearest, quoted
from batchloom.storage import sources
from batchloom.storage.cache import find_or_build
from batchloom.storage.cache.kept import put_bytes
from batchloom.storage.groups import Draft, Facts, Group
from batchloom.storage.sources.without_roles import spare_columns
from batchloom.tasks.context import Context
from batchloom.tasks.survey import PREPROCESSED, Found, Ingredient, as_surveyed

_SHARE_OF_BUDGET = 0.25  # for all joined tables. Sorting one takes two more copies for a moment.
_MOST_BYTES = 2**31 - 1  # of an Arrow column of text


def budget_of(context: Context) -> int:
    """Of one process: the driver, or the smallest worker."""
    executor = context.executor
    return min(executor.here.memory, getattr(executor, "worker_memory", executor.memory))


def obtain_lookups(context: Context, forced: bool = False) -> dict[int, Group]:
    """By the position of the entry. Each has the array `table`, which is sound."""
    lookups: dict[int, Group] = {}
    room = min(_MOST_BYTES, int(budget_of(context) * _SHARE_OF_BUDGET))
    for ingredient in (each for each in context.surveyed[0].ingredients if each.files):
        draft = Draft(context.cache.entry(PREPROCESSED, ingredient.key))

        def build(draft: Draft = draft, ingredient: Ingredient = ingredient, room: int = room) -> Facts:
            with as_surveyed(list(ingredient.files), context.cache, context.executor.here, context.sizes):
                return _build(draft, ingredient, context, room)

        group, built = find_or_build(draft, build, forced)
        if not built and not group.is_sound():
            group, _ = find_or_build(draft, build, force=True)
        if group.facts["size"] > room:
            raise _too_large(ingredient, group.facts["size"], room)
        lookups[ingredient.position], room = group, room - group.facts["size"]
    return lookups


def read_lookup(group: Group) -> Lookup:
    return Lookup(ipc.from_bytes(group.read("table")))


def without_ignored(columns: dict[str, ArrowArray], position: int, entry: Entry, file: str) -> dict[str, ArrowArray]:
    names, ignored = list(columns), set()
    for name in Source(ignore=entry.source.get("ignore", [])).ignore:
        place = name if isinstance(name, int) else find_columns([name], names)[0]
        if place is None or place >= len(names):
            fix = nearest(str(name), names)
            raise InputError(f"{entry_name(position)}: {file} has no column {quoted(name)} to ignore.\n{fix}")
        ignored.add(names[place])
    return {name: column for name, column in columns.items() if name not in ignored}


def _build(draft: Draft, ingredient: Ingredient, context: Context, room: int) -> Facts:
    position = ingredient.position
    entry = context.pipeline.preprocess[position]
    held: list[tuple[KeptBlock, dict[str, ArrowArray], str]] = []
    size, remarks = 0, list[Remark]()
    for file in (each.found for each in ingredient.files):
        for block, spare in _blocks(file, context.sizes.block_bytes):
            columns = without_ignored(block.written, position, entry, file.input.name)
            for name in spare - set(entry.on):
                columns.pop(name, None)
            remarks += block.remarks
            remarks += [
                Remark("bad-rows", f"skipped {block.unit} {row.line:,}: {row.reason}") for row in block.skipped[:1]
            ]
            # Past the room it is only measured.
            size += sum(column.nbytes for column in columns.values())
            held = [*held, (_only(block, columns), columns, file.input.name)] if size <= room else []
    if size > room:
        raise _too_large(ingredient, size, room)
    if not held:
        raise InputError(f"{entry_name(position)}: {ingredient.name} has no rows.\nCheck that it is the right file.")
    table = lookup_of(_whole_columns(held), position, entry, ingredient.name)
    del held
    put_bytes(draft, "table", ipc.to_bytes(table))
    return {"size": max(size, table.nbytes), "remarks": list(dict.fromkeys(remarks))}


def _only(block: KeptBlock, columns: dict[str, ArrowArray]) -> KeptBlock:
    for unused in block.written.keys() - columns.keys():
        del block.written[unused]
    block.parsed.clear()
    block.plain.clear()
    return block


def _blocks(file: Found, block_bytes: int) -> Iterator[tuple[KeptBlock, set[str]]]:
    scan = sources.scan(file.input, file.source, block_bytes)
    for block in (block for part in scan.parts for block in part() if len(block)):
        assert isinstance(block, KeptBlock)
        yield block, spare_columns(scan.layout)


def _whole_columns(held: list[tuple[KeptBlock, dict[str, ArrowArray], str]]) -> dict[str, ArrowArray]:
    (_, first, first_file), whole = held[0], {}
    for _, columns, file in held:
        for name in sorted(first.keys() ^ columns.keys()):
            raise InputError(
                f"Only one of {first_file} and {file} has a column {quoted(name)}.\nGive all the same columns."
            )
    for name in first:
        kind = common_kind(block.tallies[name] for block, _, _ in held)
        pieces = [pa.table({"": read_as(own[name], kind, Source(decimal=block.decimal))[0]}) for block, own, _ in held]
        try:
            whole[name] = arrow.whole(pa.concat_tables(pieces, promote_options="permissive").column(0))
        except pa.ArrowException as error:
            raise InputError(f"Column {quoted(name)} of {first_file} changes its type: {error}.\nIgnore it.") from None
    return whole


def _too_large(ingredient: Ingredient, size: int, room: int) -> InputError:
    more = "Raise run.memory, of which joined tables may take a quarter, or leave" if size <= _MOST_BYTES else "Leave"
    return InputError(
        f"{entry_name(ingredient.position)}: {ingredient.name} takes {byte_size(size)} in memory, and there is room "
        f"for {byte_size(room)}.\n{more} columns out with source = {{ ignore = […] }} in the entry."
    )
