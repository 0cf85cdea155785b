"""Hugging Face parquet files: a column of encoded images, and one of labels."""

import contextlib
import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rdbp_jax.data.labels import Label, natural, split_of
from rdbp_jax.data.pixels import decode
from rdbp_jax.data.readers import Contents, Job, Part, columns

BATCH_ROWS = 1024


def is_parquet(file: Path) -> bool:
    return file.suffix == ".parquet"


def read_parquet(root: Path, files: Sequence[Path], job: Job) -> Contents:
    by_split: dict[str, list[Path]] = {}
    for file in sorted(files, key=natural):
        named = split_of(file.stem) or split_of(str(file.parent.relative_to(root)))
        by_split.setdefault(named or "unnamed", []).append(file)
    train = by_split.get("train") or by_split.get("unnamed") or files
    if others := [file for file in train if file.parent != train[0].parent]:
        raise ValueError(f"{train[0]} and {others[0]} are of two data sets: give one's folder")
    _refuse_gaps(train)
    candidates = (by_split.get(split, []) for split in ("test", "val") if train is not files)
    test = next((found for found in candidates if found and _is_labelled(found[0])), [])
    _refuse_gaps(test)

    count = 0
    names: dict[Label, str] = {}
    for file in [*train, *test]:
        with _opened(file) as table:
            count += table.metadata.num_rows
            names |= _names(table.schema_arrow, file)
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
            if batch[label].null_count:
                raise ValueError(f"{file} has rows without a label: remove them")
            pixels = []
            for cell in batch[image].to_pylist():
                encoded = cell.get("bytes") if isinstance(cell, dict) else cell
                if not isinstance(encoded, bytes):
                    raise ValueError(
                        f"row {row} of {file} holds no encoded image: embed the images"
                    )
                pixels.append(decode(io.BytesIO(encoded), job.size, f"row {row} of {file}"))
                row += 1
            yield Part(np.stack(pixels), batch[label].to_pylist(), test, file)


def _is_labelled(file: Path) -> bool:
    with _opened(file) as table:
        label = columns(table.schema_arrow.names, file)[1]
        return bool(set(table.read([label])[label].to_pylist()) - {None, -1})


def _refuse_gaps(files: Sequence[Path]) -> None:
    """Shards are named as in ``train-00002-of-00005``."""
    total = files[0].stem.partition("-of-")[2][:5] if files else ""
    if total.isdigit() and int(total) != len(files):
        raise ValueError(
            f"{files[0]} is one of {int(total)} shards, but {len(files)} are there: "
            "download them all"
        )


def _names(schema: Any, file: Path) -> dict[Label, str]:
    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    feature = described.get("info", {}).get("features", {}).get(columns(schema.names, file)[1], {})
    return dict(enumerate(feature.get("names", [])))
