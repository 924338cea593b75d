"""What a run is made from: its files and types, what it takes over from earlier versions, and so every stage's key."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from batchloom.core.columns.kinds import Kind
from batchloom.core.columns.names import keys_for
from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import PREVIOUS, Pipeline
from batchloom.core.settings.comparing import KEEPING_NUMBERS, KEEPING_SUBSETS, changed_settings
from batchloom.core.settings.derived import bounds_of, fit_from, holdout_by
from batchloom.core.urls import is_url, without_any_secrets, without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.cache import Cache
from batchloom.storage.cache.fingerprints import memo_name
from batchloom.storage.cache.memo import Memo
from batchloom.storage.cache.origins import Origin, Origins
from batchloom.storage.cache.parsed import ParsedInput
from batchloom.storage.fs import open_folder
from batchloom.storage.groups import Facts, Group, digest
from batchloom.storage.recipe import Recipe, load_recipe, recipe_in
from batchloom.storage.versions import Store
from batchloom.storage.versions.root import names_in
from batchloom.tasks.compare.baseline import Baseline, data_key
from batchloom.tasks.context import Basis, Followed, Setup, Sizes
from batchloom.tasks.graph import STAGES, Graph
from batchloom.tasks.runtime.choose import local_executor
from batchloom.tasks.runtime.executor import Executor
from batchloom.tasks.source.json_keys import keys_memo
from batchloom.tasks.source.survey import survey
from batchloom.tasks.source.types import Types, last_types, settled_types
from batchloom.tasks.table.parsed_files import find_parsed

_MOST_LOOKED_AT = 20  # versions
_NAMED_BY_VALUE = r"^(?:\+\d+|[-+]?\d+\.0*|-0|T(?:rue|RUE)|F(?:alse|ALSE))$"


def set_up(pipeline: Pipeline, cache: Cache, executor: Executor, sizes: Sizes, forced: bool = False) -> Setup:
    """Hash the files that may have changed, or under force all of them, and derive every stage's key."""
    store = Store(open_folder(str(pipeline.output.path)))
    version = next(
        _sound_versions(store, names_in(store.history())[::-1]), None
    )  # published last, also during a rollback
    last = last_types(pipeline, version)
    surveyed = survey(pipeline, replace(cache, trusts_stamps=not forced), executor, sizes, last.spelt)
    setup = Setup(pipeline, cache, store, sizes, surveyed, {}, last=version, types=Types(spelt=last.spelt))
    return with_types(_with_basis_and_keys(_for_nights(setup, forced)), executor)


def _for_nights(setup: Setup, forced: bool) -> Setup:
    """Under `[fit]` or `[check]` more nights will follow, and the cache keeps what spares them the old rows."""
    if not (setup.pipeline.fit or bounds_of(setup.pipeline)):
        return setup
    earlier = None
    if setup.last and not forced:
        earlier = setup.cache.folder / Origins(setup.cache, setup.store).memo_of(Baseline(setup.last).name)
    memo = Memo(earlier, digest([each.version for each in STAGES.values()]))
    return replace(setup, memo=memo, sizes=replace(setup.sizes, hashed_row_bytes=0))


def with_types(setup: Setup, executor: Executor, parsed: Sequence[ParsedInput] = ()) -> Setup:
    """Add the columns' types, if all the files are parsed. They may change the keys, also those of the files."""
    pipeline, last = setup.pipeline, last_types(setup.pipeline, setup.last)
    last = replace(last, kinds=last.kinds | _fitted_kinds(setup))
    types = Types(spelt=tuple(sorted({*setup.types.spelt, *(setup.basis.spelt if setup.basis else ())})))
    if types.spelt == setup.types.spelt and None not in (files := parsed or find_parsed(setup)):
        types = settled_types(pipeline, [each for each in files if each], last, types.spelt)
    if types.spelt != setup.types.spelt:
        surveyed = survey(pipeline, setup.cache, executor, setup.sizes, types.spelt)
        setup = replace(setup, surveyed=surveyed, types=Types(spelt=types.spelt))
        return with_types(_with_basis_and_keys(setup), executor)
    typed = replace(setup, types=types)
    return typed if types.kept == setup.types.kept else _with_basis_and_keys(typed)


def _fitted_kinds(setup: Setup) -> dict[str, Kind]:
    """The types that the entries saw where `[fit]` takes its state from. Others would change `age // 10`."""
    if not (setup.basis and setup.basis.is_fit and (entries := setup.basis.recipe.preprocessing)):
        return {}
    kinds = dict(entries.saved["columns"])
    declared = keys_for(list(kinds), {key: rule for key, rule in setup.pipeline.columns.items() if rule.type})
    return {name: kind for name, kind in kinds.items() if name not in declared}


def origin_of(setup: Setup, now: float) -> Origin:
    """What housekeeping keeps for a version, and what a later plan compares with."""
    pipeline, inside = setup.pipeline, f"{setup.cache.folder.location}/"
    ingredients = setup.surveyed[0].ingredients
    joined = [table for each in ingredients for table in each.files]
    files = [file for each in (*setup.surveyed, *joined) if not each.bundle for file in each.found.input.files]
    entries = {
        *(f"{stage.name}/{key}" for stage in Graph(pipeline).stages.values() for key in stage.cache_keys(setup)),
        *map(memo_name, files),
        keys_memo(pipeline.source.path),
        Origins(setup.cache, setup.store).memo_of(setup.keys["write"]),
        *(file.location.removeprefix(inside) for file in files if file.location.startswith(inside)),
    }
    inputs: list[Facts] = [
        {"path": each.found.input.name, "subset": each.found.subset, "hash": each.hash, "key": each.key}
        | ({"bundle": each.bundle} if each.bundle else {})
        for each in setup.surveyed
    ]
    if ingredients:
        inputs[0]["ingredients"] = {each.name: each.hash for each in ingredients}
    settings = without_any_secrets(pipeline.model_dump(mode="json", exclude_defaults=True, exclude={"run", "schedule"}))
    return Origin(str(setup.store.folder), settings, inputs, setup.keys, sorted(entries), now)


def foresee(pipeline: Pipeline, sizes: Sizes) -> tuple[Origin, Setup]:
    """What a run would be made from. Changed files are hashed, and nothing is written."""
    setup = set_up(pipeline, Cache(open_folder(pipeline.run.cache), read_only=True), local_executor(pipeline), sizes)
    return origin_of(setup, time.time()), setup


def _with_basis_and_keys(setup: Setup) -> Setup:
    """Choose the fitted state and the subsets that the run takes over, and derive the keys from them."""
    graph, pipeline, fit_source = Graph(setup.pipeline), setup.pipeline, fit_from(setup.pipeline)
    setup = graph.with_keys(replace(setup, basis=None, subsets_from=None))
    if pipeline.fit and fit_source is None:
        return setup
    if pipeline.holdout and holdout_by(pipeline) != "time":
        setup = replace(setup, subsets_from=_followed(setup, "subsets_key", KEEPING_SUBSETS))
    if fit_source is None:
        return graph.with_keys(replace(setup, basis=_last_numbering(setup)))
    if fit_source == PREVIOUS and setup.store.latest() is None:
        return setup
    try:
        if fit_source == PREVIOUS and (unchanged := _unchanged_setup(setup, graph)):
            return unchanged
        recipe, name = _load(setup.store, fit_source)
    except (InputError, DamagedError) as error:
        cause = str(error).partition("\n")[0]
        fix = "Name a version, a tag, STORE@TAG or a saved transform. `--set fit.from=false` fits afresh for once."
        raise InputError(f"fit.from = {quoted(without_secrets(fit_source))} cannot be used: {cause}\n{fix}") from None
    return graph.with_keys(replace(setup, basis=_fitted(setup, recipe, recipe.state_key, name)))


def _sound_versions(store: Store, names: Iterable[str]) -> Iterator[Group]:
    """Open these versions, and skip the damaged: one of those must not stand in the way of a sound one."""
    for name in names:
        with suppress(DamagedError, InputError):
            yield store.open(name)


def _followed(setup: Setup, key: str, allowed: tuple[str, ...]) -> Followed | None:
    """The newest version that had these settings, or None where the stages start afresh.

    After a rollback, taking the bad data away leads back to the held version, and forgets what came after it.
    """
    if setup.last is None:
        return None
    store, data = setup.store, data_key(setup)
    held = (each for each in _sound_versions(store, filter(None, [store.held()])) if each.facts.get("data_key") == data)
    for version in chain(held, [setup.last], _sound_versions(store, names_in(store.history())[-2:-_MOST_LOOKED_AT:-1])):
        if not changed_settings(version.facts["pipeline"], setup.pipeline, allowed):
            # For the same data, the keys are those that it had: taking over its result gives that result again.
            name = version.facts[key] if version.facts.get("data_key") == data else Baseline(version).name
            return Followed(version, name) if name else None
    return None


def _last_numbering(setup: Setup) -> Basis | None:
    if followed := _followed(setup, "fit_key", KEEPING_NUMBERS):
        with suppress(DamagedError):
            recipe = Recipe.of(followed.version)
            is_older = "spelt" not in recipe.saved["input"]
            spelt = tuple(name for name in recipe.spelt if not is_older or _would_be_renamed(recipe, name))
            return Basis(recipe, followed.key, f"version {recipe.saved['version']}", spelt, "append", is_fit=False)
    return None


def _would_be_renamed(recipe: Recipe, column: str) -> bool:
    """Whether an older format spells a name of this column, such as `7.0`, in a way that would now differ."""
    import pyarrow.compute as pc

    from batchloom.core.columns import arrow

    if column in recipe.rules and recipe.rules[column].encode == "hash":
        return True
    others = recipe.saved["classes"] if column == recipe.layout.label else recipe.series_names
    names = recipe.vocabularies.get(column, arrow.strings(others or []))
    return bool(pc.match_substring_regex(names, _NAMED_BY_VALUE).true_count)


def _fitted(setup: Setup, recipe: Recipe, key: str | None, name: str) -> Basis:
    assert setup.pipeline.fit is not None
    return Basis(recipe, key, name, recipe.spelt, setup.pipeline.fit.on_new)


def _unchanged_setup(setup: Setup, graph: Graph) -> Setup | None:
    """The setup with the newest version's keys, if nothing has changed, so that the run publishes nothing.

    That version's own state serves, since taking it over for the same data gives the same state again.
    """
    name = setup.store.newest()
    try:
        newest = setup.store.open(name)
        basis = _fitted(setup, Recipe.of(newest), newest.facts.get("fit_key"), f"version {name}")
    except DamagedError:
        if name == setup.store.latest():
            raise
        return None  # a rollback has set it aside
    keyed = graph.with_keys(replace(setup, basis=basis))
    return keyed if keyed.keys[graph.names[-1]] == name else None


def _load(store: Store, fit_source: str) -> tuple[Recipe, str]:
    if fit_source.startswith("/") or is_url(fit_source):
        return load_recipe(fit_source), without_secrets(fit_source)
    recipe = recipe_in(store, None if fit_source == PREVIOUS else fit_source)
    return recipe, f"version {recipe.saved['version']}"
