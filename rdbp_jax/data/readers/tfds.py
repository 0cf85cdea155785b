"""TensorFlow Datasets: a prepared folder, or a data set by name. TFDS is imported only here."""

import importlib.util
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rdbp_jax.data.labels import Label, split_of
from rdbp_jax.data.pixels import decode
from rdbp_jax.data.readers import Contents, Job, Part, columns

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
        try:
            builder.download_and_prepare(file_format="array_record")
        except Exception as error:  # Each builder, and the network, has its own.
            raise ValueError(
                f"tfds:{name} could not be downloaded and prepared ({error}): "
                "try again, or give --data a copy on disk"
            ) from error
    return Path(builder.data_dir)


def read_tfds(folder: Path, job: Job) -> Contents:
    import tensorflow_datasets as tfds

    try:
        builder = tfds.builder_from_directory(folder)
    except Exception as error:
        raise _damaged(folder, error) from error
    features, splits = builder.info.features, builder.info.splits
    image, label = columns(features, folder)
    key = next((name for name in ORDER_FIELDS if name in features), None)
    named = {split_of(name): name for name in sorted(splits, key=len, reverse=True)}
    train = named.get("train") or next(iter(splits))
    tests = [named[split] for split in ("test", "val") if named.get(split, train) != train]
    # Images are decoded as those of every other source are.
    options = {"decoders": {image: tfds.decode.SkipDecoding()}}
    random_access = builder.info.file_format in tfds.core.FileFormat.with_random_access()
    if not random_access:
        _load_tensorflow(f"reading the tfrecord files of {folder}")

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
                decode(io.BytesIO(record[image]), job.size, f"record {number} of {origin}"),
                record[label],
                key and str(record[key]),
            )
            for number, record in enumerate(records(split))
        )
        while some := list(itertools.islice(rows, job.part_images)):
            pixels, labels, keys = zip(*some, strict=True)
            yield Part(np.stack(pixels), labels, split != train, origin, keys if key else None)

    labelled = [split for split in tests if next(records(split))[label] != -1]
    used = [train, *labelled[:1]]
    names: dict[Label, str] = dict(enumerate(getattr(features[label], "names", [])))
    count = sum(splits[split].num_examples for split in used)
    return Contents(count, itertools.chain.from_iterable(map(parts, used)), names)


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
        f"{folder} is not a whole TFDS data set ({error}): prepare it again, as array_record"
    )
