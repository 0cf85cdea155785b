"""Wording for the notes that tell a user what was passed over in the data, or replaced."""

from collections.abc import Iterable

MOST_NAMED = 5


def listed(items: Iterable[object]) -> str:
    """The first few, and how many more there are."""
    names = [str(item) for item in items]
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def passed_over(what: str, items: Iterable[object]) -> list[str]:
    """One note, or none if there are no ``items``."""
    names = listed(items)
    return [f"{what} are passed over: {names}."] if names else []
