import numpy as np
import pytest

from batchloom import InputError, Pipeline
from batchloom.core.settings.derived import shuffles
from batchloom.storage.pipeline_file import load_pipeline, parse_override
from tests.storage.sources.parsing import saved

TEXT = 'seed = 7\n\n[source]\npath = "data/é.csv"\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    pipeline = load_pipeline(saved(tmp_path, TEXT.replace("\n", ending).encode(encoding), "weather.toml"))
    assert (pipeline.seed, pipeline.source.path) == (7, (f"{tmp_path}/data/é.csv",))
    assert (pipeline.output.path, pipeline.run.cache) == (f"{tmp_path}/weather.zarr", f"{tmp_path}/.batchloom")


def test_a_file_in_another_encoding_is_refused_by_its_line(tmp_path):
    with pytest.raises(InputError, match=r"line 4 is not valid utf-8.\nSave the pipeline file as UTF-8"):
        load_pipeline(saved(tmp_path, TEXT.encode("cp1252"), "weather.toml"))


def test_locations_are_relative_to_the_pipelines_folder(tmp_path):
    (tmp_path / "me").mkdir()
    text = '[source]\npath = ["in/*.csv", "s3://bucket/a.csv"]\n[holdout]\ntest = { path = "../t.csv" }\n'
    pipeline = load_pipeline(saved(tmp_path / "me", text, "weather.toml"))
    assert pipeline.source.path == (f"{tmp_path}/me/in/*.csv", "s3://bucket/a.csv")
    assert pipeline.holdout.test.path == (f"{tmp_path}/t.csv",)


def test_tables_are_relative_to_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline = load_pipeline({"source": {"path": "a.csv"}})
    assert (pipeline.source.path, pipeline.output.path) == ((f"{tmp_path}/a.csv",), f"{tmp_path}/pipeline.zarr")
    assert load_pipeline(Pipeline(source={"path": "a.csv"})) == pipeline


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r'path = "C:\Users\me.csv"', "write / for each backslash"),
        (r'path = "data\train.csv"', "Write / for each backslash"),
        ("path = \u201cdata.csv\u201d", "curly quotes"),
        ("path\u00a0= 'data.csv'", "no-break"),
        ("path = data.csv", "Text goes in quotes"),
        ("header = True", "lower case"),
        ("path: data.csv", "key = value"),
        ("```", "Remove the ```"),
    ],
)
def test_a_common_slip_is_explained(tmp_path, line, words):
    with pytest.raises(InputError, match=words):
        load_pipeline(saved(tmp_path, f"[source]\n{line}\n", "p.toml"))


@pytest.mark.parametrize("name", ["data.csv", "absent.toml"])
def test_what_is_no_pipeline_file_points_to_init(tmp_path, name):
    saved(tmp_path, "a,b\n1,2\n")
    with pytest.raises(InputError, match="batchloom init"):
        load_pipeline(tmp_path / name)


def test_overrides_are_toml_or_else_text_and_leave_the_tables_alone():
    tables = {"source": {"path": "/a.csv"}}
    texts = ["seed=3", "balance.batch_size = 64", "source.label=T (degC)", 'source.ignore=["a=b"]', "shuffle={}"]
    pipeline = load_pipeline(tables, dict(map(parse_override, texts)))
    assert (pipeline.seed, pipeline.balance.batch_size, shuffles(pipeline)) == (3, 64, True)
    assert (pipeline.source.label, pipeline.source.ignore) == ("T (degC)", ("a=b",))
    assert tables == {"source": {"path": "/a.csv"}}


@pytest.mark.parametrize("text", ["seed", "=1", "source..label=a", "source.path.first=a"])
def test_a_bad_override_is_refused(text):
    with pytest.raises(InputError):
        load_pipeline({"source": {"path": "/a.csv"}}, dict([parse_override(text)]))


def test_a_label_file_is_found_beside_the_pipeline_and_an_array_inside_its_archive(tmp_path):
    np.save(tmp_path / "x.npy", [[1]])
    np.savez(tmp_path / "x.npz", x=[[1]], y=[1])
    text = '[source]\npath = "x.npy"\nlabel = "y.npy"\n[holdout]\ntest = { path = "t.npy", label = "u.npy" }'
    pipeline = load_pipeline(path := saved(tmp_path, text, "p.toml"))
    assert (pipeline.source.label, pipeline.holdout.test.label) == (f"{tmp_path}/y.npy", f"{tmp_path}/u.npy")
    assert load_pipeline(pipeline) == pipeline
    assert load_pipeline(path, {"source.path": "x.npz", "source.label": "y"}).source.label == "y"


def test_libsvm_has_a_label_unless_it_has_a_target(tmp_path):
    tables = {"source": {"path": saved(tmp_path, "1 2:3\n", "train")}}
    assert load_pipeline(tables).source.label == 0
    assert load_pipeline(tables, {"source.target": 0}).source.label is None
