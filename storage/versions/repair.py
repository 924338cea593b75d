"""Rebuild a store's root from its whole versions, and from what can still be read of the old one."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from batchloom.core.errors import InputError
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Facts, Group
from batchloom.storage.versions import timestamp
from batchloom.storage.versions.root import (
    HOLD,
    NEW,
    OPTIONAL,
    TAGS,
    DamagedRootError,
    decode,
    encode,
    is_entry,
    is_version,
    names_in,
    one_off,
    read_root,
)

_OURS = (*NEW, *OPTIONAL)
_KEY = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')


@dataclass(frozen=True)
class Repair:
    changed: bool
    versions: list[str]
    """Oldest first."""
    latest: str | None
    held: bool
    tags: dict[str, str]
    warnings: list[str]
    """What could not be restored."""


def repair(folder: Folder) -> Repair:
    """Only the root is written, in one atomic step."""
    with suppress(DamagedRootError):
        if read_root(folder) is None:
            raise InputError(f"{folder} holds nothing to repair.\nCheck the path.")
    attempts: list[tuple[Facts, list[str], bool]] = []

    def rebuilt(content: bytes | None) -> bytes | None:
        sound = None
        with suppress(DamagedRootError):
            sound = OPTIONAL | decode(folder, content)
        root, warnings = _rebuild(folder, sound or _salvage((content or b"").decode(errors="replace")))
        if not _is_legible(content):
            warnings.append("If the root had further tags, a hold or attributes of your own, set them again.")
        attempts.append((root, warnings, root != sound))
        return None if root == sound else encode(root)

    folder.update(METADATA, rebuilt)
    root, warnings, changed = next((attempt for attempt in reversed(attempts) if attempt[2]), attempts[-1])
    return Repair(changed, names_in(root["history"]), root["latest"], bool(root[HOLD]), root[TAGS], warnings)


def _rebuild(folder: Folder, old: Facts) -> tuple[Facts, list[str]]:
    folders = list(filter(is_version, folder.children()))

    def meant(name: Any) -> Any:
        return name if name in folders else one_off(name, folders) or name

    entries = [entry | {"version": meant(entry.get("version"))} for entry in _of(old, "history", list, dict)]
    known = {entry["version"]: entry for entry in entries if is_entry(entry)}
    unlisted = [name for name in _of(old, "unlisted", list, str) if name not in known]
    found = {name: Group.find(folder / name) for name in {*folders, *known}.difference(unlisted)}
    whole = {name: group for name, group in found.items() if group and "pipeline" in group.facts}
    warnings = [
        f"{name} is not a whole version, so it is not listed. Whatever is in its folder stays."
        for name in sorted(found.keys() - whole.keys())
    ]

    named = {tag: meant(version) for tag, version in _of(old, TAGS, dict).items()}
    tags = {tag: version for tag, version in named.items() if is_version(version) and version in whole}
    warnings += [f"The tag {tag} is lost, since it names no whole version." for tag in named.keys() - tags.keys()]
    latest, held = (name if is_version(name) else None for name in map(meant, (old.get("latest"), old.get(HOLD))))
    if old.get(HOLD) and held not in whole:
        held = latest if latest in whole else None
        warnings += [] if held else ["The hold is lost, since it names no whole version."]

    history = [entry for name, entry in known.items() if name in whole]
    if lost := whole.keys() - known.keys():
        history = _with_lost(folder, history, lost, newest=None if held else latest)
        warnings.append(
            f"The history lacked {len(lost):,} of the versions, which are ordered by the times of their files. "
            "If another should be the latest, name it to `batchloom rollback --to`."
        )

    ours = {
        "batchloom_format": old.get("batchloom_format"),  # so that a sound root is left as it is
        "latest": held or (history[-1]["version"] if history else None),
        "history": history,
        TAGS: tags,
        HOLD: held,
        "unlisted": unlisted,
        "leases": _of(old, "leases", dict),
    }
    return ours | {key: value for key, value in old.items() if key not in _OURS}, warnings


def _with_lost(folder: Folder, history: list[Facts], lost: set[str], newest: str | None) -> list[Facts]:
    """`newest`: the version that the old root names as such, which counts for more than the time of a file."""
    written = {name: (folder / name).modified(METADATA) for name in (*names_in(history), *lost)}
    history = list(history)
    for name in sorted(lost, key=lambda name: (written[name], name)):
        later = (at for at, other in enumerate(names_in(history)) if written[other] > written[name])
        # It may have been the latest until now, and keep_for should cover a job that is reading it.
        times = {"published": timestamp(written[name], "seconds"), "superseded": timestamp(None, "milliseconds")}
        history.insert(next(later, len(history)), {"version": name, **times})
    return sorted(history, key=lambda entry: entry["version"] == newest)


def _of(old: Facts, key: str, kind: type, item: type = object) -> Any:
    """An attribute, without what is not of its type."""
    value = old[key] if isinstance(old.get(key), kind) else kind()
    return [each for each in value if isinstance(each, item)] if kind is list else value


def _is_legible(content: bytes | None) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        return "batchloom_format" in json.loads(content or b"")["attributes"]
    return False


def _salvage(text: str) -> Facts:
    """The attributes up to the first that cannot be read, and ours wherever they are."""
    found: Facts = {}
    position = start.end() if (start := re.search(r'"attributes"\s*:', text)) else 0
    with suppress(ValueError):
        while start and (key := _KEY.match(text, position)):
            found[json.loads(key[1])], position = json.JSONDecoder().raw_decode(text, key.end())
    found = {one_off(key, ("batchloom_format", TAGS, HOLD)) or key: value for key, value in found.items()}
    for name in _OURS:
        for value in _values_after(rf'"{name}"\s*:\s*', text):
            found.setdefault(name, value)
    if TAGS not in found and (tags := re.search(TAGS + r"([^}\[]*)", text)):
        pairs = re.findall(r'"([\w.+-]+)"\s*:\s*"([0-9a-f]{12})"', tags[1])
        found[TAGS] = {tag: version for tag, version in pairs if tag not in _OURS}
    if "history" not in found and (entries := _values_after(r'(?=\{\s*"version")', text)):
        found["history"] = entries
    # Only a hold makes an earlier version the latest.
    earlier = [entry.get("version") for entry in _of(found, "history", list, dict)[:-1]]
    if HOLD not in found and found.get("latest") in earlier:
        found[HOLD] = found.get("latest")
    return found


def _values_after(pattern: str, text: str) -> list[Any]:
    values = []
    for match in re.finditer(pattern, text):
        with suppress(ValueError):
            values.append(json.JSONDecoder().raw_decode(text, match.end())[0])
    return values
