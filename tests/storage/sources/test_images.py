import struct

import fsspec
import numpy as np
import pytest
from PIL import Image

import batchloom
from batchloom import InputError
from batchloom.storage import sources
from batchloom.storage.sources import images
from tests import support
from tests.storage.sources.parsing import parse, refusal, saved, source_of, texts

PIXELS = np.random.default_rng(0).integers(0, 256, (600, 4, 6, 3), np.uint8)


def drawn(folder, name, pixels=PIXELS[0], **options):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / name, **options)
    return folder / name


def album(folder, count):
    for number in range(count):
        drawn(folder, f"photos/{'cat' if number < count // 2 else 'dog'}/{number}.png", PIXELS[number])
    return folder / "photos"


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_each_image_is_a_row_with_its_folder_and_its_file(tmp_path, block_bytes):
    parsed = parse(album(tmp_path, 4), block_bytes, label="folder", carry=["file"])
    np.testing.assert_array_equal(parsed.x, PIXELS[:4], strict=True)
    assert parsed.labels == ["cat", "cat", "dog", "dog"]
    files = [name for block in parsed.blocks for name in texts(block.texts[parsed.layout.carried[0]])]
    assert files == ["cat/0.png", "cat/1.png", "dog/2.png", "dog/3.png"]


def test_a_carried_file_name_reaches_the_batches(tmp_path):
    published = support.run(tmp_path, source={"path": album(tmp_path, 4), "carry": ["file"]}, shuffle={})
    batches = list(batchloom.open(published.result.store).loader("train", batch_size=4))
    for x, file in zip(batches[0]["x"], batches[0]["file"], strict=True):
        np.testing.assert_array_equal(x, Image.open(tmp_path / "photos" / file))


def test_images_share_blocks_and_a_new_one_changes_only_its_own(tmp_path):
    source = {"path": album(tmp_path, 600), "label": "folder"}
    first = support.run(tmp_path, source=source)
    np.testing.assert_array_equal(first.x(), PIXELS)
    assert 2 < first.stages["ingest"].blocks < 30
    drawn(tmp_path, "photos/cat/0 again.png")
    second = support.run(tmp_path, source=source).stages["ingest"]
    assert second.blocks - second.blocks_reused == 1


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "F"])
def test_images_are_converted_and_resized_as_pillow_does(tmp_path, mode):
    paths = [drawn(tmp_path, "a.jpg"), drawn(tmp_path, "b.PNG", PIXELS[1, :, :3, 0]), drawn(tmp_path, "c.webp")]
    expected = [np.asarray(Image.open(path).convert(mode).resize((5, 2))) for path in paths]
    np.testing.assert_array_equal(parse(tmp_path, resize=[2, 5], mode=mode).x, np.array(expected), strict=True)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_image_is_turned_as_its_exif_says(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    drawn(tmp_path, name, exif=exif)
    np.testing.assert_array_equal(parse(tmp_path).x, [np.rot90(PIXELS[0], -1)])


def test_16_bits_are_scaled_not_cut_off(tmp_path):
    path = drawn(tmp_path, "a.png", np.uint16([[0, 0x8000, 0xFFFF]]))
    assert parse(path, mode="L").x.tolist() == [[[0, 128, 255]]]
    assert parse(path, mode="F").x.tolist() == [[[0, 0x8000, 0xFFFF]]]


def test_another_size_asks_for_resize(tmp_path):
    drawn(tmp_path, "a.png")
    drawn(tmp_path, "b.png", PIXELS[0, :2])
    message = refusal(tmp_path, on_bad_row="skip")
    assert "b.png is 2 high and 6 wide" in message
    assert "source.resize = [4, 6]" in message


@pytest.mark.parametrize("kept", [0, 10, 60])
def test_a_broken_image_is_a_bad_row(tmp_path, kept):
    path = album(tmp_path, 4)
    broken = path / "cat/0.png"
    broken.write_bytes(broken.read_bytes()[:kept])
    assert refusal(path).startswith(f"{broken}: the ")
    published = support.run(tmp_path, source={"path": path, "label": "folder", "on_bad_row": "skip"})
    np.testing.assert_array_equal(published.x(), PIXELS[1:4])
    assert f"The first is {broken}" in published.warnings


def test_an_image_that_is_edited_or_moved_is_read_again(tmp_path):
    source = {"path": album(tmp_path, 4), "label": "folder"}
    support.run(tmp_path, source=source)
    drawn(tmp_path, "photos/dog/3.png", PIXELS[9])
    np.testing.assert_array_equal(support.run(tmp_path, source=source).x(), PIXELS[[0, 1, 2, 9]])
    (tmp_path / "photos/dog/2.png").rename(tmp_path / "photos/cat/2.png")
    assert support.run(tmp_path, source=source)["train/0/label"].tolist() == [0, 0, 0, 1]


def test_an_image_in_two_subsets_is_refused(tmp_path):
    path = album(tmp_path, 4)
    with pytest.raises(InputError, match=r"dog/3\.png is in both the train and the test files"):
        support.run(tmp_path, source={"path": path}, holdout={"test": {"path": path / "dog/3*"}})


def test_plots_beside_tables_are_not_data_and_notes_beside_images_neither(tmp_path):
    path = album(tmp_path, 4)
    saved(path, "a,b\n1,2\n", "notes.csv")
    assert parse(path).x.tolist() == [[1, 2]]
    for settings in ({"label": "folder"}, {"format": "images"}, {"resize": [4, 6]}):
        np.testing.assert_array_equal(parse(path, **settings).x, PIXELS[:4])


def test_images_are_read_at_a_url_and_their_key_holds_no_location(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put(str(album(tmp_path, 4)), str(tmp_path), recursive=True)
    try:
        np.testing.assert_array_equal(parse(f"memory://{tmp_path}").x, PIXELS[:4])
        assert tmp_path.name not in str(sources.find_inputs(source_of(f"memory://{tmp_path}"))[0].settings)
    finally:
        memory.rm(str(tmp_path), recursive=True)


def test_a_size_past_the_limit_is_refused_before_any_decoding(tmp_path):
    assert "limit is 256 MiB" in refusal(album(tmp_path, 2), resize=[10**5, 10**5])


def test_settings_are_suggested_from_the_images(tmp_path):
    for name, height in {"x/a.png": 2, "x/b.png": 3, "y/c.png": 4}.items():
        drawn(tmp_path, name, PIXELS[0, :height, :, 0])
    source = source_of(tmp_path)
    assert images.suggested(sources.find_inputs(source), source) == {"label": "folder", "resize": [3, 6], "mode": "L"}


@pytest.mark.parametrize("kind", ["RGBA", "LA", "P"])
@pytest.mark.parametrize("mode", ["RGB", "L", "F"])
def test_a_transparent_ground_is_white(tmp_path, kind, mode):
    Image.fromarray(np.uint8([[[0, 0, 0, 255], [0, 0, 0, 0]]])).convert(kind).save(tmp_path / "1.png")
    parsed = parse(tmp_path, mode=mode)
    assert (parsed.x.reshape(2, -1)[:, 0].tolist(), parsed.doubts) == ([0, 255], {})


def test_white_strokes_on_a_transparent_ground_are_a_doubt(tmp_path):
    drawn(tmp_path, "1.png", np.uint8([[[255] * 4, [0] * 4]]))
    assert 'source.mode = "RGBA"' in parse(tmp_path).doubts["unread-data"]
    assert not parse(tmp_path, mode="RGBA").doubts


@pytest.mark.parametrize(
    ("folders", "paths"),
    [
        (["ant/images", "bee/images"], [""]),
        (["ant/images", "bee/images"], ["ant", "bee"]),
        (["ant", "bee/more/still"], [""]),
        (["all/ant", "all/bee"], [""]),
        (["test/ant", "train/bee"], [""]),
        (["2024/ant", "2025/bee"], ["2024", "2025"]),
        (["ant", "bee"], ["ant/1.png", "bee/1.png"]),
    ],
)
def test_the_class_is_the_first_folder_that_tells_images_apart(tmp_path, folders, paths):
    for folder in folders:
        drawn(tmp_path, f"{folder}/1.png")
    parsed = parse([tmp_path / path for path in paths], label="folder")
    assert (parsed.labels, parsed.doubts) == (["ant", "bee"], {})


def test_classes_that_hold_the_same_folders_are_a_doubt(tmp_path):
    for folder in ("2024/ant", "2024/bee", "2025/ant", "2025/bee"):
        drawn(tmp_path, f"{folder}/1.png")
    assert '"ant" and "bee"' in parse(tmp_path, label="folder").doubts["nested-classes"]


def grey_tiff(folder, bits, photometric, content):
    """Of two pixels. Pillow writes neither 12 bits nor white as zero."""
    tags = {256: 2, 257: 1, 258: bits, 259: 1, 262: photometric, 273: 110, 278: 1, 279: len(content)}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    return saved(folder, b"II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(4) + content, "1.tif")


@pytest.mark.parametrize(
    ("bits", "photometric", "content"), [(12, 1, b"\x00\x0f\xff"), (16, 0, b"\xff\xff\0\0"), (8, 0, b"\xff\0")]
)
def test_black_is_0_and_white_the_largest_value_of_any_depth(tmp_path, bits, photometric, content):
    path = grey_tiff(tmp_path, bits, photometric, content)
    assert parse(path, mode="L").x.ravel().tolist() == [0, 255]
    assert parse(path, mode="F").x.ravel().tolist() == [0, 2**bits - 1]


def test_depths_that_differ_are_refused_where_values_keep_their_range(tmp_path):
    drawn(tmp_path, "1.png", np.full((4, 6), 65_535, np.uint16))
    drawn(tmp_path, "2.png", np.full((4, 6, 3), 255, np.uint8))
    assert "their scales differ" in refusal(tmp_path, mode="F", resize=[2, 2])
    assert np.unique(parse(tmp_path, mode="L").x).tolist() == [255]


@pytest.mark.parametrize(("second", "doubts"), [((6, 4), ["unread-data"]), ((3, 2), [])])
def test_a_second_page_is_a_doubt_unless_it_is_a_preview(tmp_path, second, doubts):
    drawn(tmp_path, "1.tif", save_all=True, append_images=[Image.new("RGB", second)])
    assert list(parse(tmp_path).doubts) == doubts
