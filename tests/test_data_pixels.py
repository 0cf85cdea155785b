"""Transparency, bit depth, EXIF data, the scale, and large JPEGs."""

import io
import struct

import numpy as np
import pytest
from forms import png, put, rows
from PIL import Image, ImageOps
from support import open_dataset, write_classes

from rdbp_jax.benchmarks.continual_imagenet.resuming import decoded_as_before
from rdbp_jax.data import open_source
from rdbp_jax.data.new_images import as_inputs
from rdbp_jax.data.scale import Scale

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 32, 32, 3), np.uint8)
GREY = PIXELS[0, 0, ..., 0]
INK = GREY > 127
PLAIN_SCALE = Scale(255, np.zeros((32, 32, 3)))


def encoded(image, kind="PNG", **options):
    image.save(stream := io.BytesIO(), kind, **options)
    return stream.getvalue()


def assert_reads_as(folder, content, grey, suffix=".png"):
    """In a data set, and as a new image."""
    for name in "ab":
        put(file := folder / name / f"0{suffix}", content)
    expected = np.stack([grey] * 3, axis=-1)[None]
    np.testing.assert_array_equal(open_source(folder).read(0, np.arange(1)), expected)
    np.testing.assert_allclose(as_inputs([file], (32, 32, 3), PLAIN_SCALE), expected / 255, 1e-6)


def black_ink(channels):
    return np.uint8(np.stack([0 * INK] * (channels - 1) + [255 * INK], axis=-1))


def paletted():
    image = Image.fromarray(np.uint8(INK)).convert("P")
    image.putpalette([0, 0, 0] * 2)
    return image


TRANSPARENT = {
    "RGBA": lambda: png(black_ink(4)),
    "LA": lambda: png(black_ink(2)),
    "P": lambda: encoded(paletted(), transparency=0),
    "L": lambda: encoded(Image.fromarray(np.uint8(~INK)), transparency=1),
    "RGB": lambda: encoded(Image.fromarray(np.uint8(~INK)).convert("RGB"), transparency=(1, 1, 1)),
    "16 bits": lambda: encoded(Image.fromarray(np.uint16(~INK)), transparency=1),
    "WebP": lambda: encoded(Image.fromarray(black_ink(4)), "WEBP", lossless=True),
}


@pytest.mark.parametrize("mode", TRANSPARENT)
def test_a_transparent_file_is_put_on_white(tmp_path, mode):
    assert_reads_as(tmp_path, TRANSPARENT[mode](), 255 * ~INK)
    assert "put on white" in open_source(tmp_path).notes[0]


@pytest.mark.parametrize("channels", [2, 4])
def test_a_transparent_array_is_put_on_white(tmp_path, channels):
    ink = black_ink(channels)
    ink[0, 0, -1] = 51
    expected = np.stack([255 - ink[..., -1]] * 3, axis=-1)[None]
    for data in (([ink, ink, ink], [0, 1, 1]), write_classes(tmp_path, [ink[None]] * 2, np.uint8)):
        source = open_source(data)
        np.testing.assert_array_equal(source.read(0, np.arange(1)), expected)
        assert "put on white" in source.notes[0]
    np.testing.assert_allclose(as_inputs(ink, (32, 32, 3), PLAIN_SCALE), expected / 255, 1e-6)


@pytest.mark.parametrize("white", [65535, 4095])
def test_a_16_bit_pgm_is_read(tmp_path, white):
    content = b"P5 32 32 %d\n" % white + (INK * white).astype(">u2").tobytes()
    assert_reads_as(tmp_path, content, 255 * INK, ".pgm")


def exif(*entries):
    """Orientation 6, then entries of a tag, a type, a count and four bytes."""
    entries = [(0x0112, 3, 1, b"\6"), *entries]
    fields = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + fields + bytes(4)


@pytest.mark.parametrize(
    "entry", [(0x011A, 2, 3, b"72"), (0x0128, 2, 3, b"in"), (0x0213, 4, 1, b"\xff" * 4)]
)
def test_an_odd_exif_tag_does_not_stop_a_jpeg_from_being_turned(tmp_path, entry):
    image = Image.fromarray(GREY)
    upright = np.rot90(np.asarray(Image.open(io.BytesIO(encoded(image, "JPEG")))), -1)
    assert_reads_as(tmp_path, encoded(image, "JPEG", exif=exif(entry)), upright, ".jpg")


def test_unreadable_exif_data_is_named_and_the_pixels_are_read(tmp_path):
    assert_reads_as(tmp_path, encoded(Image.fromarray(GREY), exif=b"Exif\0\0no header"), GREY)
    assert "0.png" in open_source(tmp_path).notes[0]


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_every_orientation_is_turned_as_pillow_turns_it(tmp_path, kind):
    for orientation in range(1, 9):
        (tags := Image.Exif())[0x0112] = orientation
        put(file := tmp_path / "image", encoded(Image.fromarray(PIXELS[0, 0]), kind, exif=tags))
        with Image.open(file) as image:
            expected = np.asarray(ImageOps.exif_transpose(image)) / 255
        np.testing.assert_allclose(as_inputs(file, (32, 32, 3), PLAIN_SCALE)[0], expected, 1e-6)


def test_12_bit_values_in_16_bit_files_are_refused(tmp_path):
    for label, index in np.ndindex(2, 6):
        put(tmp_path / f"{label}/{index}.png", png(np.uint16(PIXELS[label, index, ..., 0]) * 16))
    with pytest.raises(ValueError, match=r"from 0 to 15 of 255.*12-bit"):
        open_dataset(tmp_path, 4, 2)


@pytest.mark.parametrize(
    ("data", "pixel_range", "message"),
    [
        (rows(PIXELS / 255), 255, "--pixel_range=255 gives .* which may be 1$"),
        (rows(PIXELS / 1), 1, "--pixel_range=1 gives .* which may be 255$"),
        (rows((PIXELS / 255 - 0.5) / 255), None, "not the input scale"),
        (rows(PIXELS // 128), None, "from 0 to 1 of 255"),
        (rows(PIXELS // 128 * 31), None, "from 0 to 31 of 255"),
        (rows(PIXELS[:1, :1].repeat(2, 0).repeat(6, 1)), None, "standard deviation of"),
        ((rows(PIXELS[:, :4] / 1), rows(PIXELS[:, 4:] / 255)), 255, "two scales"),
    ],
)
def test_a_deviation_off_the_scale_is_refused(data, pixel_range, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(data, 4, 2, pixel_range)


def test_an_opaque_alpha_channel_changes_no_pixel():
    opaque = np.concatenate([PIXELS, np.full_like(PIXELS[..., :1], 255)], axis=-1)
    np.testing.assert_array_equal(open_source(rows(opaque)).read(1, np.arange(6)), PIXELS[1])


def test_dim_and_black_and_white_images_are_on_the_scale():
    for images in (PIXELS // 4, PIXELS // 128 * 255):
        expected = (images - images[:, :4].mean((0, 1))).std() / 255
        assert open_dataset(rows(images), 4, 2).record["std"] == pytest.approx(expected, abs=1e-3)


def test_new_floats_beyond_the_declared_range_are_refused():
    with pytest.raises(ValueError, match="not at the input scale"):
        as_inputs(PIXELS[0] / 1, (32, 32, 3), Scale(1, PLAIN_SCALE.mean, declared=True))


def test_large_jpegs_are_reduced_unless_a_workdir_has_them_in_full(tmp_path):
    def opened(reduce_jpegs):
        asked.append(reduce_jpegs)
        return open_dataset(tmp_path, 1, 1, reduce_jpegs=reduce_jpegs)

    asked, files = [], [tmp_path / f"{label}/{index}.jpg" for label, index in np.ndindex(2, 2)]
    for file, pixels in zip(files, PIXELS[0], strict=False):
        put(file, encoded(Image.fromarray(pixels[:9, :9]).resize((1003, 1001)), "JPEG"))
    in_full = np.stack([Image.open(f).resize((32, 32), Image.Resampling.BOX) for f in files])
    # The record of release 0.2.0, which decoded every JPEG in full.
    old = open_dataset((in_full, [0, 0, 1, 1]), 1, 1).record
    old = {name: old[name] for name in ("fingerprint", "classes", "image_shape", "std")}

    quick = open_dataset(tmp_path, 1, 1)
    assert 0 < np.abs(np.int16(quick.source.read(0, np.arange(2))) - in_full[:2]).mean() < 2
    for earlier, expected, openings in [
        ([], quick.record, [True]),
        ([quick.record, old | {"classes": 3}], quick.record, [True]),
        ([old | {"fingerprint": "of other images"}], quick.record, [True, False]),
        ([old], old, [True, False]),
    ]:
        asked.clear()
        dataset = decoded_as_before(opened, earlier)
        assert (dataset.record["fingerprint"], asked) == (expected["fingerprint"], openings)
        new = as_inputs(files[:1], (32, 32, 3), dataset.scale)
        np.testing.assert_array_equal(new, dataset.train(0))
