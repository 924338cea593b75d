"""Folders that are one table, whose records say which of their files hold its rows."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from batchloom.core.errors import InputError
from batchloom.core.urls import split_options, with_options, without_secrets
from batchloom.core.wording import listed, quoted
from batchloom.storage.sources.files import damaged, open_raw
from batchloom.storage.sources.reader import Match

Listing = Callable[[str], Mapping[str, bool]]

_DELTA_LOG = "_delta_log"
_UNREAD = {"Hudi": {".hoodie"}, "Paimon": {"snapshot", "manifest", "schema"}, "Lance": {"_versions", "data"}}
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "typeWidening", "variantType"}
_CHECKED_FEATURES = {"deletionVectors", "columnMapping"}


def files_of_table(folder: str, children: Listing) -> list[Match] | None:
    """The table's files in the order of its rows, or None for an ordinary folder."""
    entries, name = children(folder), without_secrets(folder)
    if entries.get(_DELTA_LOG):
        return _delta_files(folder, children)
    if {"state.json", "dataset_info.json"} <= entries.keys():
        # Beside them lie the results of every `map` that has been run on the data set.
        return [Match(f"{folder}/{each}", root=folder) for each in _saved_files(f"{folder}/state.json")]
    kind = next((kind for kind, marks in _UNREAD.items() if marks <= entries.keys()), None)
    if entries.get("metadata") and any(".metadata.json" in each for each in children(f"{folder}/metadata")):
        kind = "Iceberg"
    if kind:
        raise InputError(
            f"{name} is a table of {kind}, whose files also hold deleted and replaced rows.\n"
            f"Export it to Parquet, or read it with {kind}'s own library and pass the batches as data=."
        )
    return None


def refuse_splits(folder: str, entries: Mapping[str, bool]) -> None:
    splits = [name for name, is_folder in entries.items() if is_folder and not name.startswith(".")]
    if "dataset_dict.json" in entries and len(splits) > 1:
        raise InputError(
            f"{without_secrets(folder)} holds the splits {listed(list(map(quoted, splits)))}, which would be mixed.\n"
            'Give the folder of one as source.path, and others as in holdout.test = { path = "..." }.'
        )


def _saved_files(state: str) -> list[str]:
    with open_raw(state) as file:
        try:
            return [entry["filename"] for entry in json.load(file)["_data_files"]]
        except (ValueError, KeyError, TypeError):
            raise damaged(without_secrets(state), "it does not list the data set's files") from None


def _delta_files(folder: str, children: Listing) -> list[Match]:
    name = without_secrets(folder)
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise InputError(
            f"{name} is a Delta Lake table, which needs the package deltalake.\n"
            'Install it: pip install "batchloom[delta]"'
        ) from None
    with _local_log(folder, children) as local:
        try:
            table = DeltaTable(local)
            obstacle = _obstacle(table)
            actions, schema = table.get_add_actions(), table.schema().to_json()
        except Exception as error:  # the library's errors have no class in common
            cause = str(error).partition("\n")[0].replace(local, name)
            raise InputError(f"{name} cannot be read as a Delta Lake table: {cause}\nCheck its {_DELTA_LOG}.") from None
    if obstacle:
        raise InputError(f"{name} is a Delta Lake table with {obstacle}")
    paths, times = actions["path"].to_pylist(), actions["modification_time"].to_pylist()
    partitions: Any = actions["partition"].to_pylist() if "partition" in actions.column_names else [{}] * len(paths)
    matches = []
    for _, path, values in sorted(zip(times, map(unquote, paths), partitions, strict=True), key=lambda each: each[:2]):
        location = _elsewhere(path, folder) if "://" in path else f"{folder}/{path}"
        spelled = {key: None if value is None else str(value) for key, value in (values or {}).items()}
        matches.append(Match(location, root=folder, declared={"schema": schema, "partition": spelled}))
    if matches and '"elementType"' in schema:
        from batchloom.storage.sources.parquet import list_shapes

        shapes = list_shapes(matches[-1].location)
        matches = [replace(match, declared={**(match.declared or {}), "shapes": shapes}) for match in matches]
    return matches


def _elsewhere(url: str, folder: str) -> str:
    """The location of a file outside the table: a shallow clone names those of the table that it was made from."""
    return with_options(url.removeprefix("file://"), split_options(folder)[1])


def _obstacle(table: Any) -> str | None:
    """What keeps the table's files from being read as they are, and the fix."""
    export = "Export it to Parquet, or pass DeltaTable(path).scan() as data=."
    features = set(table.protocol().reader_features or ())
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        return f"column mapping, which is not read.\n{export}"
    if unknown := features - _HARMLESS_FEATURES - _CHECKED_FEATURES:
        return f"the feature {quoted(min(unknown))}, which is not read.\n{export}"
    if "deletionVectors" in features and _has_deletion_vectors(table):
        return "deletion vectors, so its files hold deleted rows.\nRewrite them with REORG TABLE ... APPLY (PURGE)."
    return None


def _has_deletion_vectors(table: Any) -> bool:
    try:
        return any(batch.num_rows for batch in table.deletion_vectors())
    except Exception:  # one is in a file of its own, which the copy of the log lacks
        return True


@contextmanager
def _local_log(folder: str, children: Listing) -> Iterator[str]:
    """Copy the log, so that a URL is reached as every other is. The library also fails on a path with `[` or `#`."""
    log = f"{folder}/{_DELTA_LOG}"
    names = [name for name, is_folder in children(log).items() if not is_folder]
    # A checkpoint stands for all that came before it, but the newest may still be being written.
    oldest = ["", "", *sorted({name[:20] for name in names if ".checkpoint." in name})][-2]
    sidecars = [f"_sidecars/{name}" for name in children(f"{log}/_sidecars")]
    with tempfile.TemporaryDirectory() as local:
        Path(local, _DELTA_LOG, "_sidecars").mkdir(parents=True)
        for name in [*(name for name in names if name[:20].isdigit() and name >= oldest), *sidecars]:
            with open_raw(f"{log}/{name}") as remote, Path(local, _DELTA_LOG, name).open("wb") as copy:
                shutil.copyfileobj(remote, copy)
        yield local
