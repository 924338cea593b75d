"""Batches for one rank, an epoch at a time."""

import numbers
from collections.abc import Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any

from batchloom.core.errors import InputError
from batchloom.core.units import parse_size
from batchloom.core.wording import counted
from batchloom.reading.loader.buffers import PoolReader
from batchloom.reading.loader.epoch import Blocks, Epoch
from batchloom.reading.loader.held import Batch, Held
from batchloom.reading.version import Version, explained

State = dict[str, Any]

_ORDER = 1  # raise it whenever the same settings come to give another order, so that older states are refused


class Loader:
    """Iterate it for the batches of one epoch. `Dataset.loader` makes one, and explains its settings."""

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
    ) -> None:
        self._version, self._subset, self._dense = version, subset, dense
        self._memory = _size(memory)
        training = subset == "train"
        balanced = training and version.facts["batch_size"] is not None
        self._batch_size = _batch_size(batch_size, version.facts["batch_size"], balanced)
        self._epoch = Epoch(
            blocks,
            1 if balanced else self.batch_size,
            training,
            *_place(rank, world_size, training),
            shuffle=training if shuffle is None else bool(shuffle),
            drop_last=bool(drop_last),
            seed=version.facts["pipeline"]["seed"] if seed is None else whole_number("seed", seed),
            number=whole_number("epoch", epoch),
        )
        self._step = self._resume_at = 0
        if training and len(self) == 0:
            raise InputError(
                f"The train set, of {counted(sum(map(len, version.parts(subset))), 'example')}, is too small to give "
                f"{counted(self._epoch.world_size, 'rank')} a {'full ' if drop_last else ''}batch of "
                f"{self.batch_size:,} each.\nUse fewer ranks{', a smaller batch or drop_last=False' * bool(drop_last)}."
            )

    def __len__(self) -> int:
        """The steps of a whole epoch."""
        return len(self._epoch)

    def __iter__(self) -> Iterator[Batch]:
        """The epoch from its start, or once after `load_state_dict`, from where the state was saved."""
        self._step = self._resume_at
        return self._counting(self._batches(range(self._step, len(self))))

    def __repr__(self) -> str:
        return f"<Loader of {self._subset}, epoch {self.epoch}: {counted(len(self), 'batch', 'batches')}>"

    @property
    def epoch(self) -> int:
        return self._epoch.number

    @property
    def batch_size(self) -> int:
        return self._batch_size

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of another epoch. Naming the present one keeps a position that was loaded."""
        if whole_number("epoch", epoch) != self.epoch:
            self._epoch = replace(self._epoch, number=int(epoch))
            self._step = self._resume_at = 0

    def state_dict(self) -> State:
        """The position after the last batch that was handed out, as JSON's types."""
        return {**self._settings(), "epoch": self.epoch, "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go to the state's epoch and step. In training, any rank's state serves every rank."""
        settings = self._settings()
        if not isinstance(state, Mapping) or not {*settings, "epoch", "step"} <= set(state):
            raise InputError("This is not the state of a loader.\nGive what `state_dict` returned.")
        for key, own in settings.items():
            if state[key] != own:
                raise InputError(_mismatch(key, state[key], own))
        step = whole_number("The state's step", state["step"], below=len(self) + 1)
        self.set_epoch(state["epoch"])
        self._step = self._resume_at = step

    def _batches(self, steps: range) -> Generator[tuple[int, Batch], None, None]:
        """Some rising steps of the epoch, each with its batch. The loader's position does not move."""
        version = self._version
        reader = PoolReader(version, version.parts(self._subset), self._epoch, self._dense, self._memory)
        return _read_ahead(version, reader.read(steps))

    def _counting(self, batches: Generator[tuple[int, Batch], None, None]) -> Iterator[Batch]:
        # Only now, so that an iterator that is made and never used, as frameworks do, does not lose the position.
        self._resume_at = 0
        with closing(batches):
            for step, batch in batches:
                self._step = step + 1
                yield batch

    def _settings(self) -> State:
        epoch = self._epoch
        return {
            "order": _ORDER,
            "version": self._version.name,
            "subset": self._subset,
            "batch_size": self.batch_size,
            "world_size": epoch.world_size,
            "rank": None if epoch.training else epoch.rank,
            "shuffle": epoch.shuffle,
            "drop_last": epoch.drop_last,
            "seed": epoch.seed,
        }


def _read_ahead(version: Version, pools: Iterator[Held]) -> Generator[tuple[int, Batch], None, None]:
    def read() -> Held | None:
        with explained(version.store, version.name):
            return next(pools, None)

    reader = ThreadPoolExecutor(1, "batchloom-loader")
    try:
        coming = reader.submit(read)
        while held := coming.result():
            coming = reader.submit(read)
            yield from held.batches()
    finally:
        reader.shutdown(wait=False, cancel_futures=True)


def whole_number(name: str, value: object, least: int = 0, below: int | None = None) -> int:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = int(value)
        if number >= least and (below is None or number < below):
            return number
    limits = f"of {least} or more" if below is None else f"from {least} to {below - 1}"
    raise InputError(f"{name} is {value!r}.\nIt must be a whole number {limits}.")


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


def _mismatch(key: str, saved: object, own: object) -> str:
    if key == "order":
        return "The state was saved by a release of batchloom that orders batches differently.\nStart the epoch anew."
    fix = f"{'Open the store' if key == 'version' else 'Make the loader'} with {key}={saved!r}"
    return f"The state was saved with {key} {saved!r}, and this loader has {own!r}.\n{fix}, or start the epoch anew."
