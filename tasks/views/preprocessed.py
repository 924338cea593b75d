"""What the stages after `preprocess` need to know of it."""

import operator
import os
from collections.abc import Iterable

import numpy as np

from batchloom.core.errors import InputError
from batchloom.core.preprocess.kinds import Kind, Tally, common_kind
from batchloom.core.settings import Pipeline
from batchloom.core.settings.preprocess import entry_name
from batchloom.core.tables.names import find_columns, keys_for
from batchloom.core.tables.roles import ROLES, columns_in
from batchloom.core.urls import without_secrets
from batchloom.core.wording import counted, listed, quoted
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.tasks.context import Context
from batchloom.tasks.facts import FAILS_WHERE
from batchloom.tasks.plans.plan import Plan, as_plan, constant, joined

_ROLES_OF_NUMBERS = ("features", "target", "weight")


def column_kinds(pipeline: Pipeline, kept: Iterable[ParsedInput]) -> dict[str, Kind]:
    """Of every column of the parsed files, under the name that the first of them gives it."""
    tallies: dict[str, list[Tally]] = {}
    for parsed in kept:
        names: dict[str, str] = {}
        for block in parsed.blocks:
            names = names or common_names([name for name, _ in block.facts["tallies"]], tallies)
            for name, tally in block.facts["tallies"]:
                tallies.setdefault(names[name], []).append(Tally(*tally))
    kinds = {name: common_kind(own) for name, own in tallies.items()}
    return kinds | {name: "number" for name in kinds if kinds[name] == "mixed" and _must_be_numbers(name, pipeline)}


def common_names(own: list[str], known: Iterable[str]) -> dict[str, str]:
    """By a file's own names: how other files spell them."""
    others = sorted(set(known) - set(own))
    places = find_columns(own, others)
    return {name: name if name in known or at is None else others[at] for name, at in zip(own, places, strict=True)}


def _must_be_numbers(name: str, pipeline: Pipeline) -> bool:
    """Whether it reaches the output as it is, as numbers. A word in it is then a bad value, for every entry."""

    def among(names: Iterable[object]) -> bool:
        return find_columns([name], list(map(str, names))) != [None]

    source, rules = pipeline.source, pipeline.columns
    roles = {role for role in ROLES if among(columns_in(source, role))}
    is_encoded = any(rules[key].encode for key in keys_for([name], rules).values())
    is_changed = any(among([*(entry.derive or ()), *entry.on]) for entry in pipeline.preprocess)
    is_used = bool(roles) or source.features is None
    return is_used and roles <= set(_ROLES_OF_NUMBERS) and not is_encoded and not is_changed


def without_filtered(context: Context, usable: Plan) -> Plan:
    """The usable rows less those that `where` left out. Tells of those, and of rows without a match."""
    blocks = [block for parsed in context.inputs for block in parsed.blocks] if context.pipeline.preprocess else []
    filtered: dict[int, int] = {}
    for position, entry in enumerate(context.pipeline.preprocess):
        count = sum(block.facts["counts"][position] for block in blocks)
        if count and entry.where:
            filtered[position] = count
        elif count:
            key = next(filter(None, (block.facts["unmatched"][position] for block in blocks)))
            table = f"{os.path.basename(without_secrets(str(entry.join)))} (entry {position + 1})"
            context.notes.unmatched[table] = f"{counted(count, 'row')}, the first with {key}"
            if count == sum(block.facts["met"][position] for block in blocks):
                context.remark(
                    "unmatched-rows",
                    f"{entry_name(position)} found no match for any of {counted(count, 'row')}. The first has {key}. "
                    "Check that both tables write their keys alike.",
                )
    if filtered:
        parts = (
            as_plan(each.array("filtered")) if "filtered" in each else constant(len(each), False) for each in blocks
        )
        failed = context.planner.hold(joined([part.having(np.asarray, np.uint16) for part in parts]))
        usable &= failed.having(operator.eq, 0)
        for position in filtered:
            where = quoted(context.pipeline.preprocess[position].where)
            context.leave_out_rows(f"{FAILS_WHERE} {where}", failed.having(operator.eq, position + 1))
    told = listed([f"{count:,} by {quoted(context.pipeline.preprocess[at].where)}" for at, count in filtered.items()])
    if filtered and not context.planner.count(usable):
        raise InputError(f"No row is left by `where`: {told}.\nCheck it. A condition on a missing value is not true.")
    return usable
