"""The cache's record of what each version of each store is made from. An entry that no record names is unused."""

from contextlib import suppress
from dataclasses import asdict, dataclass, field

from batchloom.core.errors import DamagedError
from batchloom.storage.cache import MEMOS, ORIGINS, Cache
from batchloom.storage.groups import Draft, Facts, Group, digest
from batchloom.storage.versions import VERSION_DIGITS, Store


@dataclass(frozen=True)
class Origin:
    store: str
    settings: Facts
    """The pipeline's tables, without secrets."""
    inputs: list[Facts]
    """Each one's `path`, `subset`, `hash` and `key`."""
    keys: dict[str, str]
    entries: list[str]
    """All that it needs of the cache, as `kind/key`."""
    time: float = field(compare=False)

    @property
    def version(self) -> str:
        return self.keys["write"]


class Origins:
    """The records in a cache, as one store sees them."""

    def __init__(self, cache: Cache, store: Store) -> None:
        self._cache = cache
        self._prefix = f"{ORIGINS}/{digest(str(store.folder))[VERSION_DIGITS:]}"

    def name_of(self, version: str) -> str:
        return self._prefix + version

    def memo_of(self, version: str) -> str:
        """The entry in which the run that wrote a version has left its `Memo`."""
        return MEMOS + self.name_of(version).removeprefix(ORIGINS)

    def own_names(self) -> set[str]:
        return {name for name in self._cache.names([ORIGINS]) if name.startswith(self._prefix)}

    def read(self, name: str) -> Origin | None:
        with suppress(DamagedError):
            return Origin(**Group.open(self._cache.folder / name).facts)
        return None

    def read_all(self) -> dict[str, Origin]:
        return {name: origin for name in self._cache.names([ORIGINS]) if (origin := self.read(name))}

    def save(self, origin: Origin) -> bool:
        """False if it was known."""
        name = self.name_of(origin.version)
        if self.read(name) == origin:
            return False
        with (self._cache.folder / name).locked():
            Draft(self._cache.folder / name).seal(asdict(origin))
        return True
