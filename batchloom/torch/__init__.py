"""A store's batches as PyTorch tensors."""

try:
    from batchloom.torch.dataset import BatchDataset
    from batchloom.torch.loader import dataloader
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "batchloom.torch needs PyTorch.\nInstall the build that suits your machine, or batchloom's `torch` extra.",
        name="torch",
    ) from None

__all__ = ["BatchDataset", "dataloader"]
