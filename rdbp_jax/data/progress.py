"""Where the output goes."""

import sys


def shows_bars() -> bool:
    """A terminal or a notebook can redraw a line. A log would keep every version of it."""
    return sys.stdout.isatty() or "ipykernel" in sys.modules
