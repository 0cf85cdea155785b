"""Which images of each class train, and which test."""

import dataclasses
from collections.abc import Collection

import numpy as np

from rdbp_jax.data.source import Source


@dataclasses.dataclass(frozen=True)
class Split:
    """A class's first ``train`` images train, and the ``test`` before ``ends[class]`` test.

    The last ``validation`` of the training images are held out.
    """

    train: int
    test: int
    ends: tuple[int, ...]
    test_from: str
    note: str = ""
    validation: int = 0

    def holding_out(self, validation: int) -> "Split":
        if validation >= self.train:
            raise ValueError(
                f"{validation} validation images leave none of a class's {self.train} to train on: "
                f"try --validation_per_class={self.train // 5}"
            )
        return dataclasses.replace(self, validation=validation)

    def train_rows(self) -> np.ndarray:
        return np.arange(self.train - self.validation)

    def validation_rows(self) -> np.ndarray:
        return np.arange(self.train - self.validation, self.train)

    def test_rows(self, class_id: int) -> np.ndarray:
        return np.arange(self.ends[class_id] - self.test, self.ends[class_id])


def choose_split(source: Source, train: int, test: int, given: Collection[str] = ()) -> Split:
    """The sizes that the user has not ``given`` shrink to a source's own, smaller split."""
    own_tests = source.own_tests or [0] * len(source.sizes)
    trains = [size - own for size, own in zip(source.sizes, own_tests, strict=True)]
    most_train, most_test = min(trains), min(own_tests)
    own = tuple(source.sizes), "the source's test split"
    if train <= most_train and test <= most_test:
        return Split(train, test, *own)
    scarcest = source.place(own_tests.index(most_test))
    shortfall = f"the source's test split has {most_test or 'no'} images of {scarcest}"
    if train + test <= most_train:
        whose = "training images" if source.own_tests else "images"
        note = f"{shortfall}, where {test} are needed" if source.own_tests else ""
        return Split(train, test, tuple(trains), f"each class's last {whose}", note)

    if most_test:
        fitted = {"train_per_class": min(train, most_train), "test_per_class": min(test, most_test)}
        wanted = {"train_per_class": train, "test_per_class": test}
        if all(fitted[name] == wanted[name] for name in given):
            note = f"the source's own split is smaller than the protocol's {train} + {test}"
            return Split(fitted["train_per_class"], fitted["test_per_class"], *own, note)
        fits = most_train, min(test, most_test)
    else:
        # A quarter of a small class, since a handful of test images would score it too coarsely.
        few = min(test, max(1, min(most_train // 4, 50), most_train // 11))
        fits = max(1, most_train - few), few
    short = trains.index(most_train) if train > most_train or not most_test else None
    short = own_tests.index(most_test) if short is None else short
    has = f"{trains[short]} + {own_tests[short]}" if source.own_tests else trains[short]
    remedy = f"try --train_per_class={min(train, fits[0])} --test_per_class={fits[1]}"
    remedy = remedy if sum(fits) <= min(source.sizes) else "add images, or remove the class"
    lacking = f", and {shortfall}" if source.own_tests and not most_test else ""
    raise ValueError(
        f"{source.place(short)} has {has} images, too few for {train} to train and {test} to "
        f"test{lacking}: {remedy}"
    )
