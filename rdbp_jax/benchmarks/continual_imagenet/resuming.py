"""Opens data with the decoding that a workdir already has, so that its pixels never change."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rdbp_jax.benchmarks.continual_imagenet.dataset import Dataset

STD_TOLERANCE = 0.01  # Reducing JPEGs moves the deviation by far less.


def decoded_as_before(
    open_dataset: Callable[[bool], Dataset], earlier: Iterable[Mapping[str, Any]]
) -> Dataset:
    """The data with its large JPEGs reduced, unless a workdir has them decoded in full.

    Args:
      open_dataset: takes whether large JPEGs may be reduced.
      earlier: the data records of the workdirs that the command might resume.
    """
    quick = open_dataset(True)
    if not quick.source.reduced_jpegs:
        return quick
    # Only the fingerprint can tell, but it takes a full decoding, which other data must not cause.
    fingerprints = {record["fingerprint"] for record in earlier if _could_be(record, quick.record)}
    if fingerprints and (full := open_dataset(False)).record["fingerprint"] in fingerprints:
        return full
    return quick


def _could_be(earlier: Mapping[str, Any], quick: Mapping[str, Any]) -> bool:
    return (
        not earlier.get("reduced_jpegs")
        and all(earlier[name] == quick[name] for name in ("classes", "image_shape"))
        and abs(earlier["std"] - quick["std"]) < STD_TOLERANCE
    )
