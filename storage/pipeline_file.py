"""The pipeline file: loaded, changed by `--set`, and with every location made absolute."""

import os
import re
import tomllib
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

from batchloom.core import urls
from batchloom.core.errors import InputError
from batchloom.core.settings import HELD_OUT, Pipeline
from batchloom.core.settings.derived import fit_from
from batchloom.core.settings.types import plain
from batchloom.core.wording import quoted
from batchloom.storage.fs import open_private
from batchloom.storage.sources.formats import FORMATS, format_of
from batchloom.storage.sources.matching import children, find_matches
from batchloom.storage.sources.reader import Match
from batchloom.storage.toml_file import read_tables

AnyPipeline: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Pipeline

_ARRAY_FILE = re.compile(r".*(\.(npy|zarr|idx|gz|bz2|xz|zst|zip|csv|txt)|-ubyte)", re.IGNORECASE)


def load_pipeline(pipeline: AnyPipeline, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """A pipeline from its file, or from its tables, which are then relative to the working directory.

    `overrides` has dotted keys, such as "balance.batch_size". Loading the result again changes nothing.
    """
    asked = _asked(pipeline, overrides)
    return _completed(asked.located(), asked.folder)


def with_data(pipeline: AnyPipeline, data: Any, overrides: Mapping[str, Any] | None = None) -> Pipeline:
    """As `load_pipeline`, for a pipeline whose source is data from Python: see `spool`, which writes it to the cache.

    For an iterable of batches, `balance.batch_size` defaults to the size of the first.
    """
    from batchloom.storage.sources.spool import spool

    asked = _asked(pipeline, overrides)
    loaded = asked.located()
    spooled = spool(data, loaded.source, open_private(loaded.run.cache))
    tables = {**plain(loaded), "source": spooled.source}
    balance = asked.pipeline.balance
    if balance and spooled.first_batch_size and "batch_size" not in balance.model_fields_set:
        tables["balance"]["batch_size"] = spooled.first_batch_size
    return _completed(Pipeline(**tables), asked.folder)


def parse_override(text: str) -> tuple[str, Any]:
    """The key and the value of `--set KEY=VALUE`. A value that is not TOML is plain text."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not all(key.split(".")):
        raise InputError(f"--set {quoted(text)} is not KEY=VALUE.\nWrite it as in --set balance.batch_size=64.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


class _Asked(NamedTuple):
    pipeline: Pipeline
    folder: str
    name: str

    def located(self) -> Pipeline:
        """With every location absolute, and the output named."""
        tables = plain(self.pipeline)
        tables["output"] = {"path": f"{self.name}.zarr", **tables.get("output", {})}
        tables["run"] = {"cache": self.pipeline.run.cache, **tables.get("run", {})}
        tables = urls.map_locations(tables, lambda location: urls.absolute(location, self.folder))
        if self.pipeline.source.query:
            tables["source"]["database"] = self._located_database()
        if (origin := fit_from(self.pipeline)) and self._is_a_location(origin):
            tables["fit"]["from"] = urls.absolute(origin, self.folder)
        return Pipeline(**urls.with_options_in_urls(tables))

    def _located_database(self) -> Any:
        """Without one, it is the folder that the paths in a query of files are relative to."""
        database = self.pipeline.source.database
        if isinstance(database, str) and database.startswith("sqlite:///"):
            return f"sqlite:///{urls.absolute(database.removeprefix('sqlite:///'), self.folder)}"
        return self.folder if database is None else database

    def _is_a_location(self, origin: str) -> bool:
        """Else it is a version or a tag of the pipeline's own store."""
        is_marked = "/" in origin or "@" in origin or origin.endswith((".zarr", ".json"))
        return is_marked or os.path.isfile(os.path.join(self.folder, origin))


def _asked(pipeline: AnyPipeline, overrides: Mapping[str, Any] | None) -> _Asked:
    folder, name = os.getcwd(), "pipeline"
    if isinstance(pipeline, Pipeline):
        tables = pipeline.model_dump(mode="json", exclude_unset=True)
    elif isinstance(pipeline, Mapping):
        tables = {str(key): value for key, value in pipeline.items()}
    elif isinstance(pipeline, str | os.PathLike):
        path = os.path.abspath(os.path.expanduser(pipeline))
        tables = read_tables(path)
        folder, name = os.path.dirname(path), os.path.splitext(os.path.basename(path))[0]
    else:
        raise InputError(
            f"A pipeline cannot be of type {type(pipeline).__name__}.\nGive a file's path, or a dict of tables."
        )
    for key, value in (overrides or {}).items():
        # Without the table, a [schedule] would still check.
        tables = _with_setting(tables, key.split("."), False if key == "check" and value is None else value, key)
    asked = Pipeline(**tables)
    if asked.source.on_missing == "keep" and "on_missing" in asked.source.model_fields_set:
        # Written out, it is the user's decision. From here on it cannot be told from the default.
        asked = asked.model_copy(update={"accept": tuple(dict.fromkeys((*asked.accept, "missing-values")))})
    return _Asked(asked, folder, name)


def _with_setting(tables: Any, steps: list[str], value: Any, key: str) -> dict[str, Any]:
    tables = plain(tables)
    if not isinstance(tables, Mapping):
        raise InputError(f"{key} cannot be set: {quoted(tables)} is a value, not a table.\nCheck the key.")
    step, *rest = steps
    return {**tables, step: _with_setting(tables.get(step, {}), rest, value, key) if rest else value}


def _completed(pipeline: Pipeline, folder: str) -> Pipeline:
    """Fill in what depends on the source's format."""
    source = pipeline.source
    try:
        first = next(find_matches(source.path[0], [str(pipeline.output.path), pipeline.run.cache], source))
        format_name = format_of(first, source.format)
    except (IndexError, InputError, OSError):
        return pipeline  # the run reports it, or tries again

    tables = plain(pipeline)
    if format_name == "libsvm" and source.label is None and not source.target:
        tables["source"]["label"] = 0
    if FORMATS[format_name].holds_arrays:
        holds_several = format_name == "npz" or (first.is_zarr and _is_group(first))

        def located(column: str | int) -> str | int:
            is_file = isinstance(column, str) and column != "*" and (not holds_several or _ARRAY_FILE.fullmatch(column))
            options = urls.split_options(source.path[0])[1]
            return urls.with_options(urls.absolute(str(column), folder), options) if is_file else column

        for table in (tables["source"], *(tables.get("holdout", {}).get(subset) for subset in HELD_OUT)):
            if isinstance(table, dict) and "label" in table:
                table["label"] = located(table["label"])
            if isinstance(table, dict) and "target" in table:
                table["target"] = list(map(located, table["target"]))
    return Pipeline(**tables)


def _is_group(store: Match) -> bool:
    entries = children(store.location)
    folders = (name for name, is_folder in entries.items() if is_folder)
    return ".zgroup" in entries or any("zarr.json" in children(f"{store.location}/{name}") for name in folders)
