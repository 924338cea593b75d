"""A version's fields and text columns as plain JSON, for `inspect`, the report and a run's summary."""

import numpy as np

from batchloom.reading.version import Version
from batchloom.reading.windows import windows_of
from batchloom.storage.groups import Facts

_COMMONEST = 5


def describe_fields(version: Version) -> dict[str, Facts]:
    """Each field's shape in one example, its type, and the names along its last axis."""
    part, windows = version.parts("train")[0], windows_of(version)
    names = {field["name"]: field["names"] for field in version.facts.get("fields", ())}
    names["x"] = version.facts["features"]
    shapes = {name: field.shape for name, field in windows.items()} | {"x": version.example_shape}
    described = {}
    for field in (field for field in version.fields if field.kind != "id"):
        shape = shapes[field.name] if field.name in shapes else part.array(field.name).shape[1:]
        dtype = "text" if np.dtype(field.dtype).kind == "U" else field.dtype
        described[field.name] = {"shape": list(shape), "dtype": dtype, "names": names.get(field.name)}
    return described


def describe_text_columns(version: Version) -> dict[str, Facts]:
    """Each text column's encoding, number of values or buckets, commonest values, and share unknown in each subset."""
    described = {}
    for name, column in version.facts.get("text_columns", {}).items():
        encode, commonest = version.facts["input"]["rules"][name]["encode"], {}
        if encode != "hash":
            counts = version.group.array(f"vocabularies/{column['number']}/counts").read()
            places = np.argsort(-counts, kind="stable")[:_COMMONEST]
            values = version.vocabulary(name, int(places.max(initial=0)) + 1)
            commonest = {values[at].as_py(): int(counts[at]) for at in places}
        described[name] = {
            "encode": encode,
            "size": column["size"],
            "commonest": commonest,
            "unknown": column["unknown"],
        }
    return described
