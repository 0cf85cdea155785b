"""Every form of data, and what can be wrong with each."""

import importlib.util
import json
import os
import pickle
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from forms import FORMS, png, put, rows, tfds_builder
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from PIL import Image
from support import metrics_files, open_dataset, tiny

from rdbp_jax.data import cache, open_source
from rdbp_jax.data.pickles import load_pickle
from rdbp_jax.data.readers import archives

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
# Eleven classes of twelve, so that ordering names as text would show.
PIXELS = np.random.default_rng(0).integers(0, 256, (11, 16, 32, 32, 3), np.uint8)
TRAIN, TEST = PIXELS[:, :12], PIXELS[:, 12:]
EXPECTED = np.float32(PIXELS / 255 - TRAIN.mean((0, 1)) / 255)


@pytest.fixture
def written(tmp_path):
    def write(form):
        if form == "tfds tfrecord" and not HAS_TENSORFLOW:
            pytest.skip("needs the tensorflow extra")
        (folder := tmp_path / "mes données").mkdir()
        return FORMS[form](folder, TRAIN, TEST)

    return write


def assert_holds_the_images(data):
    dataset = open_dataset(data, 12, 4)
    found = [np.concatenate([dataset.train(c), dataset.test(c)]) for c in range(dataset.classes)]
    np.testing.assert_array_equal(np.stack(found), EXPECTED, strict=True)
    return dataset


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_images_and_is_left_untouched(form, written, tmp_path):
    data = written(form)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    record = assert_holds_the_images(data).record
    assert record["fingerprint"] == open_dataset(rows(PIXELS), 12, 4).record["fingerprint"]
    assert {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    "arrange",
    [
        lambda x, y: (x, y),
        lambda x, y: (x.transpose(0, 3, 1, 2), y[:, None] + 1),
        lambda x, y: [np.int64(x), [f"kind {label}" for label in y]],
        lambda x, y: (rows(TRAIN), rows(TEST)),
    ],
)
def test_arrays_give_the_same_images(arrange):
    assert_holds_the_images(arrange(*rows(PIXELS)))


def test_two_forms_give_one_run_and_say_what_they_hold(written, small_run, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(written("cifar binary").parent))
    monkeypatch.chdir(tmp_path)
    small_run(tiny, data="~/mes données", workdir="files")
    small_run(tiny, data=rows(PIXELS), workdir="arrays")
    assert metrics_files(tmp_path / "files") == metrics_files(tmp_path / "arrays")
    small_run(tiny, data="mes données", workdir="arrays", tasks=4)
    record = json.loads((tmp_path / "files/run.json").read_text())["data"]
    assert (record["classes"], record["class_names"][10]) == (11, "kind10")
    assert (record["split"]["train"], record["split"]["test"]) == (12, 4)
    assert (record["mean"], record["std"]) == pytest.approx((0, EXPECTED.std()), abs=1e-3)


def test_a_tfds_name_is_prepared_and_read():
    tfds_builder(TRAIN, TEST, registered=True)
    assert assert_holds_the_images("tfds:swatches").record["label"] == "swatches"


@pytest.mark.skipif(HAS_TENSORFLOW, reason="would download it")
def test_where_tfds_needs_tensorflow_the_error_names_the_extra(written):
    with pytest.raises(ValueError, match=r"imagenet_resized/32x32 needs .*\[tensorflow\]"):
        open_source("tfds:imagenet_resized")
    [info] = written("tfds array_record").rglob("dataset_info.json")
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(ValueError, match=r"\[tensorflow\]"):
        open_source(info.parent)


def test_images_of_any_mode_and_shape_become_rgb(tmp_path):
    halves = np.uint8([[40] * 30 + [200] * 30] * 44)
    grey = Image.fromarray(halves)
    sideways = Image.Exif()
    sideways[0x0112] = 6
    for label in ("cat", "train"):  # One of CIFAR-100's classes has a split's name.
        (folder := tmp_path / label).mkdir()
        grey.save(folder / "0.bmp")
        grey.convert("RGBA").save(folder / "1.png")
        grey.convert("P").save(folder / "2.gif")
        grey.convert("CMYK").save(folder / "3.JPG", quality=98)
        Image.fromarray(np.uint16(halves) * 257).save(folder / "4.png")
        grey.rotate(90, expand=True).save(folder / "5.jpeg", quality=98, exif=sideways)
    source = open_source(tmp_path, image_size="24x30")
    expected = np.broadcast_to(np.repeat([40, 200], 15)[:, None], (6, 24, 30, 3))
    np.testing.assert_allclose(source.read(1, np.arange(6)), expected, atol=3)
    assert source.class_names == ["cat", "train"]
    in_memory = open_source((np.stack([halves] * 2), [0, 1]), image_size="24x30")
    np.testing.assert_array_equal(in_memory.read(0, np.arange(1)), expected[:1])


def test_a_source_is_converted_once_until_it_or_its_cache_changes(written, tmp_path, capsys):
    def converts():
        source = open_source(data, cache_dir=tmp_path / "cache", quiet=False)
        return "Converting" in capsys.readouterr().out, source.read(3, np.arange(1))[0]

    data = written("folders")
    assert converts()[0] and not converts()[0]
    put(data / "été 3/0.PNG", png(PIXELS[7, 7]))
    again, first = converts()
    assert again and (first == PIXELS[7, 7]).all()
    next((tmp_path / "cache").rglob("*.raw")).write_bytes(b"cut short")
    assert converts()[0] and not converts()[0]


def test_an_interrupted_conversion_leaves_nothing_to_be_taken_for_whole(
    written, tmp_path, monkeypatch
):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    data = written("parquet")
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*--cache_dir"):
        patch.setattr(os, "fsync", full_disk)
        open_source(data, cache_dir=tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("*.raw"))
    assert open_source(data, cache_dir=tmp_path / "cache").sizes == [16] * 11


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def drop_a_row(file):
    pq.write_table(pq.read_table(file)[1:], file)


def flip(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 255
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("form", "pattern", "damage", "message"),
    [
        ("imagenet32 zip", "*.zip", cut, r"download\.zip is not a whole"),
        ("imagenet32 zip", "*.zip", flip, r"download\.zip is not a whole"),
        ("cifar tar.gz", "*.gz", cut, r"download\.tar\.gz is not a whole"),
        ("cifar tar.gz", "*.gz", flip, r"download\.tar\.gz is not a whole"),
        ("imagenet32 npz", "*_4.npz", cut, r"batch_4\.npz is not a whole"),
        ("imagenet32 npz", "*_4.npz", flip, r"batch_4\.npz is not a whole"),
        ("imagenet32 npz", "*_4.npz", os.remove, r"batch_4\.npz is missing"),
        ("imagenet32 pickles", "*_4", cut, "batch_4 is not a whole"),
        ("cifar binary", "test.bin", lambda file: put(file, b"x" * 5000), r"test\.bin is not a"),
        ("folders", "été 2/5.PNG", cut, r"été 2/5\.PNG cannot be read"),
        ("folders", "été 2/5.PNG", os.remove, "class été 2 .* has 15 images, too few"),
        ("tiny imagenet", "val_3.JPEG", os.remove, r"line 4 of .*val_annotations\.txt"),
        ("parquet", "train-00001*", cut, r"train-00001.* is not a whole"),
        ("parquet", "train-00001*", os.remove, "one of 2 shards"),
        ("tfds parquet", "*train.parquet*", drop_a_row, "train has 131 of 132 records"),
        ("tfds array_record", "*train.array_record*", cut, r"1\.0\.0 is not a whole"),
    ],
)
def test_a_fault_is_refused_by_the_files_name(written, tmp_path, form, pattern, damage, message):
    data = written(form)
    damage(next(tmp_path.rglob(pattern)))
    with pytest.raises(ValueError, match=message):
        open_dataset(data, 12, 4)


def test_a_bad_member_is_named_inside_its_archive_and_none_may_leave_it(tmp_path):
    for member, message in [("b/1.png", r"a\.zip/b/1\.png cannot"), ("../../x.png", "outside")]:
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            archive.writestr("a/1.png", png(PIXELS[0, 0]))
            archive.writestr(member, b"text")
        with pytest.raises(ValueError, match=message):
            open_source(tmp_path / "a.zip", cache_dir=tmp_path / "cache")
    assert not list(tmp_path.rglob("x.png"))


@pytest.mark.parametrize(
    ("module", "limit"), [(cache, "MOST_IMAGES"), (cache, "MOST_BYTES"), (archives, "MOST_BYTES")]
)
def test_a_source_beyond_a_limit_is_refused_before_it_is_read(written, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 100)
    monkeypatch.delattr(cache, "_Writer")
    with pytest.raises(ValueError, match="the limit is 100"):
        open_source(written("imagenet32 zip"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((PIXELS[0], [0, 1]), r"shape \(2,\) for 16 images"),
        ((PIXELS[0], [0] * 16), "fewer than two classes"),
        ((PIXELS[0], [0.5] * 16), "fractional"),
        ((PIXELS[0].reshape(16, -1), [0, 1] * 8), "has shape"),
        ((np.int64(PIXELS[0]) * 2, [0, 1] * 8), "outside 0 to 255"),
        ((np.full((32, 32, 32, 3), np.inf), [0, 1] * 16), "class 0 of arrays holds NaN"),
        (PIXELS, "data must be"),
    ],
)
def test_bad_arrays_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(data, 12, 4)


def test_a_pickle_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for payload in (MakesAFolder(), np.array([MakesAFolder()])):
        put(tmp_path / "train", pickle.dumps({"data": payload}))
        with pytest.raises(ValueError, match="mkdir, which is not allowed"):
            open_source(tmp_path)
    assert not (tmp_path / "made").exists()


@given(
    array=arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes()),
    protocol=st.integers(0, 5),
    transposed=st.booleans(),
)
def test_pickled_arrays_load_as_numpy_wrote_them(tmp_path_factory, array, protocol, transposed):
    array, file = array.T if transposed else array, tmp_path_factory.getbasetemp() / "pickle"
    file.write_bytes(pickle.dumps({b"a": [array, np.int16(-7)]}, protocol))
    np.testing.assert_equal(load_pickle(file), {"a": [array, -7]})


def test_python_2s_byte_strings_load(tmp_path):
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R"
    dtype += b"(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    content = b"\x80\x02}U\x04data" + array + b"(K\x01K\x02\x85" + dtype + b"\x89U\x02\x07\xfetbs."
    put(tmp_path / "old", content)
    assert load_pickle(tmp_path / "old")["data"].tolist() == [7, 254]
