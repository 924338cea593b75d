"""The tables that both `inspect` and the report show."""

import datetime
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from batchloom.reading.summary import STATISTICS, column_statistics, summarize_folds
from batchloom.reading.version import Version
from batchloom.storage.versions import Store

_RECENT_VERSIONS = 20  # a table is cut some rows after these, and should not lose a tag by that


@dataclass(frozen=True)
class TextTable:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1
    """How many of the first columns hold text rather than numbers."""
    more: int = 0
    """How many further rows there are."""

    def first(self, count: int) -> "TextTable":
        return replace(self, rows=self.rows[:count], more=self.more + len(self.rows[count:]))

    def cells(self) -> list[list[str]]:
        return [list(map(_cell, row)) for row in self.rows]


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)


def statistics(version: Version, most: int) -> TextTable:
    rows = [(name, *figures.values()) for name, figures in column_statistics(version, most).items()]
    more = len(version.group.array("statistics/mean")) - len(rows)
    return TextTable(("feature (train rows, before scaling)", *STATISTICS), rows, more=more)


def left_out(version: Version) -> TextTable:
    return TextTable(("left out", "count"), [(why, count) for why, count in version.facts["left_out"].items() if count])


def folds(version: Version, most_classes: int) -> TextTable:
    """Each fold's examples, and what its validation set holds."""
    if not (summaries := [fold["subsets"] for fold in summarize_folds(version)]):
        return TextTable((), ())
    is_backtest, rows = version.facts["folds_by"] == "time", []
    classes = version.classes if len(version.classes) <= most_classes and not is_backtest else []
    for number, subsets in enumerate(summaries):
        validation = subsets["validation"]
        times = [subsets["train"]["last"], validation["first"], validation["last"]] * is_backtest
        times = [f"{time:,}" if isinstance(time, float) else time for time in times]  # with all their digits
        counts = [validation["class_counts"][name] for name in classes]
        rows.append([str(number), *(subset["examples"] for subset in subsets.values()), *counts, *times])
    ends = ["train until", "validation from", "until"] * is_backtest
    return TextTable(["fold", *summaries[0], *(f"validation, class {name}" for name in classes), *ends], rows)


def versions(store: Store) -> TextTable:
    """The store's versions, the newest first. Among the old ones, those that have a mark come first."""
    marked = marks(store)
    rows = [
        (entry["version"], moment(entry["published"]), ", ".join(marked.get(entry["version"], ())))
        for entry in reversed(store.history())
    ]
    rows[_RECENT_VERSIONS:] = sorted(rows[_RECENT_VERSIONS:], key=lambda row: not row[2])
    return TextTable(("version", "published", ""), rows, 3)


def marks(store: Store) -> dict[str | None, list[str]]:
    """What sets each version apart: that it is the latest, held or tagged."""
    tagged = [(version, f"tag {tag}") for tag, version in sorted(store.tags().items())]
    by_version: dict[str | None, list[str]] = {}
    for version, mark in [(store.latest(), "latest"), (store.held(), "held"), *tagged]:
        by_version.setdefault(version, []).append(mark)
    return by_version


def moment(published: str) -> str:
    return f"{datetime.datetime.fromisoformat(published):%Y-%m-%d %H:%M:%S} UTC"
