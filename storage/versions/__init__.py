"""The published store: versions that never change, and a root that names the latest.

The newest version is the one that was published last. It is also the latest, which readers get, unless a rollback
holds another there.
"""

import datetime
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.wording import listed, quoted
from batchloom.storage.fs.base import Folder
from batchloom.storage.groups import METADATA, Facts, Group
from batchloom.storage.versions.readers import is_being_read
from batchloom.storage.versions.root import FORMAT as FORMAT
from batchloom.storage.versions.root import HOLD, NEW, OPTIONAL, TAGS, decode, encode, is_version, names_in, read_root
from batchloom.storage.versions.root import VERSION_DIGITS as VERSION_DIGITS

_TAG = re.compile(r"\w[\w.+-]{0,99}")
_RESERVED = ("latest", "previous")


@dataclass(frozen=True)
class Store:
    folder: Folder

    def root(self) -> Facts | None:
        """The root's attributes, or None where nothing is yet. Anything other than a sound store is refused."""
        return read_root(self.folder)

    def latest(self) -> str | None:
        return _latest(self._read())

    def newest(self) -> str | None:
        return _newest(self._read())

    def held(self) -> str | None:
        version: str | None = self._read()[HOLD]
        return version

    def tags(self) -> dict[str, str]:
        return dict(self._read()[TAGS])

    def history(self) -> list[Facts]:
        """The published versions, each once, with the time at which it was last published; oldest first."""
        return list(self._read()["history"])

    def is_up_to_date(self, version: str) -> bool:
        """Whether publishing this version would change nothing."""
        return _is_up_to_date(self._read(), version)

    def edited_latest(self) -> str | None:
        """What the attribute `latest` names, if no run or rollback has put it there. Only plain Zarr readers get it."""
        root = self._read()
        return None if root["latest"] == _latest(root) else str(root["latest"])

    def resolve(self, name: str | None = None) -> str:
        """The version of this name or tag, or the latest."""
        return self._resolve(self._read(), name)

    def open(self, version: str | None = None) -> Group:
        return Group.open(self.folder / self.resolve(version))

    def unlisted(self) -> list[str]:
        """Versions that have a folder and are not published: being written, left unfinished, or being pruned."""
        return list(filter(is_version, self._read()["unlisted"]))

    def claim(self) -> None:
        """Mark an empty place as a store before any version is written, so that a later run knows it as ours."""
        if self.root() is None:
            self.folder.update(METADATA, lambda root: encode(NEW) if root is None else None)

    def announce(self, version: str) -> None:
        """Before its first byte is written, so that no folder is ever taken for ours by the look of its name."""

        def with_version(root: Facts) -> Facts:
            return {} if version in names_in(root["history"]) else {"unlisted": sorted({*root["unlisted"], version})}

        self._update(with_version)

    def publish(
        self,
        version: str,
        now: float | None = None,
        details: Facts | None = None,
        allow: Callable[[str | None], None] = lambda newest: None,
    ) -> bool:
        """Make a sealed version the newest, in one atomic write. False if it was that already.

        `allow` is shown the newest version within that write, and may raise.
        """
        entry = {"version": version, "published": timestamp(now, "seconds"), **(details or {})}

        def with_version(root: Facts) -> Facts:
            if _is_up_to_date(root, version):
                return {}
            allow(_newest(root))
            others = [other for other in root["history"] if other["version"] != version]
            return {
                "latest": root[HOLD] or version,
                "history": [*_superseding(others, _newest(root), now), entry],
                "unlisted": [other for other in root["unlisted"] if other != version],
            }

        return not self.is_up_to_date(version) and self._update(with_version)

    # Below, a name is resolved before the update, since an update may be applied twice.

    def tag(self, tag: str, name: str | None = None) -> str:
        """Gives the version. A tag that exists moves there."""
        if not isinstance(tag, str) or not _TAG.fullmatch(tag) or is_version(tag) or tag in _RESERVED:
            raise InputError(
                f"{quoted(tag)} cannot be a tag.\nGive up to 100 letters, digits, and after the first also . + or -, "
                'as in "prod" or "v1.2". It must not be "latest" or "previous", nor look like a version.'
            )
        version = self._whole(name)
        self._update(lambda root: {TAGS: root[TAGS] | {tag: self._resolve(root, version)}})
        return version

    def untag(self, tag: str) -> str:
        """Gives the version that had it."""
        if tag not in (tags := self.tags()):
            self.resolve()
            raise InputError(f"{self.folder} has no tag {quoted(tag)}.\nIt has {listed(sorted(tags)) or 'none'}.")
        self._update(lambda root: {TAGS: {other: version for other, version in root[TAGS].items() if other != tag}})
        return tags[tag]

    def hold(self, name: str | None = None, now: float | None = None) -> str:
        """Make this version, or else the one before the latest, the latest until `release`. Gives the version."""
        version = self._whole(self.before(self.resolve()) if name is None else name)

        def holding(root: Facts) -> Facts:
            return {HOLD: version} | _with_latest(root, self._resolve(root, version), now)

        self._update(holding)
        return version

    def release(self, now: float | None = None) -> str:
        """End any hold. Gives the version that is then the latest."""
        self.resolve()
        self._update(lambda root: {HOLD: None} | _with_latest(root, _newest(root), now))
        return self.resolve()

    def before(self, version: str) -> str:
        root = self._read()
        names = names_in(root["history"])
        if not (position := names.index(self._resolve(root, version))):
            raise InputError(
                f"{self.folder} has no version before {version}.\n"
                "`batchloom inspect` lists its versions. output.keep and output.keep_for keep more of them."
            )
        return names[position - 1]

    def expired(self, keep: int, keep_for: float, now: float) -> list[str]:
        """The versions that are not tagged, held, read, among the last `keep`, or the latest within `keep_for`."""
        return [name for name in _expired(self._read(), keep, keep_for, now) if not is_being_read(self.folder / name)]

    def unlist_expired(self, keep: int, keep_for: float, now: float) -> None:
        """The first step of pruning: no reader can open these versions any more."""

        def without_expired(root: Facts) -> Facts:
            gone = set(_expired(root, keep, keep_for, now)).intersection(unread)
            history = [entry for entry in root["history"] if entry["version"] not in gone]
            return {"history": history, "unlisted": sorted({*root["unlisted"], *gone})}

        if unread := self.expired(keep, keep_for, now):
            self._update(without_expired)

    def forget(self, version: str) -> None:
        """The last step of pruning, once its objects are gone."""
        self._update(lambda root: {"unlisted": [other for other in root["unlisted"] if other != version]})

    def update_leases(self, change: Callable[[Facts], Facts]) -> None:
        # They are kept in the root's attributes, since plain Zarr warns of any other file beside the versions.
        self._update(lambda root: {"leases": change(root["leases"])})

    def _read(self) -> Facts:
        return OPTIONAL | (self.root() or NEW)

    def _resolve(self, root: Facts, name: str | None) -> str:
        if (latest := _latest(root)) is None:
            raise InputError(f"{self.folder} holds no published version.\nCheck the path, or run the pipeline first.")
        versions = names_in(root["history"])
        version: str = latest if name is None else root[TAGS].get(str(name), name)
        if version not in versions:
            tags = f" Its tags are {listed(sorted(root[TAGS]))}." if root[TAGS] else ""
            raise InputError(f"{self.folder} has no version {quoted(name)}. It has {listed(versions[::-1])}.{tags}")
        return version

    def _whole(self, name: str | None) -> str:
        if not Group.find(self.folder / (version := self.resolve(name))):
            self.resolve(version)  # it may just have been pruned
            raise DamagedError(
                str(self.folder / version), "is not whole.\n`batchloom verify` names the damage. Choose another version"
            )
        return version

    def _update(self, changes: Callable[[Facts], Facts]) -> bool:
        """Attributes that a user has added stay."""

        def changed(content: bytes | None) -> bytes | None:
            stored = NEW if content is None else decode(self.folder, content)
            before = stored | {key: stored.get(key, empty) for key, empty in OPTIONAL.items()}
            after = before | changes(before)
            return None if after == before else encode(after)

        return self.folder.update(METADATA, changed)


def timestamp(now: float | None, unit: str) -> str:
    return datetime.datetime.fromtimestamp(time.time() if now is None else now, datetime.UTC).isoformat(timespec=unit)


def _newest(root: Facts) -> str | None:
    return root["history"][-1]["version"] if root["history"] else None


def _latest(root: Facts) -> str | None:
    return root[HOLD] or _newest(root)


def _is_up_to_date(root: Facts, version: str) -> bool:
    return _newest(root) == version and root["latest"] == _latest(root)


def _superseding(history: list[Facts], version: str | None, now: float | None) -> list[Facts]:
    """`keep_for` counts from this time."""
    ended = {"superseded": timestamp(now, "milliseconds")}
    return [entry | ended if entry["version"] == version else entry for entry in history]


def _with_latest(root: Facts, version: str | None, now: float | None) -> Facts:
    ousted = None if root["latest"] == version else root["latest"]
    return {"latest": version, "history": _superseding(root["history"], ousted, now)}


def _expired(root: Facts, keep: int, keep_for: float, now: float) -> list[str]:
    pinned = {root["latest"], root[HOLD], *root[TAGS].values()}
    return [
        entry["version"]
        for entry in root["history"][:-keep]
        if entry["version"] not in pinned
        and now - datetime.datetime.fromisoformat(entry.get("superseded") or entry["published"]).timestamp() >= keep_for
    ]
