"""What a version holds, as plain JSON, for `inspect`, `diff` and the report. No example is read."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchloom.core.kernels.clock import to_local
from batchloom.core.kernels.indexing import Values
from batchloom.reading.fields import describe_fields, describe_text_columns
from batchloom.reading.version import Part, Version, explained
from batchloom.storage.groups import CsrArray, Facts

STATISTICS = ("count", "mean", "std", "min", "max")


def summarize(version: Version) -> Facts:
    facts, group = version.facts, version.group
    with explained(version.store, version.name):
        x = group.rows("timeline" if "timeline" in group else "train/0/x")
        fields = describe_fields(version)
        return {
            "store": str(version.store.folder),
            "version": version.name,
            "latest": version.store.latest(),
            "versions": version.store.history(),
            "tags": version.store.tags(),
            "held": version.store.held(),
            "bytes": group.manifest["bytes"],
            "objects": group.manifest["objects"],
            "layout": "windows" if "timeline" in group else "sparse" if isinstance(x, CsrArray) else "dense",
            "example_shape": list(version.example_shape),
            "dtype": x.dtype.name,
            "targets": (fields.get("target") or {}).get("names") or facts["input"]["layout"]["targets"],
            "fields": fields,
            "text_columns": describe_text_columns(version),
            **{key: facts[key] for key in ("features", "classes", "batch_size")},
            "subsets": {name: _subset(version, name) for name in facts["subsets"]},
            "fold": version.fold_number,
            "folds": summarize_folds(version),
            **{key: facts.get(key) for key in ("folds_by", "worker_values")},
            "arrays": {path: _array(fields) for path, fields in group.manifest["arrays"].items()},
            "statistics": _as_json(group.read_group("statistics")),
            "normalizer": _as_json(group.read_group("normalizer")),
            **{key: facts[key] for key in ("sources", "missing", "left_out", "skipped", "warnings", "pipeline")},
        }


def _subset(version: Version, name: str) -> Facts:
    """A subset's counts have each example once, as before balancing. Its workers' have the repeats too."""
    subset = version.subset(name)
    return {
        "examples": subset["examples"],
        "class_counts": _by_class(version, subset["class_counts"]),
        "label_counts": subset.get("label_counts"),
        "workers": [_worker(version, part) for part in version.parts(name)],
    }


def _worker(version: Version, part: Part) -> Facts:
    classes = len(version.classes)
    return {
        "examples": len(part),
        "batches": len(part.array("offsets")) - 1 if "offsets" in part else None,
        "class_counts": _by_class(version, part.label_counts(classes).tolist()) if classes else None,
    }


def _by_class(version: Version, counts: list[int]) -> dict[str, int] | None:
    return dict(zip(version.classes, counts, strict=True)) if version.classes else None


def summarize_folds(version: Version) -> list[Facts]:
    """For each fold, `bytes` and its `subsets`: their examples, class counts, and first and last time."""
    return [{"bytes": fold.group.manifest["bytes"], "subsets": dict(_fold_subsets(fold))} for fold in version.folds]


def _fold_subsets(fold: Version) -> Iterator[tuple[str, Facts]]:
    line = fold.facts["time_line"]
    for name, subset in fold.facts["subsets"].items():
        times = line and line["subsets"].get(name)
        ends = {end: _time(times[end], line["unit"], fold) if times else None for end in ("first", "last")}
        yield name, {"examples": subset["examples"], "class_counts": _by_class(fold, subset["class_counts"]), **ends}


def _time(tick: float, unit: str, fold: Version) -> str | float:
    return as_date(tick, fold) if unit == "date" else int(tick) if tick.is_integer() else tick


def as_date(seconds: float, version: Version) -> str:
    """Seconds since 1970 as a date in the zone of the version's forecasts."""
    zone = (version.facts.get("timing") or {}).get("grid", {}).get("zone")
    local = to_local(np.array(round(seconds), "M8[s]").astype("M8[us]"), zone).astype("M8[s]")
    return str(local).replace("T", " ").removesuffix(":00").removesuffix(" 00:00")


def source_rows(version: Version) -> int:
    return sum(source["rows"] for source in version.facts["sources"])


def column_statistics(version: Version, most: int) -> dict[str, dict[str, float]]:
    """The raw train statistics of the first columns, by their names. Calendar features come last, and have none."""
    count = min(most, len(version.group.array("statistics/mean")))

    def first(name: str) -> Any:
        return version.group.array(f"statistics/{name}").read(0, count).tolist()

    numbers = first("columns") if "statistics/columns" in version.group else range(count)
    unnamed = {1: "column {}", 2: "all values"}.get(len(version.facts["input"]["shape"]), "channel {}")
    features = version.facts["features"]
    return {
        features[number] if features else unnamed.format(number): dict(zip(STATISTICS, figures, strict=True))
        for number, *figures in zip(numbers, *map(first, STATISTICS), strict=True)
    }


def _array(fields: Facts) -> Facts:
    return {"shape": fields["shape"], "dtype": fields["dtype"], "codec": "zstd" if fields["zstd"] else "none"}


def _as_json(arrays: dict[str, Values]) -> dict[str, list[Any]]:
    """The arrays as lists. JSON has neither NaN nor infinity, so they become null."""
    return {
        name: [value if math.isfinite(value) else None for value in values.ravel().tolist()]
        for name, values in arrays.items()
    }
