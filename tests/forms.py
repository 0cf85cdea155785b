"""Writes ``[class, example, H, W, 3]`` pixels in each form that users hold.

Each writer takes a new folder, the training images and the test images, and returns the ``--data``.
"""

import functools
import io
import json
import pickle
import shutil
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from support import write_classes


def rows(images, interleave=True):
    """Flat images and labels. Interleaved, every class is spread over the whole array."""
    labels = np.indices(images.shape[:2])[0]
    if interleave:
        images, labels = images.swapaxes(0, 1), labels.T
    return images.reshape(-1, *images.shape[2:]), labels.ravel()


def planar(images):
    return images.transpose(0, 3, 1, 2).reshape(len(images), -1)


def png(pixels):
    Image.fromarray(pixels).save(encoded := io.BytesIO(), "PNG", compress_level=1)
    return encoded.getvalue()


def put(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content)


def dohare(folder, train, test, dtype):
    images = np.concatenate([train, test], axis=1)
    if dtype != np.uint8:
        images = images / 255 - train.mean((0, 1)) / 255
    return write_classes(folder, images, dtype)


def imagenet32(folder, train, test, suffix):
    images, labels = rows(np.concatenate([train, test], axis=1))
    for number, part in enumerate(np.array_split(np.arange(len(labels)), 10), 1):
        batch = {"data": planar(images[part]), "labels": (labels[part] + 1).tolist()}
        batch["mean"] = np.zeros(3072)
        if suffix:
            np.savez(folder / f"train_data_batch_{number}", **batch)
        else:
            put(folder / f"train_data_batch_{number}", pickle.dumps(batch, 3))
    return folder


def cifar(folder, train, test, binary):
    names = [f"kind{number}" for number in range(len(train))]
    for split, (images, labels) in {"train": rows(train), "test": rows(test)}.items():
        if binary:
            records = np.uint8(np.column_stack([labels // 5, labels, planar(images)]))
            put(folder / f"{split}.bin", records.tobytes())
            put(folder / "fine_label_names.txt", "\n".join(names).encode())
        else:
            batch = {b"data": planar(images), b"fine_labels": labels.tolist()}
            put(folder / split, pickle.dumps(batch | {b"coarse_labels": [0] * len(labels)}, 2))
            put(folder / "meta", pickle.dumps({b"fine_label_names": names}, 2))
    return folder


def image_folders(folder, train, test, splits=None):
    whole = {"": np.concatenate([train, test], axis=1)}
    for split, images in (
        dict(zip(splits, (train, test), strict=True)) if splits else whole
    ).items():
        for label, index in np.ndindex(images.shape[:2]):
            put(folder / split / f"été {label}" / f"{index}.PNG", png(images[label, index]))
    for stray in (".DS_Store", "été 0/._1.PNG", "été 0/notes.txt", "test.txt", "cover.png"):
        put(folder / stray, b"stray")
    return folder


def tiny_imagenet(folder, train, test):
    def doubled(pixels):
        return png(pixels.repeat(2, 0).repeat(2, 1))

    for label, index in np.ndindex(train.shape[:2]):
        own = folder / "train" / f"n{label:08}"
        put(own / "images" / f"{own.name}_{index}.JPEG", doubled(train[label, index]))
        put(own / f"{own.name}_boxes.txt", b"boxes")
    lines = []
    for index, (pixels, label) in enumerate(zip(*rows(test), strict=True)):
        put(folder / "val/images" / f"val_{index}.JPEG", doubled(pixels))
        put(folder / "test/images" / f"test_{index % 2}.JPEG", doubled(pixels))
        lines.append(f"val_{index}.JPEG\tn{label:08}\t0\t0\t63\t63\n")
    put(folder / "val/val_annotations.txt", "".join(lines).encode())
    return folder


def parquet(folder, train, test):
    def write(name, images, labels):
        cells = [{"bytes": png(pixels), "path": None} for pixels in images]
        names = {"label": {"names": [f"kind{number}" for number in range(len(train))]}}
        metadata = {"huggingface": json.dumps({"info": {"features": names}})}
        table = pa.table({"image": cells, "label": labels}, metadata=metadata)
        pq.write_table(table, folder / "data" / f"{name}.parquet")

    (folder / "data").mkdir()
    halves = (np.array_split(column, 2) for column in rows(train, interleave=False))
    for number, half in enumerate(zip(*halves, strict=True)):
        write(f"train-{number:05}-of-00002-1fa2", *half)
    write("valid-00000-of-00001", *rows(test, interleave=False))
    write("test-00000-of-00001", train[0, :2], [-1, -1])
    return folder


def tfds_builder(train, test, registered=False):
    import tensorflow_datasets as tfds

    class Swatches(tfds.core.GeneratorBasedBuilder, skip_registration=not registered):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"id": tfds.features.Text(), "image": tfds.features.Image()}
            features["label"] = tfds.features.ClassLabel(num_classes=len(train))
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(train), "test": self._generate_examples(test)}

        def _generate_examples(self, images):
            for index, (pixels, label) in enumerate(zip(*rows(images), strict=True)):
                yield index, {"id": f"i{index}", "image": io.BytesIO(png(pixels)), "label": label}

    return Swatches


def tfds_folder(folder, train, test, file_format):
    builder = tfds_builder(train, test)(data_dir=folder, file_format=file_format)
    # TFDS 4.9.10 loses the rows of a parquet file after its first batch.
    with mock.patch("tensorflow_datasets.core.file_adapters.ParquetFileAdapter._BATCH_SIZE", 10**6):
        builder.download_and_prepare()
    return folder


def packed(write, kind):
    def write_archive(folder, train, test):
        (folder / "inner").mkdir()
        write(folder / "inner", train, test)
        archive = shutil.make_archive(folder / "download", kind, folder, "inner")
        shutil.rmtree(folder / "inner")
        return folder / archive

    return write_archive


form = functools.partial
FORMS = {
    "dohare float64": form(dohare, dtype=np.float64),
    "dohare float32": form(dohare, dtype=np.float32),
    "dohare uint8": form(dohare, dtype=np.uint8),
    "imagenet32 npz": form(imagenet32, suffix=".npz"),
    "imagenet32 pickles": form(imagenet32, suffix=""),
    "cifar pickles": form(cifar, binary=False),
    "cifar binary": form(cifar, binary=True),
    "folders": image_folders,
    "folders with test": form(image_folders, splits=("train", "test")),
    "folders with val": form(image_folders, splits=("Train", "val")),
    "tiny imagenet": tiny_imagenet,
    "parquet": parquet,
    "tfds array_record": form(tfds_folder, file_format="array_record"),
    "tfds parquet": form(tfds_folder, file_format="parquet"),
    "tfds tfrecord": form(tfds_folder, file_format="tfrecord"),
}
FORMS |= {
    "dohare zip": packed(FORMS["dohare float64"], "zip"),
    "imagenet32 zip": packed(FORMS["imagenet32 npz"], "zip"),
    "cifar tar.gz": packed(FORMS["cifar pickles"], "gztar"),
    "tiny imagenet zip": packed(tiny_imagenet, "zip"),
}
