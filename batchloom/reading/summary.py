"""What a version holds, as plain JSON. No feature is read."""

import math
from typing import Any

from batchloom.core.kernels.indexing import Values
from batchloom.reading.fields import describe_fields, describe_text_columns
from batchloom.reading.folds import summarize_folds
from batchloom.reading.version import Part, Version, explained
from batchloom.storage.groups import CsrArray, Facts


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
    """A subset counts each example once, as before balancing. A worker counts what is stored, repeats included."""
    subset = version.subset(name)
    return {
        "examples": subset["examples"],
        "class_counts": _by_class(version, subset["class_counts"]) if version.classes else None,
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


def _by_class(version: Version, counts: list[int]) -> dict[str, int]:
    return dict(zip(version.classes, counts, strict=True))


def _array(fields: Facts) -> Facts:
    return {"shape": fields["shape"], "dtype": fields["dtype"], "codec": "zstd" if fields["zstd"] else "none"}


def _as_json(arrays: dict[str, Values]) -> dict[str, list[Any]]:
    """JSON has neither NaN nor infinity, so they become null."""
    return {
        name: [value if math.isfinite(value) else None for value in values.ravel().tolist()]
        for name, values in arrays.items()
    }
