"""Turns on JAX's persistent compilation cache, unless the user has set it up."""

import contextlib
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

MOST_BYTES = 2**30


def use_compile_cache(root: Path) -> None:
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    # Where the folder cannot be made, every start compiles, and nothing else is lost.
    with contextlib.suppress(OSError):
        (root / "compiled").mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(root / "compiled"))
        jax.config.update("jax_compilation_cache_max_size", MOST_BYTES)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.25)
        # JAX looks for a cache only at its first compilation, which may have passed.
        compilation_cache.reset_cache()
