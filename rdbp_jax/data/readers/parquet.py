"""Hugging Face parquet files: a column of encoded images, and one of labels."""

import contextlib
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdbp_jax.data.labels import Label, any_labelled
from rdbp_jax.data.readers import LABEL_COLUMNS, Contents, Job, Part, columns
from rdbp_jax.data.readers.shards import train_and_test

BATCH_ROWS = 1024


def is_parquet(file: Path) -> bool:
    return file.suffix == ".parquet"


def read_parquet(root: Path, files: Sequence[Path], job: Job) -> Contents:
    train, test = train_and_test(root, files, _is_labelled, job.notes)
    count = 0
    names: dict[Label, str] = {}
    for file in [*train, *test]:
        with _opened(file) as table:
            count += table.metadata.num_rows
            for label, name in _names(table.schema_arrow, file).items():
                if names.setdefault(label, name) != name:
                    raise ValueError(
                        f"label {label} is {name!r} in {file}, but {names[label]!r} in {train[0]}: "
                        "save every split with the same class names, in the same order"
                    )
    parts = (part for file in [*train, *test] for part in _parts(file, file in test, job))
    return Contents(count, parts, names)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import pyarrow as pa  # Slow to import.
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as table:
            yield table
    except (pa.ArrowException, OSError) as error:
        raise ValueError(
            f"{file} is not a whole parquet file ({error}): download it again"
        ) from error


def _parts(file: Path, test: bool, job: Job) -> Iterator[Part]:
    with _opened(file) as table:
        image, label = columns(table.schema_arrow.names, file)
        row = 0
        for batch in table.iter_batches(BATCH_ROWS, columns=[image, label]):
            pixels = []
            for cell in batch[image].to_pylist():
                encoded = cell.get("bytes") if isinstance(cell, dict) else cell
                if not isinstance(encoded, bytes):
                    raise ValueError(
                        f"row {row} of {file} holds no encoded image: embed the images"
                    )
                pixels.append(job.decoder.decode(io.BytesIO(encoded), f"row {row} of {file}"))
                row += 1
            yield Part(np.stack(pixels), batch[label].to_pylist(), test, file)


def _is_labelled(file: Path) -> bool:
    with _opened(file) as table:
        found = [name for name in LABEL_COLUMNS if name in table.schema_arrow.names]
        return bool(found) and any_labelled(table.read(found[:1])[0].to_pylist())


def _names(schema: Any, file: Path) -> dict[Label, str]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = described.get("info", {}).get("features", {}).get(columns(schema.names, file)[1], {})
    return dict(enumerate(feature.get("names", []) if isinstance(feature, dict) else []))
