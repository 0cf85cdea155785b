"""Turns the signals that would end the process into a request to stop at the next boundary."""

import contextlib
import signal
import threading
from collections.abc import Iterator

# Slurm, through submitit, and Grid Engine send this shortly before they kill a job.
LAST_WARNING = getattr(signal, "SIGUSR2", None)
HANG_UP = getattr(signal, "SIGHUP", None)  # The terminal was closed.
CTRL_BREAK = getattr(signal, "SIGBREAK", None)  # On Windows.


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects the signals received. They never interrupt a write."""
    received: list[int] = []
    # Python lets only the main thread handle signals.
    handled = threading.current_thread() is threading.main_thread()
    # Under nohup, a run must outlive its terminal.
    hang_up = HANG_UP if HANG_UP and signal.getsignal(HANG_UP) != signal.SIG_IGN else None
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, LAST_WARNING, hang_up, CTRL_BREAK)
        if handled and number
    }
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
