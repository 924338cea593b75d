"""A version's folds in a few numbers each, for `inspect` and the report."""

import numpy as np

from batchloom.core.kernels.clock import to_local
from batchloom.reading.version import Version
from batchloom.storage.groups import Facts


def summarize_folds(version: Version) -> list[Facts]:
    """For each fold, `bytes` and its `subsets`: their examples, class counts, and first and last time."""
    return [
        {
            "bytes": fold.group.manifest["bytes"],
            "subsets": {name: _subset(fold, name) for name in fold.facts["subsets"]},
        }
        for fold in version.folds
    ]


def _subset(fold: Version, name: str) -> Facts:
    subset, line = fold.subset(name), fold.facts["time_line"]
    times = line and line["subsets"].get(name)
    return {
        "examples": subset["examples"],
        "class_counts": dict(zip(fold.classes, subset["class_counts"], strict=True)) if fold.classes else None,
        **{end: _told(times[end], line["unit"], fold) if times else None for end in ("first", "last")},
    }


def _told(tick: float, unit: str, fold: Version) -> str | float:
    if unit != "date":
        return int(tick) if tick.is_integer() else tick
    return as_date(tick, fold)


def as_date(seconds: float, version: Version) -> str:
    """In the zone of its forecasts."""
    zone = (version.facts.get("timing") or {}).get("grid", {}).get("zone")
    local = to_local(np.array(round(seconds), "M8[s]").astype("M8[us]"), zone).astype("M8[s]")
    return str(local).replace("T", " ").removesuffix(":00").removesuffix(" 00:00")


def fold_table(folds: list[Facts], by: str | None, most_classes: int) -> tuple[list[str], list[list[object]]]:
    """Headings and rows: each fold's examples, and what its validation set holds."""
    if not folds:
        return [], []
    names, classes = list(folds[0]["subsets"]), list(folds[0]["subsets"]["validation"]["class_counts"] or ())
    classes = classes if len(classes) <= most_classes and by != "time" else []
    rows: list[list[object]] = []
    for number, subsets in enumerate(fold["subsets"] for fold in folds):
        validation = subsets["validation"]
        times = [subsets["train"]["last"], validation["first"], validation["last"]] if by == "time" else []
        counts = [validation["class_counts"][name] for name in classes]
        rows.append([str(number), *(subsets[name]["examples"] for name in names), *counts, *times])
    ends = ["train until", "validation from", "until"] * (by == "time")
    return ["fold", *names, *(f"validation, class {name}" for name in classes), *ends], rows
