"""Sorts the files of a table into splits, and finds the shards that are missing."""

import collections
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from rdbp_jax.data.labels import natural
from rdbp_jax.data.notes import listed
from rdbp_jax.data.split_names import TRAIN, choose_test, split_of

# As in train-00002-of-00005, train_2 or 0002.
SHARD = re.compile(r"(?P<name>.*?)[-_. ]?((?P<number>[0-9]+)(-of-(?P<total>[0-9]+).*)?)?")
LARGEST_GAP = 100  # Numbers that lie further apart are years or row counts.


def train_and_test(
    root: Path, files: Sequence[Path], is_labelled: Callable[[Path], bool], notes: list[str]
) -> tuple[list[Path], list[Path]]:
    """Files that name no split train if no others do."""
    splits: dict[str, list[Path]] = collections.defaultdict(list)
    for file in sorted(files, key=natural):
        name, folder = _shard(file)["name"], file.parent.relative_to(root)
        by_folder = split_of(folder.as_posix()) and not split_of(name)
        splits[(folder if by_folder else folder / name).as_posix()].append(file)
    trains = (
        [name for name in splits if split_of(name) == TRAIN]
        or [name for name in splits if not split_of(name)]
        or list(splits)
    )
    train = sorted((file for name in trains for file in splits[name]), key=natural)
    if elsewhere := [file for file in train if file.parent != train[0].parent]:
        raise ValueError(f"{train[0]} and {elsewhere[0]} are of two data sets: give one's folder")
    if len(trains) > 1:
        notes.append(f"These are read together as the training split: {listed(trains)}.")
    others = [name for name in splits if name not in trains]
    others.sort(key=lambda name: splits[name][0].parent != train[0].parent)
    chosen = choose_test(others, lambda name: any(map(is_labelled, splits[name])), notes)
    test = splits[chosen] if chosen else []

    series = collections.defaultdict(list)
    for file in train + test:
        series[file.parent, _shard(file)["name"]].append(file)
    for members in series.values():
        _refuse_gaps(members, alone=len(files) == 1)
    return train, test


def _shard(file: Path) -> re.Match[str]:
    match = SHARD.fullmatch(file.stem)
    assert match, "every name matches"
    return match


def _refuse_gaps(files: Sequence[Path], alone: bool) -> None:
    shards = [_shard(file) for file in files]
    if (total := shards[0]["total"]) and int(total) != len(files):
        raise ValueError(
            f"{files[0]} is one of {int(total)} shards, but {len(files)} are there: keep one "
            "whole set of them, or download them all again"
        )
    numbers = {int(shard["number"]) for shard in shards if shard["number"]}
    # A single number is a shard's only if it is padded, since it may be a name's, as in cifar10.
    if alone or not numbers or (len(numbers) == 1 and (shards[-1]["number"] or "")[:1] != "0"):
        return
    if max(numbers) < len(numbers) + LARGEST_GAP and (
        gaps := set(range(1, max(numbers))) - numbers
    ):
        raise ValueError(
            f"shard {min(gaps)} is missing beside {files[0]}: download it, or number the files "
            "with no gap"
        )
