"""Errors that several parts of the package raise."""

import contextlib
import difflib
import math
import numbers
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

USER_PACKAGE = "_rdbp_user"  # A recipe's file, and those beside it, are imported under this prefix.


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. Every finished task is saved, and the same call resumes it."""

    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


def in_one_line(error: BaseException) -> str:
    """The message, and the last line of a recipe's own file that led to it."""
    places = [
        f" ({frame.f_code.co_filename}, line {line})"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(USER_PACKAGE)
    ]
    return " ".join(str(error).split()) + "".join(places[-1:])


def leave_now(message: str, status: int) -> NoReturn:
    with contextlib.suppress(OSError):  # The terminal may be closed.
        sys.stdout.flush()
        print(message, file=sys.stderr, flush=True)
    # An ordinary exit would wait for any task that a thread is still training.
    os._exit(status)


def unknown_name(kind: str, name: str, known: Iterable[str]) -> ValueError:
    """An error that offers the nearest known name, and all of them."""
    known = list(known)
    nearest = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean {nearest[0]!r}? " if nearest else ""
    return ValueError(f"unknown {kind} {name!r}: {hint}The choices are {', '.join(known)}")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**31:
        raise ValueError(f"{name} must be a whole number from {least} up, but is {value!r}")
    return int(value)


def as_type_of(name: str, value: Any, default: Any, declared: Any) -> Any:
    """``value``, which may be text from a flag, as the type of the setting's default."""
    kind = float if declared in (float, "float") else type(default)
    if kind not in (bool, int, float, str):
        if isinstance(value, str):
            raise ValueError(f"{name} is neither a number nor text: set it from Python")
        return value
    try:
        if kind is bool:
            return {"true": True, "false": False}[str(value).lower()]
        if kind is int and not isinstance(value, str | numbers.Integral):
            raise ValueError(value)
        return kind(value)
    except (KeyError, TypeError, ValueError):
        wanted = {bool: "true or false", int: "a whole number"}.get(kind, "a number")
        raise ValueError(f"{name} must be {wanted}, but is {value!r}") from None


def require(name: str, value: Any, holds: Callable[[Any], bool], wanted: str) -> None:
    """Refuse a hyperparameter out of range. A traced one was checked before it was traced."""
    if isinstance(value, numbers.Real) and not holds(value):
        raise ValueError(f"{name} must be {wanted}, but is {value}")


def require_non_negative(**values: Any) -> None:
    for name, value in values.items():
        require(name, value, lambda v: 0 <= v < math.inf, "0 or more")


def require_share(**values: Any) -> None:
    for name, value in values.items():
        require(name, value, lambda v: 0 <= v < 1, "at least 0 and below 1")


def require_positive(**values: Any) -> None:
    for name, value in values.items():
        require(name, value, lambda v: 0 < v < math.inf, "positive")
