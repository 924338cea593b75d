"""The type of each of the source's columns, from all its files and from the store's last version."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from batchloom.core.columns.blocks import Layout
from batchloom.core.columns.kinds import TEXTS, Kind, Tally, common_kind, holds, type_name
from batchloom.core.columns.names import find_column, find_columns, keys_for
from batchloom.core.columns.roles import ROLES, columns_in
from batchloom.core.columns.zones import MIXED, zone_of
from batchloom.core.errors import InputError
from batchloom.core.settings import Pipeline
from batchloom.core.settings.columns import toml_key
from batchloom.core.settings.declared import derived
from batchloom.core.settings.derived import fit_from, has_entries, source_to_read
from batchloom.core.wording import quoted
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.groups import Facts, Group, digest

_ROLES_OF_NUMBERS = ("features", "target", "weight")


@dataclass(frozen=True)
class Types:
    kinds: dict[str, Kind] = field(default_factory=dict)
    """The type of each parsed column, by its name in the first file. Empty until all the files are parsed."""
    spelt: tuple[str, ...] = ()
    """The columns that are parsed as they are written, since some block would make numbers of their text."""
    kept: dict[str, Kind] = field(default_factory=dict)
    """The `kinds` that come from the last version, where the values alone would give others."""
    changed: dict[str, Kind] = field(default_factory=dict)
    """The last version's kinds that the data no longer fits."""
    zone: str | None = None
    """The zone in which the entries see zoned times."""
    zones: dict[str, str] = field(default_factory=dict)
    """Each zoned column's zone, which it has again after a `call`."""


def last_types(pipeline: Pipeline, last: Group | None) -> Types:
    """The last version's types, if only the data has changed since."""
    recorded = last.facts.get("types", {}) if last and (pipeline.fit is None or fit_from(pipeline)) else {}
    if recorded.get("settings") == typing_key(pipeline):
        return Types(
            recorded["kinds"], tuple(recorded["spelt"]), zone=recorded.get("zone"), zones=recorded.get("zones", {})
        )
    return Types()


def record_types(pipeline: Pipeline, types: Types) -> Facts:
    return {"settings": typing_key(pipeline)} | {key: vars(types)[key] for key in ("kinds", "spelt", "zone", "zones")}


def settled_types(pipeline: Pipeline, files: Sequence[ParsedInput], last: Types, spelt: Iterable[str]) -> Types:
    """The types that fit every block, and the last version's where they still do. `spelt` were parsed as text."""
    tallies: dict[str, list[Tally]] = {}
    plain: dict[str, Kind] = {}
    for layout, alike in _by_layout(files).items():
        names = common_names([*dict.fromkeys((*layout.named, *layout.carried))], tallies)
        for block in (block for parsed in alike for block in parsed.blocks):
            for name, common in names.items():
                tallies.setdefault(common, []).append(Tally(*block.facts["tallies"][name]))
        if layout.in_file:
            plain |= dict.fromkeys(common_names([*layout.numbers, *layout.targets], plain).values(), "number")
    found = {name: common_kind(of_blocks) for name, of_blocks in tallies.items()}
    found |= {name: "number" for name in found if found[name] == "mixed" and _must_be_numbers(name, pipeline)}

    differing = {name: kind for name, kind in last.kinds.items() if found.get(name, kind) != kind}
    whole = {
        name for name, kind in differing.items() if common_kind([Tally(kind), *tallies[name]]) == kind == "integer"
    }
    fitting = {name: kind for name, kind in differing.items() if name in whole or holds(kind, found[name])}
    kept = {name: kind for name, kind in fitting.items() if not (kind in TEXTS and found[name] in TEXTS)}
    changed = {name: kind for name, kind in differing.items() if name not in fitting and kind != "empty"}
    kinds = plain | found | kept
    keys = [key for entry in pipeline.preprocess for key in entry.on]
    keys += [key for entry in pipeline.history for key in entry.by or ()]
    as_written = [name for name in tallies if kinds[name] in TEXTS or (kinds[name] == "number" and _among(name, keys))]
    respelt = {name for name in as_written if any(each.lost_spelling for each in tallies[name])}
    carried = {name for name in changed if _among(name, source_to_read(pipeline).carry)}
    named = {name for parsed in files[:1] for name in parsed.layout.named}
    if as_text := [name for name in changed if kinds[name] in TEXTS and name in respelt & named | carried]:
        raise type_change({name: (changed[name], kinds[name]) for name in as_text})
    zones = {} if pipeline.source.timezone or not has_entries(pipeline) else _zones(files, kinds)
    # The entries follow the time column, or else the first column that has a zone.
    first = min(zones, key=lambda name: not _among(name, pipeline.source.time), default="")
    zone, known = pipeline.source.timezone or zones.get(first), {name: each or "UTC" for name, each in zones.items()}
    return Types(kinds, tuple(sorted({*spelt, *respelt})), kept, changed, zone, known)


def _zones(files: Sequence[ParsedInput], kinds: Mapping[str, Kind]) -> dict[str, str | None]:
    blocks, names = [block for parsed in files for block in parsed.blocks], [n for n in kinds if kinds[n] == "zoned"]
    zones = {name: zone_of([found for block in blocks if (found := block.find("offsets", name))]) for name in names}
    return {name: None if zone == MIXED else zone for name, zone in zones.items()}


def type_change(columns: Mapping[str, tuple[Kind, Kind]]) -> InputError:
    """The refusal of new data that changes types. `columns` has each one's type before and now."""
    name, (before, now) = next(iter(columns.items()))
    found = (f"{quoted(each)} from {type_name(was)} to {type_name(kind)}" for each, (was, kind) in columns.items())
    return InputError(
        f"New data changes the type of column {', and of '.join(found)}, which would change the old rows' values.\n"
        f"Set columns.{toml_key(name)}.type to {quoted(type_name(before))} to be shown the rows that do not fit, "
        f"or to {quoted(type_name(now))} to change them all."
    )


def common_names(names: Sequence[str], known: Iterable[str]) -> dict[str, str]:
    """For each of a file's column names, how the other files spell it."""
    known = set(known)
    others = sorted(known - set(names))
    places = find_columns(names, others) if others else [None] * len(names)
    return {name: name if name in known or at is None else others[at] for name, at in zip(names, places, strict=True)}


def _by_layout(files: Sequence[ParsedInput]) -> dict[Layout, list[ParsedInput]]:
    found: dict[Layout, list[ParsedInput]] = {}
    for parsed in files:
        found.setdefault(parsed.layout, []).append(parsed)
    return found


@derived
def typing_key(pipeline: Pipeline) -> str:
    """A hash of the settings that the columns' types depend on."""
    entries = [entry.model_dump(mode="json", include={"derive", "where", "on"}) for entry in pipeline.preprocess]
    source = source_to_read(pipeline).model_dump(mode="json", exclude_defaults=True, exclude={"path"})
    return digest([source, entries])


def _among(name: str, names: Iterable[object]) -> bool:
    return find_column(name, map(str, names)) is not None


def _must_be_numbers(name: str, pipeline: Pipeline) -> bool:
    """Whether a column reaches the output unchanged, as numbers. A word in it is then a bad value, for every entry."""
    source, rules = pipeline.source, pipeline.columns
    roles = {role for role in ROLES if _among(name, columns_in(source, role))}
    is_encoded = any(rules[key].encode for key in keys_for([name], rules).values())
    is_changed = any(_among(name, [*(entry.derive or ()), *entry.on]) for entry in pipeline.preprocess)
    is_used = has_entries(pipeline) and (bool(roles) or source.features is None)
    return is_used and roles <= set(_ROLES_OF_NUMBERS) and not is_encoded and not is_changed
