"""Find the fitted state that `[fit]` names, and with it the keys of a run."""

from dataclasses import replace

from batchloom.core.errors import DamagedError, InputError
from batchloom.core.settings import PREVIOUS
from batchloom.core.settings.derived import fit_from
from batchloom.core.urls import is_url, without_secrets
from batchloom.core.wording import quoted
from batchloom.storage.recipe import Recipe, load_recipe, recipe_in
from batchloom.storage.versions import Store
from batchloom.tasks.context import Basis, Setup
from batchloom.tasks.graph import Graph


def with_basis_and_keys(setup: Setup) -> Setup:
    graph, origin = Graph(setup.pipeline), fit_from(setup.pipeline)
    if origin is None or (origin == PREVIOUS and setup.store.latest() is None):
        return graph.with_keys(setup)
    try:
        if origin == PREVIOUS and (unchanged := _as_the_newest(setup, graph)):
            return unchanged
        recipe, name = _load(setup.store, origin)
    except (InputError, DamagedError) as error:
        cause = str(error).partition("\n")[0]
        fix = "Name a version, a tag, STORE@TAG or a saved transform. `--set fit.from=false` fits afresh for once."
        raise InputError(f"fit.from = {quoted(without_secrets(origin))} cannot be used: {cause}\n{fix}") from None
    return graph.with_keys(replace(setup, basis=Basis(recipe, recipe.state_key, name)))


def _as_the_newest(setup: Setup, graph: Graph) -> Setup | None:
    """Where nothing has changed, the run has the keys that the newest version had, and so publishes nothing.

    That version's own state serves, since taking it over for the same data gives the same state again.
    """
    name = setup.store.newest()
    try:
        newest = setup.store.open(name)
        basis = Basis(Recipe.of(newest), newest.facts.get("fit_key"), f"version {name}")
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
