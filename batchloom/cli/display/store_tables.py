"""What a store holds, as the tables that `inspect` prints."""

from collections.abc import Iterator, Sequence
from typing import Any

from batchloom.cli.display.terminal import out, say, shape, table, text
from batchloom.core.wording import byte_size, counted, listed
from batchloom.reading.folds import fold_table
from batchloom.reading.history import version_rows

Summary = dict[str, Any]
Section = tuple[Sequence[str], Sequence[Sequence[object]], int]
"""Headings, rows, and how many of the first columns hold text rather than numbers."""

_MOST_ROWS = 40
_MOST_CLASS_COLUMNS = 10


def print_store(summary: Summary) -> None:
    say(text(summary["store"], "bold"))
    lines = list(_overview(summary))
    width = max(9, *(len(name) for name, _ in lines))
    for name, line in lines:
        say(f"{name:{width}} {line}")
    for headings, rows, words in _sections(summary):
        if not rows:
            continue
        shown = table(*headings)
        for column in shown.columns[words:]:
            column.justify = "right"
        for row in rows[:_MOST_ROWS]:
            shown.add_row(*(text(_cell(value)) for value in row))
        say()
        out.print(shown)
        if len(rows) > _MOST_ROWS:
            say(text(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists", "dim"))


def _overview(summary: Summary) -> Iterator[tuple[str, str]]:
    layout = {"dense": "dense", "sparse": "sparse (CSR)", "windows": "windows on a timeline"}[summary["layout"]]
    yield "version", f"{summary['version']}: {byte_size(summary['bytes'])} in {counted(summary['objects'], 'object')}"
    if summary["fold"] is not None:
        yield "fold", str(summary["fold"])
    yield "x", f"{shape(summary['example_shape'])} {summary['dtype']}, {layout}"
    if summary["classes"]:
        yield "label", f"{counted(len(summary['classes']), 'class', 'classes')}"
    if summary["targets"]:
        yield "target", listed(summary["targets"])
    if summary["held"]:
        yield "hold", f"{summary['held']} stays the latest until `batchloom rollback STORE --release`"
    for name, field in summary["fields"].items():
        if name not in ("x", "label", "target", "row"):
            names = f": {listed(field['names'])}" if field["names"] else ""
            yield name, f"{shape(field['shape']) + ' ' if field['shape'] else ''}{field['dtype']}{names}"
    if summary["batch_size"]:
        yield "batches", f"of {summary['batch_size']:,}, {summary['pipeline']['balance']['strategy']}"


def _sections(summary: Summary) -> Iterator[Section]:
    yield from _examples(summary)
    yield *fold_table(summary["folds"], summary["folds_by"], _MOST_CLASS_COLUMNS // 2), 1
    yield ("worker", "value"), [(f"train/{at}", value) for at, value in enumerate(summary["worker_values"] or ())], 2
    yield _labels(summary)
    yield _text_columns(summary)
    yield _statistics(summary)
    sources = [(source["path"], source["rows"], byte_size(source["bytes"])) for source in summary["sources"]]
    yield ("source", "rows", "size"), sources, 1
    yield ("left out", "count"), [entry for entry in summary["left_out"].items() if entry[1]], 1
    skipped = [(f"{row['file']}, line {row['line']:,}", row["reason"]) for row in summary["skipped"]]
    yield ("skipped row", "reason"), skipped, 2
    yield ("warning",), [(warning,) for warning in summary["warnings"]], 1
    pointers = summary["latest"], summary["held"], summary["tags"]
    yield ("version", "published", ""), version_rows(summary["versions"], *pointers), 3


def _examples(summary: Summary) -> Iterator[Section]:
    """A subset's own row counts each example once. Its workers' rows count what is stored."""
    groups = []
    for name, subset in summary["subsets"].items():
        groups.append((name, subset))
        if len(subset["workers"]) > 1 or subset["workers"][0]["batches"] is not None:
            groups += [(f"  {name}/{number}", worker) for number, worker in enumerate(subset["workers"])]
    classes = summary["classes"] or []
    beside = classes if len(classes) <= _MOST_CLASS_COLUMNS else []
    batches = ["batches"] if summary["batch_size"] else []
    rows = [
        (name, group["examples"], *map(group.get, batches), *(group["class_counts"][label] for label in beside))
        for name, group in groups
    ]
    yield ("subset", "examples", *batches, *(f"class {label}" for label in beside)), rows, 1
    if classes and not beside:
        shown = groups if len(groups) <= _MOST_CLASS_COLUMNS else list(summary["subsets"].items())
        by_class = [(label, *(group["class_counts"][label] for _, group in shown)) for label in classes]
        yield ("class", *(name.strip() for name, _ in shown)), by_class, 1


def _labels(summary: Summary) -> Section:
    counts = {name: subset["label_counts"] or {} for name, subset in summary["subsets"].items()}
    return ("label", *counts), [(label, *(own[label] for own in counts.values())) for label in counts["train"]], 1


def _text_columns(summary: Summary) -> Section:
    rows = [
        (
            name,
            column["encode"],
            ", ".join(list(column["commonest"])[:3]),
            column["size"],
            *(f"{column['unknown'][subset]:.1%}" for subset in summary["subsets"]),
        )
        for name, column in summary["text_columns"].items()
    ]
    return (
        ("column", "encoding", "commonest", "values", *(f"unknown in {name}" for name in summary["subsets"])),
        rows,
        3,
    )


def _statistics(summary: Summary) -> Section:
    statistics = summary["statistics"]
    count = len(statistics["mean"])
    names = summary["features"] or statistics.get("columns") or (range(count) if count > 1 else ["all"])
    keys = ("count", "mean", "std", "min", "max")
    # The calendar features, which come last, have no statistics.
    rows = list(zip(map(str, names), *(statistics[key] for key in keys), strict=False))
    return ("feature (train rows, before scaling)", *keys), rows, 1


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)
