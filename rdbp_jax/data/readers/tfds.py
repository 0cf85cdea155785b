"""TensorFlow Datasets: a prepared folder, or a data set by name. TFDS is imported only here."""

import contextlib
import importlib
import importlib.util
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from rdbp_jax.data.labels import Label, any_labelled
from rdbp_jax.data.readers import Contents, Job, Part, columns
from rdbp_jax.data.source import MOST_IMAGES
from rdbp_jax.data.split_names import TRAIN, by_preference, choose_test, split_of

INFO = "dataset_info.json"
# TFDS shuffles what it prepares. One of these fields restores the order of the original files.
ORDER_FIELDS = ("id", "file_name", "image/filename")


def prepared_folder(name: str) -> Path:
    """Where TFDS keeps a data set, which is downloaded and prepared if it is not there yet."""
    import tensorflow_datasets as tfds

    # Its default config has 8x8 images.
    name = "imagenet_resized/32x32" if name == "imagenet_resized" else name
    try:
        builder = tfds.builder(name)
    except (tfds.core.DatasetNotFoundError, ValueError) as error:
        raise ValueError(
            f"tensorflow-datasets has no data set {name!r}: "
            "try tfds:cifar100 or tfds:imagenet_resized/32x32"
        ) from error
    columns(builder.info.features, f"tfds:{name}")
    if not builder.is_prepared():
        if type(builder).__module__.startswith("tensorflow_datasets."):
            _load_tensorflow(f"preparing tfds:{name}")
        file_format = _usable_format()
        try:
            with _whole_parquet_files():
                builder.download_and_prepare(file_format=file_format)
        except Exception as error:  # Each builder, and the network, has its own.
            raise ValueError(
                f"tfds:{name} could not be downloaded and prepared ({error}): "
                "try again, or give --data a copy on disk"
            ) from error
    return Path(builder.data_dir)


def image_shape(folder: Path) -> tuple[int | None, ...]:
    features = _builder(folder).info.features
    return tuple(features[columns(features, folder)[0]].shape)


def read_tfds(folder: Path, job: Job) -> Contents:
    import tensorflow_datasets as tfds

    builder = _builder(folder)
    features, splits = builder.info.features, builder.info.splits
    image, label = columns(features, folder)
    key = next((name for name in ORDER_FIELDS if name in features), None)
    shortest_first = sorted(splits, key=len, reverse=True)[::-1]
    unnamed = [name for name in splits if not split_of(name)]
    train = [*by_preference(shortest_first, TRAIN), *unnamed, *splits][0]
    if split_of(train) != TRAIN:
        job.notes.append(f"No split is named train, so {train} trains.")
    # Images are decoded as those of every other source are.
    options = {"decoders": {image: tfds.decode.SkipDecoding()}}
    random_access = builder.info.file_format in tfds.core.FileFormat.with_random_access()
    if not random_access:
        _load_tensorflow(f"reading the tfrecord files of {folder}")
    elif builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD and not _has_array_record():
        raise ValueError(
            f"reading {folder} needs the array_record package, which TFDS installs on Linux only: "
            "remove that folder and give --data=tfds:NAME, which prepares it in another format"
        )

    def records(split: str) -> Iterator[Any]:
        try:
            if random_access:
                source = builder.as_data_source(split, **options)
                if (found := len(source.data_source)) != splits[split].num_examples:
                    raise ValueError(f"{split} has {found} of {splits[split].num_examples} records")
                for start in range(0, len(source), job.part_images):
                    rows = range(start, min(start + job.part_images, len(source)))
                    yield from source.__getitems__(list(rows))
            else:
                yield from builder.as_dataset(split=split, **options).as_numpy_iterator()
        except Exception as error:  # Each file format has its own.
            raise _damaged(folder, error) from error

    def parts(split: str) -> Iterator[Part]:
        origin = f"the {split} split of {folder}"
        rows = (
            (
                job.decoder.decode(io.BytesIO(record[image]), f"record {number} of {origin}"),
                record[label],
                key and str(record[key]),
            )
            for number, record in enumerate(records(split))
        )
        while some := list(itertools.islice(rows, job.part_images)):
            pixels, labels, keys = zip(*some, strict=True)
            yield Part(np.stack(pixels), labels, split != train, origin, keys if key else None)

    def is_labelled(split: str) -> bool:
        return any_labelled(record[label] for record in records(split))

    test = choose_test((name for name in shortest_first if name != train), is_labelled, job.notes)
    used = [train, test] if test else [train]
    names: dict[Label, str] = dict(enumerate(getattr(features[label], "names", [])))
    count = sum(splits[split].num_examples for split in used)
    return Contents(count, itertools.chain.from_iterable(map(parts, used)), names)


def _builder(folder: Path) -> Any:
    import tensorflow_datasets as tfds

    try:
        return tfds.builder_from_directory(folder)
    except Exception as error:
        raise _damaged(folder, error) from error


def _usable_format() -> str:
    if _has_array_record():
        return "array_record"
    # TFDS reads a parquet split into memory whole, so that format comes last.
    return "tfrecord" if importlib.util.find_spec("tensorflow") else "parquet"


def _has_array_record() -> bool:
    try:
        importlib.import_module("array_record.python.array_record_module")
    except ImportError:
        return False
    return True


def _whole_parquet_files() -> contextlib.AbstractContextManager[Any]:
    """TFDS 4.9.10 loses rows between the batches of a parquet file, so each file is one batch."""
    from tensorflow_datasets.core.file_adapters import ParquetFileAdapter

    return mock.patch.object(ParquetFileAdapter, "_BATCH_SIZE", MOST_IMAGES, create=True)


def _load_tensorflow(purpose: str) -> None:
    if importlib.util.find_spec("tensorflow") is None:
        raise ValueError(
            f'{purpose} needs TensorFlow: in this project\'s folder, pip install ".[tensorflow]"'
        )
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU"):  # It would take the memory that JAX needs.
        tf.config.set_visible_devices([], "GPU")


def _damaged(folder: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{folder} is not a whole TFDS data set ({error}): remove it, and prepare it again"
    )
