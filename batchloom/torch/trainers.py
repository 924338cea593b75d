"""What batchloom has to know of Accelerate and Lightning. Neither is imported here: whoever uses one has done that."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
_HOOKS_ON_THE_HOST = {"on_before_batch_transfer", "transfer_batch_to_device"}


def has_accelerator() -> bool:
    state = sys.modules.get("accelerate.state")
    return bool(state and state.is_initialized())


def wrapper_reading(dataset: object) -> Any:
    """The loader that `Accelerator.prepare` made around this data set, while a loop runs over it. Otherwise None."""
    if (state := sys.modules.get("accelerate.state")) is None:
        return None
    wrapper = state.GradientState().active_dataloader
    inner = getattr(wrapper, "dataset", None)
    return wrapper if dataset is inner or dataset is getattr(inner, "dataset", None) else None


class PreparedPass:
    """Does for one pass what Accelerate's own loaders do besides dividing the batches."""

    remainder = 0  # no batch is padded, so `gather_for_metrics` has nothing to cut off

    def __init__(self) -> None:
        self.end_of_dataloader = False
        self._state = sys.modules["accelerate.state"]
        self.device = self._state.PartialState().device

    @contextmanager
    def announced(self) -> Iterator[None]:
        """`Accelerator.accumulate` then sees the last batch, and steps there however few it has added up."""
        gradients = self._state.GradientState()
        gradients._add_dataloader(self)
        try:
            yield
        finally:
            gradients._remove_dataloader(self)


def lightnings_device(caller: FrameType | None) -> torch.device | None:
    """Where the Trainer or Fabric that asks for a batch would move it. Only the call stack can tell."""
    while caller and _is_lightning(caller.f_globals.get("__name__", "")):
        owner, caller = caller.f_locals.get("self"), caller.f_back
        if type(owner).__name__ == "_FabricDataLoader":
            return getattr(owner, "device", None)
        if trainer := getattr(owner, "trainer", None):
            classes = (*type(trainer.lightning_module).__mro__, *type(trainer.datamodule).__mro__)
            hooks = {name for each in classes if not _is_lightning(each.__module__) for name in vars(each)}
            return None if hooks & _HOOKS_ON_THE_HOST else trainer.strategy.root_device
    return None


def _is_lightning(module: str) -> bool:
    return module.partition(".")[0] in _PACKAGES
