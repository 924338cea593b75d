"""Batches for one rank, an epoch at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.kernels.randomness import stream
from batchloom.core.units import parse_size
from batchloom.core.wording import counted
from batchloom.reading.loader.cutting import Batch, Host
from batchloom.reading.loader.epoch import Blocks, Epoch
from batchloom.reading.loader.pools import Source
from batchloom.reading.loader.position import Item, Position, Progress, State, position_of, whole_number
from batchloom.reading.loader.prefetch import Batches, batches_of
from batchloom.reading.loader.share import Share
from batchloom.reading.version import Version


class Loader:
    """Each pass over it gives the next epoch. `Dataset.loader` makes one, and explains its settings."""

    def __init__(
        self,
        version: Version,
        subset: str,
        blocks: Blocks,
        *,
        batch_size: int | None,
        rank: int | None,
        world_size: int,
        epoch: int,
        shuffle: bool | None,
        drop_last: bool,
        seed: int | None,
        dense: bool,
        memory: str,
        worker: int | None = None,
        ids: bool = False,
    ) -> None:
        self._version, self._subset = version, subset
        training = subset == "train"
        balanced = training and version.facts["batch_size"] is not None
        self._batch_size = _batch_size(batch_size, version.facts["batch_size"], balanced)
        parts, self._worker = [version.with_ids(part) if ids else part for part in version.parts(subset)], worker
        self._seed = seed = version.facts["pipeline"]["seed"] if seed is None else whole_number("seed", seed)
        if worker is not None:
            name = f"The {subset} set has {counted(len(parts), 'worker')}, and worker"
            self._worker = worker = whole_number(name, worker, below=len(parts))
            # A seed of its own, so that workers of one size are not shuffled alike.
            parts, blocks, seed = [parts[worker]], blocks.of_worker(worker), stream(seed, "worker", worker)
        self._source = Source(version, parts, bool(dense), _size(memory))
        self._epoch = Epoch(
            blocks,
            1 if balanced else self.batch_size,
            training,
            *_place(rank, world_size, training),
            shuffle=training if shuffle is None else bool(shuffle),
            drop_last=bool(drop_last),
            seed=seed,
            number=whole_number("epoch", epoch),
        )
        self._progress = Progress(Position(self._epoch.number))
        if training and len(self) == 0:
            whole = "The train set" if worker is None else f"Worker {worker}"
            raise InputError(
                f"{whole}, of {counted(sum(map(len, parts)), 'example')}, is too small to give "
                f"{counted(self._epoch.world_size, 'rank')} a {'full ' if drop_last else ''}batch of "
                f"{self.batch_size:,} each.\nUse fewer ranks{', a smaller batch or drop_last=False' * bool(drop_last)}."
            )

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        return len(self._epoch)

    def __iter__(self) -> Iterator[Batch]:
        """The next epoch, or once after `load_state_dict`, the rest of the state's."""
        return self._counting(partial(self._batches, Host()))

    def __repr__(self) -> str:
        return f"<Loader of {self._subset}, epoch {self.epoch}: {counted(len(self), 'batch', 'batches')}>"

    @property
    def epoch(self) -> int:
        """That of the latest pass, or the one that has been named or loaded since."""
        return self._progress.position.epoch

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def set_epoch(self, epoch: int) -> None:
        """Name the next pass's epoch. Naming that of a loaded state keeps its position."""
        self._progress.name(whole_number("epoch", epoch))

    def state_dict(self) -> State:
        """The position after the last batch that was handed out, as JSON's types."""
        return self._progress.position.saved(self._settings())

    def load_state_dict(self, state: Mapping[str, Any], elastic: bool = False) -> None:
        """The next pass gives the rest of the state's epoch, or if there is none, the epoch after it.

        In training, any rank's state serves every rank. With `elastic`, a train state of another world size is taken
        too: what the epoch has yet to give is divided among the new ranks.
        """
        position = position_of(state, self._settings(), self._epoch, elastic)
        self._progress.load(position, position.step == position.share(self._epoch).steps.stop)

    # The next three serve batchloom.torch too.

    @property
    def _share(self) -> Share:
        return self._progress.position.share(self._epoch)

    def _counting(self, batches: Callable[[], Iterable[Item]]) -> Generator[Item, None, None]:
        return self._progress.counting(batches, among_ranks=self._epoch.training and self._epoch.world_size > 1)

    def _batches(self, place: Host) -> Batches:
        """From the present position to the end of its epoch."""
        return batches_of(self._source, self._share, self._progress.position.step, place)

    def _settings(self) -> State:
        epoch = self._epoch
        return {
            "version": self._version.name,
            "subset": self._subset,
            **({} if self._worker is None else {"worker": self._worker}),
            "batch_size": self.batch_size,
            "world_size": epoch.world_size,
            "rank": None if epoch.training else epoch.rank,
            "shuffle": epoch.shuffle,
            "drop_last": epoch.drop_last,
            "seed": self._seed,
        }


def _batch_size(wanted: int | None, stored: int | None, balanced: bool) -> int:
    if wanted is None and stored is None:
        raise InputError("The store has no batch size of its own.\nGive one, as in loader(batch_size=256).")
    size = whole_number("batch_size", stored if wanted is None else wanted, least=1)
    if balanced and size != stored:
        raise InputError(
            f"The train set is balanced in batches of {stored:,}, and batches of {size:,} would not keep their mix.\n"
            f"Leave batch_size out, or set balance.batch_size = {size} and run the pipeline again."
        )
    return size


def _place(rank: int | None, world_size: int, training: bool) -> tuple[int, int]:
    world_size = whole_number("world_size", world_size, least=1)
    if rank is not None:
        return whole_number(f"With world_size={world_size}, rank", rank, below=world_size), world_size
    if training and world_size > 1:
        raise InputError(f"world_size is {world_size}, and there is no rank.\nGive each process its own, from 0.")
    return 0, 1


def _size(memory: str) -> int:
    try:
        return parse_size(str(memory))
    except ValueError as error:
        raise InputError(f"memory is {memory!r}.\nIt {error}.") from None
