"""The published store: versions that never change, and a root that names the latest."""

import datetime
import json
from dataclasses import dataclass

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.wording import listed, quoted
from batchloom.storage.folders import UNFINISHED, Folder
from batchloom.storage.groups import METADATA, Facts, Group, group_metadata, read_attributes

FORMAT = 1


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
            raise InputError(
                f"{self.folder} holds something other than a batchloom store, and is left as it is.\n"
                "Give another path, or move it away."
            )
        if attributes["batchloom_format"] != FORMAT:
            raise InputError(
                f"{self.folder} has store format {attributes['batchloom_format']}, and this batchloom knows only "
                f"format {FORMAT}.\nUpgrade batchloom."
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

    def claim(self) -> None:
        """Mark an empty place as a store before any version is written, so that a later run knows it as ours."""
        if self.root() is None:
            self.folder.update(METADATA, lambda root: _root_with([]) if root is None else None)

    def publish(self, version: str) -> bool:
        """Make a sealed version the latest, in one atomic write. False if it was the latest already."""

        def with_version(root: bytes | None) -> bytes | None:
            history = json.loads(root)["attributes"]["history"] if root else []
            if history and history[-1]["version"] == version:
                return None
            now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
            others = [entry for entry in history if entry["version"] != version]
            return _root_with([*others, {"version": version, "published": now}])

        return self.latest() != version and self.folder.update(METADATA, with_version)


def _root_with(history: list[Facts]) -> bytes:
    latest = history[-1]["version"] if history else None
    return group_metadata({"batchloom_format": FORMAT, "latest": latest, "history": history})
