"""The loader of this process, whose rank `torch.distributed` knows."""

import os
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from batchloom.core.errors import InputError
from batchloom.reading.dataset import Dataset, open
from batchloom.reading.loader import Loader

Data: TypeAlias = Dataset | str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """The arguments of `Dataset.loader`, as the user gave them."""

    data: Dataset
    subset: str
    options: dict[str, Any]

    @classmethod
    def of(cls, caller: str, data: Data, subset: str, options: dict[str, Any]) -> "Request":
        if "version" in options:
            raise InputError(f"{caller} takes no version.\nGive it batchloom.open(path, version=…) as its data.")
        return cls(data if isinstance(data, Dataset) else open(data), subset, options)

    @property
    def is_divided_by_the_group(self) -> bool:
        """Held-out sets and single workers come whole, unless a rank is given."""
        return self.subset == "train" and self.options.get("rank") is None and self.options.get("worker") is None

    def loader(self) -> Loader:
        options = dict(self.options)
        if place := place_in_group():
            if self.is_divided_by_the_group:
                options["rank"] = place[0]
            if options.get("rank") is not None:
                options.setdefault("world_size", place[1])
        return self.data.loader(self.subset, **options)


def place_in_group() -> tuple[int, int] | None:
    """The rank and the world size, once there is a process group."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
