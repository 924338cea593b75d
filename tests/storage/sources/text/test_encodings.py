import pytest

from tests.storage.sources.parsing import parse, refusal, saved

FILES = {
    "t.csv": "v,kind\n1,a\n2,кот\n",
    "t.jsonl": '\n{"v": 1, "kind": "a"}\n{"v": 2, "kind": "кот"}\n',
    "t.arff": "@attribute v real\n@attribute kind string\n@data % кот\n1,a\n2,кот\n",
}


@pytest.mark.parametrize("name", FILES)
def test_bytes_that_are_not_utf8_are_an_error_with_the_line_and_the_key(tmp_path, name):
    path = saved(tmp_path, FILES[name].encode("cp1251"), name)
    message = refusal(path, label="kind")
    assert f"{name}, line 3 is not valid utf-8" in message
    assert "source.encoding" in message
    assert parse(path, label="kind", encoding="cp1251").labels == ["a", "кот"]


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_comes_before_the_setting(tmp_path, name, encoding):
    path = saved(tmp_path, ("\ufeff" + FILES[name]).encode(encoding), name)
    assert parse(path, label="kind", encoding="cp1252").labels == ["a", "кот"]


def test_libsvm_takes_an_encoding_for_its_comments(tmp_path):
    path = saved(tmp_path, "1 1:2 # кот\n".encode("cp1251"), "t.libsvm")
    assert "line 1 is not valid utf-8" in refusal(path)
    assert parse(path, encoding="cp1251").entries == [{1: 2}]


@pytest.mark.slow
def test_a_late_fault_in_an_encoding_of_several_bytes_is_named_by_its_line(tmp_path):
    content = ("v,kind\n" + "1,東京\n" * 50_000).encode("cp932") + b"2,\x81\n"
    assert "line 50,002 is not valid cp932" in refusal(saved(tmp_path, content), label="kind", encoding="cp932")


def test_utf16_without_a_mark_needs_the_setting(tmp_path):
    path = saved(tmp_path, FILES["t.csv"].encode("utf-16-le"))
    assert "source.encoding" in refusal(path, label="kind")
    assert parse(path, label="kind", encoding="utf-16-le").labels == ["a", "кот"]


def test_utf32_is_refused_by_name(tmp_path):
    assert "UTF-32" in refusal(saved(tmp_path, FILES["t.csv"].encode("utf-32")))
