"""Digests that tell whether two pieces of code compute the same thing."""

from rdbp_jax.runner.digests.sources import Source, read_source
from rdbp_jax.runner.digests.traces import trace_digest

__all__ = ["Source", "read_source", "trace_digest"]
