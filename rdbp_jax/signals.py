"""Turns Ctrl-C, SIGTERM and a scheduler's warning into a request to stop at the next boundary."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# Slurm, through submitit, and Grid Engine send this shortly before they kill a job.
LAST_WARNING = getattr(signal, "SIGUSR2", None)


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects the signals received. They never interrupt a write."""
    received: list[int] = []
    # Python lets only the main thread handle signals.
    handled = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, LAST_WARNING)
        if handled and number
    }
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
