"""A pipeline is tried before it is printed, so that what `init` prints runs."""

import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from batchloom.cli.suggestion.look import some_inputs
from batchloom.cli.suggestion.proposal import Proposal
from batchloom.core.columns.bad_rows import BadRowError
from batchloom.core.doubts import DoubtError
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.derived import source_to_read
from batchloom.core.wording import either, listed, quoted
from batchloom.storage import sources
from batchloom.storage.fs import open_folder
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.sources.reader import Input
from batchloom.storage.sources.text.pieces import EncodingError
from batchloom.storage.versions import Store
from batchloom.tasks.engine.runner import Runner, run_untracked
from batchloom.tasks.table.times import days_between_rows

_MOST_SHARE_SKIPPED = 0.01
_LINES_OF_NOTES = 10
_MOST_FILES_TO_PEEK_AT = 20


def that_runs(proposal: Proposal) -> Proposal:
    """The proposal, or else as much of it as runs. If nothing does, the plainest one's error is raised."""
    *bolder, plainest = _ever_plainer(proposal)
    for each in bolder:
        try:
            _try_out(each)
        except (UnclearError, EncodingError):
            raise
        except InputError:
            continue
        return each
    try:
        _try_out(plainest)
    except DoubtError as error:
        names = list(dict.fromkeys(doubt.name for doubt in error.doubts))
        told = f"A run will stop on {listed(list(map(quoted, names)))}, and give the evidence and the fix."
        return that_runs(replace(proposal, doubts=[*proposal.doubts, *names], warnings=[*proposal.warnings, told]))
    except BadRowError as error:
        if plainest.is_small and "on_bad_row" not in plainest.source and (few := _few_bad_rows(plainest)):
            first = str(error).partition("\n")[0].removesuffix(".")
            raise UnclearError(f"{first}. There {few}.", {"source.on_bad_row": "skip"}) from None
        raise
    return plainest


def _few_bad_rows(proposal: Proposal) -> str | None:
    """Say how many rows are bad, if they are few. More than a few have a cause that skipping would hide."""
    try:
        skipped, rows = _try_out(replace(proposal, source=proposal.source | {"on_bad_row": "skip"}))
    except InputError:
        return None
    is_header = skipped[:1] == [0] and proposal.format == "csv"
    if is_header or len(skipped) > max(_MOST_SHARE_SKIPPED * rows, min(_LINES_OF_NOTES, rows / 10)):
        return None
    return "is no other bad row" if len(skipped) == 1 else f"are {len(skipped):,} bad rows"


def _ever_plainer(proposal: Proposal) -> Iterator[Proposal]:
    """The proposal, and ever plainer ones: a row may have no logarithm, test no labels, and the data too few rows."""
    yield proposal
    rules = {name: rule for name, rule in proposal.rules.items() if "apply" not in rule}
    if rules != proposal.rules:
        yield replace(proposal, rules=rules)
    if proposal.held_out_paths:
        subsets = listed(list(proposal.held_out_paths))
        unused = f"The pipeline does not run with the {subsets} files, and has train alone. With them, a run says why."
        yield from _ever_plainer(replace(proposal, held_out_paths={}, warnings=[*proposal.warnings, unused]))
    elif proposal.holdout.is_set:
        yield replace(proposal, rules=rules, holdout=proposal.holdout._replace(is_set=False))


def _try_out(proposal: Proposal) -> tuple[list[int], int]:
    """Raise the error that a run would or, for large data, the errors that the starts of the files show.

    After a whole run, return the rows that were skipped, and the number of all rows.
    """
    with tempfile.TemporaryDirectory(prefix="batchloom-init-") as folder:
        places = {"output.path": f"{folder}/trial.zarr", "run.cache": f"{folder}/cache"}
        pipeline = load_pipeline(tomllib.loads(proposal.text()) | {"accept": proposal.doubts}, places)
        runner = Runner(pipeline)
        if proposal.is_small:
            facts = Store(open_folder(run_untracked(runner).store)).open().facts
            return [each["row"] for each in facts["skipped"]], sum(each["rows"] for each in facts["sources"])
    inputs = sources.find_inputs(pipeline.source)
    for input in some_inputs(inputs, _MOST_FILES_TO_PEEK_AT):
        sources.peek(input, source_to_read(pipeline))
    _settle_date_orders(inputs, pipeline)
    return [], 0


def _settle_date_orders(inputs: list[Input], pipeline: Pipeline) -> None:
    """Read on until a date tells the day from the month in each column. If none does, guess by the shortest steps."""
    source = source_to_read(pipeline)
    if not source.time and not any(rule.encode == "calendar" for rule in pipeline.columns.values()):
        return
    days: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    settled = set()
    for scan in (sources.scan(input, source) for input in inputs):
        keys = ["source.time_format", *(f"columns.{toml_key(name)}.time_format" for name in scan.layout.dates)]
        names = [scan.layout.time_key, *scan.layout.dates]
        for block in (block for part in scan.parts for block in part()):
            for key, readings in zip(keys, [block.times.get(name, {}) for name in names], strict=True):
                if len(readings) == 1:
                    settled.add(key)
                for reading, times in readings.items() if key not in settled else ():
                    days[key][reading] += days_between_rows(times)
            if settled >= days.keys():
                return
    for key in sorted(days.keys() - settled):
        guess = min(days[key], key=days[key].__getitem__)
        raise UnclearError(f"The dates can be {either(days[key])}.\nSet {key}.", {key: guess})
