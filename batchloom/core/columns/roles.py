"""Which of a table's columns are features, targets, label, series and time, and what to parse before the entries."""

import math
from collections.abc import Collection, Mapping, Sequence

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.names import column_key, column_keys, keys_for, matches
from batchloom.core.errors import InputError
from batchloom.core.limits import MAX_COLUMNS
from batchloom.core.settings import BALANCED, BY_FILE, Source, SourceToRead
from batchloom.core.wording import counted, listed, nearest, quoted

_NOT_FEATURES = ("label", "target", "time", "series", "ignore", "carry", "weight")
ROLES = (*_NOT_FEATURES, "features", "categorical", "future", "static")
_LISTS = tuple(role for role in ROLES if role not in ("label", "weight"))
_SETTINGS = {"columns": "[columns]", "carry": "source.carry, source.id or partition.column"}
_CONFLICTS = (
    ("features", "ignore"),
    ("categorical", "ignore"),
    ("categorical", "target"),
    ("future", "static"),
    *((role, other) for role in ("future", "static") for other in ("target", "label", "ignore")),
    *(("ignore", role) for role in ("label", "target", "time", "series", "carry", "weight")),
)


def columns_in(source: Source, role: str) -> tuple[str | int, ...]:
    setting = getattr(source, role)
    if (role, setting) in (("weight", BALANCED), ("series", BY_FILE)):
        return ()
    return setting if isinstance(setting, tuple) else () if setting is None else (setting,)


def distinct_names(header: Sequence[str]) -> list[str]:
    """Trim a header's names. A column without one is named by its position, and a repeat of `a` is `a.1`."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for position, written in enumerate(header):
        name = stem = written.strip() or str(position)
        while name in names:
            repeats[stem] = repeats.get(stem, 0) + 1
            name = f"{stem}.{repeats[stem]}"
        names[name] = None
    return list(names)


def check_column_count(count: int, file: str) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{file} has {count:,} columns, and the limit is {MAX_COLUMNS:,}.\n"
            "Save rows this wide as an array (.npy, Zarr) or as LibSVM."
        )


def assign_roles(
    names: Sequence[str],
    source: Source,
    file: str,
    spare: Collection[str] = (),
    shapes: Mapping[str, tuple[int, ...]] = {},
) -> Layout:
    """Give each column its role.

    The `spare` columns, such as row names, are features only on request. `shapes` has the columns that hold lists.
    """
    check_column_count(len(names), file)
    finder = _Finder(names, file)
    rules = source.columns if isinstance(source, SourceToRead) else {}
    typed = [finder.find("columns", key) for key, rule in rules.items() if rule.type and "*" not in key]
    typed += [name for name, key in keys_for(names, rules).items() if rules[key].type]
    # A column that has a role is a feature too if it is encoded by name.
    named = {finder.find("columns", key) for key, rule in rules.items() if rule.encode and "*" not in key}
    given = {role: columns_in(source, role) for role in ROLES}
    if source.series == BY_FILE and BY_FILE in finder.loose:
        given["series"] = (BY_FILE,)
    chosen = finder.find_roles(given, spare, named)
    for one, other in _CONFLICTS:
        if both := set(chosen[one]) & set(chosen[other]):
            raise InputError(f"Column {quoted(min(both))} is in both source.{one} and source.{other}.\nRemove one.")

    ahead = [*chosen["future"], *chosen["static"]]
    targets, named = chosen["target"], named - {*chosen["target"], *chosen["ignore"]} | set(chosen["categorical"])
    if source.features is None:
        taken = {*spare, *(name for role in _NOT_FEATURES for name in chosen[role])}
        features = [name for name in names if name not in taken or name in named or name in ahead]
        used = {*features, *targets}
        columns = [name for name in names if name in used]
    else:
        features = list(dict.fromkeys([*chosen["features"], *ahead]))
        columns = list(dict.fromkeys([*features, *targets]))
        if unlisted := named - set(features):
            table = "source.categorical" if min(unlisted) in chosen["categorical"] else "[columns]"
            raise InputError(
                f"Column {quoted(min(unlisted))} is in {table} but not in source.features.\nAdd it there, or remove it."
            )
    if not columns:
        raise InputError(f"{file} has no column left to be a feature.\nCheck source.ignore and source.delimiter.")

    encodings = {name: rules[key].encode for name, key in keys_for(columns, rules).items() if rules[key].encode}
    encodings |= dict.fromkeys(chosen["categorical"], "one-hot")
    texts = [name for name in columns if encodings.get(name) not in (None, "calendar")]

    lists = {name: shape for name, shape in shapes.items() if name not in encodings}

    def items(selected: Sequence[str]) -> tuple[str, ...]:
        return tuple(item for name in selected for item in item_names(name, lists.get(name)))

    return Layout(
        columns=items(columns),
        numbers=items([name for name in features if name not in encodings]),
        categorical=tuple(texts),
        targets=items([name for name in targets if name not in encodings]),
        label=next(iter(chosen["label"]), None),
        series=next(iter(chosen["series"]), None),
        time=tuple(chosen["time"]),
        encoded_targets=tuple(name for name in targets if name in encodings),
        dates=tuple(name for name in columns if encodings.get(name) == "calendar"),
        carried=tuple(chosen["carry"]),
        declared=tuple(name for name in dict.fromkeys(typed) if name in columns),
        weight=next(iter(chosen["weight"]), None),
        more_series=tuple(chosen["series"][1:]),
        future=items(chosen["future"]),
        static=items(chosen["static"]),
    )


def item_names(name: str, shape: tuple[int, ...] | None) -> list[str]:
    """The names of a column's features: one for each item, if it holds lists."""
    return [name] if shape is None else [f"{name}[{item}]" for item in range(math.prod(shape))]


def text_columns(layout: Layout) -> list[str]:
    """The columns whose spelling matters."""
    single = (name for name in (layout.label, *layout.series_columns, layout.weight) if name is not None)
    return [*single, *layout.categorical, *layout.time, *layout.dates, *layout.carried, *layout.declared]


class _Finder:
    def __init__(self, names: Sequence[str], file: str) -> None:
        self.names, self.file = names, file
        self.exact = set(names)
        self.loose: dict[str, list[str]] = {}
        for name in names:
            self.loose.setdefault(column_key(name), []).append(name)

    def find_roles(
        self, given: Mapping[str, Sequence[str | int]], spare: Collection[str], encoded: Collection[str]
    ) -> dict[str, list[str]]:
        """Each role's columns. A name beats a pattern, and a longer pattern a shorter: `*` gets what is left."""
        patterns = [
            (role, str(each)) for role in _LISTS for each in given[role] if "*" in str(each) and each not in self.exact
        ]
        plain = {role: [each for each in given[role] if (role, each) not in patterns] for role in given}
        by_name = {role: self.find_all(role, plain[role]) for role in given}
        matched: dict[tuple[str, str | int], list[str]] = {}
        for role, pattern in sorted(patterns, key=lambda each: (-len(each[1]), each[0] not in _NOT_FEATURES)):
            rivals: tuple[str, ...] = _NOT_FEATURES if role in ("features", "categorical") else ROLES
            if role in ("future", "static"):
                rivals = (*_NOT_FEATURES, "future", "static")
            taken = {
                *spare,
                *(encoded if role in _NOT_FEATURES else ()),
                *(name for rival in (role, *rivals) for name in by_name[rival]),
            }
            matched[role, pattern] = [name for name in self.names if name not in taken and matches(pattern, name)]
            if not matched[role, pattern]:
                raise InputError(
                    f"source.{role} = {quoted(pattern)} matches no column of {self.file} without another role.\n"
                    f"It has {listed([quoted(name) for name in self.names], most=20)}."
                )
            by_name[role] += matched[role, pattern]
        return {
            role: [name for each in columns for name in matched.get((role, each)) or [self.find(role, each)]]
            for role, columns in given.items()
        }

    def find_all(self, role: str, columns: Sequence[str | int]) -> list[str]:
        found: dict[str, None] = {}
        for column in columns:
            if (name := self.find(role, column)) in found:
                raise InputError(f"source.{role} names column {quoted(name)} twice.\nRemove one.")
            found[name] = None
        return list(found)

    def find(self, role: str, column: str | int) -> str:
        absent = f"{self.file} has no column {quoted(column)}, which {_SETTINGS.get(role, f'source.{role}')} names."
        count = counted(len(self.names), "column")
        if isinstance(column, int):
            if column >= len(self.names):
                raise InputError(f"{absent}\nIt has {count}, and positions count from 0.")
            return self.names[column]
        if column in self.exact:
            return column
        if len(alike := self.loose.get(column_key(column), [])) == 1:
            return alike[0]
        if all(name == str(position) for position, name in enumerate(self.names)):
            raise InputError(f"{absent}\nIt has {count} and no header: give a position from 0, or set source.header.")
        fix = nearest(column, alike or self.names)
        if role in ("label", "target") and not alike:
            fix += " If these rows are yet to be predicted, give them to the store's `transform` instead."
        raise InputError(f"{absent}\n{fix}")


def before_entries(
    names: Sequence[str], source: SourceToRead, file: str, spare: Collection[str], nested: Collection[str]
) -> Layout:
    """What to parse of a file whose columns take their roles only after `[[preprocess]]`.

    Each column that a setting may mean gets the form that its role will need, so that it is converted only once.
    Names are `categorical`, and what needs its exact values is `carried`. The spare columns are `withheld`.
    """
    check_column_count(len(names), file)
    entries = source.entries
    assert entries is not None
    # Of the spare columns only a first, so that the others keep their positions.
    names = [names[0], *(name for name in names[1:] if name not in spare)]

    def meant_by(columns: Collection[str | int]) -> set[str]:
        keys, patterns = column_keys(map(str, columns)), [each for each in map(str, columns) if "*" in each]
        found = {name for name in names if column_key(name) in keys or any(matches(each, name) for each in patterns)}
        return found | {names[each] for each in columns if isinstance(each, int) and each < len(names)}

    roles = {role: meant_by(columns_in(source, role)) for role in ROLES}
    roles["series"] |= meant_by([source.series] if isinstance(source.series, str) else [])
    used = meant_by([key for key in source.columns if "*" not in key])
    used = used.union(*(roles[role] for role in ROLES if role != "ignore"))
    if source.features is None:
        used |= set(names) - roles["ignore"] - set(spare)
    rules = {name: source.columns[key] for name, key in keys_for(sorted(used), source.columns).items()}
    dates = {name for name, rule in rules.items() if rule.encode == "calendar"}

    named = {name for name, rule in rules.items() if rule.encode and (name not in dates or rule.time_format)}
    named |= roles["label"] | roles["series"] | roles["categorical"]
    named |= roles["time"] if source.time_format or len(source.time) > 1 else set()
    exact = meant_by(entries.reads) | roles["carry"] | roles["time"] | roles["weight"] | dates
    exact |= {name for name, rule in rules.items() if rule.type}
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
