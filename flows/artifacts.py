"""What the UI shows of a run's result. It all comes from the version's attributes and statistics."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from itertools import islice
from typing import NamedTuple

import numpy as np
from prefect import get_run_logger
from prefect.client.schemas.actions import ArtifactCreate
from prefect.context import FlowRunContext

from batchloom.core.change import LEAST_SHIFT
from batchloom.core.errors import Finding
from batchloom.core.wording import byte_size, counted, printable
from batchloom.flows.privacy import scrubbed
from batchloom.storage.groups import Facts, Group
from batchloom.tasks.engine.events import Result

_MOST_ROWS = 200
# The UI makes links of web and mail addresses even when they are escaped, but not past an invisible joiner.
_LINKS = re.compile(r"www(?=\.)|https?(?=://)|@", re.IGNORECASE)

_Cell = str | int | float


class Page(NamedTuple):
    headline: str
    markdown: str


@contextmanager
def _if_possible() -> Iterator[None]:
    """Log a failure and go on: a run does not fail for its artifacts."""
    try:
        yield
    except Exception as error:
        get_run_logger().warning("An artifact could not be stored: %s", scrubbed(str(error)))


@_if_possible()
def publish_artifacts(name: str, result: Result, version: Group) -> None:
    _store(name, pages(result, version))


@_if_possible()
def publish_findings(name: str, findings: Sequence[Finding]) -> None:
    _store(name, {"check": findings_page(findings)})


def _store(name: str, by_topic: dict[str, Page]) -> None:
    """Store each page under the key `<pipeline>-<topic>`, by which the UI keeps its history from run to run."""
    context = FlowRunContext.get()
    assert context is not None
    assert context.flow_run is not None
    prefix = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")[:200] or "pipeline"
    artifacts = [
        ArtifactCreate(
            key=f"{prefix}-{topic}",
            type="markdown",
            description=page.headline,
            data=page.markdown,
            flow_run_id=context.flow_run.id,
        )
        for topic, page in by_topic.items()
    ]
    with ThreadPoolExecutor(len(artifacts)) as threads:
        # Without the context a thread would not know the server, and Prefect would start one for it.
        calls = [threads.submit(copy_context().run, context.client.create_artifact, each) for each in artifacts]
    for call in calls:
        call.result()


def pages(result: Result, version: Group) -> dict[str, Page]:
    """The pages that describe a finished run, by their topics."""
    facts = version.facts
    found = {
        "version": _version_page(result, version),
        "workers": _workers_page(facts),
        "columns": _columns_page(version),
    }
    if facts["classes"]:
        found["classes"] = _classes_page(facts)
    if change := result.change:
        lines = (f"- {_escaped(line)}" for line in change.lines(LEAST_SHIFT))
        found["change"] = Page(f"Against version {change.previous}", "\n".join(lines))
    return found | {"left-out": _left_out_page(facts)}


def _version_page(result: Result, version: Group) -> Page:
    facts, stored = version.facts, version.manifest["bytes"]
    read, plain = sum(source["bytes"] for source in facts["sources"]), _plain_bytes(version)
    saved = max(0, plain - stored)
    stages = [(s.name, s.state, s.attempts, s.seconds, s.blocks, s.blocks_reused) for s in result.stages]
    markdown = "\n".join(
        [
            f"- **Store**: {_escaped(scrubbed(result.store))}",
            f"- **Source**: {counted(sum(source['rows'] for source in facts['sources']), 'row')} in "
            f"{counted(len(facts['sources']), 'file')}, {byte_size(read)}",
            f"- **Stored**: {byte_size(stored)}",
            f"- **Saved**: {byte_size(saved)}, or {saved / max(1, plain):.0%} of dense, uncompressed examples\n",
            _table(("stage", "state", "attempts", "seconds", "blocks", "blocks reused"), stages),
        ]
    )
    return Page(f"Version {result.version}, {byte_size(stored)}", markdown)


def _plain_bytes(version: Group) -> int:
    """The size of the examples with every window written out, every zero stored, and no compression."""
    total, window = 0, version.facts["pipeline"].get("window")
    for group in (path.removesuffix("/row") for path in version.manifest["arrays"] if path.endswith("/row")):
        paths = (f"{group}/{name}" for name in ("x", "label", "target", "row"))
        arrays = [version.rows(path) for path in paths if path in version]
        total += sum(math.prod(array.shape) * array.dtype.itemsize for array in arrays)
        if f"{group}/start" in version:
            total += len(arrays[-1]) * window["length"] * version.array("timeline").row_bytes
        if path := version.facts.get("timelines", {}).get("target"):
            total += len(arrays[-1]) * window["target_length"] * version.array(path).row_bytes
    return total


def _classes_page(facts: Facts) -> Page:
    counts = {name: subset["class_counts"] for name, subset in facts["subsets"].items()}
    if balanced := facts["balanced_class_counts"]:
        counts = {"train, before balancing": counts.pop("train"), "train, after": balanced, **counts}
    rows = zip(facts["classes"], *counts.values(), strict=True)
    total = len(facts["classes"])
    return Page(f"Examples of {counted(total, 'class', 'classes')}", _table(("class", *counts), rows, total))


def _workers_page(facts: Facts) -> Page:
    rows = [
        (f"{name}/{worker}", size)
        for name, subset in facts["subsets"].items()
        for worker, size in enumerate(subset["workers"])
    ]
    headline = f"Examples of {counted(len(facts['subsets']['train']['workers']), 'worker')}"
    return Page(headline, _table(("subset/worker", "examples"), rows, len(rows)))


def _columns_page(version: Group) -> Page:
    measures = ("count", "mean", "std", "min", "max")
    total = len(version.array("statistics/count"))
    shown = min(total, _MOST_ROWS)
    values = [version.array(f"statistics/{measure}").read(0, shown).tolist() for measure in measures]
    is_sparse = "statistics/columns" in version
    numbers = version.array("statistics/columns").read(0, shown) if is_sparse else np.arange(shown)
    features = version.facts["features"] or ()
    named = len(features) >= total
    names = [features[number] if named else str(number) for number in numbers.tolist()]
    table = _table(("column", *measures), zip(names, *values, strict=True), total)
    return Page(f"{counted(total, 'column')} of the train rows, before scaling", table)


def _left_out_page(facts: Facts) -> Page:
    reasons = [(reason, count) for reason, count in facts["left_out"].items() if count]
    if not reasons:
        return Page("Nothing was left out", "Every row and example is used.")
    return Page(_escaped(", ".join(f"{count:,} {what}" for what, count in reasons)), _table(("what", "count"), reasons))


def findings_page(findings: Sequence[Finding]) -> Page:
    if not findings:
        return Page("Passed", "No bound had anything to judge.")
    failed = sum(not each.passed for each in findings)
    rows = [("passed" if each.passed else "FAILED", each.bound, scrubbed(each.found)) for each in findings]
    headline = (f"Failed {failed:,} of " if failed else "Passed ") + counted(len(rows), "check")
    return Page(headline, _table(("result", "bound", "found"), sorted(rows, key=lambda row: row[0]), len(rows)))


def _table(headings: Sequence[str], rows: Iterable[Sequence[_Cell]], total: int = 0) -> str:
    shown = list(islice(rows, _MOST_ROWS))
    rule = ["---" if isinstance(cell, str) else "---:" for cell in (shown[0] if shown else headings)]
    lines = [headings, rule, *([_cell(cell) for cell in row] for row in shown)]
    rest = f"\n\nAnd {total - len(shown):,} more." if total > len(shown) else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + rest


def _cell(value: _Cell) -> str:
    if isinstance(value, str):
        return _escaped(value)
    return f"{value:,}" if isinstance(value, int) else f"{value:,.5g}"


def _escaped(value: str) -> str:
    """Users' text, with nothing left in it that Markdown or HTML would act on."""
    unlinked = _LINKS.sub("\\g<0>\N{WORD JOINER}", printable(value))
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", unlinked)
