"""Ordinary data runs without `accept`, and without a warning. tests/test_examples.py holds the examples to the same."""

import tomllib

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse

import batchloom
from batchloom.cli import main
from tests.conftest import SHARED_DATA
from tests.storage.sources.parsing import saved

pytestmark = pytest.mark.slow

FILES = sorted(path.name for path in SHARED_DATA.glob("*") if path.name not in ("README.md", "answers.json"))


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


@pytest.mark.parametrize("name", FILES)
def test_what_init_prints_for_a_public_file_runs_without_a_word_and_gives_finite_inputs(tmp_path, shared_data, name):
    text = command("init", shared_data / name).stdout
    assert "accept" not in text
    assert {"validation", "test"} <= tomllib.loads(text)["holdout"].keys()
    assert "warning" not in command("run", saved(tmp_path, text, "p.toml"), "--untracked").stderr
    for batch in batchloom.open(tmp_path / "p.zarr").loader("train", batch_size=100_000):
        assert np.isfinite(batch["x"].data if sparse.issparse(batch["x"]) else batch["x"]).all()


def test_the_demo_prints_no_warning(tmp_path):
    assert "warning" not in command("demo", tmp_path / "demo", "--untracked").stderr
    assert not [path for path in (tmp_path / "demo").glob("*.toml") if "accept" in tomllib.loads(path.read_text())]
