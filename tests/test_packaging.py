"""What an install would lack although the checkout works. `.ci/wheel` tries a real one."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT, SETUPTOOLS = SETTINGS["project"], SETTINGS["tool"]["setuptools"]
REQUIRED = [Requirement(line) for line in PROJECT["dependencies"]]
# By a package or a file: what it may import from an extra, or from the standard library of a later Python.
OPTIONAL = {
    "batchloom.torch": "torch",
    "table_folders.py": "deltalake",
    "parquet.py": "deltalake",
    "trees.py": "lightgbm xgboost",
}
STANDARD = sys.stdlib_module_names | {"compression"}  # from Python 3.14 on; its backport is declared for earlier ones


def source_files():
    """Each with the package that it installs into."""
    for package, folder in SETUPTOOLS["package-dir"].items():
        for path in (ROOT / folder).rglob("*"):  # which follows no link
            inside = path.relative_to(ROOT / folder).parts
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in inside):
                yield ".".join([package, *inside[:-1]]), path


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_every_source_file_goes_into_the_wheel():
    files = list(source_files())
    assert {package for package, _ in files} == set(SETUPTOOLS["packages"])
    data = {(package, name) for package, names in SETUPTOOLS["package-data"].items() for name in names}
    assert {(package, path.name) for package, path in files if path.suffix != ".py"} == data


@pytest.mark.slow
def test_every_import_is_a_declared_dependency():
    providers = packages_distributions()
    declared = {canonicalize_name(requirement.name) for requirement in REQUIRED}
    undeclared = {
        (path.name, module)
        for package, path in source_files()
        if path.suffix == ".py"
        for module in set(imports_of(path))
        - STANDARD
        - {"batchloom", OPTIONAL.get(package), *OPTIONAL.get(path.name, "").split()}
        if not declared & set(map(canonicalize_name, providers.get(module, ())))
    }
    assert not undeclared


def test_every_dependency_is_pinned_for_make_within_its_bounds():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if not line.startswith("#")]
    for requirement in REQUIRED:
        own = [pin for pin in pins if canonicalize_name(pin.name) == canonicalize_name(requirement.name)]
        versions = [specifier.version for pin in own for specifier in pin.specifier]
        assert versions, requirement
        assert all(version in requirement.specifier for version in versions), requirement


def test_the_light_install_has_the_bounds_of_the_full_one():
    lines = (ROOT / "requirements-serving.txt").read_text().splitlines()
    assert {Requirement(line) for line in lines if not line.startswith("#")} < set(REQUIRED)
