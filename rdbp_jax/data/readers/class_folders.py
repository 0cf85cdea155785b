"""Works out which folders of images are classes, and which are splits."""

import collections
import csv
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from rdbp_jax.data.labels import loosely
from rdbp_jax.data.notes import listed, passed_over
from rdbp_jax.data.split_names import TRAIN, by_preference, choose_test, is_plain, split_of

ANNOTATIONS = "val_annotations.txt"
MOST_SPLITS = 3

Groups = dict[str, list[Path]]


class Level(NamedTuple):
    """A folder, with the images under each of its subfolders."""

    folder: Path
    groups: Groups

    def inside(self, name: str, classes: Collection[str] = ()) -> "Level":
        return _branching(self.folder / name, self.groups[name], classes)


def sort_images(root: Path, images: Sequence[Path], notes: list[str]) -> tuple[Groups, Groups]:
    """The training and the test images by class. ``notes`` gains whatever is passed over."""
    top = _branching(root, images)
    if not top.groups:
        raise ValueError(
            f"{top.folder} has no folder for each class: sort its images as CLASS/NAME.jpg"
        )
    if trains := _training_folders(top):
        train, test, unused = _splits_above_classes(top, trains, notes)
    else:
        _refuse_splits_without_classes(top)
        train, test, unused = _classes_at_the_top(top, notes)
    placed = {file for files in (*train.values(), *test.values(), unused) for file in files}
    loose = [file.relative_to(root).as_posix() for file in images if file not in placed]
    notes += passed_over("Images that belong to no class", loose)
    return train, test


def _training_folders(top: Level) -> list[str]:
    # CIFAR-100 has a class named train, which holds images where a split holds classes.
    trains = [name for name in by_preference(top.groups, TRAIN) if top.inside(name).groups]
    # Among many folders that name no split, the likes of "bullet train" are classes too.
    if len(top.groups) > max(MOST_SPLITS, 2 * len(_named_as_splits(top))):
        return [name for name in trains if is_plain(name)]
    return trains


def _named_as_splits(level: Level) -> list[str]:
    return [name for name in level.groups if split_of(name)]


def _splits_above_classes(
    top: Level, trains: Sequence[str], notes: list[str]
) -> tuple[Groups, Groups, list[Path]]:
    """``train/CLASS``. The third result is the images of the splits that are not used."""
    if len(trains) > 1:
        raise ValueError(
            f"{top.folder} has both {trains[0]} and {trains[1]}: keep one training folder"
        )
    train = top.inside(trains[0])
    _check_classes(train, notes)
    known = set(map(loosely, train.groups))

    def classes(split: str) -> Groups:
        level = top.inside(split, known)
        for folder in (top.folder / split, level.folder.parent):
            if (folder / ANNOTATIONS).is_file():
                return _annotated(folder / ANNOTATIONS, top.groups[split])
        return level.groups

    others = [name for name in top.groups if name != trains[0]]
    test = choose_test(
        others, lambda name: not known.isdisjoint(map(loosely, classes(name))), notes
    )
    unused = [file for name in others if name != test for file in top.groups[name]]
    return train.groups, classes(test) if test else {}, unused


def _classes_at_the_top(top: Level, notes: list[str]) -> tuple[Groups, Groups, list[Path]]:
    """``CLASS``, or ``CLASS/train`` with ``CLASS/test``."""
    for name in top.groups:
        level = top.inside(name)
        lone_train = split_of(level.folder.relative_to(top.folder / name).as_posix()) == TRAIN
        trains = by_preference(level.groups, TRAIN)
        if (lone_train and level.groups) or any(level.inside(one).groups for one in trains):
            raise ValueError(
                f"{level.folder} is a data set of its own among the classes of {top.folder}: "
                "give --data that folder"
            )
    splits: dict[str, Groups] = collections.defaultdict(dict)
    for name, files in top.groups.items():
        for split, members in _by_subfolder(top.folder / name, files).items():
            splits[split][name] = members
    trains = [s for s in by_preference(splits, TRAIN) if splits[s].keys() == top.groups.keys()]
    if not trains:
        _check_classes(top, notes)
        return top.groups, {}, []
    train = splits.pop(trains[0])
    test = splits.pop(choose_test(splits, lambda _: True, notes) or "", {})
    return train, test, [f for split in splits.values() for files in split.values() for f in files]


def _refuse_splits_without_classes(top: Level) -> None:
    # A few of many classes may well have such names, as ImageNet's bullet train and test tube do.
    named = _named_as_splits(top)
    if len(set(map(split_of, named))) > 1 and 2 * len(named) >= len(top.groups):
        raise ValueError(
            f"{top.folder} has the splits {listed(named)}, but no training folder with two or more "
            "classes: sort the images as train/CLASS/NAME.jpg and test/CLASS/NAME.jpg"
        )


def _check_classes(level: Level, notes: list[str]) -> None:
    """Folders with the same subfolders may be splits, under names that we do not know."""
    below = [level.inside(name).groups for name in level.groups]
    counts = collections.Counter(loosely(name) for groups in below for name in groups)
    shared = {name: None for groups in below for name in groups if counts[loosely(name)] > 1}
    if len(shared) < 2:
        return
    few = len(level.groups) <= MOST_SPLITS
    like_splits = few and (len(shared) >= len(level.groups) or _named_as_splits(level))
    if like_splits or all(map(split_of, shared)):
        raise ValueError(
            f"the folders {listed(level.groups)} of {level.folder} share the subfolders "
            f"{listed(shared)}, so either could be the classes: sort the images as "
            "train/CLASS/NAME.jpg, or give each class's subfolders names of their own"
        )
    notes.append(f"The subfolders of each class are read as one: {listed(shared)}.")


def _branching(folder: Path, files: Sequence[Path], classes: Collection[str] = ()) -> Level:
    """Goes down through lone folders, such as an archive's own, but not into one of ``classes``."""
    groups = _by_subfolder(folder, files)
    while len(groups) == 1 and loosely(name := next(iter(groups))) not in classes:
        folder /= name
        groups = _by_subfolder(folder, groups[name])
    return Level(folder, groups)


def _by_subfolder(root: Path, files: Sequence[Path]) -> Groups:
    """Files that lie in ``root`` itself belong to no class."""
    groups: Groups = collections.defaultdict(list)
    depth = len(root.parts)
    for file in files:
        if len(file.parts) > depth + 1:
            groups[file.parts[depth]].append(file)
    return groups


def _annotated(listing: Path, files: Sequence[Path]) -> Groups:
    by_name = {file.name: file for file in files}
    groups: Groups = collections.defaultdict(list)
    with listing.open(encoding="utf-8-sig", errors="replace", newline="") as text:
        for number, row in enumerate(csv.reader(text, delimiter="\t"), 1):
            if not (fields := [field.strip() for field in row if field.strip()]):
                continue
            if len(fields) < 2 or fields[0] not in by_name:
                raise ValueError(
                    f"line {number} of {listing} must name an image beside it, once, then a tab "
                    "and its class: unpack the folder again"
                )
            groups[fields[1]].append(by_name.pop(fields[0]))
    return groups
