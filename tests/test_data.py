import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import easy_images, write_classes

from rdbp_jax.data import Dataset, open_source, task_classes


@given(seed=st.integers(0, 2**31 - 1), classes=st.integers(2, 41), lap=st.integers(0, 500))
def test_a_pass_shows_each_class_once(seed, classes, lap):
    pairs = classes // 2
    seen = [c for t in range(pairs) for c in task_classes(seed, lap * pairs + t, classes)]
    assert len(set(seen)) == 2 * pairs
    assert set(seen) <= set(range(classes))


def test_seeds_and_passes_have_their_own_orders():
    firsts = {task_classes(seed, task, 1000) for seed in range(5) for task in (0, 500, 1000)}
    assert len(firsts) == 15


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_dohares_files_are_read_unchanged_and_in_numeric_order(tmp_path, dtype):
    images = np.float32(np.random.default_rng(0).normal(0, 0.26, (12, 9, 32, 28, 3)))
    folder = write_classes(tmp_path / "données à moi", images, dtype)
    (folder / "classes" / "._0.npy").write_text("stray")
    for path in (folder, folder / "classes"):
        dataset = Dataset(open_source(path), 5, 3)
        assert (dataset.classes, dataset.image_shape) == (12, (32, 28, 3))
        for number in (2, 10):
            np.testing.assert_array_equal(dataset.train(number), images[number, :5], strict=True)
            np.testing.assert_array_equal(dataset.test(number), images[number, 6:], strict=True)


def test_files_are_read_lazily(tmp_path):
    images = easy_images(examples=400)
    write_classes(tmp_path, images, np.float64)
    tracemalloc.start()
    Dataset(open_source(tmp_path), 10, 10).train(3)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images[0].nbytes / 4


def test_the_fingerprint_follows_the_images_not_the_folder(tmp_path):
    def fingerprint(name, images, dtype=np.float32):
        source = open_source(write_classes(tmp_path / name, images, dtype))
        return Dataset(source, 12, 4).describe()["fingerprint"]

    images = easy_images()
    assert fingerprint("a", images) == fingerprint("b", images, np.float64)
    assert fingerprint("a", images) != fingerprint("c", images[::-1])


def spoil(change):
    return lambda file: np.save(file, change(np.load(file)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), r"3\.npy is missing"),
        (lambda file: file.write_bytes(file.read_bytes()[:5000]), r"3\.npy is not a whole"),
        (lambda file: file.write_bytes(b""), r"3\.npy is not a whole"),
        (spoil(lambda x: x.astype(object)), r"3\.npy is not a whole"),
        (spoil(lambda x: x * np.nan), r"3\.npy holds NaN"),
        (spoil(lambda x: x.astype(np.uint8)), r"3\.npy holds uint8"),
        (spoil(lambda x: x.transpose(0, 2, 3, 1)), r"3\.npy has shape"),
        (spoil(lambda x: x[..., :30]), r"3\.npy holds \(3, 32, 30\)"),
        (spoil(lambda x: x[:11]), "class 3 .* --train_per_class=10 --test_per_class=1"),
    ],
)
def test_a_bad_file_is_named(tmp_path, damage, message):
    damage(write_classes(tmp_path, easy_images()) / "classes" / "3.npy")
    with pytest.raises(ValueError, match=message):
        Dataset(open_source(tmp_path), 12, 4).describe()


@pytest.mark.parametrize(("scale", "shift"), [(1, 0.5), (255, 128), (4, 0), (2, 0)])
def test_another_scale_is_refused(tmp_path, scale, shift):
    write_classes(tmp_path, easy_images() * scale + shift)
    with pytest.raises(ValueError, match="not the input scale"):
        Dataset(open_source(tmp_path), 12, 4).describe()


def test_synthetic_images_are_at_the_input_scale_and_say_what_they_are():
    record = Dataset(open_source(None), 600, 100).describe()
    assert (record["classes"], record["image_shape"]) == (1000, [32, 32, 3])
    assert record["synthetic"] and "synthetic" in record["label"]
    assert (record["mean"], record["std"]) == pytest.approx((0, 0.26), abs=0.02)


def test_a_synthetic_image_does_not_depend_on_the_split():
    large, small = (Dataset(open_source(None), *split) for split in [(600, 100), (10, 5)])
    np.testing.assert_array_equal(large.train(7)[:10], small.train(7))
    np.testing.assert_array_equal(large.test(7)[-5:], small.test(7))
    assert len(np.unique(np.vstack([large.train(7), large.test(7)]), axis=0)) == 700


def test_synthetic_classes_overlap_but_can_be_told_apart():
    dataset, hits = Dataset(open_source(None), 100, 50), []
    for first in range(0, 40, 2):
        centres = np.stack([dataset.train(first + label).mean(0) for label in (0, 1)])
        for label in (0, 1):
            distances = np.square(dataset.test(first + label)[:, None] - centres).sum((2, 3, 4))
            hits.append(distances.argmin(1) == label)
    assert 0.6 < np.mean(hits) < 0.9
