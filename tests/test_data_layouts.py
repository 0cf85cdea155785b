"""Splits, classes and labels: each is read as it was meant, or the user hears why not."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from forms import png, put, rows, tfds_builder
from support import open_dataset

from rdbp_jax.data import open_source

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 6, 32, 32, 3), np.uint8)
TRAIN, TEST = PIXELS[:, :4], PIXELS[:, 4:]
OTHER = 255 - TEST
NAMES = ["cup", "hat", "pen"]


def write(folder, pattern, images, names=NAMES):
    """``pattern`` is a class's folder, with ``{}`` for its name."""
    for name, members in zip(names, images, strict=False):
        for index, pixels in enumerate(members):
            put(folder / pattern.format(name) / f"{name}{index}.png", png(pixels))


def table(file, images, labels=None, names=None):
    images, numbers = rows(images)
    columns = {"image": list(map(png, images)), "label": numbers if labels is None else labels}
    described = json.dumps({"info": {"features": {"label": {"names": names or []}}}})
    file.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns, metadata={"huggingface": described}), file)


def prepared(folder, **splits):
    class Named(tfds_builder(TRAIN, TEST), skip_registration=True):
        def _split_generators(self, _):
            return {name: self._generate_examples(images) for name, images in splits.items()}

    Named(data_dir=folder, file_format="array_record").download_and_prepare()


def assert_holds_both_splits(data):
    source = open_source(data)
    assert (source.sizes, source.own_tests) == ([6] * 3, [2] * 3)
    np.testing.assert_array_equal([source.read(c, np.arange(6)) for c in range(3)], PIXELS)
    return source


def notes(data):
    return " ".join(open_dataset(data, 2, 1).record.get("notes", []))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("trainset/{}", "testset/{}"),
        ("TrainingData/{}", "myHoldout/{}"),
        ("train/images/{}", "test/images/{}"),
        ("train/{}", "val/images/{}"),
        ("train/{}", "eval/{}"),
        ("{}/train", "{}/test"),
    ],
)
def test_split_folders_of_any_name_and_nesting_give_the_real_classes(tmp_path, train, test):
    write(tmp_path / "set", train, TRAIN)
    write(tmp_path / "set", test, TEST)
    assert assert_holds_both_splits(tmp_path / "set").class_names == NAMES
    assert_holds_both_splits(shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set"))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("train", "test", "no training folder with two or more classes"),
        ("train/images", "valid/images", "no training folder with two or more classes"),
        ("learn/{}", "exam/{}", "share the subfolders cup, hat, pen"),
        ("train/images/{}", "train/masks/{}", "share the subfolders cup, hat, pen"),
        ("photos/train/{}", "figures", "a data set of its own"),
    ],
)
def test_folders_that_may_be_splits_are_never_taken_for_classes(tmp_path, first, second, message):
    write(tmp_path, first, TRAIN)
    write(tmp_path, second, TEST)
    with pytest.raises(ValueError, match=message):
        open_source(tmp_path)


def test_classes_may_have_subfolders_and_names_like_splits(tmp_path):
    names = ["bullet train", "cup", "hat", "pen", "test tube"]
    for pattern, images in {"{}/day": TRAIN, "{}/night": TEST}.items():
        write(tmp_path, pattern, [*images, *images], names)
    source = open_source(tmp_path)
    assert (source.class_names, source.sizes, source.own_tests) == (names, [6] * 5, None)


@pytest.mark.parametrize("form", ["folders", "parquet", "npz", "tfds"])
@pytest.mark.parametrize("test", ["test", "eval"])
def test_the_plainest_test_split_is_used_and_the_others_are_named(tmp_path, form, test):
    splits = {"train": TRAIN, f"hard_{test}": OTHER, test: TEST, f"{test}_hard": OTHER}
    if form == "tfds":
        prepared(tmp_path, **splits)
    for name, images in splits.items():
        if form == "folders":
            write(tmp_path, name + "/{}", images)
        elif form == "parquet":
            table(tmp_path / f"{name}-00000-of-00001.parquet", images)
        elif form == "npz":
            np.savez(tmp_path / name, *rows(images))
    assert_holds_both_splits(tmp_path)
    assert f"test split is {test}." in notes(tmp_path) and f"{test}_hard" in notes(tmp_path)


@pytest.mark.parametrize("form", ["folders", "arrays"])
def test_a_test_split_that_lacks_a_class_says_so(tmp_path, form):
    write(tmp_path, "train/{}", TRAIN)
    write(tmp_path, "test/{}", TEST[:1])
    data = tmp_path if form == "folders" else (rows(TRAIN), rows(TEST[:1]))
    note = open_dataset(data, 2, 2).record["split"]["note"]
    assert f"has no images of class {'hat' if form == 'folders' else 1}" in note
    with pytest.raises(ValueError, match="has no images of class"):
        open_dataset(data, 4, 2)


def test_a_test_split_with_other_class_names_is_refused_or_named(tmp_path):
    write(tmp_path, "train/{}", TRAIN)
    write(tmp_path, "test/{}", TEST, ["0", "1", "2"])
    assert "not labelled with the training classes are passed over: test." in notes(tmp_path)
    write(tmp_path, "val/{}", TEST, ["Cup", "Hat", "Pen"])
    with pytest.raises(ValueError, match=r"class 'Cup'.*rename it 'cup'"):
        open_source(tmp_path)


def test_whatever_lies_beside_the_classes_is_named(tmp_path):
    write(folder := tmp_path / "set", "{}", TRAIN)
    open_source(folder)  # The notes must not come from an earlier conversion.
    (folder / "mug").mkdir()
    put(folder / "cup/scan.dcm", b"unread")
    assert "over: mug." in notes(folder) and "over: cup/scan.dcm." in notes(folder)
    put(folder / "cover.png", png(TEST[0, 0]))
    (folder / "cap").symlink_to("hat")
    said = notes(shutil.make_archive(folder, "tar", folder))
    assert all(f"{name}." in said for name in ("mug", "scan.dcm", "cover.png", "cap"))


@pytest.mark.parametrize("link", ["mug", "cup/9.png", "classes/0.npy"])
def test_a_dangling_link_is_refused(tmp_path, link):
    write(tmp_path, "{}", TRAIN)
    if link.endswith(".npy"):
        put(tmp_path / "classes/1.npy", b"")
    (tmp_path / link).symlink_to(tmp_path / "unmounted")
    with pytest.raises(ValueError, match=f"{link} is a link to .*unmounted"):
        open_source(tmp_path)


@pytest.fixture(params=["arrays", "parquet", "pickle"])
def labelled(request, tmp_path):
    """The training images, in one form, under the three labels that it is given."""

    def data(three):
        images, labels = rows(TRAIN)[0], three * 4
        if request.param == "arrays":
            return images, labels
        if request.param == "parquet":
            table(tmp_path / "train.parquet", TRAIN, pa.array(labels, from_pandas=True))
        else:
            planes = images.transpose(0, 3, 1, 2).reshape(12, -1)
            put(tmp_path / "train", pickle.dumps({"data": planes, "labels": labels}))
        return tmp_path

    return data


def test_the_label_minus_one_is_a_class_or_is_counted(labelled):
    assert "4 of the training images are passed over" in notes(labelled([-1, 0, 1]))
    assert sorted(open_source(labelled([-1, 1, 1])).class_names) == ["-1", "1"]
    assert len(open_source(labelled([-2, -1, 0])).class_names) == 3


@pytest.mark.parametrize("three", [["a", np.nan, "b"], [0, None, 1], ["a", " ", "b"]])
def test_a_missing_label_is_refused(labelled, three):
    with pytest.raises(ValueError, match="has missing labels"):
        open_source(labelled(three))


def test_a_missing_label_from_pandas_is_refused_or_named():
    images, labels = rows(TRAIN)[0], ["a", np.nan, "b"] * 4
    with pytest.raises(ValueError, match="has missing labels"):
        open_source((images, pd.Series(labels, dtype="category")))
    assert "The text 'nan' is taken as a class" in notes((images, np.array(labels)))


@pytest.mark.parametrize("labels", [[[0], [0, 1]] * 3, [[0, 1]] * 6, [{"a": 0}, {"a": 1}] * 3])
def test_several_labels_for_an_image_are_refused(tmp_path, labels):
    table(tmp_path / "train.parquet", TRAIN)
    table(tmp_path / "test.parquet", TEST, labels)
    with pytest.raises(ValueError, match=r"test\.parquet .* one number or name an image"):
        open_source(tmp_path)


@pytest.mark.parametrize("pattern", ["train/{:04}.parquet", "train_{}.parquet"])
def test_a_gap_among_shards_is_refused(tmp_path, pattern):
    for number in (0, 2):
        table(tmp_path / pattern.format(number), TRAIN)
    with pytest.raises(ValueError, match="shard 1 is missing"):
        open_source(tmp_path)
    table(tmp_path / pattern.format(1), TRAIN)
    assert open_source(tmp_path).sizes == [12] * 3


def test_splits_that_number_their_classes_differently_are_refused(tmp_path):
    table(tmp_path / "train.parquet", TRAIN, names=NAMES)
    table(tmp_path / "test.parquet", TEST[1:], names=NAMES[1:])
    with pytest.raises(ValueError, match=r"label 0 is 'hat' in .* but 'cup'"):
        open_source(tmp_path)


def test_a_users_own_npz_is_read(tmp_path):
    (x, y), (x_test, y_test) = rows(TRAIN), rows(TEST)
    np.savez(tmp_path / "train", images=x, labels=y)
    np.savez(tmp_path / "val", X=x_test.transpose(0, 3, 1, 2), y=y_test)
    assert_holds_both_splits(tmp_path)
    np.savez(tmp_path / "keras", x_train=x, y_train=y, x_test=x_test, y_test=y_test)
    assert_holds_both_splits(tmp_path / "keras.npz")


def test_a_users_own_file_in_an_unknown_form_gets_the_true_reason(tmp_path):
    np.savez(tmp_path / "train", photos=TRAIN, kinds=NAMES)
    with pytest.raises(ValueError, match=r"holds the arrays photos, kinds.*images=\.\.\."):
        open_source(tmp_path / "train.npz")
    put(tmp_path / "train", pickle.dumps({"photos": TRAIN}))
    with pytest.raises(ValueError, match=r"holds photos, where .*np\.savez"):
        open_source(tmp_path / "train")


def test_tfds_works_without_array_record(tmp_path, monkeypatch):
    prepared(tmp_path / "from linux", train=TRAIN)
    for name in [name for name in sys.modules if name.startswith("array_record")]:
        monkeypatch.setitem(sys.modules, name, None)
    # More images than TFDS writes to a parquet file in one batch.
    many = np.random.default_rng(1).integers(0, 256, (2, 110, 4, 4, 3), np.uint8)

    class Portable(tfds_builder(many, many[:, :1])):
        pass

    source = open_source("tfds:portable", image_size=4)
    np.testing.assert_array_equal([source.read(c, np.arange(110)) for c in (0, 1)], many)
    # TFDS remembers the package once it has imported it, so only the files show that it is unused.
    assert not list(Path(os.environ["TFDS_DATA_DIR"]).glob("portable/*/*.array_record*"))
    with pytest.raises(ValueError, match="needs the array_record package"):
        open_source(tmp_path / "from linux")
