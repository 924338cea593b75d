"""What `encode` has made of the text columns."""

from collections.abc import Iterable

from batchloom.core.transforms.column import Columns


def columns_by_array(rules: Columns, names: Iterable[str]) -> dict[str, dict[str, slice]]:
    """The places of the columns in the rows of two arrays: `coded` for codes and hashes, `hot` for the others."""
    arrays: dict[str, dict[str, slice]] = {}
    ends = {"coded": 0, "hot": 0}
    for name in names:
        array = "coded" if rules[name].is_coded else "hot"
        arrays.setdefault(array, {})[name] = slice(ends[array], ends[array] + rules[name].most_items)
        ends[array] += rules[name].most_items
    return arrays
