"""What a store holds, as the tables that `inspect` prints."""

from collections.abc import Iterator

from batchloom.cli.display.terminal import print_json, print_table, say, shape, text
from batchloom.core.wording import byte_size, counted, listed
from batchloom.reading import tables
from batchloom.reading.summary import summarize
from batchloom.reading.tables import TextTable
from batchloom.reading.version import Version
from batchloom.storage.cache import shown_path
from batchloom.storage.groups import Facts

_MOST_ROWS = 40
_MOST_CLASS_COLUMNS = 10


def print_store(version: Version, as_json: bool) -> None:
    summary = summarize(version)
    if as_json:
        print_json(summary)
        return
    say(text(summary["store"], "bold"))
    lines = list(_overview(summary))
    width = max(9, *(len(name) for name, _ in lines))
    for name, line in lines:
        say(f"{name:{width}} {line}")
    for table in (table.first(_MOST_ROWS) for table in _tables(version, summary) if table.rows):
        say()
        print_table(table.headings, table.cells(), table.text_columns)
        if table.more:
            say(text(f"and {table.more:,} more, which --json lists", "dim"))


def _overview(summary: Facts) -> Iterator[tuple[str, str]]:
    layout = {"dense": "dense", "sparse": "sparse (CSR)", "windows": "windows on a timeline"}[summary["layout"]]
    yield "version", f"{summary['version']}: {byte_size(summary['bytes'])} in {counted(summary['objects'], 'object')}"
    if summary["fold"] is not None:
        yield "fold", str(summary["fold"])
    yield "x", f"{shape(summary['example_shape'])} {summary['dtype']}, {layout}"
    if summary["classes"]:
        yield "label", counted(len(summary["classes"]), "class", "classes")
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


def _tables(version: Version, summary: Facts) -> Iterator[TextTable]:
    subsets = summary["subsets"]
    yield from _examples(summary)
    yield tables.folds(version, _MOST_CLASS_COLUMNS // 2)
    workers = [(f"train/{number}", value) for number, value in enumerate(summary["worker_values"] or ())]
    yield TextTable(("worker", "value"), workers, 2)
    counts = [subset["label_counts"] or {} for subset in subsets.values()]
    yield TextTable(("label", *subsets), [(label, *(each[label] for each in counts)) for label in counts[0]])
    encoded = []
    for name, column in summary["text_columns"].items():
        unknown = (f"{column['unknown'][subset]:.1%}" for subset in subsets)
        encoded.append((name, column["encode"], ", ".join(list(column["commonest"])[:3]), column["size"], *unknown))
    yield TextTable(
        ("column", "encoding", "commonest", "values", *(f"unknown in {name}" for name in subsets)), encoded, 3
    )
    yield tables.statistics(version, _MOST_ROWS)
    sources = [(shown_path(each["path"]), each["rows"], byte_size(each["bytes"])) for each in summary["sources"]]
    yield TextTable(("source", "rows", "size"), sources)
    yield tables.left_out(version)
    skipped = [(f"{row['file']}, line {row['line']:,}", row["reason"]) for row in summary["skipped"]]
    yield TextTable(("skipped row", "reason"), skipped, 2)
    yield TextTable(("warning",), [(warning,) for warning in summary["warnings"]])
    yield tables.versions(version.store)


def _examples(summary: Facts) -> Iterator[TextTable]:
    """The counts of examples. A subset's row counts each once, and its workers' rows count what is stored."""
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
    yield TextTable(("subset", "examples", *batches, *(f"class {label}" for label in beside)), rows)
    if classes and not beside:
        shown = groups if len(groups) <= _MOST_CLASS_COLUMNS else list(summary["subsets"].items())
        by_class = [(label, *(group["class_counts"][label] for _, group in shown)) for label in classes]
        yield TextTable(("class", *(name.strip() for name, _ in shown)), by_class)
