"""Which of the folders above an image is its `folder`, and so its class."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

from batchloom.core.wording import quoted
from batchloom.storage.sources.reader import Match
from batchloom.storage.sources.subsets import divided


def class_folders(matches: Sequence[Match]) -> tuple[list[str], str | None]:
    """That of each image, and a doubt where the classes may as well lie further down.

    It is the first below the path, as in torchvision's ImageFolder, unless all share it or it names a subset.
    """
    subsets = set(chain(*divided(matches).values()))
    paths = {key: _steps(*key, subsets) for key in dict.fromkeys(map(_place, matches))}
    depth = max(map(len, paths.values()))
    # Last comes the folder of the search itself, for paths such as ["ant", "bee"] with a folder "images" in each.
    levels = [{key: steps[min(level, len(steps) - 1)] for key, steps in paths.items()} for level in range(depth)]
    levels.append({key: key[0].rpartition("/")[2] for key in paths})
    chosen = next((level for level in levels if len(set(level.values())) > 1), levels[0])
    inner = Counter(name for _, name in dict.fromkeys((chosen[key], steps[-1]) for key, steps in paths.items()))
    repeated = [name for name, count in inner.items() if count > 1]
    doubt = (
        f"the classes are folders such as {quoted(next(iter(chosen.values())))}, but those hold the same folders "
        f"{quoted(repeated[0])} and {quoted(repeated[1])}. If these are the classes, list their parents in source.path."
        if len(repeated) > 1
        else None
    )
    return [chosen[_place(match)] for match in matches], doubt


def _place(match: Match) -> tuple[str, str]:
    return match.root, match.location.rpartition("/")[0]


def _steps(root: str, folder: str, subsets: set[str]) -> list[str]:
    root = next((subset for subset in subsets if folder.startswith(f"{subset}/")), root or folder)
    return folder[len(root) + 1 :].split("/") if folder != root else [folder.rpartition("/")[2]]
