"""Keep the cache and the store from growing without end, and never at the cost of a run that is under way."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import Pipeline
from batchloom.core.units import parse_duration
from batchloom.storage.cache import LEASES, SCRATCH, Cache
from batchloom.storage.cache.origins import Origin, Origins
from batchloom.storage.fs import open_folder, open_private
from batchloom.storage.fs.space import NoRoomError, is_lack_of_room
from batchloom.storage.groups import METADATA, Group
from batchloom.storage.leases import Lease, removing
from batchloom.storage.removal import remove_torn_updates, unshared_bytes
from batchloom.storage.versions import Store
from batchloom.storage.versions.pruned import remove_all_but_the_transform, remove_transforms
from batchloom.storage.versions.readers import is_being_read
from batchloom.tasks.context import Setup, Sizes
from batchloom.tasks.engine.setting_up import foresee, origin_of
from batchloom.tasks.graph import STAGES

Result = TypeVar("Result")

_ABANDONED_SECONDS = 7 * 86400  # after which the cache stops keeping entries for an output that has been deleted


@dataclass
class Freed:
    versions: list[str] = field(default_factory=list)
    transforms: int = 0
    store_bytes: int = 0
    entries: int = 0
    cache_bytes: int = 0


class Housekeeper:
    """Holds the leases of one run, and removes what nothing needs any more."""

    def __init__(self, pipeline: Pipeline, clock: Callable[[], float] = time.time) -> None:
        self._pipeline, self._clock = pipeline, clock
        self._cache = Cache(open_private(pipeline.run.cache))
        self._store = Store(open_folder(str(pipeline.output.path)))
        self._origins = Origins(self._cache, self._store)
        self._on_cache, self._on_store = Lease(self._cache.update_leases), Lease(self._store.update_leases)
        self._origin: Origin | None = None
        self._origin_changed = False
        self.freed = Freed()

    @property
    def token(self) -> str:
        """The name of the run's folder in scratch."""
        return self._on_cache.token

    def begin(self, setup: Setup) -> None:
        """Hold all that the run needs of the cache. Then free what failed runs left and this one cannot use."""
        self._origin = origin_of(setup, self._clock())
        if not self._store.is_up_to_date(self._origin.version):
            self._store.folder.check_updates()
        self._hold_entries(self._origin)
        # What stands in the way now is met again by `finish`, which warns of it.
        with suppress(Exception):
            self._remove_unlisted(spared={self._origin.version})
            if self._has_leftovers():
                self._sweep_cache(self._kept_versions)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Hold the leases during one attempt. A failure may be the last, so it gives them up until the next."""
        try:
            if self._origin and not self._on_cache.names:
                self._hold_entries(self._origin)
            yield
        except BaseException:
            self._release()
            raise

    def with_room(self, work: Callable[[], Result]) -> Result:
        """Do the work, and on a full disk free some room and try again. Otherwise pruning waits for the run's end."""
        while True:
            try:
                return work()
            except (OSError, NoRoomError) as error:
                if not is_lack_of_room(error) or not self._made_room(error):
                    raise

    def hold_version(self, version: str) -> None:
        self._store.claim()
        self._on_store.hold({version})
        self._store.announce(version)

    def confirm_version(self, version: str) -> None:
        """Check that the version is still there to publish: a run that was long suspended may have lost its lease."""
        self.hold_version(version)
        if not Group.find(self._store.folder / version):
            raise DamagedError(str(self._store.folder / version), "was removed before it could be published")

    def finish(self) -> list[str]:
        """Prune after a run that has succeeded. A failure here cannot undo that, so it is returned as a warning."""
        try:
            self._prune(self._pipeline.output.keep)
            self._remove_unlisted(spared=set())
            if self._origin_changed or self._has_leftovers():
                self._sweep_cache(self._kept_versions)
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            return [f"Old versions and cache entries could not be removed: {cause}. `batchloom clean` tries again."]
        finally:
            self._release()
        return []

    def clean(self, current: Origin | None) -> Freed:
        """Keep only what the latest version and the pipeline as it is now need, and what other outputs do."""
        self._origin = current
        spared = {current.version} if current else set()
        self._sweep_cache(lambda: {*spared, *filter(None, (self._store.latest(), self._store.newest()))}, 0)
        # An unfinished version is kept for the next run to go on with. A published one is pruned like any other.
        spared -= self._kept_versions()
        self._remove_unlisted(spared)
        self._prune(self._pipeline.output.keep)
        self._remove_unlisted(spared)
        self.freed.transforms, size = remove_transforms(self._store.folder)
        self.freed.store_bytes += size
        return self.freed

    def _hold_entries(self, origin: Origin) -> None:
        self._on_cache.hold({*origin.entries, self._origins.name_of(origin.version), f"{SCRATCH}/{self.token}"})
        self._origin_changed |= self._origins.save(origin)

    def _release(self) -> None:
        for lease in (self._on_store, self._on_cache):
            # One that cannot be released lapses.
            with suppress(Exception):
                lease.release()

    def _made_room(self, lack: Exception) -> bool:
        before, keep = self.freed.store_bytes + self.freed.cache_bytes, self._pipeline.output.keep
        # If this fails too, the lack of room is still the thing to tell.
        with suppress(OSError, DamagedError):
            if isinstance(lack, NoRoomError) and lack.setting == "output.path" and keep > 1:
                # The version that the new one will push out goes early only if that lets the new one in.
                sizes = (unshared_bytes(self._store.folder / name) for name in self._expired(keep - 1))
                if not self._expired(keep) and sum(sizes) >= lack.lacking:
                    keep -= 1
            self._prune(keep)
            self._remove_unlisted(spared={self._origin.version} if self._origin else set())
            if self._origin:
                self._sweep_cache(self._kept_versions)
        return self.freed.store_bytes + self.freed.cache_bytes > before

    def _expired(self, keep: int) -> set[str]:
        return set(self._store.expired(keep, parse_duration(self._pipeline.output.keep_for), self._clock()))

    def _prune(self, keep: int) -> None:
        remove_torn_updates(self._store.folder, METADATA)
        remove_torn_updates(self._cache.folder, LEASES)
        unlist = partial(self._store.unlist_expired, keep, parse_duration(self._pipeline.output.keep_for))
        try:
            unlist(self._clock())
        except OSError as error:
            if not is_lack_of_room(error):
                raise
            # Even the root cannot be written, so here the objects go first. Under its lock nobody tags them meanwhile.
            with removing(self._store.update_leases, partial(self._expired, keep)) as free, self._store.folder.locked():
                for version in free & self._expired(keep):
                    self.freed.store_bytes += remove_all_but_the_transform(self._store.folder, version)
            unlist(self._clock())

    def _remove_unlisted(self, spared: set[str]) -> None:
        def unused() -> set[str]:
            # A loader may have opened one just before it was unlisted.
            unlisted = set(self._store.unlisted()) - spared
            return {name for name in unlisted if not is_being_read(self._store.folder / name)}

        with removing(self._store.update_leases, unused) as versions:
            for version in sorted(versions):
                self.freed.store_bytes += remove_all_but_the_transform(self._store.folder, version)
                self._store.forget(version)
                self.freed.versions.append(version)

    def _kept_versions(self) -> set[str]:
        return {entry["version"] for entry in self._store.history()}

    def _has_leftovers(self) -> bool:
        kept = {self._origins.name_of(version) for version in self._kept_versions()}
        return bool({*self._origins.own_names(), *self._cache.names([SCRATCH])} - kept - self._on_cache.names)

    def _sweep_cache(
        self, kept_versions: Callable[[], set[str]], abandoned_seconds: float = _ABANDONED_SECONDS
    ) -> None:
        def unused() -> set[str]:
            present = self._cache.all_names(STAGES)
            origins = self._origins.read_all()
            of_this_store, kept = self._origins.own_names(), set(map(self._origins.name_of, kept_versions()))
            needed = set(self._origin.entries if self._origin else ())
            for name, origin in origins.items():
                if name in kept or (name not in of_this_store and not self._is_abandoned(origin, abandoned_seconds)):
                    needed |= {name, *origin.entries}
            known = {name for origin in origins.values() for name in origin.entries}
            return {name for name in present - needed if name in known or not self._cache.may_be_arriving(name)}

        with removing(self._cache.update_leases, unused) as names:
            self.freed.cache_bytes += self._cache.remove(names)
            self.freed.entries += len(names)

    def _is_abandoned(self, origin: Origin, seconds: float) -> bool:
        """Whether another pipeline's output is gone. A remote one is never asked: it may need other credentials."""
        if "://" in origin.store or self._clock() - origin.time < seconds:
            return False
        with suppress(OSError):
            return not open_folder(origin.store).children()
        return False


def clean(pipeline: Pipeline, sizes: Sizes | None = None, clock: Callable[[], float] = time.time) -> Freed:
    current = None
    # Without its source a pipeline has no keys, and what its latest version was made from stands for it.
    with suppress(InputError):
        if pipeline.source.path:
            current = foresee(pipeline, sizes or Sizes())[0]
    return Housekeeper(pipeline, clock).clean(current)
