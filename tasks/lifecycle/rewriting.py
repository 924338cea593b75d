"""Compute a published version again. Its damaged objects are replaced, and no value of it ever changes."""

from dataclasses import dataclass, replace

from batchloom.core.errors import BatchloomError, DamagedError
from batchloom.core.kernels.indexing import grouped
from batchloom.storage.arrays import Array
from batchloom.storage.groups import METADATA, Group
from batchloom.storage.root import names_in
from batchloom.storage.versions import Store
from batchloom.tasks.context import Context
from batchloom.tasks.stage import AnyStage, Output

_CHUNKS_PER_TASK = 64


@dataclass(frozen=True)
class _Chunks:
    path: str
    published: Array
    again: Array
    numbers: list[int]


def obtain_version(stage: AnyStage, context: Context) -> tuple[Output, bool]:
    """As `stage.obtain`. Under force, a published version is written to scratch, and compared."""
    name = context.keys[stage.name]
    if not context.forced or name not in names_in(context.store.history()):
        return stage.obtain(context)
    try:
        published = context.store.open(name)
    except DamagedError:
        return stage.obtain(context)
    again, _ = stage.obtain(replace(context, store=Store(context.scratch / "again")))
    assert isinstance(again, Group)

    arrays, new_arrays = published.manifest["arrays"], again.manifest["arrays"]
    for path in sorted(arrays.keys() | new_arrays.keys()):
        if arrays.get(path) != new_arrays.get(path):
            raise _differs(path)
    tasks = [
        _Chunks(path, published.array(path), again.array(path), list(numbers))
        for path in arrays
        for numbers in grouped(range(published.array(path).chunk_count), _CHUNKS_PER_TASK)
    ]
    # All is compared before anything is replaced, so that no version is a mix of two results.
    damaged = [name for names in context.executor.map("comparing", _damaged, None, tasks) for name in names]
    nodes = [f"{path}/{METADATA}" for path in (*arrays, *published.manifest["groups"])]
    context.each(lambda name: _restore(published, again, name), [*damaged, *nodes], published.folder)
    published.folder.flush([*damaged, *nodes])
    return published, True


def _damaged(_: None, chunks: _Chunks) -> list[str]:
    names, size = [], chunks.published.chunk_rows
    for number in chunks.numbers:
        rows = number * size, min(len(chunks.published), (number + 1) * size)
        wanted = chunks.again.read(*rows)
        try:
            if chunks.published.read(*rows).tobytes() != wanted.tobytes():
                raise _differs(chunks.path)
        except DamagedError:
            names.append(f"{chunks.path}/{chunks.published.chunk_name(number)}")
    return names


def _restore(published: Group, again: Group, name: str) -> None:
    published.folder.write(name, again.folder.read(name), purpose="store")


def _differs(path: str) -> BatchloomError:
    return BatchloomError(
        f"Computed again, {path} differs from that of the published version, which is left as it is.\n"
        "A function or a library gives other values than it did. To publish them as a new version, change the seed."
    )
