"""`init`: a look at unknown data, and a pipeline that runs on it. It may guess where a run may not, and says so."""

import re
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pyarrow.parquet as pq
from charset_normalizer import from_bytes

from batchloom.cli.suggestion import look
from batchloom.cli.suggestion.proposal import Proposal
from batchloom.cli.suggestion.trial import that_runs
from batchloom.core.errors import UnclearError
from batchloom.core.urls import without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.pipeline_file import load_pipeline
from batchloom.storage.sources.text.pieces import EncodingError
from batchloom.tasks.engine.preflight import with_result, without_spooled_names

_QUERY_ROWS = 200_000
# What Windows saves in, the likelier first: a few words often fit several equally well.
_CODECS = ["cp1252", "cp1251", "cp1250", "cp932", "gb18030", "cp949", "big5", "cp1253", "cp1255", "cp1256"]
_MOST_FIELDS = 500
_REPEATS = 20  # the library hardly judges a short text


def suggest(given: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The pipeline file, and warnings of its guesses. `given` is what is known of `[source]`."""
    proposal = _of_query(given) if "query" in given else _settled(given, is_whole=True)
    return proposal.text(), proposal.warnings


def _of_query(given: Mapping[str, Any]) -> Proposal:
    """Guess from the first rows of the result, in the files that a run would make of them."""
    query = {key: given[key] for key in ("database", "query") if key in given}
    with tempfile.TemporaryDirectory(prefix="batchloom-init-") as cache:
        fetched = with_result(load_pipeline({"source": query}, {"run.cache": cache}), _QUERY_ROWS)
        files = {key: given[key] for key in given if key not in query} | {"path": list(fetched.source.path)}
        with without_spooled_names(fetched):
            proposal = _settled(files, sum(pq.read_metadata(path).num_rows for path in files["path"]) < _QUERY_ROWS)
    if isinstance(url := query.get("database"), str) and without_secrets(url) != url:
        query["database"] = {"env": "DATABASE_URL"}
        proposal.warnings.append("The pipeline file does not hold the login. Set DATABASE_URL to the database's URL.")
    del proposal.source["path"]
    return replace(proposal, source=query | proposal.source)


def _settled(given: Mapping[str, Any], is_whole: bool) -> Proposal:
    """Make a proposal that runs. Where a reader or a trial stops and asks, take its likelier answer and start again."""
    guesses: dict[str, Any] = {}
    causes: dict[str, str] = {}
    while True:
        guessed = tomllib.loads("\n".join(f"{key} = {quoted(value)}" for key, value in guesses.items()))
        try:
            proposal = look.at({**given, **guessed.get("source", {})}, is_whole)
            proposal.reasons |= dict.fromkeys(guessed.get("source", {}), "a guess")
            for name, rule in guessed.get("columns", {}).items():
                proposal.rules[name] |= rule
            proposal = that_runs(proposal)
            break
        except (UnclearError, EncodingError) as caught:
            error = _with_an_encoding(caught) if isinstance(caught, EncodingError) else caught
            new = {key: value for key, value in error.guess.items() if key.removeprefix("source.") not in given}
            if not new or new.keys() & guesses.keys():
                raise
            guesses |= new
            cause = str(error).partition("\n")[0].partition(". If ")[0].removesuffix(".")
            causes |= dict.fromkeys(new, cause)
    warnings = [
        f"{cause if key == 'source.sheet' else _without_values(cause, proposal)}. "
        f"Check {key} = {quoted(guesses[key])}, which is a guess."
        for key, cause in causes.items()
    ]
    reasons = {key: reason for key, reason in proposal.reasons.items() if f"source.{key}" not in guesses}
    warnings += [f"Check source.{key} = {quoted(proposal.source[key])}: {reason}." for key, reason in reasons.items()]
    return replace(proposal, warnings=warnings + proposal.warnings)


def _without_values(cause: str, proposal: Proposal) -> str:
    """Hide the values that a message quotes. Only the names of columns are sure to be no id or free text."""
    names = {quoted(column.name) for column in proposal.columns}
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda found: found[0] if found[0] in names else "a value", cause)


def _with_an_encoding(error: EncodingError) -> UnclearError:
    """The error, with a guess at the encoding of text that is not UTF-8."""
    # Numbers and delimiters would drown the few letters that tell.
    fields = [field for field in dict.fromkeys(re.split(rb'[,;|\t\r\n"]', error.sample)) if not field.isascii()]
    foreign = [field for field in fields if field.decode(errors="ignore").encode() != field][:_MOST_FIELDS]
    is_damaged_utf8 = 2 * len(foreign) <= min(len(fields), _MOST_FIELDS)
    if is_damaged_utf8 or not (matches := from_bytes(b" ".join(foreign * _REPEATS), cp_isolation=_CODECS, threshold=1)):
        return UnclearError(str(error))
    ranks = [(round(each.chaos, 1), _CODECS.index(name)) for each in matches for name in each.could_be_from_charset]
    return UnclearError(f"{str(error).partition(', or is cut')[0]}.", {"source.encoding": _CODECS[min(ranks)[1]]})
