"""What all our commands share: absl flag parsing, help, and errors of one line."""

import contextlib
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from absl import flags

from rdbp_jax.errors import Interrupted, in_one_line, leave_now, unknown_name


@contextlib.contextmanager
def command_line(
    summary: str | None,
    define_flags: Callable[[flags.FlagValues], None],
    argv: Sequence[str] | None = None,
    *,
    takes_paths: bool = False,
    more_help: Callable[[], str] = str,
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield the flags' values and the other arguments, and guard the command's body."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    logging.getLogger("absl").setLevel(logging.CRITICAL)
    arguments = sys.argv[1:] if argv is None else argv
    # A private set of flags cannot clash with those of a program that imports us.
    values = flags.FlagValues()
    define_flags(values)
    flags.DEFINE_bool(
        "traceback", False, "show where an error arose, and not just one line", values
    )
    try:
        if not {"-h", "--help", "--helpfull", "--helpshort"}.isdisjoint(arguments):
            print(f"{(summary or '').strip()}\n\n{_flags_help(values)}\n\n{more_help()}".rstrip())
            sys.exit(0)
        rest = _parse(values, arguments)
        if rest and not takes_paths:
            raise ValueError(f"unexpected argument {rest[0]!r}: write flags as --name=value")
        settings = values.flag_values_dict()
        del settings["traceback"]
        yield settings, rest
    except Interrupted as stop:
        leave_now(f"Saved, and {stop}. The same command resumes.", 128 + stop.number)
    except KeyboardInterrupt:
        leave_now("Stopped.", 128 + signal.SIGINT)
    except BrokenPipeError:
        os._exit(141)
    except (ValueError, OSError, MemoryError, flags.Error) as error:
        if values["traceback"].value:
            raise
        sys.exit(f"error: {in_one_line(error)}")


def define_list(name: str, default: Sequence[str], text: str, values: flags.FlagValues) -> None:
    """A comma-separated flag. Given twice it has both lists, where absl's would keep the last."""
    flags.DEFINE_flag(_ListFlag(flags.ListParser(), None, name, list(default), text), values)


class _ListFlag(flags.Flag):  # type: ignore[type-arg]
    def parse(self, argument: Any) -> None:
        earlier: Any = self.value if self.present else []
        super().parse(argument)
        self.value = [*earlier, *filter(None, self.value or ())]


def _parse(values: flags.FlagValues, arguments: Sequence[str]) -> list[str]:
    try:
        return values(["rdbp", *arguments])[1:]
    except flags.UnrecognizedFlagError as error:
        raise unknown_name("flag", f"--{error.flagname}", (f"--{n}" for n in values)) from None


def _flags_help(values: flags.FlagValues) -> str:
    lines = ["Flags:"]
    for name in values:
        default = values[name].default
        default = ",".join(default) if isinstance(default, list) else default
        shown = f"--{name}" if default in (None, "") or default is False else f"--{name}={default}"
        text = values[name].help.partition(";\n")[0]  # absl adds a line to repeatable flags.
        lines.append(f"  {shown:<24} {text}")
    return "\n".join(lines)
