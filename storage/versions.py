"""The published store: versions that never change, and a root that names the latest."""

import datetime
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.urls import without_secrets
from batchloom.core.wording import listed, quoted
from batchloom.storage.fs.base import UNFINISHED, Folder
from batchloom.storage.groups import METADATA, Facts, Group, group_metadata, read_attributes

FORMAT = 1
"""Of a new store. It is raised only once the store holds what release 0.1.0 would misread or remove."""
NEWEST_FORMAT = 2
VERSION_DIGITS = 12

_VERSION = re.compile(f"[0-9a-f]{{{VERSION_DIGITS}}}")
_EMPTY: Facts = {"batchloom_format": FORMAT, "latest": None, "history": []}
_AT_REST: Facts = {"unlisted": [], "leases": {}}


@dataclass(frozen=True)
class Store:
    folder: Folder

    def root(self) -> Facts | None:
        """The root's attributes, or None where nothing is yet. Anything other than a store is refused."""
        try:
            if all(name.endswith(UNFINISHED) or name == ".DS_Store" for name in self.folder.children()):
                return None
            attributes = read_attributes(self.folder)
        except (DamagedError, NotADirectoryError):
            attributes = {}
        if "batchloom_format" not in attributes:
            parent, _, name = self.folder.location.rpartition("/")
            if _VERSION.fullmatch(name) and "pipeline" in attributes:
                raise InputError(
                    f"{self.folder} is one version of a store.\n"
                    f"Give the store, {without_secrets(parent)}, and to read this version, name {name} as the version."
                )
            raise InputError(
                f"{self.folder} holds something other than a batchloom store, and is left as it is.\n"
                f"Give another path, or move it away. If it is a copy of a store, it lacks the {METADATA} of its root."
            )
        if attributes["batchloom_format"] not in range(FORMAT, NEWEST_FORMAT + 1):
            raise InputError(
                f"{self.folder} has store format {attributes['batchloom_format']}, and this batchloom knows only "
                f"formats up to {NEWEST_FORMAT}.\nUpgrade batchloom."
            )
        return attributes

    def latest(self) -> str | None:
        return (self.root() or {}).get("latest")

    def history(self) -> list[Facts]:
        """The published versions, each once, with the time at which it last became the latest; oldest first."""
        return list((self.root() or {}).get("history", []))

    def open(self, version: str | None = None) -> Group:
        versions = [entry["version"] for entry in self.history()]
        if not versions:
            raise InputError(f"{self.folder} holds no published version.\nCheck the path, or run the pipeline first.")
        if version is not None and version not in versions:
            raise InputError(f"{self.folder} has no version {quoted(version)}. It has {listed(versions[::-1])}.")
        return Group.open(self.folder / (version or versions[-1]))

    def unlisted(self) -> list[str]:
        """Versions that have a folder and are not published: being written, left unfinished, or being pruned."""
        return [name for name in (self.root() or {}).get("unlisted", []) if _VERSION.fullmatch(name)]

    def claim(self) -> None:
        """Mark an empty place as a store before any version is written, so that a later run knows it as ours."""
        if self.root() is None:
            self.folder.update(METADATA, lambda root: group_metadata(_EMPTY) if root is None else None)

    def announce(self, version: str) -> None:
        """Before its first byte is written, so that no folder is ever taken for ours by the look of its name."""

        def with_version(root: Facts) -> Facts:
            is_listed = any(entry["version"] == version for entry in root["history"])
            return {} if is_listed else {"unlisted": sorted({*root["unlisted"], version})}

        self._update(with_version)

    def publish(
        self, version: str, now: float | None = None, details: Facts | None = None, format: int = FORMAT
    ) -> bool:
        """Make a sealed version the latest, in one atomic write. False if it was the latest already.

        `format` is the oldest in which the version is read rightly. The store's is raised to it, and never lowered.
        """
        moment = datetime.datetime.fromtimestamp(time.time() if now is None else now, datetime.UTC)
        entry = {"version": version, "published": moment.isoformat(timespec="seconds"), **(details or {})}

        def with_version(root: Facts) -> Facts:
            if root["latest"] == version:
                return {}
            others = [other for other in root["history"] if other["version"] != version]
            if others:
                others[-1] = others[-1] | {"superseded": moment.isoformat(timespec="milliseconds")}
            unlisted = [other for other in root["unlisted"] if other != version]
            raised = max(root["batchloom_format"], format)
            return {"batchloom_format": raised, "latest": version, "history": [*others, entry], "unlisted": unlisted}

        return self.latest() != version and self._update(with_version)

    def unlist_expired(self, keep: int, keep_for: float, now: float) -> None:
        """The first step of pruning: no reader can open these versions any more."""

        def without_expired(root: Facts) -> Facts:
            gone = expired(root["history"], keep, keep_for, now)
            history = [entry for entry in root["history"] if entry["version"] not in gone]
            return {"history": history, "unlisted": sorted({*root["unlisted"], *gone})}

        if expired(self.history(), keep, keep_for, now):
            self._update(without_expired)

    def forget(self, version: str) -> None:
        """The last step of pruning, once its objects are gone."""
        self._update(lambda root: {"unlisted": [other for other in root["unlisted"] if other != version]})

    def update_leases(self, change: Callable[[Facts], Facts]) -> None:
        # They are kept in the root's attributes, since plain Zarr warns of any other file beside the versions.
        self._update(lambda root: {"leases": change(root["leases"])})

    def _update(self, changes: Callable[[Facts], Facts]) -> bool:
        """Attributes that a user has added stay. Those that only work in progress needs are left out when empty."""

        def changed(content: bytes | None) -> bytes | None:
            try:
                stored = _EMPTY if content is None else json.loads(content)["attributes"]
            except (ValueError, KeyError, TypeError):
                raise DamagedError(str(self.folder / METADATA), "is damaged: it is not a store's root") from None
            before = stored | {key: stored.get(key, empty) for key, empty in _AT_REST.items()}
            after = before | changes(before)
            written = {key: value for key, value in after.items() if value or key not in _AT_REST}
            return None if after == before else group_metadata(written)

        return self.folder.update(METADATA, changed)


def expired(history: list[Facts], keep: int, keep_for: float, now: float) -> list[str]:
    """The versions that are neither among the last `keep`, nor were the latest within `keep_for` seconds."""
    ends = {entry["version"]: entry.get("superseded") or entry["published"] for entry in history[:-keep]}
    return [name for name, end in ends.items() if now - datetime.datetime.fromisoformat(end).timestamp() >= keep_for]
