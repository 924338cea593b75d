"""What to parse of a file whose columns take their roles only after `[[preprocess]]`."""

from collections.abc import Collection, Iterable, Sequence

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_key, keys_for, matches
from batchloom.core.columns.roles import ROLES, check_column_count, columns_in
from batchloom.core.settings import SourceToRead


def before_entries(
    names: Sequence[str], source: SourceToRead, file: str, spare: Collection[str], nested: Collection[str]
) -> Layout:
    """Each column that a setting may mean, in the form that its role will need, so that it is converted only once.

    Names are `categorical`, and what needs its exact values is `carried`. The spare columns are `withheld`.
    """
    check_column_count(len(names), file)
    entries = source.entries
    assert entries is not None
    # Of the spare columns only a first, so that the others keep their positions.
    names = [names[0], *(name for name in names[1:] if name not in spare)]

    def meant_by(columns: Iterable[str | int]) -> set[str]:
        keys, patterns = {column_key(str(each)) for each in columns}, [each for each in columns if "*" in str(each)]
        found = {name for name in names if column_key(name) in keys or any(matches(str(own), name) for own in patterns)}
        return found | {names[each] for each in columns if isinstance(each, int) and each < len(names)}

    roles = {role: meant_by(columns_in(source, role)) for role in ROLES}
    roles["series"] |= meant_by([source.series] if isinstance(source.series, str) else [])
    used = meant_by([key for key in source.columns if "*" not in key]).union(
        *(own for role, own in roles.items() if role != "ignore")
    )
    if source.features is None:
        used |= set(names) - roles["ignore"] - set(spare)
    rules = {name: source.columns[key] for name, key in keys_for(sorted(used), source.columns).items()}
    dates = {name for name, rule in rules.items() if rule.encode == "calendar"}

    named = {name for name, rule in rules.items() if rule.encode and (name not in dates or rule.time_format)}
    named |= roles["label"] | roles["series"] | roles["categorical"]
    named |= roles["time"] if source.time_format or len(source.time) > 1 else set()
    exact = meant_by(entries.reads) | roles["carry"] | roles["time"] | roles["weight"] | dates
    exact |= {name for name, key in keys_for(sorted(used), source.columns).items() if source.columns[key].type}
    if entries.reads_all:
        named, exact = set(), set(names)
    named = (named | meant_by(entries.names)) - set(nested)
    exact |= used & set(nested) or (set() if used | exact else {names[0]})
    plain = used - named - exact

    def in_order(columns: Collection[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in columns)

    return Layout(
        columns=in_order(plain | named | exact),
        numbers=in_order(plain - roles["target"]),
        targets=in_order(plain & roles["target"]),
        categorical=in_order(named),
        carried=in_order(exact),
        withheld=in_order(spare),
        in_file=tuple(names),
    )
