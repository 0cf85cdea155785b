import errno
import json
import os
import shutil

import filelock
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from support import Tiny, easy_images, metrics_files, tiny, write_classes

from rdbp_jax import Learner
from rdbp_jax.benchmarks.continual_imagenet import dataset
from rdbp_jax.runner import memory, recorder, workers
from rdbp_jax.workdir.checkpoints import Checkpoints, Damaged
from rdbp_jax.workdir.snapshots import snapshot_tasks
from rdbp_jax.workdir.table import Table


def test_the_files_say_what_ran(small_run, tmp_path):
    table = small_run(tiny, set={"lr": "0.2"})
    lines = (tmp_path / "work/tiny/seed1/metrics.csv").read_text().splitlines()
    assert lines[0].startswith("config,seed,task,class_a,class_b,plasticity,stability,train_loss")
    assert [line.split(",")[6] == "" for line in lines[1:]] == [True, False, False]
    assert (len(table), table.attrs["workdir"]) == (6, str(tmp_path / "work"))
    manifest = json.loads((tmp_path / "work/run.json").read_text())
    assert manifest["configs"] == {"tiny": {"lr": 0.2, "decrease": 0.5, "speed": 1.05}}
    assert manifest["commands"][0].keys() >= {"tasks", "seeds", "device", "kernel_path", "versions"}


def test_more_seeds_run_only_the_new_ones_and_fewer_tasks_lose_nothing(small_run, tmp_path):
    small_run(tiny, tasks=5)
    file = tmp_path / "work/tiny/seed0/metrics.csv"
    before = file.stat().st_mtime_ns, file.read_bytes()
    assert len(small_run(tiny, tasks=5, seeds=3)) == 15
    assert len(small_run(tiny, tasks=2, seeds=3)) == 6
    assert (file.stat().st_mtime_ns, file.read_bytes()) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [({"epochs": 9}, "epochs 80 against 9"), ({"set": {"lr": 0.3}}, "lr unset against 0.3")],
)
def test_changed_settings_are_refused(small_run, tmp_path, change, message):
    small_run(tiny)
    before = metrics_files(tmp_path)
    with pytest.raises(ValueError, match=message):
        small_run(tiny, **change)
    assert metrics_files(tmp_path) == before


def test_changed_data_is_refused_and_moved_data_is_not(small_run, easy_data, tmp_path):
    small_run(tiny)
    assert len(small_run(tiny, tasks=4, data=shutil.copytree(easy_data, tmp_path / "moved"))) == 8
    with pytest.raises(ValueError, match=r"other settings \(data"):
        small_run(tiny, data=write_classes(tmp_path / "other", easy_images(noise=0.2)))


def test_one_changed_pixel_is_refused_in_a_source_too_large_to_read_first(
    small_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(dataset, "SAMPLE_IMAGES", 0)
    monkeypatch.setattr(dataset, "CHECKED_AHEAD_BYTES", 0)
    images = easy_images()
    small_run(tiny, data=write_classes(tmp_path / "data", images), tasks=4)
    before = metrics_files(tmp_path)
    images[5, 6, 7, 8, 0] += 0.004
    write_classes(tmp_path / "data", images)  # Classes 6 and 7 are now the newest, and read first.
    with pytest.raises(ValueError, match=r"training images in .*5\.npy are not those"):
        small_run(tiny, data=tmp_path / "data", tasks=8, seeds=1)
    after = metrics_files(tmp_path)
    assert all(after[file].startswith(rows) for file, rows in before.items())


def test_results_without_their_manifest_are_not_adopted(small_run, tmp_path):
    small_run(tiny)
    (tmp_path / "work/run.json").unlink()
    with pytest.raises(ValueError, match="their settings are unknown"):
        small_run(tiny, epochs=9)


def test_the_default_workdir_follows_the_identity(small_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, longer, other = (
        small_run(tiny, workdir=None, **change).attrs["workdir"]
        for change in ({}, {"tasks": 4, "seeds": 1}, {"set": {"lr": 0.2}})
    )
    assert first == longer != other


def test_a_second_process_is_refused_on_the_same_runs_only(small_run, tmp_path):
    small_run(tiny)
    with filelock.FileLock(tmp_path / "work/tiny/seed1/.lock"):
        with pytest.raises(ValueError, match="another process"):
            small_run(tiny, tasks=4)
        assert len(small_run(tiny, first_seed=2)) == 6


def flip_bits(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [flip_bits, lambda data: data[:10]])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(small_run, tmp_path, capsys, damage):
    small_run("rdbp", tasks=6, workdir=tmp_path / "whole")
    small_run("rdbp", tasks=2)
    small_run("rdbp", tasks=4)
    file = tmp_path / "work/rdbp/seed0/checkpoints/4.zip"
    file.write_bytes(damage(file.read_bytes()))
    small_run("rdbp", tasks=6, quiet=False)
    assert "task 4 of" in capsys.readouterr().out
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")


def test_no_flipped_bit_in_a_checkpoints_file_goes_unseen(tmp_path):
    checkpoints, tree = Checkpoints(tmp_path), {"a": np.arange(5.0)}
    checkpoints.save(1, tree)
    whole, refused = (tmp_path / "1.zip").read_bytes(), 0
    for place in np.random.default_rng(0).integers(0, 8 * len(whole), 150):
        data = bytearray(whole)
        data[place // 8] ^= 1 << int(place % 8)
        (tmp_path / "1.zip").write_bytes(data)
        try:
            np.testing.assert_array_equal(checkpoints.read(1)["a"], tree["a"])
        except Damaged:
            refused += 1
    assert refused > 75  # The rest lie in dates and the like.


def test_a_run_has_eight_inodes_however_long_it_is_and_unzips_to_plain_orbax(small_run, tmp_path):
    for tasks in (2, 21, 32):
        small_run(tiny, seeds=1, tasks=tasks)
    folder = tmp_path / "work/tiny/seed0"
    assert len([folder, *folder.rglob("*")]) == 8
    assert snapshot_tasks(folder) == [0, 1, 9, 19, 20, 29, 31]
    shutil.unpack_archive(folder / "checkpoints/32.zip", tmp_path / "unzipped")
    with ocp.StandardCheckpointer() as reader:
        assert len(reader.restore(tmp_path / "unzipped/default")["heads.bias"]) == 32


def test_a_run_that_dies_before_its_first_checkpoint_starts_again(small_run, tmp_path):
    small_run(tiny, seeds=1)
    before = metrics_files(tmp_path)
    (tmp_path / "work/tiny/seed0/checkpoints/3.zip").unlink()
    small_run(tiny, seeds=1)
    assert metrics_files(tmp_path) == before
    assert Checkpoints(tmp_path / "work/tiny/seed0/checkpoints").steps() == [3, 0]


@pytest.mark.parametrize("writes", range(0, 10, 2))
def test_a_full_disk_stops_the_run_and_loses_nothing(small_run, tmp_path, monkeypatch, writes):
    fsync, left = os.fsync, iter(range(writes))

    def fills_up(descriptor):
        if next(left, None) is None:
            raise OSError(28, "No space left on device")
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"cannot .*/work/.*No space"):
        patch.setattr(recorder, "CHECKPOINT_SECONDS", 0)
        patch.setattr(os, "fsync", fills_up)
        small_run(tiny, tasks=40)
    small_run(tiny, tasks=40)
    small_run(tiny, tasks=40, workdir=tmp_path / "whole")
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")


def test_a_checkpoint_that_cannot_be_saved_stops_the_run(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match="cannot save a checkpoint"):
            Checkpoints(tmp_path).save(1, {"a": np.random.default_rng(0).random(2**19)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not Checkpoints(tmp_path).steps()


def test_runs_that_do_not_fit_in_memory_together_go_in_waves(small_run, tmp_path, monkeypatch):
    small_run(tiny, seeds=5, workdir=tmp_path / "whole")
    waves, start = [], workers.Workers.__init__

    def watched(self, dataset, states, *rest):
        waves.append(len(states))
        start(self, dataset, states, *rest)

    monkeypatch.setattr(workers.Workers, "__init__", watched)
    monkeypatch.setattr(memory, "needs", lambda *_: memory.Needs(10**10, 0, 0))
    monkeypatch.setattr(memory, "host_bytes", lambda: 32 * 10**9)
    monkeypatch.setattr(memory, "_device_bytes", lambda: None)
    small_run(tiny, seeds=5)
    assert waves == [2, 2, 1]
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")


def test_results_outlive_their_checkpoints(small_run, tmp_path):
    small_run(tiny)
    before = metrics_files(tmp_path)
    shutil.rmtree(tmp_path / "work/tiny/seed0/checkpoints")
    assert len(small_run(tiny)) == 6
    with pytest.raises(ValueError, match="no usable checkpoint"):
        small_run(tiny, tasks=4)
    assert metrics_files(tmp_path) == before


def test_checkpoints_are_saved_along_the_way_after_their_metrics(small_run, monkeypatch):
    saved, save = [], Checkpoints.save

    def watched(self, step, tree):
        saved.append((step, len(Table(self.folder.parent / "metrics.csv").read())))
        save(self, step, tree)

    monkeypatch.setattr(Checkpoints, "save", watched)
    monkeypatch.setattr(recorder, "CHECKPOINT_SECONDS", 0)
    small_run(tiny, tasks=150, seeds=1)
    assert len(saved) > 2 and saved[-1] == (150, 150)
    assert all(step == rows for step, rows in saved)


def test_a_failed_write_leaves_the_table_whole(tmp_path):
    class FullDisk:
        def __str__(self):
            raise OSError("No space left on device")

    table = Table(tmp_path / "table.csv")
    table.append([{"task": "0", "note": 'a, "b"'}])
    with pytest.raises(OSError, match="No space"):
        table.append([{"task": "1", "note": "c"}, {"task": "2", "note": FullDisk()}])
    table.append([{"task": "1", "new": "d"}])
    assert [list(row.values()) for row in table.read()] == [["0", 'a, "b"', ""], ["1", "", "d"]]


@pytest.mark.parametrize("name", ["w[a]", "a\\b **"][: 1 if os.name == "nt" else 2])
def test_any_path_resumes(small_run, tmp_path, name):
    for tasks, workdir in [(2, name), (3, name), (3, "plain")]:
        small_run(tiny, seeds=1, tasks=tasks, workdir=tmp_path / workdir)
    assert metrics_files(tmp_path / name) == metrics_files(tmp_path / "plain")


def test_a_checkpoint_that_does_not_read_back_never_counts(tmp_path, monkeypatch):
    checkpoints = Checkpoints(tmp_path)
    checkpoints.save(1, {"a": np.ones(3)})
    monkeypatch.setattr("orbax.checkpoint.Checkpointer.restore", lambda *_: {"a": np.zeros(3)})
    with pytest.raises(OSError, match="did not read back"):
        checkpoints.save(2, {"a": np.ones(3)})
    assert checkpoints.steps() == [1]


@pytest.mark.parametrize("kept_lines", [0, 3])
def test_lost_metrics_never_cost_a_checkpoint(small_run, tmp_path, kept_lines):
    small_run(tiny, seeds=1)
    file = tmp_path / "work/tiny/seed0/metrics.csv"
    file.write_text("".join(file.read_text().splitlines(keepends=True)[:kept_lines]))
    if not kept_lines:
        file.unlink()
    with pytest.raises(ValueError, match=r"metrics\.csv .*3 tasks are saved"):
        small_run(tiny, seeds=1, tasks=2)
    assert Checkpoints(file.parent / "checkpoints").steps() == [3, 0]


def test_a_sorted_table_resumes_and_one_that_lacks_a_row_does_not(small_run, tmp_path):
    small_run(tiny, seeds=1)
    file = tmp_path / "work/tiny/seed0/metrics.csv"
    header, *rows = file.read_text().splitlines(keepends=True)
    for lines, message in [
        ([header, rows[0], rows[2], rows[2]], "task 2 has several rows"),
        ([line.replace(",", ";") for line in (header, *rows)], "no column task"),
    ]:
        file.write_text("".join(lines))
        with pytest.raises(ValueError, match=message):
            small_run(tiny, seeds=1, tasks=4)
    file.write_text("".join([header, *rows[::-1]]))
    for workdir in ("work", "whole"):
        small_run(tiny, seeds=1, tasks=4, workdir=tmp_path / workdir)
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")


@pytest.mark.parametrize("name", ["curves.png", "scale.npz", "tiny/seed0/timing.csv"])
def test_a_file_of_the_users_is_never_replaced(small_run, tmp_path, name):
    own = tmp_path / "work" / name
    own.parent.mkdir(parents=True)
    own.write_text("mine")
    with pytest.raises(ValueError, match="another --workdir"):
        small_run(tiny, seeds=1)
    assert own.read_text() == "mine"
    own.rename(tmp_path / "work/notes.txt")
    assert len(small_run(tiny, seeds=1)) == 3


def test_swept_text_stays_text(small_run):
    def styled(style="plain"):
        return tiny()

    styles, chunks = ["01", "1", "1.0", "True"], []
    own = {"seeds": 1, "tasks": 1, "diagnostics": False, "callback": chunks.append}
    assert small_run(styled, sweep={"style": styles}, **own)["style"].tolist() == styles
    assert sorted(chunk["style"][0] for chunk in chunks) == styles


def test_a_typed_key_in_the_state_trains_saves_and_resumes(small_run, tmp_path):
    def noisy(lr=0.1):
        return Learner(Tiny(), optax.noisy_sgd(lr, key=0))

    for tasks, workdir in [(1, "work"), (3, "work"), (3, "whole")]:
        table = small_run(
            noisy, seeds=1, tasks=tasks, diagnostics=False, workdir=tmp_path / workdir
        )
    assert metrics_files(tmp_path / "work") == metrics_files(tmp_path / "whole")
    assert table["train_loss"].max() < 0.5


def test_a_file_system_without_locks_is_named(small_run, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", no_locks)
    with pytest.raises(ValueError, match=r"work.*no working locks.*--workdir"):
        small_run(tiny)
