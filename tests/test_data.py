import pickle
import re
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import easy_images, open_dataset, tiny, write_classes

from rdbp_jax.benchmarks.continual_imagenet.class_order import task_classes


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
        dataset = open_dataset(path, 5, 3)
        assert (dataset.classes, dataset.image_shape) == (12, (32, 28, 3))
        for number in (2, 10):
            np.testing.assert_array_equal(dataset.train(number), images[number, :5], strict=True)
            np.testing.assert_array_equal(dataset.test(number), images[number, 6:], strict=True)


def test_files_are_read_lazily(tmp_path):
    images = easy_images(examples=1000)
    write_classes(tmp_path, images[:3], np.float64)
    tracemalloc.start()
    open_dataset(tmp_path, 10, 10).train(2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images[0].nbytes / 4


def test_the_fingerprint_follows_the_images_not_the_folder(tmp_path):
    def fingerprint(name, images, dtype=np.float32):
        return open_dataset(write_classes(tmp_path / name, images, dtype), 12, 4).record[
            "fingerprint"
        ]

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
        (spoil(lambda x: x.astype(np.uint8)), r"3\.npy holds .* 8-bit pixels"),
        (spoil(lambda x: x.reshape(16, -1)), r"3\.npy has shape"),
        (spoil(lambda x: x[..., :30]), r"3\.npy holds 32x30x3"),
        (spoil(lambda x: x[:11]), r"3\.npy has 11 .* --train_per_class=9 --test_per_class=2"),
    ],
)
def test_a_bad_file_is_named(tmp_path, damage, message):
    damage(write_classes(tmp_path, easy_images()) / "classes" / "3.npy")
    with pytest.raises(ValueError, match=message):
        open_dataset(tmp_path, 12, 4)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0.5), (255, 128), (4, 0), (2, 0)])
def test_another_scale_is_refused_until_it_is_declared(tmp_path, scale, shift):
    images = easy_images()
    write_classes(tmp_path, images * scale + shift)
    with pytest.raises(ValueError, match=r"not the input scale.*--pixel_range"):
        open_dataset(tmp_path, 12, 4)
    expected = images[5, 12:] - images[:, :12].mean((0, 1))
    np.testing.assert_allclose(open_dataset(tmp_path, 12, 4, scale).test(5), expected, atol=1e-6)


def test_synthetic_images_are_at_the_input_scale_and_say_what_they_are():
    record = open_dataset(None, 600, 100).record
    assert (record["classes"], record["image_shape"]) == (1000, [32, 32, 3])
    assert record["synthetic"] and "synthetic" in record["label"]
    assert (record["mean"], record["std"]) == pytest.approx((0, 0.26), abs=0.02)


def test_a_synthetic_image_does_not_depend_on_the_split():
    large, small = (open_dataset(None, *split) for split in [(600, 100), (10, 5)])
    np.testing.assert_array_equal(large.train(7)[:10], small.train(7))
    np.testing.assert_array_equal(large.test(7)[-5:], small.test(7))
    assert len(np.unique(np.vstack([large.train(7), large.test(7)]), axis=0)) == 700


def test_synthetic_classes_overlap_but_can_be_told_apart():
    dataset, hits = open_dataset(None, 100, 50), []
    for first in range(0, 40, 2):
        centres = np.stack([dataset.train(first + label).mean(0) for label in (0, 1)])
        for label in (0, 1):
            distances = np.square(dataset.test(first + label)[:, None] - centres).sum((2, 3, 4))
            hits.append(distances.argmin(1) == label)
    assert 0.6 < np.mean(hits) < 0.9


def numbered(sizes, start=0):
    """Noisy grey images whose first pixel gives their place in their class, and their labels."""
    places = np.concatenate([start + np.arange(size) for size in sizes])
    images = np.random.default_rng(start).integers(0, 256, (len(places), 32, 32), np.uint8)
    images[:, 0, 0] = places
    return images, np.repeat(np.arange(len(sizes)), sizes)


def places(dataset, images):
    return np.round(255 * (images + dataset.scale.mean))[:, 0, 0, 0].astype(int).tolist()


@pytest.mark.parametrize(
    ("own_train", "own_test", "train", "test", "note"),
    [
        (9, 0, range(6), [6, 7, 8], "^$"),
        (6, 4, range(6), [101, 102, 103], "^$"),  # Its own test split is large enough.
        (10, 2, range(6), [7, 8, 9], "has 2 images .* 3 are needed"),  # As ImageNet32.
        (5, 3, range(5), [100, 101, 102], "smaller"),  # As CIFAR-100.
        (5, 2, range(5), [100, 101], "smaller"),  # As Tiny ImageNet.
    ],
)
def test_the_split_follows_the_protocol_or_the_source(own_train, own_test, train, test, note):
    data = numbered([own_train + 5, own_train, own_train + 1])
    dataset = open_dataset((data, numbered([own_test] * 3, 100)) if own_test else data, 6, 3)
    assert (places(dataset, dataset.train(1)), places(dataset, dataset.test(1))) == ([*train], test)
    assert re.search(note, dataset.record["split"]["note"])
    np.testing.assert_allclose(dataset.scale.mean[0, 0], np.mean(train) / 255)


@given(st.lists(st.integers(2, 30), min_size=2, max_size=5), st.integers(0, 9), st.data())
def test_training_and_test_images_never_overlap(sizes, own_test, draw):
    train = draw.draw(st.integers(1, min(sizes) - 1))
    test = draw.draw(st.integers(1, min(sizes) - train))
    data = numbered(sizes)
    data = (data, numbered([own_test] * len(sizes), 100)) if own_test else data
    dataset = open_dataset(data, train, test)
    for number in range(len(sizes)):
        used = places(dataset, dataset.train(number)) + places(dataset, dataset.test(number))
        assert len(set(used)) == train + test


def test_a_test_split_that_copies_the_training_images_is_refused():
    with pytest.raises(ValueError, match="copies of its training images"):
        open_dataset((numbered([6, 6]), numbered([6, 6])), 6, 3)


def test_a_smaller_split_is_announced_but_never_replaces_the_users_own(small_run, capsys):
    data = numbered([12, 12, 12]), numbered([4, 4, 4], 100)
    small_run(tiny, data=data, train_per_class=None, test_per_class=None, quiet=False)
    out = capsys.readouterr().out
    assert "12 + 4 images a class" in out and "smaller than the protocol's 100 + 50" in out
    with pytest.raises(ValueError, match=r"12 \+ 4 images, too few for 13"):
        small_run(tiny, data=data, train_per_class=13)


@pytest.mark.parametrize("form", [list, np.array, lambda rows: [np.int64(row) for row in rows]])
def test_a_class_order_gives_each_seed_its_pairs(small_run, tmp_path, form):
    rows = [[0, 1, 2, 3, 4, 5], [7, 5, 1, 0, 7, 2], [3, 3, 2, 1, 0, 6]]
    (order := tmp_path / "class_order").write_bytes(pickle.dumps(form(rows)))
    table = small_run(tiny, class_order=order)
    assert table[["class_a", "class_b"]].to_numpy().reshape(2, 6).tolist() == rows[:2]
    for change, message in [
        ({"class_order": None}, "class_order .* against unset"),
        ({"tasks": 4}, "only 3 tasks"),
        ({"seeds": 4}, "seeds 0 to 2"),
        ({"seeds": 3}, "against itself in task 0 of seed 2"),
        ({"data": numbered([16] * 3)}, "names class 3"),
    ]:
        with pytest.raises(ValueError, match=message):
            small_run(tiny, **{"class_order": order} | change)
