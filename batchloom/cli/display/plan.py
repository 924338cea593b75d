"""What `plan` prints."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from itertools import groupby

from batchloom.cli.display.terminal import print_json, print_table, print_warning, say, text
from batchloom.core.wording import byte_size, counted
from batchloom.tasks.engine.dry_run import DryRun


def print_plan(planned: DryRun, as_json: bool) -> None:
    if as_json:
        print_json(asdict(planned))
        return
    will_run, cached = text("will run", "yellow"), text("cached", "green")
    stages = [(name, will_run if reason else cached, reason or "") for name, reason in _folded(planned.stages)]
    print_table(("stage", "state", "why"), stages)
    say()
    for heading, line in _lines(planned):
        say(f"{heading:<9}{line}")
    for disk in planned.disks:
        if disk.free is not None and disk.needed > disk.free:
            print_warning(f"The run may not fit the disk of {disk.holds}.\nFree some, as with `batchloom clean`.")


def _folded(stages: dict[str, str | None]) -> Iterator[tuple[str, str | None]]:
    """One row for the folds in which a stage runs for the same reason: `normalize[0..4]`."""

    def in_any_fold(name: str) -> str:
        return re.sub(r"\[\d+\]", "[i]", name)

    for (_, reason), group in groupby(stages, lambda name: (in_any_fold(name), in_any_fold(stages[name] or ""))):
        first, *others = group
        yield (f"{first[:-1]}..{others[-1].partition('[')[2]}", reason or None) if others else (first, stages[first])


def _lines(planned: DryRun) -> Iterator[tuple[str, str]]:
    needs = planned.needs
    about = "about " * needs.estimated
    if planned.version is None:
        yield "version", "depends on the result of the query, which is not fetched"
    elif planned.is_latest:
        outcome = "it will be written again" if planned.stages["write"] else "nothing will be published"
        yield "version", f"{planned.version} is the {'newest' if planned.held else 'latest'} already: {outcome}"
    else:
        yield "version", f"{planned.version} will be published"
    if planned.held:
        yield "hold", f"{planned.held} stays the latest, after a rollback"
    files = f"{counted(planned.files, 'file')} ({planned.files_to_parse:,} to parse)" if planned.version else "a query"
    examples = f"{'before balancing, ' * needs.may_oversample}{about}{counted(needs.examples, 'example')} stored"
    yield "data", f"{files}, {'about ' * needs.rows_estimated}{counted(needs.rows, 'row')}; {examples}"
    if planned.folds:
        in_folds = counted(sum(fold.examples for fold in planned.folds), "example")
        size = sum(fold.store_bytes for fold in planned.folds)
        part = f", which take about {byte_size(size)} of the store" * bool(size)
        yield "folds", f"{len(planned.folds)}, with {about}{in_folds} more{part}"
    if not any(planned.stages.values()):
        yield "disk", "none needed"
        yield "memory", "none needed for data"
        return
    parts = [f"cache about {byte_size(needs.cache_bytes)}", f"store about {byte_size(needs.store_bytes)}"]
    parts[-1] += " before compression" * bool(needs.store_bytes)
    parts += [f"scratch about {byte_size(needs.scratch_bytes)}"] * bool(needs.scratch_bytes)
    parts += [f"plans about {byte_size(needs.plan_scratch_bytes)}"] * bool(needs.plan_scratch_bytes)
    yield "disk", ", ".join(parts)
    for disk in planned.disks:
        free = "" if disk.free is None else f", of {byte_size(disk.free)} free"
        yield "", f"about {byte_size(disk.needed)} at the peak for {disk.holds}{free}"
    if needs.may_oversample:
        yield "", "oversampling adds to that, up to 20 times the train set: the classes are not counted yet"
    if needs.may_add_columns:
        yield "", "joined tables and functions may add columns: they are not counted yet"
    if needs.may_widen:
        yield "", "one-hot encoding adds a column for each category: they are not counted yet"
    data = f"about {byte_size(needs.data_memory)} for data, within a budget of {byte_size(planned.budget)}"
    plans = f"up to {byte_size(needs.plan_memory)}" if needs.plan_memory else "no more"
    yield "memory", f"{data}, and {plans} for plans"
