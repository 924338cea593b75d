"""`init`: a look at unknown data, and a pipeline that runs on it. It may guess where a run may not, and says so."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from batchloom.cli.suggestion import look
from batchloom.cli.suggestion.pipeline_text import pipeline_text
from batchloom.cli.suggestion.proposal import Proposal
from batchloom.cli.suggestion.subsets import subsets_in
from batchloom.cli.suggestion.text_encoding import with_a_guess
from batchloom.cli.suggestion.trial import try_out
from batchloom.core.columns.bad_rows import BadRowError
from batchloom.core.doubts import DoubtError
from batchloom.core.errors import InputError
from batchloom.core.unclear import UnclearError
from batchloom.core.urls import without_secrets
from batchloom.core.wording import listed, quoted
from batchloom.storage.sources.text.pieces import EncodingError

_MOST_SHARE_SKIPPED = 0.01
_LINES_OF_NOTES = 10


def suggest(given: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The pipeline file, and warnings of its guesses. `given` has `path`, and what else of `[source]` is known."""
    guesses: dict[str, Any] = {}
    causes: dict[str, str] = {}
    while True:
        try:
            proposal = _that_runs(_proposal(given, guesses))
        except (UnclearError, EncodingError) as caught:
            error = with_a_guess(caught) if isinstance(caught, EncodingError) else caught
            new = {key: value for key, value in error.guess.items() if key.removeprefix("source.") not in given}
            if not new or new.keys() & guesses.keys():
                raise
            guesses |= new
            cause = str(error).partition("\n")[0].partition(". If ")[0].removesuffix(".")
            causes |= dict.fromkeys(new, cause)
        else:
            warnings = [
                f"{cause if key == 'source.sheet' else _without_values(cause, proposal)}. "
                f"Check {key} = {quoted(guesses[key])}, which is a guess."
                for key, cause in causes.items()
            ]
            warnings += [
                f"Check source.{key} = {quoted(proposal.source[key])}: {reason}."
                for key, reason in proposal.reasons.items()
                if f"source.{key}" not in guesses
            ]
            return pipeline_text(proposal), warnings + proposal.warnings


def _without_values(cause: str, proposal: Proposal) -> str:
    """Of what a message quotes, only the names of columns are sure to be no id or free text."""
    names = {quoted(column.name) for column in proposal.columns}
    return re.sub(r'"(?:[^"\\]|\\.)*"', lambda found: found[0] if found[0] in names else "a value", cause)


def _proposal(given: Mapping[str, Any], guesses: Mapping[str, Any]) -> Proposal:
    guessed = tomllib.loads("\n".join(f"{key} = {quoted(value)}" for key, value in guesses.items()))
    source = {**given, **guessed.get("source", {})}
    subsets, unread = subsets_in(look.without_roles(source))
    paths = {subset: found[0] if len(found) == 1 else found for subset, found in subsets.items()}
    proposal = look.at(source | {"path": paths.pop("train", given["path"])}, has_other_files=bool(paths))
    proposal.held_out_paths = paths
    if unread:
        proposal.warnings.append(f"In no subset, and so not read: {listed(list(map(without_secrets, unread)))}.")
    proposal.reasons |= dict.fromkeys(guessed.get("source", {}), "a guess")
    for name, rule in guessed.get("columns", {}).items():
        proposal.rules[name] |= rule
    return proposal


def _that_runs(proposal: Proposal) -> Proposal:
    """The proposal, or else as much of it as runs. The error is that of the plainest one."""
    *bolder, plainest = _ever_plainer(proposal)
    for each in bolder:
        try:
            try_out(pipeline_text(each), each.is_small, each.doubts)
        except (UnclearError, EncodingError):
            raise
        except InputError:
            continue
        return each
    try:
        try_out(pipeline_text(plainest), plainest.is_small, plainest.doubts)
    except DoubtError as error:
        names = list(dict.fromkeys(doubt.name for doubt in error.doubts))
        told = f"A run will stop on {listed(list(map(quoted, names)))}, and give the evidence and the fix."
        return _that_runs(replace(proposal, doubts=[*proposal.doubts, *names], warnings=[*proposal.warnings, told]))
    except BadRowError as error:
        if plainest.is_small and "on_bad_row" not in plainest.source and (few := _few_bad_rows(plainest)):
            first = str(error).partition("\n")[0].removesuffix(".")
            raise UnclearError(f"{first}. There {few}.", {"source.on_bad_row": "skip"}) from None
        raise
    return plainest


def _few_bad_rows(proposal: Proposal) -> str | None:
    """How many, in words. More than a few have a cause that skipping would hide."""
    try:
        skipped, rows = try_out(pipeline_text(replace(proposal, source=proposal.source | {"on_bad_row": "skip"})), True)
    except InputError:
        return None
    is_header = skipped[:1] == [0] and proposal.format == "csv"
    if is_header or len(skipped) > max(_MOST_SHARE_SKIPPED * rows, min(_LINES_OF_NOTES, rows / 10)):
        return None
    return "is no other bad row" if len(skipped) == 1 else f"are {len(skipped):,} bad rows"


def _ever_plainer(proposal: Proposal) -> Iterator[Proposal]:
    """A row that was not looked at may have no logarithm, a test folder no labels, and the data too few rows."""
    yield proposal
    rules = {name: rule for name, rule in proposal.rules.items() if "apply" not in rule}
    if rules != proposal.rules:
        yield replace(proposal, rules=rules)
    if proposal.held_out_paths:
        subsets = listed(list(proposal.held_out_paths))
        unused = f"The pipeline does not run with the {subsets} files, and has train alone. With them, a run says why."
        yield from _ever_plainer(replace(proposal, held_out_paths={}, warnings=[*proposal.warnings, unused]))
    elif proposal.holds_out:
        yield replace(proposal, rules=rules, holds_out=False)
