"""A pipeline is tried before it is printed, so that what `init` prints runs."""

import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Sequence

from batchloom.core.settings import Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.derived import source_to_read
from batchloom.core.unclear import UnclearError
from batchloom.core.wording import either
from batchloom.storage import sources
from batchloom.storage.fs import open_folder
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.sources.reader import Input
from batchloom.storage.versions import Store
from batchloom.tasks.engine.runner import Runner, run_untracked
from batchloom.tasks.table.time_column import days_between_rows

_MOST_FILES_TO_PEEK_AT = 20


def try_out(text: str, in_full: bool, accepted: Sequence[str] = ()) -> tuple[list[int], int]:
    """Raise the error that a run would, or else those that the starts of the files show.

    Of a whole run, the rows that were skipped, and the number of all.
    """
    with tempfile.TemporaryDirectory(prefix="batchloom-init-") as folder:
        places = {"output.path": f"{folder}/trial.zarr", "run.cache": f"{folder}/cache"}
        pipeline = load_pipeline(tomllib.loads(text) | {"accept": list(accepted)}, places)
        runner = Runner(pipeline)
        if in_full:
            facts = Store(open_folder(run_untracked(runner).store)).open().facts
            return [each["row"] for each in facts["skipped"]], sum(each["rows"] for each in facts["sources"])
    inputs = sources.find_inputs(pipeline.source)
    for input in spread(inputs, _MOST_FILES_TO_PEEK_AT):
        sources.peek(input, source_to_read(pipeline))
    _settle_date_orders(inputs, pipeline)
    return [], 0


def spread(inputs: list[Input], most: int) -> list[Input]:
    """From the first to the last."""
    return inputs if len(inputs) <= most else [inputs[step * (len(inputs) - 1) // (most - 1)] for step in range(most)]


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
