"""How a new version differs from the last, so that drift in the data is seen on the night that it comes."""

import numpy as np

from batchloom.core.change import Change, Moved
from batchloom.core.kernels.indexing import Index, Values
from batchloom.storage.groups import Facts, Group

_MOST_COLUMNS = 5
_ROUNDING = 1e-9  # the same rows in other tiles give statistics that differ by about this much


def compare(previous: Group, current: Group) -> Change:
    versions = previous.facts, current.facts
    rows_before, rows = (sum(source["rows"] for source in facts["sources"]) for facts in versions)
    return Change(
        previous.folder.location.rpartition("/")[2],
        rows_before,
        rows,
        *_new_and_lost("classes", *versions),
        *_new_and_lost("features", *versions),
        _moved(previous, current),
    )


def _new_and_lost(key: str, previous: Facts, current: Facts) -> tuple[list[str], list[str]]:
    before, now = dict.fromkeys(previous[key] or ()), dict.fromkeys(current[key] or ())
    return [name for name in now if name not in before], [name for name in before if name not in now]


def _moved(previous: Group, current: Group) -> list[Moved]:
    if _kind(previous.facts) != _kind(current.facts):
        return []
    (old_keys, old), (new_keys, new) = _statistics(previous), _statistics(current)
    # A sparse column without an entry is all zeros. Any other column must be in both to be compared.
    keys = (np.union1d if current.facts["input"]["sparse"] else np.intersect1d)(old_keys, new_keys)
    (old_mean, old_std), (mean, std) = _at(keys, old_keys, old), _at(keys, new_keys, new)
    with np.errstate(all="ignore"):
        # In the larger deviation, or for a column that was and is constant, in its value.
        unit = np.maximum(old_std, std)
        unit = np.where(unit > 0, unit, np.maximum(np.abs(old_mean), np.abs(mean)))
        shifts = np.maximum(np.abs(mean - old_mean), np.abs(std - old_std)) / unit
    moved: Index = np.flatnonzero(np.isfinite(shifts) & (shifts > _ROUNDING))
    most = moved[np.argsort(-shifts[moved], kind="stable")[:_MOST_COLUMNS]]
    return [
        Moved(_name(current.facts, keys[at]), *(float(values[at]) for values in (old_mean, mean, old_std, std, shifts)))
        for at in most
    ]


def _kind(facts: Facts) -> tuple[bool, bool, int]:
    return facts["features"] is None, facts["input"]["sparse"], len(facts["input"]["shape"])


def _statistics(version: Group) -> tuple[Values, Values]:
    """The columns' names or numbers, and their means above their deviations."""
    values = np.stack([version.read("statistics/mean"), version.read("statistics/std")])
    if names := version.facts["features"]:
        return np.array(names[: values.shape[1]]), values
    columns = version.read_if_present("statistics/columns")
    return np.arange(values.shape[1]) if columns is None else columns, values


def _at(keys: Values, own_keys: Values, values: Values) -> Values:
    spread = np.zeros((2, len(keys)))
    _, places, own = np.intersect1d(keys, own_keys, return_indices=True)
    spread[:, places] = values[:, own]
    return spread


def _name(facts: Facts, key: np.generic) -> str:
    dimensions = len(facts["input"]["shape"])
    if facts["features"]:
        return str(key)
    return "all values" if dimensions == 2 else f"{'column' if dimensions == 1 else 'channel'} {key}"
