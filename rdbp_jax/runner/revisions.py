"""Which releases changed what a config computes.

Within one revision, any change to the traced program is a change of the computation. Across two,
the traces cannot be compared, so only the corrections listed here make earlier results stale.
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

# Raise it in each release that touches the training code. tests/test_provenance.py notices.
REVISION = 5
# Stands among the parts of a user's recipe that leaves a value to the benchmark.
SUPPLIED = "supplied defaults"


class Correction(NamedTuple):
    part: str  # The function or class of ours whose mathematics changed.
    text: str  # It is saved with results and compared, so it must never be reworded.
    trait: str | None = None  # It touches only the benchmarks that have this among their `traits`.
    unless: tuple[str, Any] | None = None  # A parameter's value that keeps the earlier mathematics.


CORRECTIONS = (
    Correction("with_coefficient_step", "PAU's coefficients have a step of their own"),
    Correction(
        "Distillation",
        "distillation leaves out the classes that a head had not seen",
        "masks classes",
    ),
    Correction("UnitResets", "unit resets zero the outgoing weights last, and clear more state"),
    Correction(SUPPLIED, "the recipes that it calls take the protocol's width and speed"),
    Correction(
        "DeepGenerativeReplay",
        "without form=author, generative replay has Shin's form",
        unless=("form", "author"),
    ),
    Correction(
        "ReservoirReplay",
        "without buffer_size=0, class-incremental replay keeps a reservoir",
        "masks classes",
        unless=("buffer_size", 0),
    ),
)


def corrections(
    parts: Collection[str], traits: Collection[str], parameters: Mapping[str, Any]
) -> list[str]:
    """Those that touch a config which uses these parts of the package, with these values."""
    touching = (c for c in CORRECTIONS if c.part in parts and c.trait in (None, *traits))
    return [c.text for c in touching if c.unless not in list(parameters.items())]
