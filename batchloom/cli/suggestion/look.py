"""A first proposal, from a look at the data in the way that its format allows."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchloom.cli.suggestion.proposal import USUAL_LENGTH, Proposal, holdout_by, window_of
from batchloom.cli.suggestion.tables import TableGuesser
from batchloom.core.columns.arrow import ArrowTable
from batchloom.core.columns.roles import ROLES
from batchloom.core.errors import InputError, UnclearError
from batchloom.core.settings import Source
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import counted, listed
from batchloom.storage import sources
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.sources.arrays.reader import arrays_in
from batchloom.storage.sources.formats import FORMATS, IMAGES
from batchloom.storage.sources.matching import children, find_matches
from batchloom.storage.sources.reader import Input, Match
from batchloom.storage.sources.search_doubts import divided
from batchloom.storage.sources.text.libsvm import first_lines

_MOST_BYTES_TO_RUN = 100_000_000
_CELLS = 2_000_000
_CELLS_FOR_SERIES = 10_000_000  # the first rows of a table that is sorted by series show only a few of them
_FILES = 20
_IMAGES_FOR_EACH_TABLE = 20
_SMALL_LOCAL_FILES = 200
_NEED_A_ROLE = ("time_format", "century_start", "classes")
_ANSWERS = re.compile(r"(?i)(?<![a-z])(y|labels?|targets?|submissions?)(?![a-z])")
_LABEL_ARRAY = re.compile(r"(train_)?(y|labels?|targets?)(_train)?", re.IGNORECASE)
_LABEL_FILES = (
    (r"images(.)idx3", r"labels\1idx1"),
    (r"images|features", "labels"),
    (r"(?<![A-Za-z])[xX](?![A-Za-z])", "y"),
)


def at(given: Mapping[str, Any], is_whole: bool) -> Proposal:
    """Look at the source that is `given`. `is_whole` says whether its files have all the rows that a run will read."""
    subsets, unread = _subsets_in(_without_roles(given))
    paths = {subset: found[0] if len(found) == 1 else found for subset, found in subsets.items()}
    given = {**given, "path": paths.pop("train", given["path"])}
    inputs = sources.find_inputs(source := _without_roles(given))
    if given.keys() == {"path"} and inputs[0].format != "images":
        _look_for_images(given, len(inputs))
    first = next((input for input in inputs if input.format == "zarr" or input.files[0].size), inputs[0])
    is_small = is_whole and sum(file.size for input in inputs for file in input.files) <= _MOST_BYTES_TO_RUN
    proposal = Proposal(first.format, len(inputs), is_small, given, held_out_paths=paths)
    if FORMATS[first.format].holds_arrays:
        _guess_arrays(proposal, first)
    elif first.format == "images":
        proposal.source = FORMATS[first.format].load().suggested(inputs, source) | given
        proposal.files, proposal.holds_images = sum(len(input.single_files) for input in inputs), True
    elif first.format == "libsvm":
        _guess_libsvm(proposal, first)
    else:
        _guess_tables(proposal, inputs, source, is_whole and not paths)
    if unread:
        proposal.warnings.append(f"In no subset, and so not read: {listed(list(map(without_secrets, unread)))}.")
    return proposal


def _without_roles(given: Mapping[str, Any]) -> Source:
    settings = {key: value for key, value in given.items() if key not in (*ROLES, *_NEED_A_ROLE)}
    return load_pipeline({"source": settings}).source


def _subsets_in(source: Source) -> tuple[dict[str, list[str]], list[str]]:
    """The paths of each subset, where there is train and at least one other, and the files that are in none.

    Read as one, the test rows of data that comes as train/ and test/ would be trained on.
    """
    matches = [
        Match(match.location, root=match.root or path.rpartition("/")[0])
        for path in source.path
        for match in find_matches(path, (), source)
    ]
    found = divided(match for match in matches if not _ANSWERS.search(match.location.rpartition("/")[2]))
    taken = tuple(f"{path}/" for paths in found.values() for path in paths)
    return found, [match.location for match in matches if found and not f"{match.location}/".startswith(taken)]


def _look_for_images(given: Mapping[str, Any], others: int) -> None:
    """Guess that a folder holds images where they far outnumber the `others`, such as a table that lists them."""
    source = load_pipeline({"source": {**given, "label": "folder"}}).source
    found = (match.location for path in source.path for match in find_matches(path, (), source))
    folders = [location.rpartition("/")[0] for location in found if location.lower().endswith(IMAGES)]
    if len(set(folders)) > 1 and len(folders) >= _IMAGES_FOR_EACH_TABLE * others:
        cause = f"The folder has {counted(len(folders), 'image')} and {counted(others, 'other file')}"
        raise UnclearError(f"{cause}.\nSet source.format.", {"source.format": "images"})


def some_inputs(inputs: list[Input], most: int) -> list[Input]:
    """Up to `most` of the inputs, from the first to the last."""
    return inputs if len(inputs) <= most else [inputs[step * (len(inputs) - 1) // (most - 1)] for step in range(most)]


def _guess_tables(proposal: Proposal, inputs: list[Input], source: Source, is_whole: bool) -> None:
    if unpivot := source.unpivot:
        answer = {} if "label" in proposal.source else {"target": unpivot.value}
        proposal.source = {"time": unpivot.name} | answer | proposal.source
        source = load_pipeline({"source": proposal.source}).source  # its pattern passes over the columns with a role
    chosen = some_inputs(inputs, _SMALL_LOCAL_FILES if proposal.is_small and not is_url(inputs[0].location) else _FILES)

    def sampled(cells: int) -> list[ArrowTable]:
        found = (sources.sample(input, source, cells // len(chosen)) for input in chosen)
        return [sample for sample in found if sample is not None and sample.num_rows]

    if not (samples := sampled(_CELLS)):
        raise InputError(f"{inputs[0].name} has no rows.\nGive a file that holds data.")
    is_cut = any(2 * sample.num_rows * sample.num_columns > _CELLS // len(chosen) for sample in samples)
    is_all = is_whole and not is_cut and len(chosen) == len(inputs)
    TableGuesser(proposal, samples, source).guess(lambda: sampled(_CELLS_FOR_SERIES) if is_cut else samples, is_all)


def _guess_libsvm(proposal: Proposal, input: Input) -> None:
    lines, guessed = first_lines(input), dict[str, Any]()
    if "label" not in proposal.source and any(re.fullmatch(rb"[-+]?\d*\.\d*[1-9]\d*", words[0]) for words in lines):
        guessed["target"] = 0
    if lines and all(words[1:] and words[1].startswith(b"qid:") for words in lines):
        guessed |= {"series": "qid", "carry": ["qid"]}
    proposal.source = guessed | proposal.source


def _guess_arrays(proposal: Proposal, input: Input) -> None:
    arrays = arrays_in(input.location, input.format)
    proposal.arrays = {name: f"{array.dtype.name}, shape {array.shape}" for name, array in arrays.items()}
    proposal.holds_images = any(array.dtype == np.uint8 and len(array.shape) in (3, 4) for array in arrays.values())
    if "time" in proposal.source:
        proposal.in_time, proposal.holdout = [window_of(USUAL_LENGTH)], holdout_by("time", "the last rows")
    if proposal.source.keys() & {"label", "target"}:
        return
    inside = next(filter(_LABEL_ARRAY.fullmatch, arrays), None) if len(arrays) > 1 else None
    beside = _label_file(input.location) if proposal.files == 1 and len(arrays) == 1 else None
    if inside or beside:
        [answers] = [arrays[inside]] if inside else arrays_in(str(beside), input.format).values()
        first = np.asarray(next(answers.read([0, min(1000, answers.shape[0])])))
        has_fractions = first.dtype.kind == "f" and (first % 1 > 0).any()
        proposal.source["target" if has_fractions else "label"] = inside or beside


def _label_file(location: str) -> str | None:
    folder, _, name = location.rpartition("/")
    guesses = (re.sub(pattern, replacement, name) for pattern, replacement in _LABEL_FILES)
    return next((f"{folder}/{guess}" for guess in guesses if guess != name and guess in children(folder)), None)
