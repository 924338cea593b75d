"""Find what a run takes over: the state that `[fit]` names, or else the last version's numbers, and its subsets."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import PREVIOUS
from batchloom.core.settings.comparing import KEEPING_NUMBERS, KEEPING_SUBSETS, changed_settings
from batchloom.core.settings.derived import fit_from, holdout_by
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.groups import Group
from batchloom.storage.recipe import Recipe, load_recipe, recipe_in
from batchloom.storage.versions import Store
from batchloom.storage.versions.root import names_in
from batchloom.tasks.compare.baseline import Baseline, data_key
from batchloom.tasks.context import Basis, Followed, Setup
from batchloom.tasks.graph import Graph

_MOST_LOOKED_AT = 20  # versions
_NAMED_BY_VALUE = r"^(?:\+\d+|[-+]?\d+\.0*|-0|T(?:rue|RUE)|F(?:alse|ALSE))$"


def last_version(store: Store) -> Group | None:
    """The one that was published last, also during a rollback."""
    return next(_sound(store, names_in(store.history())[::-1]), None)


def with_basis_and_keys(setup: Setup) -> Setup:
    graph, pipeline, origin = Graph(setup.pipeline), setup.pipeline, fit_from(setup.pipeline)
    setup = graph.with_keys(replace(setup, basis=None, subsets_from=None))
    if pipeline.fit and origin is None:
        return setup
    if pipeline.holdout and holdout_by(pipeline) != "time":
        setup = replace(setup, subsets_from=_followed(setup, "subsets_key", KEEPING_SUBSETS))
    if origin is None:
        return graph.with_keys(replace(setup, basis=_last_numbers(setup)))
    if origin == PREVIOUS and setup.store.latest() is None:
        return setup
    try:
        if origin == PREVIOUS and (unchanged := _as_the_newest(setup, graph)):
            return unchanged
        recipe, name = _load(setup.store, origin)
    except (InputError, DamagedError) as error:
        cause = str(error).partition("\n")[0]
        fix = "Name a version, a tag, STORE@TAG or a saved transform. `--set fit.from=false` fits afresh for once."
        raise InputError(f"fit.from = {quoted(without_secrets(origin))} cannot be used: {cause}\n{fix}") from None
    return graph.with_keys(replace(setup, basis=_fitted(setup, recipe, recipe.state_key, name)))


def _sound(store: Store, names: list[str]) -> Iterator[Group]:
    """A damaged version must not stand in the way of a sound one."""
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
    held = (own for own in _sound(store, list(filter(None, [store.held()]))) if own.facts.get("data_key") == data)
    for version in chain(held, [setup.last], _sound(store, names_in(store.history())[-2:-_MOST_LOOKED_AT:-1])):
        if not changed_settings(version.facts["pipeline"], setup.pipeline, allowed):
            # For the same data, the keys are those that it had: taking over its result gives that result again.
            own = version.facts[key] if version.facts.get("data_key") == data else Baseline(version).name
            return Followed(version, own) if own else None
    return None


def _last_numbers(setup: Setup) -> Basis | None:
    if followed := _followed(setup, "fit_key", KEEPING_NUMBERS):
        with suppress(DamagedError):
            recipe = Recipe.of(followed.version)
            is_older = "spelt" not in recipe.saved["input"]
            spelt = tuple(name for name in recipe.spelt if not is_older or _would_move(recipe, name))
            return Basis(recipe, followed.key, f"version {recipe.saved['version']}", spelt, "append", is_fit=False)
    return None


def _would_move(recipe: Recipe, column: str) -> bool:
    """Whether a name that an older format has as it was written, such as `7.0`, would now be another."""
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


def _as_the_newest(setup: Setup, graph: Graph) -> Setup | None:
    """Where nothing has changed, the run has the keys that the newest version had, and so publishes nothing.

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


def _load(own: Store, origin: str) -> tuple[Recipe, str]:
    if origin.startswith("/") or is_url(origin):
        return load_recipe(origin), without_secrets(origin)
    recipe = recipe_in(own, None if origin == PREVIOUS else origin)
    return recipe, f"version {recipe.saved['version']}"
