"""The attributes of a store's root: what they must hold, and how damage is told from another's files.

The root has no checksum, since users and other releases write to it too. Its parts are checked against each other.
"""

import datetime
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.fs.base import UNFINISHED, Folder
from batchloom.storage.groups import METADATA, Facts, read_attributes

FORMAT = 3
"""Of all that is written: versions, their transforms and the root. The older ones are read."""
VERSION_DIGITS = 12

# With a prefix, since "tags" may well be an attribute of the user's.
TAGS, HOLD = "batchloom_tags", "batchloom_hold"
NEW: Facts = {"batchloom_format": FORMAT, "latest": None, "history": []}
OPTIONAL: Facts = {TAGS: {}, HOLD: None, "unlisted": [], "leases": {}}
"""Left out while they have these values."""

_VERSION = re.compile(f"[0-9a-f]{{{VERSION_DIGITS}}}")


class DamagedRootError(DamagedError):
    """Unlike other damage, no run can mend it."""

    @classmethod
    def of(cls, folder: Folder, fault: str) -> "DamagedRootError":
        fix = f"`batchloom repair {folder}` rebuilds it from the whole versions, and removes nothing"
        return cls(str(folder / METADATA), f"{fault}.\n{fix}")


def is_version(name: object) -> bool:
    return isinstance(name, str) and _VERSION.fullmatch(name) is not None


def names_in(history: list[Facts]) -> list[str]:
    return [entry["version"] for entry in history]


def one_off(name: object, names: Collection[str]) -> str | None:
    """The one of `names` that differs from `name` in one character, as after a flipped bit."""
    if not isinstance(name, str):
        return None
    return next((other for other in names if len(other) == len(name) and sum(map(str.__ne__, name, other)) == 1), None)


def read_root(folder: Folder) -> Facts | None:
    """None where nothing is yet. Anything other than a sound store is refused."""
    try:
        children = [name for name in folder.children() if not name.endswith(UNFINISHED) and name != ".DS_Store"]
    except NotADirectoryError:
        raise _not_a_store(folder, {}) from None
    if not children:
        return None
    try:
        # Whatever the listing says: it may miss a file that is being replaced.
        content = folder.read(METADATA)
    except FileNotFoundError:
        content = None
    root = decode(folder, content)
    listed = set(names_in(root["history"]))
    for name in listed.difference(children):
        if meant := one_off(name, set(children) - listed):
            raise DamagedRootError.of(folder, f"is damaged: its history has {name} for the version {meant}")
    return root


def decode(folder: Folder, content: bytes | None) -> Facts:
    try:
        metadata = json.loads(content or b"")
        root = dict(metadata["attributes"])
    except (ValueError, KeyError, TypeError):
        metadata, root = {}, {}
    if "batchloom_format" not in root:
        if b'"batchloom_format"' not in (content or b"") and not _holds_a_version(folder):
            raise _not_a_store(folder, root)
        what = "it lacks batchloom_format" if metadata else "it is not the metadata of a Zarr group"
        raise DamagedRootError.of(folder, "is missing" if content is None else f"is damaged: {what}")
    if type(format := root["batchloom_format"]) is int and format > FORMAT:
        raise InputError(
            f"{folder} has store format {format}, and this batchloom knows only formats up to {FORMAT}.\n"
            "Upgrade batchloom."
        )
    if (metadata.get("zarr_format"), metadata.get("node_type")) != (3, "group"):
        raise DamagedRootError.of(folder, "is damaged: it is not the metadata of a Zarr group")
    for fault in _faults(OPTIONAL | root):
        raise DamagedRootError.of(folder, f"is damaged: {fault}")
    return root


def encode(root: Facts) -> bytes:
    """The long history comes last, so that a file that is cut short still has all else."""
    written = {key: value for key, value in root.items() if key not in OPTIONAL or value}
    written["batchloom_format"] = FORMAT
    written["history"] = written.pop("history")
    # A user's attribute may be NaN, which Zarr writes and reads although JSON has none.
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": written}).encode()


def is_entry(entry: object) -> bool:
    """Whether it has the form of an item of the history."""
    with suppress(ValueError, KeyError, TypeError):
        if isinstance(entry, dict) and is_version(entry["version"]):
            times = [entry["published"], entry["superseded" if "superseded" in entry else "published"]]
            stages = (stage["name"] and stage["state"] and stage["seconds"] >= 0 for stage in entry.get("stages") or ())
            return all(datetime.datetime.fromisoformat(time).tzinfo for time in times) and all(stages)
    return False


def _faults(root: Facts) -> Iterator[str]:
    """Each check relies on those before it."""
    for key, kind in {"batchloom_format": int, "history": list, TAGS: dict, "unlisted": list, "leases": dict}.items():
        if not isinstance(root.get(key), kind):
            yield f"its {key} is missing or of the wrong type"
    if root["batchloom_format"] < 1:
        yield f"its batchloom_format is {root['batchloom_format']}"
    for key in root:
        if meant := one_off(key, (TAGS, HOLD)):
            yield f"it has {quoted(key)} for {meant}"
    if not all(map(is_entry, root["history"])):
        yield "an entry of its history cannot be read"
    if len(set(names := names_in(root["history"]))) < len(names):
        yield "its history has a version twice"
    if "latest" not in root:
        yield "it lacks latest"
    pointers = {f"the tag {quoted(tag)}": version for tag, version in root[TAGS].items()}
    pointers |= {"the hold": root[HOLD]} if root[HOLD] is not None else {}
    pointers |= {"latest": root["latest"]} if names or root["latest"] is not None else {}
    for pointer, version in pointers.items():
        if version not in names:
            yield f"{pointer} names {quoted(version)}, which its history lacks"


def _holds_a_version(folder: Folder) -> bool:
    for name in filter(is_version, folder.children()):
        with suppress(DamagedError):
            if {"pipeline", "manifest"} <= read_attributes(folder / name).keys():
                return True
    return False


def _not_a_store(folder: Folder, attributes: Facts) -> InputError:
    parent, _, name = folder.location.rpartition("/")
    if is_version(name) and "pipeline" in attributes:
        return InputError(
            f"{folder} is one version of a store.\n"
            f"Give the store, {without_secrets(parent)}, and to read this version, name {name} as the version."
        )
    return InputError(
        f"{folder} holds something other than a batchloom store, and is left as it is.\n"
        "Give another path, or move it away."
    )
