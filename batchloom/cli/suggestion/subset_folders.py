"""A data set that comes in folders such as train/ and test/. Read as one, its test rows would be trained on."""

from batchloom.storage.sources.matching import children

_SUBSETS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}


def subset_folders(path: object) -> dict[str, str]:
    """By subset, where the folder has one for train and for at least one other."""
    if not isinstance(path, str):
        return {}
    folders = [name for name, is_folder in children(path).items() if is_folder]
    found = {
        subset: f"{path.rstrip('/')}/{name}"
        for subset, names in _SUBSETS.items()
        for name in folders
        if name.lower() in names
    }
    return found if "train" in found and len(found) > 1 else {}
