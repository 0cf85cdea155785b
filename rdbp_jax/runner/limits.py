"""The memory and the cores that this process may use, in a container or a cluster job too."""

import math
import os

import psutil

try:
    import proclimits
except ImportError:  # A checkout can be run without being installed, and then sees no limits.
    proclimits = None  # type: ignore[assignment]


def host_bytes() -> int:
    """The machine's memory, or less if a container or a cluster job has a limit."""
    budget = proclimits and proclimits.get_memory_budget()
    total = psutil.virtual_memory().total
    return min(total, budget.limit) if budget else total


def usable_cores() -> int:
    """The cores that this process may run on, or fewer if its CPU time has a quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = proclimits and proclimits.get_cpu_limit()
    return math.ceil(min(allowed or 1, quota or math.inf))
