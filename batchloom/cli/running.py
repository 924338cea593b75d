"""Runs a pipeline file with its progress and its result on the terminal, for `run` and `demo`."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from batchloom.cli.display.progress import Display
from batchloom.cli.display.terminal import print_json, say, shape, text
from batchloom.cli.process import ending_soon_after_a_signal
from batchloom.core.change import LEAST_SHIFT, class_counts, percent
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import byte_size, counted, listed, quoted
from batchloom.reading.version import Version
from batchloom.storage.groups import CsrArray, Facts
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.tasks.engine.events import Result
from batchloom.tasks.engine.runner import Runner, run_untracked

_USUAL = ("x", "label", "target", "row")
_MOST_CLASSES = 4


def run_and_show(
    path: str, settings: Mapping[str, Any], force: Sequence[str], tracked: bool, as_json: bool = False
) -> float:
    """Run a pipeline, and return the seconds that went to waiting for Prefect."""
    pipeline = load_pipeline(path, settings)
    display = Display(pipeline.run.retries)
    runner = Runner(pipeline, force, [display])
    previous = runner.store.newest()
    with display:
        if tracked:
            # The display tells all that Prefect's console would. The UI's logs are not affected.
            os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
            from batchloom.flows.tracking import run_tracked

            parameters = {"pipeline": os.path.abspath(path), "settings": settings, "force": force}
            with ending_soon_after_a_signal(display.close):
                result = run_tracked(runner, parameters, display.waiting)
        else:
            result = run_untracked(runner)
    if as_json:
        print_json(result.to_json())
    else:
        version = Version(runner.store, result.version, runner.version)
        _print_summary(result, version, is_new=result.version != previous)
    return display.seconds_waited


def _print_summary(result: Result, version: Version, is_new: bool) -> None:
    store = result.store.removeprefix(os.getcwd().rstrip("/") + "/")
    say(
        text("Published" if is_new else "Up to date:", "bold green"),
        " version ",
        text(result.version, "bold"),
        f" of {store} ({byte_size(version.group.manifest['bytes'])}) in {result.seconds:.1f} s",
    )
    lines = {name: _subset(name, version.facts) for name in version.facts["subsets"]} | {"x": _example(version)}
    if version.classes:
        lines["classes"] = _classes(class_counts(version.facts))
    if others := [_field(field) for field in version.fields if field.name not in _USUAL and field.kind != "id"]:
        lines["other fields"] = ", ".join(others)
    if version.folds:
        sizes = listed([f"{fold.subset('validation')['examples']:,}" for fold in version.folds])
        lines["folds"] = f"{len(version.folds)}, which validate on {sizes}"
    if left_out := [f"{count:,} {what}" for what, count in version.facts["left_out"].items() if count]:
        lines["left out"] = ", ".join(left_out)
    if counts := version.facts["counts"]:
        lines["found"] = ", ".join(f"{what}: {count:,}" for what, count in counts.items())
    if unmatched := version.facts["unmatched"]:
        lines["no match"] = "; ".join(f"in {table} for {rows}" for table, rows in unmatched.items())
    if withheld := version.facts["input"]["layout"]["withheld"]:
        lines["not features"] = f"{listed(withheld)}: would give the answer away, unless listed in source.features"
    for name, line in lines.items():
        say(f"  {name:16}{line}")
    for number, line in enumerate(result.change.lines(LEAST_SHIFT) if result.change else ()):
        say(f"  {'' if number else 'changed':16}{line}")


def _subset(name: str, facts: Facts) -> str:
    subset = facts["subsets"][name]
    line = counted(subset["examples"], "window" if "window" in facts["pipeline"] else "example")
    if name == "train" and facts["batch_size"]:
        line += f", balanced to {sum(subset['workers']):,} in batches of {facts['batch_size']:,}"
    return line + (f", over {len(subset['workers']):,} workers" if len(subset["workers"]) > 1 else "")


def _classes(counts: dict[str, int]) -> str:
    """The classes with their shares. Of many classes, only the largest and the smallest are shown."""
    ordered, total = sorted(counts.items(), key=lambda pair: -pair[1]), max(1, sum(counts.values()))
    shown = ordered if len(ordered) <= _MOST_CLASSES else [*ordered[:2], None, *ordered[-2:]]
    return ", ".join(f"{quoted(each[0])} {each[1]:,} ({percent(each[1] / total)})" if each else "…" for each in shown)


def _field(field: Field) -> str:
    return f"{field.name} ({listed(list(field.columns))})" if field.is_input else field.name


def _example(version: Version) -> str:
    x = version.group.rows("timeline" if "timeline" in version.group else "train/0/x")
    kind = "sparse " if isinstance(x, CsrArray) else ""
    classes = f", {counted(len(version.classes), 'class', 'classes')}" if version.classes else ""
    return f"{shape(version.example_shape)} {kind}{x.dtype}{classes}"
