"""What a run has published, in a few lines."""

import os

from batchloom.cli.display.terminal import say, shape, text
from batchloom.core.change import LEAST_SHIFT, class_counts, percent
from batchloom.core.transforms.fields import Field
from batchloom.core.wording import byte_size, counted, listed, quoted
from batchloom.reading.version import Version
from batchloom.storage.groups import CsrArray, Facts
from batchloom.tasks.engine.events import Result

_USUAL = ("x", "label", "target", "row")
_MOST_CLASSES = 4


def print_summary(result: Result, version: Version, is_new: bool) -> None:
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
    """The classes with their shares; of many, only the largest and the smallest."""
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
