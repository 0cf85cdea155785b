"""Loading a run, from a new workdir and from one of each released format."""

import shutil

import numpy as np
import pandas as pd
import pytest
from forms import png, put, rows
from support import ROOT, easy_images, metrics_files, striped_images, tiny, write_classes

import rdbp_jax
from rdbp_jax import cli
from rdbp_jax.workdir.manifest import read_manifest
from rdbp_jax.workdir.snapshots import read_snapshot, snapshot_tasks

PIXELS = np.uint8(255 * (easy_images(noise=0.4) + 0.5).clip(0, 1))


def accuracy(trained, images, task):
    pair = trained.classes[task]
    return np.mean([trained.classify(images[c, 12:], task) == c for c in pair])


@pytest.mark.parametrize("stored", ["pixels", "centred floats", "declared floats"])
def test_any_tasks_head_classifies_as_it_scored(small_run, tmp_path, stored):
    floats = {"centred floats": PIXELS / 255 - PIXELS.mean((0, 1)) / 255}.get(stored, PIXELS / 2)
    data = rows(PIXELS if stored == "pixels" else floats)
    pixel_range = 127.5 if stored == "declared floats" else None
    table = small_run(tiny, data=data, pixel_range=pixel_range, tasks=12, sweep={"lr": [0.1, 0.2]})
    last = table.query("lr == 0.2 and seed == 1").iloc[-1]

    trained = rdbp_jax.load(tmp_path / "work", tiny, seed=1, lr=0.2)
    scores = [accuracy(trained, PIXELS, task) for task in range(12)]
    assert (scores[-1], np.mean(scores[1:-1])) == pytest.approx(
        (last["plasticity"], last["stability"]), abs=1e-5
    )
    assert len(set(scores)) > 1
    put(tmp_path / "new.png", png(PIXELS[2, 13].repeat(2, 0)))
    expected = trained.logits(PIXELS[2, 13:14], 4)
    np.testing.assert_array_equal(trained.logits([tmp_path / "new.png"], 4), expected)
    if stored != "pixels":
        np.testing.assert_allclose(trained.logits(floats[2, 13], 4), expected, atol=1e-4)


def test_a_wrong_request_says_what_there_is(small_run, tmp_path):
    small_run(tiny, sweep={"lr": [0.1]})
    work = tmp_path / "work"
    trained = rdbp_jax.load(work, tiny, lr=0.1)
    for request, message in [
        (lambda: rdbp_jax.load(work), "your own recipe"),
        (lambda: rdbp_jax.load(work, tiny), r"tiny/lr=0\.1/seed0"),
        (lambda: rdbp_jax.load(work, "relu"), "unknown config"),
        (lambda: trained.classify(PIXELS[0], 3), "tasks 0 to 2"),
        (lambda: trained.classify(PIXELS[0] / 255), "not at the input scale"),
        (lambda: trained.classify([work / "run.json"]), r"run\.json cannot be read as an image"),
    ]:
        with pytest.raises(ValueError, match=message):
            request()


def test_a_workdir_of_format_1_loads_reports_and_resumes(small_run, tmp_path, monkeypatch):
    """Release 0.1.0 wrote it for `striped_images`, and ``five_tasks.csv`` in one go."""
    shutil.unpack_archive(ROOT / "tests/fixtures/format1.tar.gz", tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    [workdir] = (tmp_path / "runs").iterdir()
    before, images = metrics_files(workdir), striped_images()
    for config in ("rdbp", "cbp", "pau"):
        saved = pd.read_csv(workdir / config / "seed0/metrics.csv")
        scores = [accuracy(rdbp_jax.load(workdir, config), images, task) for task in range(3)]
        assert (scores[2], np.mean(scores[:2])) == tuple(saved.loc[2, ["plasticity", "stability"]])
    cli.report([str(workdir)])

    data = write_classes(tmp_path / "stripes", images)
    table = small_run("rdbp", data=data, seeds=1, tasks=5, workdir=None)
    assert tmp_path / table.attrs["workdir"] == workdir
    assert all(metrics_files(workdir)[file].startswith(old) for file, old in before.items())
    columns = ["class_a", "class_b", "plasticity", "stability", "train_loss", "fc1/dbp_factor"]
    np.testing.assert_allclose(table[columns], pd.read_csv("five_tasks.csv")[columns], atol=1e-4)
    # The old folders and the new zip files are read as one, until the old checkpoints are replaced.
    folder = workdir / "rdbp/seed0"
    assert read_manifest(workdir)["format"] == 2 and snapshot_tasks(folder) == [0, 2, 4]
    assert (
        read_snapshot(folder, 2)["fc1/histogram"].sum()
        == read_snapshot(folder, 4)["fc1/histogram"].sum()
    )
    assert sorted(file.name for file in (folder / "checkpoints").iterdir()) == ["3", "5.zip"]
