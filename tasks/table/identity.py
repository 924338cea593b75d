"""The hash that identifies a row: of its id, or else of the values that are read. 0 marks a row to pass over."""

from functools import partial, reduce

import numpy as np

from batchloom.core.columns.hashes import keyed, words_of, words_of_numbers
from batchloom.core.columns.names import find_columns
from batchloom.core.kernels.indexing import Values, cut_by_weight, offsets_of, ranges, steps
from batchloom.core.kernels.randomness import Keys
from batchloom.core.settings.derived import source_to_read
from batchloom.plans.matching import SIEVE_SIZE, Equals, equals, sieve_of
from batchloom.plans.plan import Plan, as_plan, joined
from batchloom.plans.planner import Planner, Range
from batchloom.storage.cache.parsed import StoredBlock
from batchloom.storage.cache.table import Cells, Table
from batchloom.tasks.context import Context
from batchloom.tasks.mover.lineage import digest_of
from batchloom.tasks.table.blocks import by_block

_ROWS_PER_TASK, _LEAST_ROWS, _BLOCKS_HELD = 1 << 18, 1 << 14, 6
_MOST_COPIES, _FEW_COPIES, _COMMON_SHARE = 50, 3, 0.05
_FEW_ROWS, _FEW_SHARE = 1000, 0.25
_FEW_NEW, _DIGESTED_AT_A_TIME = 0.25, 1 << 19


def read_values(context: Context) -> Plan:
    """A hash of each row as it was read, before any stage added to it."""
    return _layer_hashes(context, 0)


def row_keys(context: Context) -> Plan:
    """Each row's identity: the hash of its id, or of its values if it has none, as a step of `[resample]` never has."""
    if not has_ids(context):
        return read_values(context)
    table, names = context.table, id_columns(context)
    has_bad_rows = any(block.facts["skipped"] for _, block in table.blocks(lambda block: False))
    is_complete = len(names) == 1 and not (has_bad_rows or any(tally.missing for tally in table.tallies(names[0])))
    if is_complete and (arrays := table.exact_numbers(names[0])):
        # Numbers are hashed as quickly as their hashes would be read.
        return joined([as_plan(array).map(partial(_hashes_of_numbers, names[0])) for array in arrays])
    columns = [by_block(context, _hashes_of, table.cells(name)) for name in names]
    return context.planner.keep(read_values(context).map(_id_or_values, *columns))


def prepared_values(context: Context) -> Plan:
    """A hash of each row with all that has been joined and derived."""
    first, *added = (_layer_hashes(context, depth) for depth in range(len(context.table.spans[0])))
    return first.map(lambda read, *others: np.where(read, sum(others, read), read), *added) if added else first


def keys_are_values(context: Context) -> bool:
    """Whether `row_keys` and `prepared_values` are the same."""
    return not has_ids(context) and len(context.table.spans[0]) == 1


def without_repeats(context: Context, hashes: Plan) -> Plan:
    """The hashes with 0 for the rows that the catalog found to be repeats."""
    repeated = context.plan_if_present("catalog", "repeated")
    return hashes if repeated is None else hashes.where(~repeated, 0)


def has_ids(context: Context) -> bool:
    return bool(context.pipeline.source.id) and not context.rows_are_steps


def id_columns(context: Context) -> list[str]:
    asked, carried = source_to_read(context.pipeline).carry, context.inputs[0].layout.carried
    return [carried[place] for place in _places(context.pipeline.source.id, asked, carried)]


def has_few_rows(planner: Planner, found: Equals, count: int) -> bool:
    """Whether so few of `count` rows are distinct that being equal says nothing."""
    distinct = count - planner.count(found.follows)
    return distinct < min(_FEW_ROWS, _FEW_SHARE * count)


def equal_rows(context: Context, purpose: str, hashes: Plan) -> Equals | None:
    """As `equals`. Where the last run had all but a few of these hashes, only those few can add to what it found."""
    planner, memo, sieve = context.planner, context.memo, None
    if memo is None or not len(hashes):
        return equals(planner, hashes)
    before, tiles = memo.recall(purpose), steps(len(hashes), _DIGESTED_AT_A_TIME)
    count = int(before["count"][0]) if before else 0
    digests = _digests(planner, hashes, tiles)
    if before and 0 <= len(hashes) - count <= _FEW_NEW * min(count, SIEVE_SIZE):
        *whole, last = steps(count, _DIGESTED_AT_A_TIME)
        if np.array_equal(before["digests"], np.append(digests[: len(whole)], _digests(planner, hashes, [last]))):
            sieve = sieve_of(planner, hashes[count:]) | np.unpackbits(before["sieve"]).view(bool)
    found = equals(planner, hashes, sieve)
    shared = sieve_of(planner, found.hashes if found else hashes[:0])
    memo.keep(purpose, count=np.array([len(hashes)]), digests=digests, sieve=np.packbits(shared))
    return found


def _digests(planner: Planner, hashes: Plan, tiles: list[Range]) -> Keys:
    return np.array(planner.run(lambda tile: digest_of(hashes.read(*tile)), tiles), np.uint64)


def copies_among(planner: Planner, found: Equals | None, count: int) -> Equals | None:
    """The equal rows that are true copies. Rows are equal by chance where few are distinct, or very many equal."""
    if found is None or has_few_rows(planner, found, count):
        return None
    most = min(_MOST_COPIES, max(_FEW_COPIES, _COMMON_SHARE * count))
    found = found.among(planner, found.sizes <= most)
    return found if len(found.places) else None


def _places(wanted: tuple[str | int, ...], asked: tuple[str | int, ...], carried: tuple[str, ...]) -> list[int]:
    """Where the id's columns are among the carried. One that is given by position is counted from their end."""
    named = find_columns(list(map(str, wanted)), carried)
    return [
        at if isinstance(column, str) and at is not None else asked.index(column) - len(asked)
        for column, at in zip(wanted, named, strict=True)
    ]


def _layer_hashes(context: Context, depth: int) -> Plan:
    """The rows' hashes in the table's layer at `depth`.

    Those that the cache lacks are made, and kept for the run if it has the room.
    """
    table, planner = Table([span[: depth + 1] for span in context.table.spans]), context.planner
    if (key := tuple(span[-1].folder.location for span in table.spans)) in context.row_hashes:
        return context.row_hashes[key]
    blocks = [block for _, block in table.blocks()]
    if all("hashes" in block for block in blocks):
        return joined([as_plan(block.array("hashes")) for block in blocks])
    cuts = cut_by_weight(offsets_of([max(len(block), _LEAST_ROWS) for block in blocks]), _ROWS_PER_TASK)
    tasks, task_bytes = [blocks[low:high] for low, high in ranges(cuts)], _BLOCKS_HELD * context.sizes.block_bytes

    def of_blocks(some: list[StoredBlock]) -> list[Keys]:
        return [np.concatenate([block.hashes() for block in some])]

    hashes = planner.hold(joined(planner.of_data("hashing rows", of_blocks, tasks, task_bytes)[0]))
    if planner.is_whole:
        context.row_hashes[key] = hashes
    return hashes


def _hashes_of_numbers(name: str, rows: Values) -> Keys:
    return keyed(name, words_of_numbers(rows[:, 0]))


def _hashes_of(cells: Cells) -> Keys:
    return keyed(cells.name, words_of(cells.exact()))


def _id_or_values(values: Keys, *columns: Keys) -> Values:
    has_id, ids = reduce(np.logical_and, columns, values), reduce(np.add, columns)
    return ids if has_id.all() else np.where(has_id, ids, values)
