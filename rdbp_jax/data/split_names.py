"""Tells from the names of folders, files and splits which one trains and which one tests."""

import re
from collections.abc import Callable, Iterable

from rdbp_jax.data.notes import passed_over

# The kinds of split, with those that test in the order in which they are preferred.
TRAIN, TEST, VALIDATION, HELD_OUT = "train", "test", "validation", "held out"

_WORDS = {TRAIN: "train(ing)?", TEST: "test(ing)?", VALIDATION: "val(id(ation)?)?"}
_ENDING = "((data)?sets?|data|images?|imgs?|split|files)?"
_RARER_WORDS = {
    TRAIN: f"train(ing)?{_ENDING}",
    HELD_OUT: f"(test(s|ing)?|val(id(ation|ate)?)?|eval(uation)?|dev|h[eo]ld(out)?){_ENDING}",
}


def split_of(name: str) -> str | None:
    """The kind of split that a word of the name stands for. Later words and folders count first."""
    for part in name.split("/")[::-1]:
        camel_case_apart = re.sub("(?<=[a-z])(?=[A-Z])", " ", part)
        for spellings, text in ((_WORDS, part), (_RARER_WORDS, camel_case_apart)):
            for word in _words(text)[::-1]:
                for kind, spelling in spellings.items():
                    if re.fullmatch(spelling, word):
                        return kind
    return None


def is_plain(name: str) -> bool:
    """Whether the last part of a path is a single word."""
    return len(_words(name.rpartition("/")[2])) <= 1


def by_preference(names: Iterable[str], *kinds: str) -> list[str]:
    """The names of these kinds, in that order, with ``test`` before the likes of ``test_hard``."""
    plain_first = sorted(names, key=lambda name: not is_plain(name))
    return [name for kind in kinds for name in plain_first if split_of(name) == kind]


def choose_test(
    names: Iterable[str], is_labelled: Callable[[str], bool], notes: list[str]
) -> str | None:
    """Which of the splits that do not train is the test split. ``notes`` gains the reasons."""
    names, chosen, unlabelled = list(names), None, []
    for name in by_preference(names, TEST, VALIDATION, HELD_OUT):
        if is_labelled(name):
            chosen = name
            break
        unlabelled.append(name)
    others = [name for name in names if name != chosen and name not in unlabelled]
    if chosen and (len(names) > 1 or split_of(chosen) != TEST):
        notes.append(f"The source's test split is {chosen}.")
    notes += passed_over("Splits that are not labelled with the training classes", unlabelled)
    notes += passed_over(
        "Further splits" if chosen else "Splits that are not named train, test or val", others
    )
    return chosen


def _words(text: str) -> list[str]:
    return re.findall("[a-z]+", text.lower())
