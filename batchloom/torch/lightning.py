"""What batchloom has to know of Lightning. It is never imported here."""

from types import FrameType

import torch

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")
_HOOKS_ON_THE_HOST = {"on_before_batch_transfer", "transfer_batch_to_device"}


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
