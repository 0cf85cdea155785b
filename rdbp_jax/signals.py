"""Turns Ctrl-C and SIGTERM into a request to stop at the next boundary."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Yield a list that collects the signals received. They never interrupt a write."""
    received: list[int] = []
    # Python lets only the main thread handle signals.
    handled = threading.current_thread() is threading.main_thread()
    earlier = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if handled else ())
    }
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
