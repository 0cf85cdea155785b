"""A workdir keeps the decoding of its JPEGs, and the same command finds it."""

import numpy as np
import pytest
from PIL import Image
from support import tiny

from rdbp_jax.data import decoding


@pytest.mark.parametrize("workdir", [None, "named"])
def test_a_workdir_with_fully_decoded_jpegs_resumes(small_run, tmp_path, monkeypatch, workdir):
    monkeypatch.chdir(tmp_path)
    colours = np.random.default_rng(0).integers(0, 256, (2, 16, 5, 5, 3), np.uint8)
    for label, index in np.ndindex(2, 16):
        (folder := tmp_path / f"photos/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(colours[label, index]).resize((515, 515)).save(folder / f"{index}.jpg")
    first = small_run(tiny, data="photos", workdir=workdir, cache_dir="first")
    monkeypatch.setattr(decoding, "LARGE_JPEG_PIXELS", 0)
    again = small_run(tiny, data="photos", workdir=workdir, cache_dir="second")
    assert again.attrs["workdir"] == first.attrs["workdir"]
