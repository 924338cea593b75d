"""The names of the axes of a version's arrays, without which xarray opens no group.

xarray requires axes of one name to be of one size, within a group and all the groups below it. So an axis that is not
known to be shared is named after its own array.
"""

from collections.abc import Container

_BY_COLUMN = {"center", "scale", "fill", "columns", "count", "mean", "std", "min", "max"}


def dimension_names(path: str, axes: int, arrays: Container[str]) -> tuple[str, ...]:
    """`arrays`: the paths of all the version's arrays."""
    group, _, name = path.rpartition("/")
    names = [f"{name}_{axis}" for axis in range(axes)]
    if f"{group}/row" in arrays and name != "offsets":
        names[0] = "example"
    elif f"{group}/indptr" in arrays and name != "indptr":
        names[0] = "entry"
    elif name in _BY_COLUMN and axes == 1:
        names[0] = "column"
    if name in ("x", "timeline") and axes > 1:
        names[-1] = "feature"
    if not group and f"folds/0/{path}" in arrays:  # the folds lie below it, and may have other one-hot columns
        names = [f"version_{name}" for name in names]
    return tuple(names)
