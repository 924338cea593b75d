"""The manual is true: its commands and snippets run on generated data, its links resolve, and nothing is left out."""

import ast
import json
import re
import runpy
import shlex
import shutil
import subprocess
import tomllib
import typing
from contextlib import chdir
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from pydantic import BaseModel

import batchloom
from batchloom.cli import main
from batchloom.core.schemes import SCHEMES
from batchloom.core.settings.checks import check_combinations
from batchloom.core.strategies import STRATEGIES
from batchloom.storage.sources.formats import FORMATS
from batchloom.storage.sources.stored import read_whole
from batchloom.tasks import graph

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)

# A command or a Python block that matches one of these is parsed, and not run. All others run.
ONLY_PARSED = {
    r"^(make|pip|uv|\.|\.ci/\S+) ": "it sets up an environment",
    r"^python -m benchmarks\.": "it takes minutes; .ci/run has the benchmarks",
    r"^batchloom (serve|ui)\b": "it runs until Ctrl-C; tests/flows has it",
    r"^(from|import) prefect\b|^prefect ": "it needs a Prefect server; tests/flows has it",
    r"^dask |^from distributed ": "it needs a cluster; tests/tasks/runtime/test_cluster.py has it",
}
for library in ("torch", "lightning", "accelerate", "torchdata", "keras", "jax", "xarray", "xgboost", "lightgbm"):
    if not find_spec(library):
        ONLY_PARSED[rf"^(from|import) (batchloom\.)?{library}\b"] = f"{library} is not installed"


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page):
    """As (language, code). A block without a language is a picture or a sample of output, unless it has a prompt."""
    for language, code in FENCE.findall(text_of(page)):
        yield language or ("console" if code.startswith(("$ ", "python ")) else "text"), code


def commands(language, code):
    """Each command of a block, with the output that is shown for it."""
    if language == "console" and code.startswith("$ "):
        return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", code, re.MULTILINE)
    return [(line, "") for line in code.splitlines() if shlex.split(line, comments=True)]


def is_only_parsed(code):
    return any(re.search(pattern, code, re.MULTILINE) for pattern in ONLY_PARSED)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """What the pages take for granted: the demo, and a user's files and stores."""
    folder = tmp_path_factory.mktemp("manual")
    with chdir(folder):
        run_command("batchloom demo")
        shutil.copytree("demo", ".", dirs_exist_ok=True)
        shutil.copy("data/weather.csv", "weather.csv")
        shutil.copy("data/payments-1.csv", "data.csv")
    return folder


def names():
    """What the snippets leave to the reader."""
    return {
        "batchloom": batchloom,
        "x": np.arange(400.0).reshape(200, 2),
        "labels": np.arange(200) % 2,
    }


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "batchloom", f"{line!r} can neither be run, nor has it a reason in ONLY_PARSED"
    saved_as = None
    if ">" in arguments:
        *arguments, _, saved_as = arguments
    if arguments[0] in ("run", "demo"):
        arguments.append("--untracked")
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.stderr}"
    if saved_as:
        Path(saved_as).write_bytes(result.stdout_bytes)
    return result.stdout


def parse_command(line):
    subprocess.run(["bash", "-n", "-c", line], check=True)
    match shlex.split(line, comments=True):
        case ["batchloom", name, *arguments]:
            main.get_command(click.Context(main), name).make_context(name, arguments)
        case ["make", target, *_]:
            assert f"\n{target}:" in text_of("Makefile")
        case ["python", "-m", module, *_]:
            assert find_spec(module), module


def without_version_and_seconds(output):
    """The version's name changes with the code of any stage."""
    return re.sub(r"version [0-9a-f]{12} (.*) in [\d.]+ s", r"version … \1 in … s", output)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if FENCE.search(text_of(page))])
def test_the_commands_and_snippets_run_in_the_order_of_their_page(page, files, tmp_path, monkeypatch):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.zarr", ".batchloom"))
    if page != "README.md":  # whose reader has made no store yet
        shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(batchloom), "run", partial(batchloom.run, tracked=False))
    known = names()
    for language, code in blocks(page):
        assert language in ("sh", "console", "python", "toml", "json", "text")
        if language == "toml" and (named := re.match(r"# (\S+\.toml)\n", code)):
            Path(named[1]).write_text(code)
        elif language == "python":
            ast.parse(code)
            if not is_only_parsed(code):
                Path("snippet.py").write_text(code)
                known = runpy.run_path("snippet.py", known)
        elif language in ("sh", "console"):
            for line, shown in commands(language, code):
                if is_only_parsed(line):
                    parse_command(line)
                    continue
                printed = run_command(line)
                if shown and page == "README.md":
                    shown, found = map(without_version_and_seconds, (shown, printed))
                    assert shown == found, f"README.md should show:\n{printed}"


@pytest.mark.parametrize(
    "code",
    [pytest.param(code, id=page) for page in PAGES for language, code in blocks(page) if language == "toml"],
)
def test_a_toml_block_is_a_valid_pipeline_or_a_part_of_one(code):
    tables = {"source": {"path": "data.csv", "label": "kind"}} | tomllib.loads(code)
    pipeline = batchloom.Pipeline(**tables)
    check_combinations(pipeline)
    assert pipeline.model_fields_set == tables.keys()


def test_the_sample_of_json_has_the_keys_that_run_prints(files):
    (shown,) = (json.loads(code) for language, code in blocks("docs/commands.md") if language == "json")
    printed = json.loads(run_command(f"batchloom run {files / 'payments.toml'} --json"))
    assert shown.keys() == printed.keys()
    assert shown["stages"][0].keys() == printed["stages"][0].keys()


def prose_of(path):
    return FENCE.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose_of(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_every_link_resolves(page):
    here, broken = ROOT / page, []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(here)):
        name, _, anchor = link.partition("#")
        there = here.parent / name if name else here
        if not there.exists() or (anchor and anchor not in anchors(there)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize("page", PAGES)
def test_every_source_file_that_is_named_exists(page):
    named = re.findall(
        r"`((?:batchloom|flows|storage|tasks|tests|benchmarks|examples)/[\w/.]*)`", prose_of(ROOT / page)
    )
    # What git ignores may be here, and is not in a fresh clone.
    ignored = subprocess.run(["git", "check-ignore", "--", *named], cwd=ROOT, capture_output=True, text=True).stdout
    assert [name for name in named if name in ignored.split() or not (ROOT / name).exists()] == []


def test_the_readme_leads_to_every_page():
    assert set(re.findall(r"\]\((docs/[\w-]+\.md)\)", text_of("README.md"))) == set(PAGES[1:])


def test_every_setting_is_documented_under_its_table_and_nothing_else_is():
    opening, *sections = text_of("docs/pipeline-file.md").split("\n## ")
    documented, settings = set(), set()
    for section in (opening, *sections):
        tables = re.findall(r"`\[+(\w+)\]+`", section.partition("\n")[0])
        documented |= set(tables)
        if tables or section is opening:
            keys = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|([^|]*)", section, re.MULTILINE)))
            documented |= {".".join([*tables, key]) for key in keys}
    for name, field in batchloom.Pipeline.model_fields.items():
        settings.add(name)
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                settings |= {f"{name}.{key}" for key in kind.model_fields}
    assert documented == settings


@pytest.mark.parametrize(
    ("choices", "page"), [(STRATEGIES, "docs/stages.md"), (SCHEMES, "docs/stages.md"), (FORMATS, "docs/formats.md")]
)
def test_every_strategy_scheme_and_format_is_documented(choices, page):
    assert [name for name in choices if f"`{name}`" not in text_of(page)] == []


def test_every_attribute_of_a_store_is_documented(files):
    root = zarr.open_group(files / "weather.zarr", mode="r")
    keys = {*root.attrs, *root.attrs["history"][0], *root[root.attrs["latest"]].attrs}
    assert [key for key in keys if f"`{key}`" not in text_of("docs/store-format.md")] == []


def test_every_command_is_documented_with_exactly_its_flags():
    usages = re.findall(r"^\| `(\w+)( [A-Z\[][^`]*)` \|", text_of("docs/commands.md"), re.MULTILINE)
    context = click.Context(main)
    assert {name: set(re.findall(r"--[\w-]+", usage)) for name, usage in usages} == {
        name: {flag for each in main.get_command(context, name).params for flag in each.opts if flag.startswith("--")}
        for name in main.list_commands(context)
    }


def test_the_reader_of_the_architecture_page_finds_its_array(tmp_path):
    (code,) = (code for language, code in blocks("docs/architecture.md") if "def arrays(" in code)
    exec(code, names := {})
    (tmp_path / "a.grid").write_bytes(np.array([3, 2], "<u4").tobytes() + np.arange(6.0).tobytes())
    assert read_whole(names["arrays"](str(tmp_path / "a.grid"))[""]).tolist() == [[0, 1], [2, 3], [4, 5]]


def test_the_stage_of_the_architecture_page_runs_and_is_cached(tmp_path, monkeypatch):
    (code,) = (code for language, code in blocks("docs/architecture.md") if "STAGE = " in code)
    (tmp_path / "census.py").write_text(code)
    *before, last = graph.STAGES.items()
    stage = runpy.run_path(str(tmp_path / "census.py"))["STAGE"]
    monkeypatch.setattr(graph, "STAGES", dict([*before, (stage.name, stage), last]))
    (tmp_path / "in.csv").write_text("v,kind\n" + "1,a\n" * 10 + "2,b\n")
    pipeline = {
        "source": {"path": tmp_path / "in.csv", "label": "kind"},
        "output": {"path": tmp_path / "out.zarr"},
        "run": {"cache": tmp_path / "cache"},
    }
    for state in ("computed", "cached"):
        result = batchloom.run(pipeline, tracked=False)
        assert result.warnings == ['Train has few examples of "b".']
        assert {each.name: each.state for each in result.stages}["census"] == state
