"""The loader of this process, whose rank `torch.distributed` knows."""

import os
from typing import Any, TypeAlias

import torch

from batchloom.core.errors import InputError
from batchloom.reading.dataset import Dataset, open
from batchloom.reading.loader import Loader

Data: TypeAlias = Dataset | str | os.PathLike[str]


class RankLoader:
    """Makes its loader anew once there is a process group, which Lightning starts after the user's code has run."""

    def __init__(self, caller: str, data: Data, subset: str, options: dict[str, Any]) -> None:
        if "version" in options:
            raise InputError(f"{caller} takes no version.\nGive it batchloom.open(path, version=…) as its data.")
        self._data, self.subset, self._options = data if isinstance(data, Dataset) else open(data), subset, options
        self._place = place_in_group()
        self._loader = self._made_for(self._place)

    @property
    def loader(self) -> Loader:
        if (place := place_in_group()) not in (None, self._place):
            earlier, self._loader, self._place = self._loader, self._made_for(place), place
            self._loader._progress.go_to(earlier._progress.following)
            if loaded := earlier._progress.loaded:
                self._loader.load_state_dict(loaded.saved(earlier._settings()), elastic=True)
        return self._loader

    @property
    def undivided_steps(self) -> int:
        """The steps that an epoch would have if the process group did not divide it."""
        is_placed_by_hand = self._options.get("rank") is not None or "world_size" in self._options
        return len(self.loader if is_placed_by_hand else self._made_for(None))

    def _made_for(self, place: tuple[int, int] | None) -> Loader:
        options = dict(self._options)
        # Held-out sets and single workers come whole, unless a rank is given.
        if place and self.subset == "train" and options.get("rank") is None and options.get("worker") is None:
            options["rank"] = place[0]
        if place and options.get("rank") is not None:
            options.setdefault("world_size", place[1])
        return self._data.loader(self.subset, **options)


def place_in_group() -> tuple[int, int] | None:
    """The rank and the world size, once there is a process group."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
